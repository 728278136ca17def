"""What plans and expiring credit cost: `python -m benchmarks.plans [--customers 500] [--months 6] [--postgresql]`.

Two ledgers have the same prepaid customers and invoiced months. In one, each customer has a plan, and a grant that
expires in the middle of every month. In the other, grants do not expire and there is no plan.
"""

import argparse
import contextlib
import itertools
import statistics
import tempfile
import time
from datetime import UTC
from fractions import Fraction

from benchmarks.lock_waits import waits_for_the_lock
from metering.accounts.keys import NewKey, create_key
from metering.billing.closing import close_period
from metering.billing.issuing import issue_invoices
from metering.billing.periods import months_between
from metering.budgets.admission import decide
from metering.budgets.hold_requests import HoldRequest, Quote
from metering.core.config import Config
from metering.core.times import month_bounds, now_ms
from metering.credits.expiry import refresh_balances
from metering.ledger.entries import Entry
from metering.ledger.records import Request
from metering.wiring.ledger import open_ledger
from tests.support.billing import Office
from tests.support.changes import write
from tests.support.postgres import Cluster

DAY_NS = 86_400 * 10**9
ROUNDS = 300
BATCH = 100
_real_ns = time.time_ns
_numbers = itertools.count()


def set_clock(month, day):
    offset = month_bounds(month, UTC)[0] * 10**6 + (day - 1) * DAY_NS - _real_ns()
    time.time_ns = lambda: _real_ns() + offset


class Business:
    def __init__(self, ledger, customers, has_plans):
        self.ledger, self.office, self.has_plans, self.keys = ledger, Office(ledger), has_plans, []
        self._held = []
        self.office.plan(fee="99", included="5", minimum="10", discounts=[{"above": "10", "percent": "10"}])
        for id in (f"customer-{number}" for number in range(customers)):
            self.office.customer(id, prepaid=True)
            self.office.credit(None, "1000", customer_id=id)
            self.keys.append(write(ledger.db, create_key, NewKey(name="key", customer_id=id))[0])
            if has_plans:
                self.office.subscribe(None, customer_id=id)

    def grant(self, month):
        for key in self.keys:
            self.office.credit(
                None, "20", "grant", key.customer_id, expires_at=f"{month}-16" if self.has_plans else None
            )

    def post(self, keys, nanos=1_000):
        at = {"started_at_ms": now_ms(), "settled_at_ms": now_ms(), "amount_nanos": nanos}
        new = [Entry(request_id=f"r{next(_numbers)}", key_id=key.id, customer_id=key.customer_id, **at) for key in keys]
        with self.ledger.transaction() as txn:
            txn.post(new)

    def admit(self, key):
        """It also releases the previous hold."""
        request = Request(f"r{next(_numbers)}", now_ms(), key.id, key.customer_id, "u", None, "", "m", True, {}, None)
        quote = Quote(2_000_000, Fraction(10_000))
        asked = HoldRequest(key=key, request=request, wanted_tokens=100, min_tokens=100, spends=True, quote=quote)
        (decision,) = decide(self.ledger, "worker", [asked], self._held)
        assert decision.refusal is None
        self._held = [request]


def in_turn(businesses, step):
    """Each one's median time, in milliseconds."""
    times = [[] for _ in businesses]
    for turn in range(ROUNDS):
        for business, taken in zip(businesses, times, strict=True):
            started = time.perf_counter()
            step(business, business.keys[turn % len(business.keys) :] + business.keys)
            taken.append(time.perf_counter() - started)
    return [statistics.median(taken) * 1000 for taken in times]


def once(business, step):
    """How long it took, and the longest wait for the ledger's lock meanwhile, in milliseconds."""
    with waits_for_the_lock(business.ledger.db) as waits_s:
        started = time.perf_counter()
        step(business.ledger)
        taken_s = time.perf_counter() - started
    return taken_s * 1000, max(waits_s) * 1000


def report(name, plain_ms, with_plans_ms):
    ratio = f"{with_plans_ms / plain_ms:8.2f}" if plain_ms else ""
    print(f"{name:44}{plain_ms:12,.2f}{with_plans_ms:12,.2f}{ratio}", flush=True)


def measure(ledgers, customers, count):
    *months, following = itertools.islice(months_between(month_bounds("2025-01", UTC)[0], 2**42, UTC), count + 1)
    set_clock(months[0], 1)
    businesses = [
        Business(ledger, customers, has_plans) for ledger, has_plans in zip(ledgers, (False, True), strict=True)
    ]
    for earlier, month in itertools.pairwise([None, *months]):
        for business in businesses:
            set_clock(month, 2)
            if earlier:
                close_period(business.ledger, earlier)
                issue_invoices(business.ledger, earlier)
            business.grant(month)
            for day in (10, 20):
                set_clock(month, day)
                business.post(business.keys, 12 * 10**9)
    print(f"{'ms':44}{'plain':>12}{'with plans':>12}{'ratio':>8}")
    report("Admitting a request", *in_turn(businesses, lambda business, keys: business.admit(keys[0])))
    report(f"Posting for {BATCH} customers", *in_turn(businesses, lambda business, keys: business.post(keys[:BATCH])))
    set_clock(following, 1)
    report("Admitting one before the job has run", *in_turn(businesses, lambda business, keys: business.admit(keys[0])))
    for name, step in {
        "Renewing every balance": refresh_balances,
        "Closing": lambda ledger: close_period(ledger, months[-1]),
        "Issuing": lambda ledger: issue_invoices(ledger, months[-1]),
    }.items():
        taken, waited = zip(*(once(business, step) for business in businesses), strict=True)
        report(name, *taken)
        report("  a writer's longest wait", *waited)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--customers", type=int, default=500)
    parser.add_argument("--months", type=int, default=6)
    parser.add_argument("--postgresql", action="store_true")
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        if cluster := Cluster() if options.postgresql else None:
            stack.callback(cluster.remove)
        ledgers = []
        for _ in range(2):
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            ledgers.append(open_ledger(Config(data_dir=folder, database_url=cluster and cluster.create_database())))
            stack.callback(ledgers[-1].db.close)
        measure(ledgers, options.customers, options.months)


if __name__ == "__main__":
    main()
