"""Billing periods: calendar months in the ledger's time zone, each open, closing, closed or invoiced."""

from collections.abc import Iterator
from datetime import tzinfo
from typing import Any, Literal

import msgspec
import sqlalchemy as sa

from metering.billing.tables import invoice_runs, period_digests, periods
from metering.core.times import month_bounds, month_of, now_ms
from metering.credits.tables import credits
from metering.ledger.tables import books, entries
from metering.plans.tables import subscriptions
from metering.receivables.tables import receivable_events

Status = Literal["open", "closing", "closed", "invoiced"]

_CLOSED = sa.select(
    periods, period_digests.c.entries, period_digests.c.sha256, invoice_runs.c.finished_at_ms
).select_from(periods.outerjoin(period_digests).outerjoin(invoice_runs, invoice_runs.c.period == periods.c.period))


class Period(msgspec.Struct, frozen=True, kw_only=True):
    month: str
    start_ms: int
    end_ms: int
    status: Status
    """`closing` takes no more entries but has no digest yet. `invoiced` is closed, with every invoice issued."""
    closed_at_ms: int | None = None
    overridden: tuple[str, ...] = ()
    """The blockers that a forced close overrode."""
    entries: int | None = None
    digest: str | None = None
    invoiced_at_ms: int | None = None

    @property
    def is_closed(self) -> bool:
        return self.status != "open"


def get_period(connection: sa.Connection, month: str, zone: tzinfo) -> Period:
    start_ms, end_ms = month_bounds(month, zone)
    if row := connection.execute(_CLOSED.where(periods.c.period == month)).first():
        return _closed_period(row, zone)
    # A month before the ledger's first entry is closed along with the later ones, and has no row.
    status: Status = "closed" if end_ms <= closed_until_ms(connection) else "open"
    return Period(month=month, start_ms=start_ms, end_ms=end_ms, status=status)


def closed_periods(connection: sa.Connection, zone: tzinfo) -> list[Period]:
    """The closed periods, oldest first."""
    return [_closed_period(row, zone) for row in connection.execute(_CLOSED.order_by(periods.c.period))]


def list_periods(connection: sa.Connection, zone: tzinfo) -> list[Period]:
    """Every month from the ledger's first to the present one, oldest first."""
    now = now_ms()
    found = closed_periods(connection, zone)
    for month in months_between(open_since_ms(connection, now), now + 1, zone):
        start_ms, end_ms = month_bounds(month, zone)
        found.append(Period(month=month, start_ms=start_ms, end_ms=end_ms, status="open"))
    return found


def closed_until_ms(connection: sa.Connection) -> int:
    return int(connection.execute(sa.select(books.c.closed_until_ms)).scalar_one())


def open_since_ms(connection: sa.Connection, latest_ms: int) -> int:
    """An instant in the first open month. Before any close, it is the first with an entry, a plan or cash."""
    if closed := closed_until_ms(connection):
        return closed
    first_plan = sa.select(sa.func.min(subscriptions.c.starts_at_ms)).where(subscriptions.c.plan_id.is_not(None))
    first_purchase = sa.select(sa.func.min(credits.c.booked_at_ms)).filter_by(kind="purchase")
    first_booked = (sa.select(sa.func.min(table.c.booked_at_ms)) for table in (entries, receivable_events))
    firsts = map(connection.scalar, (first_plan, first_purchase, *first_booked))
    return min([latest_ms, *(at_ms for at_ms in firsts if at_ms is not None)])


def months_between(from_ms: int, to_ms: int, zone: tzinfo) -> Iterator[str]:
    """The months that a range touches."""
    while from_ms < to_ms:
        month = month_of(from_ms, zone)
        yield month
        from_ms = month_bounds(month, zone)[1]


def booked_between(start_ms: int, end_ms: int) -> sa.ColumnElement[bool]:
    return (entries.c.booked_at_ms >= start_ms) & (entries.c.booked_at_ms < end_ms)


def _closed_period(row: sa.Row[*tuple[Any, ...]], zone: tzinfo) -> Period:
    start_ms, end_ms = month_bounds(row.period, zone)
    return Period(
        month=row.period,
        start_ms=start_ms,
        end_ms=end_ms,
        status="invoiced" if row.finished_at_ms else "closed" if row.sha256 else "closing",
        closed_at_ms=row.closed_at_ms,
        overridden=tuple(row.overridden),
        entries=row.entries,
        digest=row.sha256,
        invoiced_at_ms=row.finished_at_ms,
    )
