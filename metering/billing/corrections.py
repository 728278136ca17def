"""Traces each correction to the invoice whose charge it lowers."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import tzinfo
from typing import NamedTuple

import sqlalchemy as sa

from metering.billing.periods import closed_until_ms, months_between
from metering.billing.tables import invoices
from metering.core.times import month_bounds, month_of
from metering.db import exact_sum
from metering.ledger.entries import Entry
from metering.ledger.posting import Ledger
from metering.ledger.rerate import Findings
from metering.ledger.tables import entries
from metering.plans.terms import TERMS

_SAME_REQUEST = entries.alias("same_request")
# "+ 0" keeps the subquery on the index of request ids.
_FIRST_BOOKED_MS = (
    sa.select(sa.func.min(_SAME_REQUEST.c.booked_at_ms + 0))
    .where(_SAME_REQUEST.c.request_id == entries.c.request_id)
    .scalar_subquery()
)


class Months(NamedTuple):
    """When corrected requests started, when they were first billed, and when their correction is booked."""

    started: str
    first_billed: str
    booked: str


class Reduction(NamedTuple):
    """An exact, positive amount that one month's corrections take off what an earlier month billed."""

    billed: str
    booked: str
    nanos: int


class Trace(NamedTuple):
    """The corrections of the requests that started in one month and were first billed together."""

    started: str
    reductions: list[Reduction]
    rises: dict[str, int]
    """What later reductions have left of each month's rise."""


class RerateCorrections(Findings):
    """Also sums what a rerate changes in closed months, for the customers who have credit notes."""

    def __init__(self, ledger: Ledger) -> None:
        super().__init__()
        self._ledger = ledger
        with ledger.db.read() as connection:
            self._credited = set(connection.scalars(sa.select(invoices.c.customer_id).filter_by(kind="credit_note")))
        self.by_customer: defaultdict[str, Counter[Months]] = defaultdict(Counter)

    def count(self, changes: list[tuple[Entry, list[Entry]]]) -> None:
        super().count(changes)
        # Further parts are new requests, which are billed as late usage.
        wanted = {
            live.id: (live, (replacement.amount_nanos or 0) - (live.amount_nanos or 0))
            for live, (replacement, *_) in changes
            if live.customer_id in self._credited and live.started_at_ms < self.closed_until_ms
        }
        if not wanted:
            return
        with self._ledger.db.read() as connection:
            rows = connection.execute(sa.select(entries.c.id, _FIRST_BOOKED_MS).where(entries.c.id.in_(wanted))).all()
        for entry_id, first_ms in rows:
            live, nanos = wanted[entry_id]
            times = live.started_at_ms, first_ms, self.closed_until_ms
            self.by_customer[live.customer_id][Months(*(month_of(at, self._ledger.zone) for at in times))] += nanos


def corrections_of(connection: sa.Connection, customer_id: str, since: str, zone: tzinfo) -> Counter[Months]:
    """The net change to a customer's requests and terms of closed months, from the month of its first invoice on."""
    months = list(months_between(month_bounds(since, zone)[0], closed_until_ms(connection), zone))
    # A correction of an earlier month is booked at the very start of its own.
    is_correction = sa.and_(
        entries.c.customer_id == customer_id,
        entries.c.booked_at_ms.in_([month_bounds(month, zone)[1] for month in months]),
        entries.c.started_at_ms < entries.c.booked_at_ms,
        entries.c.kind.in_(("reversal", "replacement")) | entries.c.category.in_(TERMS),
    )
    earliest_ms = connection.scalar(sa.select(sa.func.min(entries.c.started_at_ms)).where(is_correction))
    if earliest_ms is None:
        return Counter()
    started = entries.c.started_at_ms
    ends = {
        month: month_bounds(month, zone)[1] for month in months_between(earliest_ms, closed_until_ms(connection), zone)
    }
    query = sa.select(
        sa.case(*((started < end_ms, month) for month, end_ms in ends.items())),
        # Null unless the request came late, and so was booked at the start of a later month.
        sa.func.nullif(_FIRST_BOOKED_MS, started),
        entries.c.booked_at_ms,
        exact_sum(entries.c.amount_nanos),
    )
    query = query.where(is_correction).group_by(sa.text("1, 2, 3"))
    found: Counter[Months] = Counter()
    for month, late_ms, booked_ms, nanos in connection.execute(query):
        found[Months(month, month if late_ms is None else month_of(late_ms, zone), month_of(booked_ms, zone))] += nanos
    return found


def traced(corrections: Mapping[Months, int]) -> list[Trace]:
    """A fall undoes the earlier rises of the same requests, latest first, and then lowers their first invoice."""
    traces: dict[tuple[str, str], Trace] = {}
    for (started, first_billed, booked), nanos in sorted(corrections.items()):
        if booked == first_billed:
            # Late usage that is priced again before any invoice has had it.
            continue
        _, reductions, rises = traces.setdefault((started, first_billed), Trace(started, [], {}))
        if nanos >= 0:
            rises[booked] = nanos
            continue
        rest = -nanos
        for month in reversed(rises):
            undone = min(rest, rises[month])
            rises[month] -= undone
            rest -= undone
            reductions.append(Reduction(month, booked, undone))
        reductions.append(Reduction(first_billed, booked, rest))
    return list(traces.values())
