"""Adds a batch of entries to every tier: it is summed in Python, and written with one statement for each table."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import tzinfo
from functools import cache
from operator import attrgetter, itemgetter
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
_PLACE = ("day", "hour", *_BLANKS)
"""What decides an entry's row in every tier."""
_KEYS = {
    tier: itemgetter(*map(_PLACE.index, ("hour" if tier is key_hours else "day", *blanks(tier)))) for tier in TIERS
}
"""Each picks a tier's primary key from a place."""
_ZERO = sa.literal_column("0", sa.Integer)

_Row = tuple[Any, ...]


def _statements(ledger: Ledger, posted: Sequence[Entry]) -> list[tuple[str, Any]]:
    is_sqlite, alike = ledger.db.is_sqlite, _by_place(posted, ledger.zone)
    storable: Callable[[_Row], _Row] = all_for_sqlite if is_sqlite else tuple
    # Entries that share their row in every tier are summed once.
    sums = [(place, _total(list(map(measures_of, own)))) for place, own in alike]
    rows: dict[sa.Table, list[_Row]] = {entry_blocks: list(_blocks(posted))}
    for tier, key_of in _KEYS.items():
        groups: defaultdict[_Row, list[_Row]] = defaultdict(list)
        for place, measures in sums:
            groups[key_of(place)].append(measures)
        rows[tier] = [key + storable(_total(parts)) for key, parts in groups.items()]
    if any(entry.units for entry in posted):
        for table, quantities in _unit_sums(alike):
            rows[table] = [key + storable((nanos,)) for key, nanos in quantities.items()]
    return [(_upsert(table, is_sqlite), own if is_sqlite else (as_json(own),)) for table, own in rows.items()]


PROJECTION = Summed(_statements)


def add(books: LedgerTransaction, posted: Sequence[Entry]) -> None:
    """`PROJECTION`, under its released name."""
    PROJECTION(books, posted)


def _by_place(posted: Sequence[Entry], zone: tzinfo) -> list[tuple[_Row, list[Entry]]]:
    """A place may come twice, since a null and an empty text have the same."""
    alike: defaultdict[tuple[int, int, _Row], list[Entry]] = defaultdict(list)
    day_ms = end_ms = 0
    for entry in posted:
        if not day_ms <= (at_ms := entry.booked_at_ms) < end_ms:
            day_ms, end_ms = span_of("day", at_ms, zone)
        alike[day_ms, at_ms - at_ms % HOUR_MS, _DIMENSIONS(entry)].append(entry)
    return [
        ((day_ms, hour_ms, *[value or blank for value, blank in zip(values, _BLANKS.values(), strict=True)]), own)
        for (day_ms, hour_ms, values), own in alike.items()
    ]


def _unit_sums(alike: Iterable[tuple[_Row, list[Entry]]]) -> Iterator[tuple[sa.Table, Counter[_Row]]]:
    used = [
        (place, unit, nanos_of(quantity))
        for place, own in alike
        for entry in own
        for unit, quantity in (entry.units or {}).items()
    ]
    for tier, table in UNIT_TIERS.items():
        sums: Counter[_Row] = Counter()
        for place, unit, nanos in used:
            sums[*_KEYS[tier](place), unit] += nanos
        yield table, sums


def _total(parts: Sequence[_Row]) -> _Row:
    return parts[0] if len(parts) == 1 else tuple(map(sum, zip(*parts, strict=True)))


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
