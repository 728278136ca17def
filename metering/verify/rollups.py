"""Checks that the rollups, and so the reports, agree with the entries."""

from collections.abc import Iterator

import sqlalchemy as sa

from metering.core.times import format_time
from metering.ledger.archived import archives_in
from metering.ledger.posting import Ledger
from metering.ledger.rollups.calendar import HOUR_MS, span_of
from metering.ledger.rollups.figures import month_totals, rows_from_entries, unit_rows_from_entries
from metering.ledger.rollups.tables import DAY_TIERS, TIERS, UNIT_TIERS, entry_blocks, key_hours
from metering.ledger.tables import BLOCK_SIZE, entries


def rollups(ledger: Ledger, connection: sa.Connection) -> Iterator[str]:
    """Every rollup is the sum of its entries."""
    booked, archives = entries.c.booked_at_ms, archives_in(connection)
    for tier in TIERS:
        # An hour may reach into an archived month.
        margin_ms = HOUR_MS - 1 if tier is key_hours else 0
        skipped = [range(each.start_ms - margin_ms, each.end_ms) for each in archives]
        at_ms = _next_time(connection, tier, -(2**62))
        while at_ms is not None:
            if tier is key_hours:
                start_ms, end_ms = at_ms - at_ms % HOUR_MS, at_ms - at_ms % HOUR_MS + 24 * HOUR_MS
                start: sa.ColumnElement[int] = booked - booked % HOUR_MS
            else:
                start_ms, end_ms = span_of("day", at_ms, ledger.zone)
                start = sa.cast(start_ms, sa.BigInteger)
            for table, rows in ((tier, rows_from_entries), (UNIT_TIERS[tier], unit_rows_from_entries)):
                expected = rows(tier, start).where(booked >= start_ms, booked < end_ms)
                stored = table.select().where(table.c.start_ms >= start_ms, table.c.start_ms < end_ms)
                yield from _differences(connection, table, skipped, expected, stored)
            at_ms = _next_time(connection, tier, end_ms)


def archived_rollups(ledger: Ledger, connection: sa.Connection) -> Iterator[str]:
    """An archived month's rollups add up to what they did when it was archived."""
    for archive in archives_in(connection):
        is_whole_hours = archive.start_ms % HOUR_MS == archive.end_ms % HOUR_MS == 0
        for tier in TIERS if is_whole_hours else DAY_TIERS:
            totals = month_totals(connection, tier, archive.start_ms, archive.end_ms)
            for name, value in archive.totals.items():
                if totals[name] != value:
                    yield f"{tier.name} has {name} {totals[name]} in {archive.period}, which was archived with {value}."


def blocks(ledger: Ledger, connection: sa.Connection) -> Iterator[str]:
    """The booking times that are stored for each block of entries are right."""
    block, booked = entries.c.id // sa.literal_column(str(BLOCK_SIZE), sa.Integer), entries.c.booked_at_ms
    expected = sa.select(block, sa.func.min(booked), sa.func.max(booked)).group_by(block)
    wrong = set(map(tuple, connection.execute(expected))) ^ set(map(tuple, connection.execute(entry_blocks.select())))
    taken = (range(each.first_id // BLOCK_SIZE, each.last_id // BLOCK_SIZE + 1) for each in archives_in(connection))
    for number in sorted({row[0] for row in wrong}.difference(*taken)):
        yield f"entry_blocks does not match entries {number * BLOCK_SIZE} to {(number + 1) * BLOCK_SIZE - 1}."


def _next_time(connection: sa.Connection, tier: sa.Table, at_ms: int) -> int | None:
    """The next time with an entry or a rollup, so that neither is missed and empty years cost nothing."""
    times = (entries.c.booked_at_ms, tier.c.start_ms, UNIT_TIERS[tier].c.start_ms)
    found = [connection.scalar(sa.select(sa.func.min(time)).where(time >= at_ms)) for time in times]
    return min((time for time in found if time is not None), default=None)


def _differences(
    connection: sa.Connection, tier: sa.Table, skipped: list[range], *queries: sa.Executable
) -> Iterator[str]:
    """`queries` give the rows that the tier should have, and then those that it has. `skipped` are ranges of time."""
    width = len(tier.primary_key)
    wanted, found = ({row[:width]: row[width:] for row in connection.execute(query)} for query in queries)
    for place in sorted(place for place in wanted.keys() | found.keys() if wanted.get(place) != found.get(place)):
        if any(place[0] in times for times in skipped):
            continue
        row = f"{tier.name} at {format_time(place[0])} for {', '.join(str(name) for name in place[1:] if name)}"
        if place not in wanted or place not in found:
            yield f"{row} {'is missing' if place in wanted else 'has no entries'}."
            continue
        for name, summed, value in zip(tier.c.keys()[width:], wanted[place], found[place], strict=True):
            if summed != value:
                yield f"{row} has {name} {value}, but its entries add up to {summed}."


checks = [rollups, archived_rollups, blocks]
