"""The amounts of the entries that an archive has taken: those of the rollups, less those that are still there."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import sqlalchemy as sa

from metering.db import exact_sum
from metering.ledger.archived import Archive
from metering.ledger.owners import quarter_hour
from metering.ledger.tables import entries

Conditions = Callable[[sa.Table], Sequence[sa.ColumnElement[bool]]]


def removed_nanos(
    connection: sa.Connection, archive: Archive, tier: sa.Table, by: Sequence[str], where: Conditions = lambda table: ()
) -> Counter[tuple[Any, ...]]:
    """By a time and the columns `by`. Only sums over whole days of the ledger have a meaning.

    `where` gives the same conditions for the tier and for `entries`. No entry that was taken is late, so each started
    on the day that it is booked on.
    """
    found: Counter[tuple[Any, ...]] = Counter()
    for table, time, sign in (tier, tier.c.start_ms, 1), (entries, entries.c.booked_at_ms, -1):
        groups = quarter_hour(time), *(table.c[name] for name in by)
        query = sa.select(*groups, exact_sum(table.c.amount_nanos)).group_by(*groups)
        for *group, nanos in connection.execute(
            query.where(time >= archive.start_ms, time < archive.end_ms, *where(table))
        ):
            found[tuple(group)] += sign * nanos
    return found
