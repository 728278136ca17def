"""The requests that a rerate would correct, after a backdated price, withdrawal, exchange rate or subscription.

Nothing is stored: the requests that such a change can reach are priced again in memory, up to a limit.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from metering.billing.periods import Period
from metering.core.pacing import paced
from metering.core.phrases import counted, money
from metering.core.times import bounds
from metering.db.bulk import lookup_batches
from metering.ledger.archived import archives_in, are_archived
from metering.ledger.entries import Entry, entry_of, is_live
from metering.ledger.entry_pricing import charge_for
from metering.ledger.posting import Ledger
from metering.ledger.rerate import Rerated, priced_again, sum_of_changes
from metering.ledger.rollups.tables import model_days
from metering.ledger.tables import entries
from metering.ledger.unpriced import with_providers
from metering.plans.tables import subscriptions
from metering.pricing import PriceBook, Rates, book_of, warm
from metering.pricing.backdated import Backdated, backdated_into, backdated_subscriptions
from metering.pricing.book import ANY_MODEL
from metering.pricing.model_names import undated
from metering.pricing.rates import load_rates

_Condition = sa.ColumnElement[bool]

# A change is dated before it commits, and requests that settle meanwhile still get the old price.
_COMMIT_MS = 10_000
# With more models and customers than this, one condition covers them all.
_MOST_SCOPES = 50
_READ_FOR_A_SAMPLE = 10_000
# Most combinations that no change names have no sample to find, so the search for one ends sooner.
_READ_IF_NOT_NAMED = 500


class Limits(NamedTuple):
    read: int
    """Entries that the database goes through, latest first."""
    priced: int
    """Those of them that are priced again."""
    samples: int
    """If those are not all, one more request is taken for each of this many combinations of model and rates."""


THOROUGH = Limits(read=100_000, priced=5_000, samples=200)
QUICK = Limits(read=10_000, priced=300, samples=0)


class StalePrices(msgspec.Struct, frozen=True):
    period: Period
    change: Rerated
    """What a rerate would do to them."""
    is_complete: bool
    """False if only some of the month's requests were looked at."""
    after_subscription: bool = False
    """Whether a backdated subscription has reached any of them."""

    @property
    def summary(self) -> str:
        count = self.change.entries
        requests = f"{'' if self.is_complete else 'At least '}{counted(count, 'request')}"
        return f"{requests} {'differs' if count == 1 else 'differ'} from the price book"

    def extent(self, amount: str, cost: str) -> str:
        """Follows `summary`. It takes the two changes as they are to be shown."""
        lost = f" {counted(self.change.unpriced, 'request')} would have no price." if self.change.unpriced else ""
        plan = " A backdated subscription changes prices only through a rerate." if self.after_subscription else ""
        only = "" if self.is_complete else ", counting only those"
        return f"by {amount} in revenue and {cost} in cost{only}.{lost}{plan}"

    def problem(self, currency: str) -> str:
        changes = (money(nanos, currency) for nanos in (self.change.amount_change_nanos, self.change.cost_change_nanos))
        return f"{self.period.month}: {self.summary} {self.extent(*changes)}"

    @property
    def consequence(self) -> str:
        if self.period.is_closed:
            return "The month is closed, so its documents keep the old amounts. A rerate corrects the first open month."
        return "Price the month again before you close it, or its documents keep the old amounts."

    @property
    def remedy(self) -> str:
        return f"{self.consequence} Run `metering rerate --period {self.period.month}`."


def stale_prices(ledger: Ledger, periods: Sequence[Period], limits: Limits = THOROUGH) -> list[StalePrices]:
    """For each of the months that has any. Unpriced requests are left out, since the review lists those anyway."""
    return [found for period in periods if (found := _of_month(ledger, period, limits))]


def unchecked_prices(connection: sa.Connection, period: Period) -> tuple[str, ...]:
    """A warning, if a change has been backdated into a month since it was archived."""
    found = archives_in(connection, period.start_ms, period.end_ms)
    if not (found and backdated_into(connection, max(period.start_ms, found[0].archived_at_ms), period.end_ms)):
        return ()
    return (
        f"{are_archived(found)}, so they were not compared with the prices that have been backdated since. "
        f"To compare them, run `metering periods restore {period.month}`.",
    )


def _of_month(ledger: Ledger, period: Period, limits: Limits) -> StalePrices | None:
    with ledger.db.read() as connection:
        moved, is_complete = _before_subscriptions(connection, period, limits)
        changes = backdated_into(connection, period.start_ms, period.end_ms)
        if not (changes or moved):
            return None
        book = book_of(ledger.db).current(connection)
        repriced, is_all = _suspects(ledger, connection, book, period, changes, limits) if changes else ([], True)
        suspects = list({entry.id: entry for entry in (*repriced, *moved)}.values())
        stored = load_rates(connection, (id for each in suspects for id in (each.cost_rates_id, each.sell_rates_id)))
    suspects = with_providers(ledger, suspects)
    for provider in {entry.provider for entry in suspects}:
        warm(provider)
    stale = paced(lambda entry: _correction(book, ledger.currency, stored, entry), suspects)
    corrections = [(live, rights) for live, rights in zip(suspects, stale, strict=True) if rights]
    change = sum_of_changes(corrections)
    after_subscription = not {entry.id for entry in moved}.isdisjoint(live.id for live, _ in corrections)
    return StalePrices(period, change, is_complete and is_all, after_subscription) if change.entries else None


def _before_subscriptions(connection: sa.Connection, period: Period, limits: Limits) -> tuple[list[Entry], bool]:
    """Entries that were priced before a subscription that covers them, and whether these are all."""
    made, columns = backdated_subscriptions(period.start_ms, period.end_ms), entries.c
    if connection.scalar(sa.select(made.c.number).limit(1)) is None:
        return [], True
    before_ms = made.c.created_at_ms + _COMMIT_MS
    booked = sa.and_(
        columns.customer_id == made.c.customer_id,
        columns.booked_at_ms.between(period.start_ms, period.end_ms - 1),
        columns.booked_at_ms.between(made.c.starts_at_ms, before_ms),
    )
    wanted = (columns.started_at_ms >= made.c.starts_at_ms) & (columns.settled_at_ms < before_ms) & _is_priced()
    rows = connection.execute(sa.select(columns.id, wanted).join_from(made, entries, booked).limit(limits.read + 1))
    read = rows.all()
    ids = sorted({number for number, is_wanted in read if is_wanted})
    if len(read) <= limits.read and len(ids) <= limits.priced:
        return _entries(connection, ids), True
    # One busy customer may have used up the limits, so each subscription also gives its latest request.
    latest = sa.select(columns.id).where(booked, columns.kind == "usage").order_by(columns.booked_at_ms.desc()).limit(1)
    samples = sa.select(latest.correlate(made).scalar_subquery()).select_from(made).limit(limits.priced)
    live = sa.select(columns.id).where(columns.id.in_(samples), _is_priced())
    return _entries(connection, [*ids[: limits.priced], *(connection.scalars(live) if limits.samples else ())]), False


def _suspects(
    ledger: Ledger, connection: sa.Connection, book: PriceBook, period: Period, changes: list[Backdated], limits: Limits
) -> tuple[list[Entry], bool]:
    """Entries that were priced before a change that covers them, and whether these are all."""
    from_ms = max(period.start_ms, min(change.effective_from_ms for change in changes))
    to_ms = min(period.end_ms, max(change.created_at_ms for change in changes) + _COMMIT_MS)
    if len(changes) > _MOST_SCOPES:
        changes = [Backdated(ANY_MODEL, None, min(change.effective_from_ms for change in changes), 2**62)]
    wanted = sa.or_(*map(_reached_by, changes)) & _is_priced()
    booked = entries.c.booked_at_ms.between(from_ms, to_ms - 1)
    found = _among_latest(connection, booked, limits.read, wanted, limits.priced + 1)
    is_long = connection.scalar(sa.select(entries.c.id).where(booked).offset(limits.read).limit(1)) is not None
    if len(found) <= limits.priced and not is_long:
        return found, True
    found = found[: limits.priced]
    if limits.samples:
        for where, read, like in _combinations(ledger, connection, book, from_ms, to_ms, changes, limits.samples):
            found += _among_latest(connection, where, read, like & wanted, 1)
    return list({entry.id: entry for entry in found}.values()), False


def _is_priced() -> _Condition:
    return entries.c.amount_nanos.is_not(None) & is_live()


def _subscribers(plan_ids: Sequence[str]) -> sa.Select[str]:
    return sa.select(subscriptions.c.customer_id).where(subscriptions.c.plan_id.in_(plan_ids))


def _reached_by(change: Backdated) -> _Condition:
    """A correction counts as settled when it was made, so a request that has been rerated since is not reached."""
    columns = entries.c
    parts = [
        columns.started_at_ms >= change.effective_from_ms,
        columns.settled_at_ms < change.created_at_ms + _COMMIT_MS,
    ]
    if change.customer_id:
        parts.append(columns.customer_id == change.customer_id)
    if change.plan_id:
        parts.append(columns.customer_id.in_(_subscribers([change.plan_id])))
    if change.model != ANY_MODEL:
        # The name that was served may end in a date.
        is_dated = columns.model.startswith(f"{change.model}-20", autoescape=True)
        parts.append((columns.model == change.model) | is_dated | (columns.requested_model == change.model))
    return sa.and_(*parts)


def _among_latest(
    connection: sa.Connection, indexed: _Condition, read: int, wanted: _Condition, most: int
) -> list[Entry]:
    # As a column and not a filter, `wanted` cannot lead a planner to search the whole table.
    query = sa.select(entries.c.id, wanted.label("is_wanted")).where(indexed)
    latest = query.order_by(entries.c.booked_at_ms.desc()).limit(read).subquery()
    return _entries(
        connection, sorted(connection.scalars(sa.select(latest.c.id).where(latest.c.is_wanted).limit(most)))
    )


def _entries(connection: sa.Connection, ids: list[int]) -> list[Entry]:
    batches = (entries.select().where(entries.c.id.in_(batch)) for batch in lookup_batches(ids))
    return [entry_of(row) for batch in batches for row in connection.execute(batch)]


def _combinations(
    ledger: Ledger,
    connection: sa.Connection,
    book: PriceBook,
    from_ms: int,
    to_ms: int,
    changes: list[Backdated],
    most: int,
) -> Iterator[tuple[_Condition, int, _Condition]]:
    """For each combination of model and rates in the rollups: a customer's day with it, how far to read, and its test.

    This finds a rare model, or a customer with a price of its own, anywhere in a large month.
    """
    rollup = model_days.c
    names = ("model", "upstream", "service_tier", "cost_rates_id", "sell_rates_id")
    kind, place = rollup[names], (rollup.start_ms, rollup.customer_id)
    is_own = rollup.customer_id.in_([each.customer_id for each in changes if each.customer_id])
    is_subscriber = rollup.customer_id.in_(_subscribers([each.plan_id for each in changes if each.plan_id]))
    own = sa.case((is_own | is_subscriber, place[1]))
    rank = sa.func.row_number().over(partition_by=[*kind, own], order_by=rollup.start_ms.desc()).label("rank")
    within = rollup.start_ms.between(bounds("day", from_ms, ledger.zone)[0], to_ms - 1)
    query = sa.select(*kind, *place, rank).where(within, rollup.sell_rates_id != 0).group_by(*place, *kind)
    days = query.having(sa.func.sum(rollup.requests) > 0).subquery()

    def is_named(row: sa.Row[*tuple[Any, ...]]) -> bool:
        models = (ANY_MODEL, row.model, undated(row.model))
        customers, plans = (None, row.customer_id), (None, *book.plans_held(row.customer_id, from_ms))
        return any(each.customer_id in customers and each.plan_id in plans and each.model in models for each in changes)

    # The others may still be reached through the name that the caller asked for, which the rollups lack.
    for row in sorted(connection.execute(days.select().where(days.c.rank == 1)), key=is_named, reverse=True)[:most]:
        end_ms = min(bounds("day", row.start_ms, ledger.zone)[1], to_ms)
        day = entries.c.booked_at_ms.between(max(row.start_ms, from_ms), end_ms - 1)
        like = (entries.c[name].is_not_distinct_from(getattr(row, name) or None) for name in names)
        read = _READ_FOR_A_SAMPLE if is_named(row) else _READ_IF_NOT_NAMED
        yield day & (entries.c.customer_id == row.customer_id), read, sa.and_(*like)


def _correction(book: PriceBook, currency: str, stored: dict[int, Rates], live: Entry) -> list[Entry] | None:
    """Null if the figures stand, or differ only because list prices have been updated."""
    rights, differs = priced_again(book, currency, live)
    if not differs:
        return None
    before = [_own_part(stored.get(id or 0)) for id in (live.cost_rates_id, live.sell_rates_id)]
    charges = (charge_for(book, currency, right) for right in rights)
    is_ours = any([_own_part(each.cost_rates), _own_part(each.sell_rates)] != before for each in charges)
    return rights if is_ours else None


def _own_part(rates: Rates | None) -> tuple[object, ...]:
    """What our own prices and exchange rates decided."""
    return (rates.price_id, rates.exchange_rate, rates.added) if rates else (None, None, ())
