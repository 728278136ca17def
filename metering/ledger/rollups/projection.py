"""Adds a batch of entries to every tier: it is summed by column, and written with one statement for each table."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import tzinfo
from functools import cache
from operator import attrgetter
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from metering.db import exact_add
from metering.db.bulk import as_json, insert_from_json
from metering.db.columns import all_for_sqlite
from metering.ledger.entries import Entry
from metering.ledger.posting import Ledger, LedgerTransaction, Summed
from metering.ledger.rollups.calendar import HOUR_MS, span_of
from metering.ledger.rollups.figures import measures_of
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

_BLANKS = {name: blank for tier in TIERS for name, blank in blanks(tier).items()}
_DIMENSIONS = attrgetter(*_BLANKS)
_KEYS = {tier: ("hour" if tier is key_hours else "day", *blanks(tier)) for tier in TIERS}
_ZERO = sa.literal_column("0", sa.Integer)

_Row = tuple[Any, ...]
_Column = Sequence[Any]


def _statements(ledger: Ledger, posted: Sequence[Entry]) -> list[tuple[str, Any]]:
    is_sqlite = ledger.db.is_sqlite
    # Entries that share their place, which decides their row in every tier, are summed once.
    places = list(_places(posted, ledger.zone))
    distinct, measures = _summed(places, _columns(map(measures_of, posted)))
    by_name = _by_name(distinct)
    rows: dict[sa.Table, list[_Row]] = {entry_blocks: list(_blocks(posted))}
    for tier, names in _KEYS.items():
        rows[tier] = _rows([by_name[name] for name in names], measures, is_sqlite)
    used = [
        (place, unit, nanos_of(quantity))
        for place, entry in zip(places, posted, strict=True)
        if entry.units
        for unit, quantity in entry.units.items()
    ]
    if used:
        their_places, units, nanos = _columns(used)
        by_name = _by_name(their_places)
        for tier, table in UNIT_TIERS.items():
            rows[table] = _rows([*(by_name[name] for name in _KEYS[tier]), units], [nanos], is_sqlite)
    return [(_upsert(table, is_sqlite), own if is_sqlite else (as_json(own),)) for table, own in rows.items()]


PROJECTION = Summed(_statements)


def add(books: LedgerTransaction, posted: Sequence[Entry]) -> None:
    """`PROJECTION`, under its released name."""
    PROJECTION(books, posted)


def _places(posted: Sequence[Entry], zone: tzinfo) -> Iterator[_Row]:
    day_ms = end_ms = 0
    for entry in posted:
        if not day_ms <= (at_ms := entry.booked_at_ms) < end_ms:
            day_ms, end_ms = span_of("day", at_ms, zone)
        yield day_ms, at_ms - at_ms % HOUR_MS, *_DIMENSIONS(entry)


def _by_name(places: Iterable[_Row]) -> dict[str, _Column]:
    """The columns of places, as the tiers store them."""
    days, hours, *dimensions = _columns(places)
    stored = ([value or blank for value in each] for each, blank in zip(dimensions, _BLANKS.values(), strict=True))
    return {"day": days, "hour": hours, **dict(zip(_BLANKS, stored, strict=True))}


def _rows(key: Sequence[_Column], measures: Sequence[_Column], is_sqlite: bool) -> list[_Row]:
    keys, sums = _summed(zip(*key, strict=True), measures)
    storable = map(all_for_sqlite, sums) if is_sqlite else sums
    return list(map(tuple.__add__, keys, zip(*storable, strict=True)))


def _summed(keys: Iterable[_Row], measures: Sequence[_Column]) -> tuple[list[_Row], list[_Row]]:
    """The distinct keys, and each column's sums for them."""
    numbers: dict[_Row, int] = {}
    groups = [numbers.setdefault(key, len(numbers)) for key in keys]
    sums = []
    for column in measures:
        totals = [0] * len(numbers)
        for group, value in zip(groups, column, strict=True) if any(column) else ():
            totals[group] += value
        sums.append(tuple(totals))
    return list(numbers), sums


def _columns(rows: Iterable[_Row]) -> list[_Row]:
    return list(zip(*rows, strict=True))


def _blocks(posted: Sequence[Entry]) -> Iterator[tuple[int, int, int]]:
    """The entries' ids follow each other with no gap."""
    times, first_id = [entry.booked_at_ms for entry in posted], posted[0].id
    for block in range(first_id // BLOCK_SIZE, posted[-1].id // BLOCK_SIZE + 1):
        own = times[max(block * BLOCK_SIZE - first_id, 0) : (block + 1) * BLOCK_SIZE - first_id]
        yield block, min(own), max(own)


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
