"""Puts an archive's entries back. Their totals never left, so no projection runs."""

from collections.abc import Callable
from pathlib import Path

import msgspec
import sqlalchemy as sa

from metering.archives import files
from metering.archives.status import begin, check_file, count_removed, finish_restoring
from metering.billing.digest import digest_of
from metering.billing.periods import Period
from metering.core.errors import Conflict
from metering.db import Json, Nanos
from metering.db.bulk import insert_rows
from metering.ledger.archive_tables import archived_events
from metering.ledger.archived import Archive
from metering.ledger.posting import Ledger
from metering.ledger.tables import entries

_READERS = [
    int if isinstance(each.type, Nanos) else msgspec.json.decode if isinstance(each.type, Json) else None
    for each in entries.columns
]


def restore_entries(ledger: Ledger, period: Period, archive: Archive, report: Callable[[float], None]) -> None:
    """It is idempotent, and also undoes an archiving that was cut short. The file is left as it is."""
    check_file(ledger, archive)
    begin(ledger, msgspec.structs.replace(archive, status="restoring"))
    done = 0
    for rows in files.read_file(Path(archive.path)):
        in_batch = entries.c.id.between(rows[0][0], rows[-1][0])
        values = list(zip(*map(_column, _READERS, zip(*rows, strict=True)), strict=True))
        with count_removed(ledger, archive.period, "restoring") as (connection, count):
            present = set(connection.scalars(sa.select(entries.c.id).where(in_batch)))
            if missing := [row for row in values if row[0] not in present]:
                insert_rows(connection, entries, missing)
                returned = sa.select(entries.c.request_id).where(in_batch, entries.c.kind == "usage")
                connection.execute(archived_events.delete().where(archived_events.c.request_id.in_(returned)))
                count(-len(missing))
        report((done := done + len(rows)) / archive.entries)
    if digest_of(ledger.db.read, period.start_ms, period.end_ms) != (period.entries, period.digest):
        raise Conflict(f"{period.month} does not have its digest after the restore. Run `metering verify`.")
    finish_restoring(ledger, archive.period)


def _column(read: Callable[[str], object] | None, values: files.Row) -> files.Row:
    return values if read is None else [None if value is None else read(value) for value in values]
