"""Requests net of their corrections.

A reversal is booked at the same instant as the entry that it cancels, unless that entry's month has been closed. It is
then booked at the first instant of a later month, and a range may hold one of the two without the other.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from metering.core.times import bounds
from metering.ledger.entries import REQUESTS_BY_KIND, Entry, entry_of
from metering.ledger.posting import Ledger
from metering.ledger.rollups.calendar import span_of
from metering.ledger.rollups.figures import Figures, figures_of, total_of
from metering.ledger.rollups.quantities import Quantities, nanos_of, quantities_of
from metering.ledger.tables import books, entries
from metering.reports.filters import Filters
from metering.reports.listing import list_entries
from metering.reports.usage import UsageReport, usage_report


class NetEntry(msgspec.Struct, frozen=True):
    """What the filters select of one request, or an adjustment."""

    selected: list[Entry]
    """Oldest first."""
    history: list[Entry]
    """All its entries, whether selected or not."""

    @property
    def latest(self) -> Entry:
        return self.selected[-1]

    @property
    def figures(self) -> Figures:
        return total_of([figures_of(entry) for entry in self.selected])

    @property
    def units(self) -> Quantities:
        nanos: Counter[str] = Counter()
        for entry in self.selected:
            nanos.update({unit: nanos_of(used) for unit, used in (entry.units or {}).items()})
        return quantities_of(nanos)

    @property
    def is_current(self) -> bool:
        """Whether its figures are the request's present ones."""
        return self.latest.id == self.history[-1].id and not self.is_difference

    @property
    def is_difference(self) -> bool:
        """Whether it reverses an entry that is not selected, so that it adds up to a change and not to a request."""
        ids = {entry.id for entry in self.selected}
        return any(entry.kind == "reversal" and entry.corrects not in ids for entry in self.selected)


def list_net_entries(
    connection: sa.Connection, filters: Filters, limit: int, cursor: int | None = None
) -> tuple[list[NetEntry], int | None]:
    """Last entered first, with the next cursor. They add up to what the filters' entries do.

    A request whose selected entries cancel out is left out. A filter by kind asks for entries, so it nets none.
    """
    if connection.dialect.name == "postgresql":
        # The planner reckons the subqueries for every entry, and would take longer to compile them than to run them.
        connection.execute(sa.text("SET LOCAL jit = off"))
    is_net = filters.kind is None
    wanted = filters.also(_stands_for_its_request(filters)) if is_net else filters
    page = list_entries(connection, wanted, limit=limit, cursor=cursor, descending=True)
    of_these = entries.c.request_id.in_({entry.request_id for entry in page.entries if entry.request_id})
    query = sa.select(entries, filters.condition().label("is_selected")).where(of_these).order_by(entries.c.id)
    selected, history = defaultdict(list), defaultdict(list)
    for row in connection.execute(query):
        history[row.request_id].append(entry := entry_of(row))
        if is_net and row.is_selected:
            selected[row.request_id].append(entry)
    found = [NetEntry(selected[each.request_id] or [each], history[each.request_id] or [each]) for each in page.entries]
    return found, page.next_cursor


def _stands_for_its_request(filters: Filters) -> sa.ColumnElement[bool]:
    """True of the last selected entry of a request, unless the selected ones cancel out."""
    twin = entries.alias()
    # The filters name the table `entries`, so a subquery that has its own applies them to the twin.
    is_selected = sa.select(entries.c.id).where(entries.c.id == twin.c.id, filters.condition()).correlate(twin).exists()
    # `+ 0` stops the planner from walking the ids backwards in search of the request.
    last = sa.select(sa.func.max(twin.c.id + 0)).where(twin.c.request_id == entries.c.request_id, is_selected)
    net = last.with_only_columns(sa.func.sum(sa.case(REQUESTS_BY_KIND, value=twin.c.kind)))
    return sa.or_(
        entries.c.request_id.is_(None),
        (entries.c.id == last.correlate(entries).scalar_subquery())
        & ((entries.c.kind != "reversal") | (net.correlate(entries).scalar_subquery() != 0)),
    )


def late_correction_times(ledger: Ledger, from_ms: int | None, to_ms: int | None) -> Iterator[int]:
    """The instants in a range that may hold reversals of an earlier month's flagged or incomplete entries."""
    with ledger.db.read() as connection:
        at_ms = connection.execute(sa.select(books.c.closed_until_ms)).scalar_one()
        earliest_ms = connection.scalar(sa.select(sa.func.min(entries.c.booked_at_ms)))
    while earliest_ms is not None and at_ms > earliest_ms and at_ms >= (from_ms or 0):
        if to_ms is None or at_ms < to_ms:
            first_day = Filters(from_ms=at_ms, to_ms=bounds("day", at_ms, ledger.zone)[1], kind="reversal")
            rows = usage_report(ledger, first_day, ("flags",)).rows
            if any(row.group[0] or row.figures.unknown_margin_requests for row in rows):
                yield at_ms
        at_ms = bounds("month", at_ms - 1, ledger.zone)[0]


def with_every_unknown(ledger: Ledger, filters: Filters, report: UsageReport) -> UsageReport:
    """The filters' report, in which an earlier request that has been priced since does not hide one that has not."""
    if filters.from_ms is None and report.bucket is None:
        return report
    rows, total, from_ms = report.rows, report.total, filters.from_ms or 0
    for at_ms in late_correction_times(ledger, filters.from_ms, filters.to_ms):
        late = _late_reversals(ledger, filters, report.group_by, at_ms, from_ms)
        total, bucket_ms = _uncounted(total, late.total), None
        if report.bucket:
            bucket_ms = span_of(report.bucket, at_ms, report.zone)[0]
            late = _late_reversals(ledger, filters, report.group_by, at_ms, max(from_ms, bucket_ms))
        hidden = {(bucket_ms, row.group): row.figures for row in late.rows}
        rows = [
            replace(row, figures=_uncounted(row.figures, own))
            if (own := hidden.get((row.bucket_ms, row.group)))
            else row
            for row in rows
        ]
    return replace(report, rows=rows, total=total)


def counting_every_unknown(ledger: Ledger, filters: Filters, total: Figures) -> Figures:
    """The same for the filters' total alone."""
    return with_every_unknown(ledger, filters, UsageReport((), None, ledger.zone, [], total, {})).total


def _late_reversals(
    ledger: Ledger, filters: Filters, group_by: Sequence[str], at_ms: int, before_ms: int
) -> UsageReport:
    """The reversals that are booked at one instant, of entries that were booked before another."""
    original = entries.alias()
    is_late = sa.exists().where(original.c.id == entries.c.corrects, original.c.booked_at_ms < before_ms)
    wanted = replace(filters, from_ms=at_ms, to_ms=at_ms + 1, only_late=True).also(
        (entries.c.kind == "reversal") & is_late
    )
    return usage_report(ledger, wanted, group_by)


def _uncounted(figures: Figures, reversals: Figures) -> Figures:
    counts = ("unpriced_requests", "unknown_cost_requests", "unknown_margin_requests")
    return replace(figures, **{name: getattr(figures, name) - getattr(reversals, name) for name in counts})
