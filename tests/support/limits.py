"""Short verbs for tests of limits. Amounts are decimal text, and times are dates or RFC 3339."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

from metering.accounts.customers import Customer, create_customer
from metering.accounts.keys import NewKey, create_key
from metering.budgets.admission import decide
from metering.budgets.budgets import get_budget
from metering.budgets.hold_requests import HoldRequest, Quote
from metering.core.money import parse_amount
from metering.core.times import now_ms, parse_time
from metering.credits.balances import balance_of
from metering.ledger.entries import Entry
from metering.ledger.records import Request
from metering.ledger.tables import holds
from metering.operations.budgets import NewBudget, create_budget
from metering.operations.credits import NewCredit, add_credit
from metering.verify.limits import checks
from metering.webhooks.deliveries import read_deliveries
from metering.webhooks.endpoints import NewWebhook, create_webhook
from tests.support.changes import run, write

STANDARD_PROMPT = " word" * 993
"""With a chat's framing it counts 1,000 tokens, as the mock upstream reports."""

_numbers = itertools.count(1)


def nanos(amount):
    return parse_amount(amount, "amount")


def differences(ledger):
    with ledger.db.read() as connection:
        return [line for check in checks for line in check(ledger, connection)]


def open_holds(ledger):
    with ledger.db.read() as connection:
        return connection.execute(holds.select()).all()


def at_once(count, call):
    """`call(number)` from that many threads."""
    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(call, range(count)))


class Spender:
    """The customer `acme` with one key. `claim` makes a hold request: 0.002 and 0.00001 an output token."""

    def __init__(self, ledger, prepaid=False, **key):
        self.ledger = ledger
        write(ledger.db, create_customer, Customer(id="acme", prepaid=prepaid))
        self.key = self.new_key(**key)

    def new_key(self, **settings):
        return write(self.ledger.db, create_key, NewKey(name="key", customer_id="acme", **settings))[0]

    def budget(self, limit, period="total", **settings):
        owner = {} if "customer_id" in settings else {"key_id": self.key.id}
        return run(self.ledger, create_budget, NewBudget(limit=limit, period=period, **owner | settings)).result.id

    def standing(self, budget_id):
        return get_budget(self.ledger, budget_id)

    def credit(self, amount, kind="purchase", **fields):
        return run(self.ledger, add_credit, "acme", NewCredit(kind=kind, amount=amount, **fields))

    def balance(self):
        with self.ledger.db.read() as connection:
            return balance_of(connection, "acme")

    def spend(self, amount, at=None, **fields):
        at_ms = self._time(at)
        fields = {"request_id": f"req_{next(_numbers)}", "key_id": self.key.id, "customer_id": "acme", **fields}
        entry = Entry(started_at_ms=at_ms, settled_at_ms=at_ms, amount_nanos=amount and nanos(amount), **fields)
        return self.post(entry)[0]

    def post(self, *entries):
        with self.ledger.transaction() as txn:
            return txn.post(entries)

    def close_until(self, at):
        with self.ledger.transaction() as txn:
            txn.close_until(self._time(at))

    def request(self, at=None, key=None, end_user=None, tags=None):
        names = f"req_{next(_numbers)}", self._time(at), (key or self.key).id, "acme"
        return Request(*names, "mock", None, "", "m", True, tags or {}, end_user)

    def claim(self, tokens=100, at=None, key=None, end_user=None, tags=None, **fields):
        usual = {"spends": True, "quote": Quote(2_000_000, Fraction(10_000)), "min_tokens": tokens}
        request = self.request(at, key, end_user, tags)
        return HoldRequest(key=key or self.key, request=request, wanted_tokens=tokens, **usual | fields)

    def decide(self, *claims, worker_id="worker"):
        return decide(self.ledger, worker_id, claims, [])

    def listen(self, *events):
        return write(self.ledger.db, create_webhook, NewWebhook(url="http://127.0.0.1/never-called", events=events))

    def announced(self, field=None):
        """The outbox, oldest first: each event's type, with one field of its data if that is named."""
        with self.ledger.db.read() as connection:
            events = [json.loads(delivery.body) for delivery in reversed(read_deliveries(connection))]
        return [(event["type"], event["data"].get(field)) if field else event["type"] for event in events]

    def _time(self, at):
        return now_ms() if at is None else parse_time(at, "at", self.ledger.zone)
