"""Entries in the order of their ids, a page at a time. A page costs the same however deep it lies."""

from collections.abc import Iterator

import msgspec
import sqlalchemy as sa

from metering.core.pacing import paced
from metering.db import Database
from metering.ledger.archived import Archived, advice_for, archives_in, are_archived
from metering.ledger.entries import Entry, entry_of, last_entry_id
from metering.ledger.rollups.tables import entry_blocks
from metering.ledger.tables import BLOCK_SIZE, entries
from metering.reports.filters import Filters

_MAX_BLOCKS = 32
_ROWS_IN_A_FETCH = 250


class EntryPage(msgspec.Struct, frozen=True):
    entries: list[Entry]
    next_cursor: int | None
    """The id of the last entry here, if more follow it."""


def list_entries(
    connection: sa.Connection,
    filters: Filters,
    *,
    limit: int = 100,
    cursor: int | None = None,
    descending: bool = False,
) -> EntryPage:
    low, high = (filters.after or 0) + 1, last_entry_id(connection)
    if cursor is not None:
        low, high = (low, min(high, cursor - 1)) if descending else (max(low, cursor + 1), high)
    found = _first(connection, filters, low, high, limit + 1, descending)
    return EntryPage(found[:limit], found[limit - 1].id if len(found) > limit else None)


def check_archives(connection: sa.Connection, filters: Filters) -> list[str]:
    """Refuses to list a range of times or ids that is partly archived. A list with no range gets a warning instead."""
    if filters.is_lookup or (filters.from_ms, filters.to_ms, filters.after) == (None, None, None):
        found = list(filter(filters.may_select, archives_in(connection, filters.from_ms, filters.to_ms)))
        return [f"{are_archived(found)}, so their requests are left out."] if found else []
    require_selected(connection, filters)
    return []


def require_selected(connection: sa.Connection, filters: Filters) -> None:
    """Refuses filters that may select an entry which is archived."""
    if found := list(filter(filters.may_select, archives_in(connection, filters.from_ms, filters.to_ms))):
        raise Archived(found, advice_for(found, filters.to_ms))


def get_entry(connection: sa.Connection, entry_id: int, filters: Filters) -> Entry | None:
    """The entry, if the filters select it."""
    found = _first(connection, filters, entry_id, entry_id, 1, False) if 0 < entry_id < 2**62 else []
    return found[0] if found else None


def entry_pages(db: Database, filters: Filters, size: int) -> Iterator[list[Entry]]:
    """Every entry that was there at the start, oldest first. No connection is held between pages."""
    with db.read() as connection:
        low, high = (filters.after or 0) + 1, last_entry_id(connection)
    while True:
        with db.read() as connection:
            require_selected(connection, filters)  # Archiving may have begun meanwhile.
            page = _first(connection, filters, low, high, size, False)
        if page:
            yield page
        if len(page) < size:
            return
        low = page[-1].id + 1


def _first(
    connection: sa.Connection, filters: Filters, low: int, high: int, count: int, descending: bool
) -> list[Entry]:
    """The first `count` entries from one end of the ids `low` to `high`."""
    # `+ 0` stops the planner from using the indexes on time, with which it would sort the whole range for each page.
    # A key has fewer entries than its customer, which SQLite's planner has no way to know.
    matching = filters.matching(entries, unindexed="customer_id" if filters.key_id else None)
    statement = (
        entries.select()
        .where(*filters.in_range(entries.c.booked_at_ms + 0), *matching)
        .order_by(entries.c.id.desc() if descending else entries.c.id)
    )
    found: list[Entry] = []
    for first, last in id_windows(connection, filters, low, high, descending):
        rows = connection.execute(statement.where(entries.c.id.between(first, last)).limit(count - len(found)))
        found += paced(entry_of, [row for piece in rows.partitions(_ROWS_IN_A_FETCH) for row in piece])
        if len(found) == count:
            break
    return found


def id_windows(
    connection: sa.Connection, filters: Filters, low: int, high: int, descending: bool
) -> Iterator[tuple[int, int]]:
    """Runs of ids that may hold entries of the range. They start short, as the first one usually fills the page."""
    if filters.is_lookup:
        yield low, high
        return
    block = entry_blocks.c.block
    candidates = sa.select(block).order_by(block.desc() if descending else block)
    if filters.from_ms is not None:
        candidates = candidates.where(entry_blocks.c.latest_ms >= filters.from_ms)
    if filters.to_ms is not None:
        candidates = candidates.where(entry_blocks.c.earliest_ms < filters.to_ms)
    length, step = 1, -1 if descending else 1
    while low <= high:
        ahead = candidates.where(block.between(low // BLOCK_SIZE, high // BLOCK_SIZE)).limit(length)
        numbers = connection.scalars(ahead).all()
        if not numbers:
            return
        run = [number for place, number in enumerate(numbers) if number == numbers[0] + place * step]
        first, last = max(low, min(run) * BLOCK_SIZE), min(high, (max(run) + 1) * BLOCK_SIZE - 1)
        yield first, last
        low, high = (low, first - 1) if descending else (last + 1, high)
        length = min(length * 2, _MAX_BLOCKS)
