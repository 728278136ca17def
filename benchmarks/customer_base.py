"""Fills an empty ledger with a business of any number of customers, and everything else in proportion.

Each customer has four keys and a budget, and every second key has a budget too. There are two prices for every five
customers. Every second customer has a plan, and every tenth is prepaid. Last month is closed and invoiced, and half of
its invoices are paid. The entries are spread over all keys, and evenly from the start of last month until now.
"""

from datetime import UTC
from itertools import islice

import msgspec

from metering.accounts.customers import Customer
from metering.accounts.tables import ACCOUNTS, api_keys, customers
from metering.billing.closing import close_period
from metering.billing.issuing import issue_invoices
from metering.budgets.budgets import CACHE as BUDGETS
from metering.budgets.tables import budgets
from metering.core.times import month_bounds, month_of, now_ms
from metering.db import changed
from metering.ledger.entries import Entry
from metering.ledger.entry_pricing import priced
from metering.operations.payments import NewPayment, add_payment
from metering.operations.runner import declared
from metering.plans.schedule import Subscription
from metering.plans.store import add_subscription
from metering.pricing.forms import PriceForm, price_from
from metering.pricing.prices import store_price
from tests.support.billing import SELLER, Office
from tests.support.changes import run

KEYS_EACH, MODELS, PLANS, BATCH = 4, 10, 5, 5_000


def customer_id(number):
    return f"customer-{number:05}"


def key_id(number):
    return f"key_{number:06}"


def last_month():
    return month_of(month_bounds(month_of(now_ms(), UTC), UTC)[0] - 1, UTC)


def add_accounts(ledger, count):
    """`count` customers with their keys, written as sets."""
    details = {
        "address": "1 Main Street\nDublin",
        "country": "IE",
        "tax_percent": "23",
    }
    every = [
        Customer(id=customer_id(n), name=f"Customer {n}", email=f"ap@c{n}.example.com", prepaid=n % 10 == 9, **details)
        for n in range(count)
    ]
    blank = {"hint": "...abcd", "adopted": False, "tags": {}, "models": [], "upstreams": [], "created_at_ms": 0}
    keys = [
        blank | {"id": key_id(n), "name": f"Key {n}", "customer_id": customer_id(n % count), "digest": b"%032d" % n}
        for n in range(count * KEYS_EACH)
    ]
    with ledger.db.write() as connection:
        connection.execute(customers.insert(), list(map(msgspec.structs.asdict, every)))
        connection.execute(api_keys.insert(), keys)
        changed(connection, ACCOUNTS)


def load(ledger, count, entries):
    """The ledger must be empty, and kept in UTC."""
    office, month = Office(ledger), last_month()
    start_ms = month_bounds(month, UTC)[0]
    set_seller = declared["seller set"]
    run(ledger, set_seller, set_seller.parameters["body"](country="DE", **SELLER))
    add_accounts(ledger, count)
    _add_prices(ledger, count)
    _add_budgets(ledger, count, start_ms)
    for number in range(PLANS):
        office.plan(f"plan-{number}", fee="20", included="1")
    with ledger.transaction() as txn:
        for n in range(0, count, 2):
            held = {"customer_id": customer_id(n), "plan_id": f"plan-{n % PLANS}", "starts_at_ms": start_ms}
            add_subscription(txn.connection, Subscription(number=0, id="first", created_at_ms=start_ms, **held))
    for n in range(9, count, 10):
        office.credit(f"{month}-01", "1000", customer_id=customer_id(n))
    _add_entries(ledger, count, entries, start_ms)
    close_period(ledger, month)
    for invoice in issue_invoices(ledger, month)[::2]:
        run(ledger, add_payment, NewPayment(customer_id=invoice.customer_id, amount="25", invoice=invoice.number))
    if not ledger.db.is_sqlite:  # PostgreSQL gathers statistics by itself in time.
        with ledger.db.write() as connection:
            connection.exec_driver_sql("ANALYZE")


def _add_prices(ledger, count):
    """They count as made before any entry. The search for what a backdated price has reached would hide other work."""
    rates = {"input": "3", "cache_read": "0.3", "output": "9", "effective_from": "2020-01-01"}
    with ledger.db.write() as connection:
        for n in range(max(count * 2 // 5 - 1, MODELS)):
            own = {"side": "sell", "customer_id": customer_id(n)} if n >= MODELS else {}
            form = msgspec.convert({"model": f"model-{n % MODELS}", **rates, **own}, PriceForm)
            price = price_from(form, ledger.currency, ledger.zone)
            store_price(connection, msgspec.structs.replace(price, created_at_ms=price.effective_from_ms))


def _add_budgets(ledger, count, start_ms):
    owners = [
        *((None, customer_id(n)) for n in range(count)),
        *((key_id(n), None) for n in range(0, count * KEYS_EACH, 2)),
    ]
    terms = {"limit_nanos": 10**14, "period": "month", "hard": True, "alert_percents": [80]}
    times = {"counts_from_ms": start_ms, "created_at_ms": start_ms}
    rows = [
        {"id": f"bud_{n:06}", "key_id": key, "customer_id": customer, **terms, **times}
        for n, (key, customer) in enumerate(owners)
    ]
    with ledger.db.write() as connection:
        connection.execute(budgets.insert(), rows)
        changed(connection, BUDGETS)


def _add_entries(ledger, count, size, start_ms):
    span_ms = now_ms() - start_ms

    def entry(n):
        key, at_ms = n * 7919 % (count * KEYS_EACH), start_ms + n * span_ms // size
        return Entry(
            request_id=f"req_{n}",
            key_id=key_id(key),
            customer_id=customer_id(key % count),
            model=f"model-{n // 7 % MODELS}",
            started_at_ms=at_ms,
            settled_at_ms=at_ms,
            outcome="completed",
            usage_source="provider",
            uncached_input_tokens=10_000 + n % 3001,
            cache_read_tokens=n % 3 * 1_000,
            output_tokens=1_000 + n % 701,
        )

    entries = map(entry, range(size))
    while batch := list(islice(entries, BATCH)):
        with ledger.transaction() as txn:
            txn.post(priced(txn, batch))
