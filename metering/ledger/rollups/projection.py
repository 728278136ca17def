"""Adds a batch of entries to every tier: it is summed in Python, and written with one statement for each table."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import tzinfo
from functools import cache
from itertools import groupby
from operator import attrgetter
from typing import Any

import sqlalchemy as sa
from msgspec.structs import astuple
from sqlalchemy.dialects import postgresql, sqlite

from metering.db import exact_add
from metering.db.bulk import as_json, insert_from_json
from metering.db.columns import for_sqlite
from metering.ledger.entries import Entry
from metering.ledger.posting import LedgerTransaction
from metering.ledger.rollups.calendar import HOUR_MS, span_of
from metering.ledger.rollups.figures import Figures, figures_of, total_of
from metering.ledger.rollups.quantities import nanos_of
from metering.ledger.rollups.tables import (
    AMOUNTS,
    COUNTS,
    RARE_AMOUNTS,
    TIERS,
    UNIT_TIERS,
    blanks,
    entry_blocks,
    key_hours,
)
from metering.ledger.tables import BLOCK_SIZE

_DIMENSIONS = {tier: attrgetter(*blanks(tier)) for tier in TIERS}
_ALL_DIMENSIONS = attrgetter(*{name for tier in TIERS for name in blanks(tier)})
_BLANKS = {tier: list(blanks(tier).values()) for tier in TIERS}
_ZERO = sa.literal_column("0", sa.Integer)


def add(books: LedgerTransaction, posted: Sequence[Entry]) -> None:
    # Entries that share their row in every tier are summed once, and the first of them stands for all.
    alike: defaultdict[tuple[Any, ...], list[Entry]] = defaultdict(list)
    places = zip(_days(posted, books.ledger.zone), _hours(posted), map(_ALL_DIMENSIONS, posted), strict=True)
    for place, entry in zip(places, posted, strict=True):
        alike[place].append(entry)
    sums = [(day, hour, own[0], _total(list(map(figures_of, own)))) for (day, hour, _), own in alike.items()]
    for tier in TIERS:
        groups: defaultdict[tuple[int, tuple[Any, ...]], list[Figures]] = defaultdict(list)
        for day, hour, entry, figures in sums:
            groups[hour if tier is key_hours else day, _names(tier, entry)].append(figures)
        _merge(books, tier, _rows(tier, groups, books.ledger.db.is_sqlite))
    _merge(books, entry_blocks, _blocks(posted))
    if with_units := [entry for entry in posted if entry.units]:
        _add_units(books, with_units)


def _add_units(books: LedgerTransaction, posted: Sequence[Entry]) -> None:
    is_sqlite = books.ledger.db.is_sqlite
    used = [[(unit, nanos_of(quantity)) for unit, quantity in (entry.units or {}).items()] for entry in posted]
    for tier, table in UNIT_TIERS.items():
        starts = _hours(posted) if tier is key_hours else _days(posted, books.ledger.zone)
        sums: Counter[tuple[int, tuple[Any, ...], str]] = Counter()
        for start_ms, entry, units in zip(starts, posted, used, strict=True):
            values = _names(tier, entry)
            for unit, nanos in units:
                sums[start_ms, values, unit] += nanos
        rows = [
            (start_ms, *values, unit, for_sqlite(nanos) if is_sqlite else nanos)
            for (start_ms, values, unit), nanos in sums.items()
        ]
        _merge(books, table, rows)


def _hours(posted: Sequence[Entry]) -> list[int]:
    return [entry.booked_at_ms - entry.booked_at_ms % HOUR_MS for entry in posted]


def _days(posted: Sequence[Entry], zone: tzinfo) -> Iterator[int]:
    start_ms = end_ms = 0
    for entry in posted:
        if not start_ms <= entry.booked_at_ms < end_ms:
            start_ms, end_ms = span_of("day", entry.booked_at_ms, zone)
        yield start_ms


def _total(parts: Sequence[Figures]) -> Figures:
    return parts[0] if len(parts) == 1 else total_of(parts)


def _rows(
    tier: sa.Table, groups: Mapping[tuple[int, tuple[Any, ...]], list[Figures]], is_sqlite: bool
) -> Iterator[tuple[Any, ...]]:
    for (start_ms, values), parts in groups.items():
        numbers = astuple(_total(parts))
        yield start_ms, *values, *(map(for_sqlite, numbers) if is_sqlite else numbers)


def _names(tier: sa.Table, entry: Entry) -> tuple[Any, ...]:
    return tuple([value or instead for value, instead in zip(_DIMENSIONS[tier](entry), _BLANKS[tier], strict=True)])


def _blocks(posted: Sequence[Entry]) -> Iterator[tuple[int, int, int]]:
    for block, members in groupby(posted, lambda entry: entry.id // BLOCK_SIZE):
        times = [entry.booked_at_ms for entry in members]
        yield block, min(times), max(times)


def _merge(books: LedgerTransaction, table: sa.Table, rows: Iterable[tuple[Any, ...]]) -> None:
    is_sqlite = books.ledger.db.is_sqlite
    books.connection.exec_driver_sql(_upsert(table, is_sqlite), list(rows) if is_sqlite else (as_json(rows),))


@cache
def _upsert(table: sa.Table, is_sqlite: bool) -> str:
    """The upsert as SQL for the driver. It runs in every batch, so it is compiled once."""
    insert = sqlite.insert(table) if is_sqlite else insert_from_json(table)
    old, new = table.c, insert.excluded
    if table is entry_blocks:
        least, greatest = (sa.func.min, sa.func.max) if is_sqlite else (sa.func.least, sa.func.greatest)
        merged: dict[str, sa.ColumnElement[int]] = {
            "earliest_ms": least(old.earliest_ms, new.earliest_ms),
            "latest_ms": greatest(old.latest_ms, new.latest_ms),
        }
    elif table in UNIT_TIERS.values():
        merged = {"quantity_nanos": exact_add(old.quantity_nanos, new.quantity_nanos)}
    else:
        merged = {name: old[name] + new[name] for name in COUNTS}
        merged |= {name: exact_add(old[name], new[name]) for name in AMOUNTS}
        # On SQLite each addition is a call to Python.
        merged |= {name: sa.case((new[name] == _ZERO, old[name]), else_=merged[name]) for name in RARE_AMOUNTS}
    dialect = sqlite.dialect() if is_sqlite else postgresql.dialect(paramstyle="format")  # type: ignore[no-untyped-call]
    upsert = insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=merged)
    return str(upsert.compile(dialect=dialect))
