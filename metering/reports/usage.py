"""The usage report: entries summed by any of their fields and by time."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from datetime import tzinfo
from typing import Any

import msgspec
import sqlalchemy as sa

from metering.errors import Invalid
from metering.ledger.books import Ledger
from metering.ledger.rollups.calendar import HOUR_MS, Width, span_of
from metering.ledger.rollups.figures import Figures, sums, total_of
from metering.ledger.rollups.tables import MEASURES, key_days
from metering.ledger.tables import end_users, entries, tag_values
from metering.reports.filters import Filters
from metering.reports.spans import Span, cover, tiers_with
from metering.text import MAX_TAG_CHARS, check_text

GROUPS = (
    *("key_id", "customer_id", "model", "upstream", "outcome", "usage_source", "end_user"),
    *("kind", "protocol", "service_tier"),
)
"""What users may group by, beside `tag:NAME`. Code may also use `flags`, `cost_rates_id` and `sell_rates_id`."""

MAX_GROUPS = 12

# Fetching, sorting and summing each hold the interpreter's lock to their end, so they are given this much at a time.
_PIECE = 2_000

Group = tuple[Any, ...]


class UsageRow(msgspec.Struct, frozen=True, gc=False):
    bucket_ms: int | None
    group: Group
    """The values of `group_by`, in its order. One that the entries lack is None."""
    figures: Figures


class UsageReport(msgspec.Struct, frozen=True):
    group_by: tuple[str, ...]
    bucket: Width | None
    zone: tzinfo
    rows: list[UsageRow]
    """By bucket and then by group. Where there is no entry there is no row."""
    total: Figures


def parse_group_by(text: str) -> tuple[str, ...]:
    """Reads `model,tag:team`."""
    names = tuple(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))
    if len(names) > MAX_GROUPS:
        raise Invalid(f"group_by names {len(names):,} fields; the limit is {MAX_GROUPS}.")
    for name in names:
        if name.startswith("tag:"):
            check_text(name.removeprefix("tag:"), "group_by: the tag's name", max_chars=MAX_TAG_CHARS)
        elif name not in GROUPS:
            raise Invalid(f'group_by: "{name[:40]}" is not one of {", ".join(GROUPS)} or tag:NAME.')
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
    """Buckets begin where `zone` says, by default the ledger's. Pass `connection` to read in its snapshot."""
    if connection is None:
        with ledger.db.read() as own:
            return usage_report(ledger, filters, group_by, bucket, zone, connection=own)
    zone = zone or ledger.zone
    rows = _Reader(ledger, connection, filters, tuple(group_by)).rows(bucket, zone)
    total = total_of(total_of(row.figures for row in rows[at : at + _PIECE]) for at in range(0, len(rows), _PIECE))
    return UsageReport(tuple(group_by), bucket, zone, rows, total)


class _Reader:
    """One report's reading. Each bucket is asked for by its own bounds, so SQL needs to know no calendar."""

    def __init__(self, ledger: Ledger, connection: sa.Connection, filters: Filters, group_by: tuple[str, ...]) -> None:
        self._connection = connection
        self._filters = filters
        self._group_by = group_by
        self._ledger_zone = ledger.zone
        self._limit = ledger.config.limits.report_rows
        self._tiers = tiers_with(filters.columns() | set(map(_column_of, group_by)), ledger.zone)
        self._statements: dict[tuple[sa.Table, bool], sa.Select[*tuple[Any, ...]]] = {}

    def rows(self, bucket: Width | None, zone: tzinfo) -> list[UsageRow]:
        earliest_ms, latest_ms = self._extent()
        if earliest_ms is None:
            return []
        from_ms, to_ms = self._filters.from_ms, self._filters.to_ms
        at_ms = earliest_ms if from_ms is None else max(from_ms, earliest_ms)
        stop_ms = latest_ms + 1 if to_ms is None else min(to_ms, latest_ms + 1)
        rows: list[UsageRow] = []
        while at_ms < stop_ms:
            start_ms, end_ms = span_of(bucket, at_ms, zone) if bucket else (at_ms, stop_ms)
            low_ms, high_ms = start_ms if from_ms is None else max(start_ms, from_ms), min(end_ms, stop_ms)
            # Nothing is booked beyond the extent, so an edge there can move out to a whole day, as for "until now".
            if low_ms <= earliest_ms:
                low_ms = span_of("day", earliest_ms, self._ledger_zone)[0]
            if high_ms > latest_ms:
                high_ms = span_of("day", latest_ms, self._ledger_zone)[1]
            found = self._sum(cover(low_ms, high_ms, self._tiers), self._limit - len(rows))
            label = start_ms if bucket else None
            rows += [UsageRow(label, group, found[group]) for group in _in_order(list(found))]
            at_ms = end_ms if found or end_ms >= stop_ms else self._next_booked(end_ms)
        return rows

    def _extent(self) -> sa.Row[Any, Any]:
        """The first and the last time at which an entry that matters may be booked."""
        about = Filters(request_id=self._filters.request_id).matching(entries)
        # Adding nothing stops a planner from walking the index of times in search of one request.
        booked = entries.c.booked_at_ms + 0 if about else entries.c.booked_at_ms
        ends = (sa.select(end(booked)).where(*about).scalar_subquery() for end in (sa.func.min, sa.func.max))
        return self._connection.execute(sa.select(*ends)).one()

    def _next_booked(self, at_ms: int) -> int:
        booked = entries.c.booked_at_ms
        return int(self._connection.execute(sa.select(sa.func.min(booked)).where(booked >= at_ms)).scalar_one())

    def _sum(self, spans: Iterable[Span], room: int) -> dict[Group, Figures]:
        found: dict[Group, Figures] = {}
        width = len(self._group_by)
        for span in spans:
            # A day of this tier has about one row to a key, so there is nothing for the database to add up.
            as_stored = span.source is key_days and span.end_ms - span.start_ms <= 25 * HOUR_MS
            statement = self._statement(span.source, as_stored and "key_id" in self._group_by)
            with self._connection.execute(statement, {"start": span.start_ms, "end": span.end_ms}) as result:
                # The driver's own tuples: wrapping and converting each row would be a third of the report's time.
                while piece := result.cursor.fetchmany(_PIECE):
                    for row in piece:
                        group, figures = row[:width], Figures(*row[width:-3], int(row[-3]), int(row[-2]), int(row[-1]))
                        found[group] = found[group] + figures if group in found else figures
                    if len(found) > room:
                        raise Invalid(
                            f"The report would have more than {self._limit:,} rows. Ask for a shorter range, a longer "
                            "bucket or fewer groups, or export the entries.",
                            "too_many_rows",
                        )
        return found

    def _statement(self, source: sa.Table, as_stored: bool) -> sa.Select[*tuple[Any, ...]]:
        if (source, as_stored) not in self._statements:
            joined, groups = _groups(source, self._group_by)
            time = source.c.booked_at_ms if source is entries else source.c.start_ms
            figures = [source.c[name] for name in MEASURES] if as_stored else sums(source)
            # The index by key is in id order, and would lead through the key's whole history for every span.
            matching = self._filters.matching(source, unindexed="key_id" if source is entries else None)
            statement = sa.select(*groups, *figures).select_from(joined)
            statement = statement.where(time >= sa.bindparam("start"), time < sa.bindparam("end"), *matching)
            if not as_stored:
                statement = statement.group_by(*groups).having(sa.func.count() > 0).limit(self._limit + 1)
            self._statements[source, as_stored] = statement
        return self._statements[source, as_stored]


def _column_of(name: str) -> str:
    return "tag_set_id" if name.startswith("tag:") else "end_user_id" if name == "end_user" else name


def _groups(source: sa.Table, group_by: Sequence[str]) -> tuple[sa.FromClause, list[sa.ColumnElement[Any]]]:
    joined: sa.FromClause = source
    groups: list[sa.ColumnElement[Any]] = []
    for name in group_by:
        column = source.c[_column_of(name)]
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


def _in_order(groups: list[Group]) -> Iterator[Group]:
    """By code point with nulls first, which the two databases would not agree on."""

    def rank(group: Group) -> list[tuple[bool, Any]]:
        return [(value is not None, value) for value in group]

    key = rank if any(None in group for group in groups) else None
    pieces = [sorted(groups[at : at + _PIECE], key=key) for at in range(0, len(groups), _PIECE)]
    return iter(pieces[0]) if len(pieces) == 1 else heapq.merge(*pieces, key=key)
