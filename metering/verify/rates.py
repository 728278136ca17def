"""Works out each entry's cost and amount again, from the rates that it points to and not from today's book."""

from collections.abc import Iterator

import sqlalchemy as sa

from metering.core.money import format_known
from metering.core.times import format_time
from metering.ledger.entries import IS_REQUEST, Entry
from metering.ledger.entry_pricing import is_free, reported_cost_of
from metering.ledger.posting import Ledger
from metering.ledger.tables import entries
from metering.plans.store import list_subscriptions
from metering.pricing import Rates, load_rates, total_nanos
from metering.pricing.tables import prices
from metering.verify.batches import entry_batches


def figures_follow_from_rates(ledger: Ledger, connection: sa.Connection) -> Iterator[str]:
    """Each request's cost and amount follow from its usage and its stored rates."""
    for batch in entry_batches(connection, IS_REQUEST):
        rates = load_rates(connection, (n for entry in batch for n in (entry.cost_rates_id, entry.sell_rates_id)))
        for entry in batch:
            yield from _differences(entry, rates)


def _differences(entry: Entry, rates: dict[int, Rates]) -> Iterator[str]:
    figures = ("cost", entry.cost_nanos, entry.cost_rates_id), ("amount", entry.amount_nanos, entry.sell_rates_id)
    expected: dict[int | None, int | None] = {None: 0 if is_free(entry) else None}
    for name, stored, rates_id in figures:
        if rates_id is not None and rates_id not in expected:
            if rates_id not in rates:
                yield f"Entry {entry.id} points to rates {rates_id} for its {name}, which do not exist."
                continue
            # This goes line by line, as invoices do, and so checks the faster arithmetic that priced the entry.
            expected[rates_id] = total_nanos(rates[rates_id], entry.usage, entry.requests, reported_cost_of(entry))
        if stored != expected[rates_id]:
            has, due = (format_known(nanos) or "none" for nanos in (stored, expected[rates_id]))
            yield f"Entry {entry.id} has the {name} {has}, but its rates give {due}."
    if (entry.amount_nanos is None) != ("unpriced" in entry.flag_list):
        yield f"Entry {entry.id} must be flagged unpriced if it has no amount, and only then."


def plan_prices_reach_only_subscribers(ledger: Ledger, connection: sa.Connection) -> Iterator[str]:
    """A plan's price has priced only requests of customers that had subscribed to the plan."""
    plan_of = dict(connection.execute(sa.select(prices.c.id, prices.c.plan_id).where(prices.c.plan_id != "")).all())
    if not plan_of:
        return
    # A later subscription may have ended the plan from before a request. That calls for a rerate, and is no damage.
    starts: dict[tuple[str, str | None], int] = {}
    for each in sorted(list_subscriptions(connection), key=lambda each: each.starts_at_ms):
        starts.setdefault((each.customer_id, each.plan_id), each.starts_at_ms)
    who = entries.c.customer_id, entries.c.sell_rates_id
    query = sa.select(*who, sa.func.min(entries.c.started_at_ms)).where(IS_REQUEST).group_by(*who)
    firsts = connection.execute(query).all()
    stored = load_rates(connection, (rates_id for _, rates_id, _ in firsts))
    for customer_id, rates_id, first_ms in firsts:
        for rates in (whole, *whole.added) if (whole := stored.get(rates_id)) else ():
            if (plan_id := plan_of.get(rates.price_id)) and starts.get((customer_id, plan_id), 2**63) > first_ms:
                yield (
                    f'Price {rates.price_id} is for the plan "{plan_id}", but priced a request of "{customer_id}" '
                    f"that started at {format_time(first_ms)}, before any subscription of that customer to it."
                )


checks = [figures_follow_from_rates, plan_prices_reach_only_subscribers]
