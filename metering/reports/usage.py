"""The usage report: entries summed by any of their fields and by time."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import tzinfo
from itertools import chain
from operator import add
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.types import TypeEngine

from metering.core.errors import Invalid
from metering.core.pacing import paced, turn
from metering.ledger.archived import Archived, archives_in
from metering.ledger.posting import Ledger
from metering.ledger.rollups.calendar import HOUR_MS, Width, span_of
from metering.ledger.rollups.figures import Figures, sums, total_of
from metering.ledger.rollups.quantities import Quantities, quantities_of, with_units
from metering.ledger.rollups.tables import AMOUNTS, COUNTS, UNIT_TIERS, key_days, key_hours
from metering.ledger.tables import end_users, entries, tag_values
from metering.reports.filters import Filters
from metering.reports.groups import check_field, column_of
from metering.reports.listing import check_archives
from metering.reports.spans import Span, cover, tiers_with
from metering.usage.named_units import MAX_UNITS

MAX_GROUPS = 12

# Fetching, sorting and summing each hold the GIL until they finish, so they get this many rows at a time.
_PIECE = 2_000
_SORTED_PIECE = 8_000
# PostgreSQL's driver takes a whole result into memory before the row limit can be checked.
_BUCKETS_AT_ONCE = 32
_WITHOUT_ENTRIES = (
    "This report needs them. Totals remain for whole days of the ledger's time zone, by customer and key together with "
    "either model or tag and end user, and for whole hours by customer and key."
)

Group = tuple[Any, ...]


class UsageRow(msgspec.Struct, frozen=True, gc=False):
    bucket_ms: int | None
    group: Group
    """The values of `group_by`, in its order. One that the entries lack is None."""
    figures: Figures
    units: Quantities


class UsageReport(msgspec.Struct, frozen=True):
    group_by: tuple[str, ...]
    bucket: Width | None
    zone: tzinfo
    rows: list[UsageRow]
    """By bucket and then by group. Where there is no entry there is no row."""
    total: Figures
    units: Quantities
    """The total of each named unit."""
    warnings: Sequence[str] = ()


def parse_group_by(text: str) -> tuple[str, ...]:
    """Reads `model,tag:team`."""
    names = tuple(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))
    if len(names) > MAX_GROUPS:
        raise Invalid(f"group_by names {len(names):,} fields; the limit is {MAX_GROUPS}.")
    for name in names:
        check_field(name, "group_by")
    return names


def usage_report(
    ledger: Ledger,
    filters: Filters,
    group_by: Sequence[str] = (),
    bucket: Width | None = None,
    zone: tzinfo | None = None,
    *,
    connection: sa.Connection | None = None,
) -> UsageReport:
    """Buckets follow the calendar of `zone`, by default the ledger's. Pass `connection` to read in its snapshot."""
    if connection is None:
        with ledger.db.read() as own:
            return usage_report(ledger, filters, group_by, bucket, zone, connection=own)
    zone = zone or ledger.zone
    reader = _Reader(ledger, connection, filters, tuple(group_by))
    rows = reader.rows(bucket, zone)
    totals = paced(lambda at: total_of([row.figures for row in rows[at : at + _PIECE]]), range(0, len(rows), _PIECE), 1)
    units, warnings = quantities_of(reader.unit_nanos), check_archives(connection, filters) if filters.is_lookup else ()
    return UsageReport(tuple(group_by), bucket, zone, rows, total_of(totals), units, warnings)


def rough_amounts(ledger: Ledger, connection: sa.Connection, filters: Filters, field: str) -> dict[str | None, float]:
    """Each group's amount as a float. It takes a fraction of a report's time, and serves to rank them, not to show."""
    found = _Reader(ledger, connection, filters, (field,)).sums_of(["amount_nanos"], sa.Double())
    return {group[0]: amount for group, (amount,) in found.items()}


def token_sums(
    ledger: Ledger, connection: sa.Connection, filters: Filters, group_by: Sequence[str], tokens: Sequence[str]
) -> dict[Group, Sequence[int]]:
    """Only these counts of tokens, for each group that has any."""
    return _Reader(ledger, connection, filters, tuple(group_by)).sums_of(tokens, sa.BigInteger(), skips_zeros=True)


class _Reader:
    """Reads the rows of one report. Buckets are queried by their bounds, so the SQL needs no calendar functions."""

    def __init__(self, ledger: Ledger, connection: sa.Connection, filters: Filters, group_by: tuple[str, ...]) -> None:
        self._connection = connection
        self._filters = filters
        self._group_by = group_by
        self._ledger_zone = ledger.zone
        self._limit = ledger.config.limits.report_rows
        self._tiers = tiers_with(filters.columns() | set(map(column_of, group_by)), ledger.zone)
        self._statements: dict[tuple[sa.Table, bool, bool], sa.Select[*tuple[Any, ...]]] = {}
        self._rows: list[UsageRow] = []
        self._has_units = False
        self._archives = [] if filters.is_lookup else archives_in(connection, filters.from_ms, filters.to_ms)
        self._quantities_read = 0
        self.unit_nanos: Counter[str] = Counter()

    def sums_of(self, names: Sequence[str], kind: TypeEngine[Any], *, skips_zeros: bool = False) -> dict[Group, Any]:
        """Of columns that `entries` and the rollups both have."""
        found: dict[Group, Any] = {}
        width = len(self._group_by)
        for span in self._spans(*bounds) if (bounds := self._bounds()) else ():
            columns, statement = span.source.c[tuple(names)], self._selection(span.source, by_start=False)
            totals = (sa.cast(sa.func.sum(sa.func.coalesce(sa.cast(each, kind), 0)), kind) for each in columns)
            statement = statement.add_columns(*totals).group_by(*statement.selected_columns).limit(self._limit + 1)
            if skips_zeros:
                statement = statement.where(sa.or_(*(each != 0 for each in columns)))
            for piece in self._fetch(statement, span):
                with turn():
                    for row in piece:
                        group = row[:width]
                        found[group] = list(map(add, found[group], row[width:])) if group in found else row[width:]
                if len(found) > self._limit:
                    raise _too_large(f"{self._limit:,} rows")
        return found

    def _bounds(self) -> tuple[int, int] | None:
        """The range to read, if it can hold any entry."""
        earliest_ms, latest_ms = self._extent()
        if earliest_ms is None or latest_ms is None:
            return None
        # A bound that lies outside all entries moves to a day's boundary, so that the daily rollups alone can answer.
        start_ms, end_ms = self._filters.from_ms, self._filters.to_ms
        if start_ms is None or start_ms <= earliest_ms:
            start_ms = span_of("day", earliest_ms, self._ledger_zone)[0]
        if end_ms is None or end_ms > latest_ms:
            end_ms = span_of("day", latest_ms, self._ledger_zone)[1]
        return start_ms, end_ms

    def rows(self, bucket: Width | None, zone: tzinfo) -> list[UsageRow]:
        if (bounds := self._bounds()) is None:
            return []
        start_ms, end_ms = bounds
        self._has_units = self._any_units(start_ms, end_ms)
        if bucket is None:
            self._add_bucket(None, start_ms, end_ms)
            return self._rows
        aligned = [tier for tier in self._tiers if (tier.unit, str(tier.zone)) == (bucket, str(zone))]
        for span in cover(start_ms, end_ms, aligned):
            if span.source is entries:
                self._add_one_by_one(span, bucket, zone)
            else:
                self._add_at_once(span)
        return self._rows

    def _add_at_once(self, span: Span) -> None:
        """Where the buckets are a tier's own days or hours, one statement reads many of them."""
        at_ms: int | None = span.start_ms
        while at_ms is not None and at_ms < span.end_ms:
            end_ms = min(at_ms + _BUCKETS_AT_ONCE * (1 if span.source is key_hours else 24) * HOUR_MS, span.end_ms)
            spans = [Span(span.source, at_ms, end_ms)]
            found = self._sum(spans, by_start=True)
            self._rows += _rows_by_start(found, self._sum_units(spans, by_start=True))
            at_ms = end_ms if found else self._next_time(span.source.c.start_ms, end_ms)

    def _add_one_by_one(self, span: Span, bucket: Width, zone: tzinfo) -> None:
        at_ms: int | None = span.start_ms
        while at_ms is not None and at_ms < span.end_ms:
            start_ms, end_ms = span_of(bucket, at_ms, zone)
            had_rows = self._add_bucket(start_ms, max(start_ms, span.start_ms), min(end_ms, span.end_ms))
            at_ms = end_ms if had_rows else self._next_booking(end_ms)

    def _next_booking(self, at_ms: int) -> int | None:
        """An archived month may have one at any time."""
        times: list[int | None] = [max(each.start_ms, at_ms) for each in self._archives if at_ms < each.end_ms]
        times.append(self._next_time(entries.c.booked_at_ms, at_ms))
        return min((time for time in times if time is not None), default=None)

    def _spans(self, start_ms: int, end_ms: int) -> list[Span]:
        spans = list(cover(start_ms, end_ms, self._tiers))
        for span in (span for span in spans if span.source is entries):
            taken = (each for each in self._archives if each.overlaps(span.start_ms, span.end_ms))
            if needed := list(filter(self._filters.may_select, taken)):
                raise Archived(needed, _WITHOUT_ENTRIES)
        return spans

    def _add_bucket(self, bucket_ms: int | None, start_ms: int, end_ms: int) -> bool:
        spans = self._spans(start_ms, end_ms)
        found = self._sum(spans, by_start=False)
        units = self._sum_units(spans, by_start=False) if found else {}
        self._rows += paced(
            lambda group: UsageRow(bucket_ms, group, found[group], units.get(group, {})), _in_order(found), _PIECE
        )
        return bool(found)

    def _any_units(self, start_ms: int, end_ms: int) -> bool:
        """One look at the smallest rollup spares a range with no units every further statement about them."""
        hour = UNIT_TIERS[key_hours].c.start_ms
        return bool(self._connection.scalar(sa.select(sa.exists().where(hour > start_ms - HOUR_MS, hour < end_ms))))

    def _extent(self) -> tuple[int | None, int | None]:
        """The first and the last time at which an entry that matters may be booked."""
        about = Filters(request_id=self._filters.request_id, search=self._filters.search).matching(entries)
        # `+ 0` stops the planner from scanning the index on time in search of one request.
        booked = entries.c.booked_at_ms + 0 if about else entries.c.booked_at_ms
        ends = (sa.select(end(booked)).where(*about).scalar_subquery() for end in (sa.func.min, sa.func.max))
        times = [time for time in self._connection.execute(sa.select(*ends)).one() if time is not None]
        times += [time for each in self._archives for time in (each.start_ms, each.end_ms - 1)]
        return min(times, default=None), max(times, default=None)

    def _next_time(self, time: sa.ColumnElement[int], at_ms: int) -> int | None:
        """Skips a stretch with no entries, however many buckets long it is."""
        return self._connection.scalar(sa.select(sa.func.min(time)).where(time >= at_ms))

    def _sum(self, spans: Iterable[Span], by_start: bool) -> dict[Group, Figures]:
        found: dict[Group, Figures] = {}
        width = by_start + len(self._group_by)
        for piece in self._pieces(spans, by_start, units=False):
            with turn():
                _add_up(found, piece, width)
            if len(self._rows) + len(found) > self._limit:
                raise _too_large(f"{self._limit:,} rows")
        return found

    def _sum_units(self, spans: Iterable[Span], by_start: bool) -> dict[Group, Quantities]:
        if not self._has_units:
            return {}
        found: defaultdict[Group, dict[str, int]] = defaultdict(dict)
        for piece in self._pieces(spans, by_start, units=True):
            with turn():
                for row in piece:
                    sums, unit, nanos = found[row[:-2]], row[-2], int(row[-1])
                    self._quantities_read += unit not in sums
                    sums[unit] = sums.get(unit, 0) + nanos
                    self.unit_nanos[unit] += nanos
            if self._quantities_read > self._limit * MAX_UNITS:
                raise _too_large(f"{self._limit * MAX_UNITS:,} quantities of units")
        return dict(zip(found, paced(quantities_of, list(found.values())), strict=True))

    def _pieces(self, spans: Iterable[Span], by_start: bool, units: bool) -> Iterator[Sequence[Any]]:
        for span in spans:
            source = UNIT_TIERS.get(span.source, entries) if units else span.source
            if (which := (source, by_start, units)) not in self._statements:
                self._statements[which] = self._statement(*which)
            yield from self._fetch(self._statements[which], span)

    def _fetch(self, statement: sa.Executable, span: Span) -> Iterator[Sequence[Any]]:
        with self._connection.execute(statement, {"start": span.start_ms, "end": span.end_ms}) as result:
            # Reading the driver's own tuples avoids wrapping every row, and a conversion call for every amount.
            while piece := result.cursor.fetchmany(_PIECE):
                yield piece

    def _selection(self, source: sa.Table, by_start: bool) -> sa.Select[*tuple[Any, ...]]:
        """The groups of the rows that pass the filters, in a span."""
        joined, groups = _groups(source, self._group_by)
        time = source.c.booked_at_ms if source is entries else source.c.start_ms
        groups = [time, *groups] if by_start else groups
        # The index by key is in id order, and would lead through the key's whole history for every span.
        matching = self._filters.matching(source, unindexed="key_id" if source is entries else None)
        in_span = time >= sa.bindparam("start"), time < sa.bindparam("end")
        return sa.select(*groups).select_from(joined).where(*in_span, *matching)

    def _statement(self, source: sa.Table, by_start: bool, units: bool) -> sa.Select[*tuple[Any, ...]]:
        statement = self._selection(source, by_start)
        groups = list(statement.selected_columns)
        if units:
            return with_units(statement, source).limit(self._limit * MAX_UNITS + 1)
        if by_start and source in (key_days, key_hours) and "key_id" in self._group_by:
            # These rollups are already grouped as the report is. `_add_up` merges the adjustments that have no key.
            amounts: list[sa.ColumnElement[Any]] = [source.c[name] for name in AMOUNTS]
            if self._connection.dialect.name == "postgresql":
                # Digits become an int in half the time that a Decimal takes.
                amounts = [sa.cast(amount, sa.Text) for amount in amounts]
            return statement.add_columns(*(source.c[name] for name in COUNTS), *amounts)
        return statement.add_columns(*sums(source)).group_by(*groups).having(sa.func.count() > 0).limit(self._limit + 1)


def _too_large(size: str) -> Invalid:
    return Invalid(
        f"The report would have more than {size}. Ask for a shorter range, a longer bucket or fewer groups, or export "
        "the entries.",
        "too_many_rows",
    )


def _rows_by_start(found: dict[Group, Figures], units: dict[Group, Quantities]) -> list[UsageRow]:
    return paced(lambda key: UsageRow(key[0], key[1:], found[key], units.get(key, {})), _in_order(found), _PIECE)


def _add_up(found: dict[Group, Figures], rows: Iterable[Any], width: int) -> None:
    """Each row is `width` values of its group, and then its figures, of which the amounts may be text."""
    first_amount = width + len(COUNTS)
    for row in rows:
        group, figures = row[:width], Figures(*row[width:first_amount], *map(int, row[first_amount:]))
        found[group] = found[group] + figures if group in found else figures


def _groups(source: sa.Table, group_by: Sequence[str]) -> tuple[sa.FromClause, list[sa.ColumnElement[Any]]]:
    joined: sa.FromClause = source
    groups: list[sa.ColumnElement[Any]] = []
    for name in group_by:
        column = source.c[column_of(name)]
        if name.startswith("tag:"):
            tag = tag_values.alias()
            joined = joined.outerjoin(tag, (tag.c.tag_set_id == column) & (tag.c.name == name.removeprefix("tag:")))
            groups.append(tag.c.value)
        elif name == "end_user":
            joined = joined.outerjoin(end_users, end_users.c.id == column)
            groups.append(end_users.c.text)
        else:
            groups.append(sa.func.nullif(column, sa.literal_column("''" if isinstance(column.type, sa.Text) else "0")))
    return joined, groups


def _in_order(found: Iterable[Group]) -> list[Group]:
    """Sorts by code point with nulls first. It is done here because the two databases sort differently."""

    def rank(group: Group) -> list[tuple[bool, Any]]:
        return [(value is not None, value) for value in group]

    groups = list(found)
    key = rank if None in chain.from_iterable(groups) else None
    pieces = paced(lambda at: sorted(groups[at : at + _SORTED_PIECE], key=key), range(0, len(groups), _SORTED_PIECE), 1)
    return pieces[0] if len(pieces) == 1 else list(heapq.merge(*pieces, key=key))
