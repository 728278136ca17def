"""A small price book, in memory or in a ledger, and requests to price by it."""

import uuid
from datetime import UTC

from msgspec.structs import replace

from metering.core.times import parse_time
from metering.ledger.entries import Entry, entry_of
from metering.ledger.entry_pricing import priced
from metering.ledger.tables import entries
from metering.plans.schedule import Schedule
from metering.plans.terms import Plan
from metering.pricing import PriceBook, Subject, rate
from metering.pricing.forms import PriceForm, price_from
from metering.pricing.prices import add_price
from metering.usage.readings import Usage
from tests.support.changes import write

RATES = {"input": "2", "output": "10", "cache_read": "0.2", "cache_write": "2.5", "output_audio": "80"}
STANDARD = Usage(uncached_input_tokens=1000, output_tokens=100)
"""It costs 0.003 at `RATES`."""


def at(text):
    return parse_time(text, "time")


def form(model="m", **fields):
    return PriceForm(**{"model": model, "effective_from": "2026-01-01", **fields})


def price(model="m", withdrawn=None, **fields):
    return replace(price_from(form(model, **fields), "USD", UTC), withdrawn_from_ms=withdrawn and at(withdrawn))


def book(*prices, exchange_rates=(), schedules=None):
    """The prices get the ids 1, 2, 3 in order."""
    numbered = [replace(each, id=number) for number, each in enumerate(prices, 1)]
    return PriceBook(numbered, exchange_rates, schedules=schedules)


def schedule(plan_ids_by_day):
    plans = (plan_id and Plan(id=plan_id, name=plan_id) for plan_id in plan_ids_by_day.values())
    return Schedule(tuple(map(at, plan_ids_by_day)), tuple(plans))


def subject(model="m", *, served=None, customer="acme", upstream="u", provider=None, tier=None, when=None, region=None):
    return Subject(customer, upstream, provider, model, served or model, tier, at(when or "2026-11-15"), region)


def charge(prices, usage=STANDARD, *, currency="USD", reported=None, **about):
    return rate(prices, currency, subject(**about), usage, reported)


def add(ledger, model="m", **fields):
    return write(ledger.db, add_price, ledger.currency, ledger.zone, form(model, **fields))


def request(when="2026-11-15", **fields):
    """A standard call that is not yet priced."""
    usual = {"request_id": f"req_{uuid.uuid4().hex}", "key_id": "key_1", "customer_id": "default", "model": "m"}
    usual |= {"status": 200, "outcome": "completed", "usage_source": "provider"}
    usual |= {"uncached_input_tokens": 1000, "output_tokens": 100, "started_at_ms": at(when), "settled_at_ms": at(when)}
    return Entry(**usual | fields)


def settle(ledger, *requests):
    with ledger.transaction() as txn:
        return txn.post(priced(txn, requests))


def all_entries(ledger, *where):
    with ledger.db.read() as connection:
        return [entry_of(row) for row in connection.execute(entries.select().where(*where).order_by(entries.c.id))]
