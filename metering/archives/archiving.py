"""Writes a month's archive, compares it with the database, and then removes the entries."""

import fcntl
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, zip_longest
from pathlib import Path

import msgspec
import sqlalchemy as sa

from metering.archives import files
from metering.archives.kept import can_go
from metering.archives.status import begin, check_file, count_removed, finish_archiving
from metering.billing.digest import digest_of
from metering.billing.periods import Period
from metering.core.disk import sync
from metering.core.errors import Conflict, Invalid
from metering.core.times import now_ms
from metering.ledger.archive_tables import archived_events
from metering.ledger.archived import Archive
from metering.ledger.entries import ids_booked
from metering.ledger.posting import Ledger
from metering.ledger.rollups.figures import month_totals
from metering.ledger.rollups.tables import key_days
from metering.ledger.tables import entries

Progress = Callable[[float], None]


def write_archive(ledger: Ledger, period: Period, folder: Path, report: Progress) -> Archive:
    """Nothing in the database changes. A file that is there already is used if it equals the month."""
    path = folder / files.file_name(period.month)
    with ledger.db.read() as connection:
        ids = ids_booked(connection, period.start_ms, period.end_ms)
    if digest_of(ledger.db.read, period.start_ms, period.end_ms) != (period.entries, period.digest):
        raise Conflict(f"{period.month} has changed since it was closed, so it is not archived. Run `metering verify`.")
    if path.exists():
        with files.advising("No file is overwritten, so move it away, or archive to another folder."):
            files.check_labels(path, ledger.id, period.month)
            _compare(path, _stored(ledger, period, ids, report))
        sync(path)
    else:
        with _draft_of(path) as draft:
            files.write_file(
                draft, ledger.id, period.month, _stored(ledger, period, ids, lambda share: report(share / 2))
            )
            with files.advising("Check the disk, and archive the month again."):
                _compare(draft, _stored(ledger, period, ids, lambda share: report((1 + share) / 2)))
            draft.rename(path)
    sync(folder)
    with ledger.db.read() as connection:
        totals = month_totals(connection, key_days, period.start_ms, period.end_ms)
    return Archive(
        period=period.month,
        start_ms=period.start_ms,
        end_ms=period.end_ms,
        status="archiving",
        path=str(path),
        sha256=files.sha256_of(path),
        entries=period.entries or 0,
        first_id=ids[0],
        last_id=ids[-1],
        totals=totals,
        archived_at_ms=now_ms(),
    )


def remove_entries(ledger: Ledger, archive: Archive, report: Progress) -> Archive:
    """It is idempotent, and also takes over from a restore that was cut short."""
    check_file(ledger, archive)
    begin(ledger, msgspec.structs.replace(archive, status="archiving"))
    ids = range(archive.first_id, archive.last_id + 1)
    # "+ 0" keeps a planner on the batch's ids, and off the index of booking times.
    going = (entries.c.booked_at_ms + 0).between(archive.start_ms, archive.end_ms - 1), can_go()
    events = sa.select(*entries.c["request_id", "record_id", "end_user_id"]).where(
        entries.c.kind == "usage", entries.c.record_id.startswith("event:"), *going
    )
    for first in ids[:: files.BATCH_ROWS]:
        batch = entries.c.id.between(first, first + files.BATCH_ROWS - 1)
        with count_removed(ledger, archive.period, "archiving") as (connection, count):
            connection.execute(archived_events.insert().from_select(archived_events.c.keys(), events.where(batch)))
            count(connection.execute(entries.delete().where(batch, *going)).rowcount)
        report((first - ids[0]) / len(ids))
    return finish_archiving(ledger, archive.period, digest_of(ledger.db.read, archive.start_ms, archive.end_ms))


def _stored(ledger: Ledger, period: Period, ids: range, report: Progress) -> Iterator[Sequence[files.Row]]:
    booked = (entries.c.booked_at_ms + 0).between(period.start_ms, period.end_ms - 1)
    query = sa.select(*files.STORED_COLUMNS).where(booked).order_by(entries.c.id)
    for first in ids[:: files.BATCH_ROWS]:
        with ledger.db.read() as connection:
            rows = connection.execute(query.where(entries.c.id.between(first, first + files.BATCH_ROWS - 1))).all()
        if rows:
            yield rows
        report((first - ids[0]) / len(ids))


def _compare(path: Path, stored: Iterator[Sequence[files.Row]]) -> None:
    for ours, theirs in zip_longest(chain.from_iterable(stored), chain.from_iterable(files.read_file(path))):
        if ours is None or theirs is None or ours[:] != theirs:
            raise Conflict(
                f"{path} differs from the database at entry {(ours or theirs)[0]}, so nothing was removed.",
                "damaged_archive",
            )


@contextmanager
def _draft_of(path: Path) -> Iterator[Path]:
    """Its name is always the same, so that a run takes the place of what a killed one left."""
    draft = path.with_name(f"{path.name}.partial")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft.touch(mode=0o600)
    except OSError as error:
        problem = f"No file can be written in {path.parent}: {error.strerror}"
        raise Invalid(f"{problem}. Nothing was archived. Use a folder that this user can write to.") from None
    with draft.open("ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Conflict(f"Another command is writing {draft}. Wait for it to end.") from None
        try:
            if path.exists():
                raise Conflict(f"Another command has just written {path}. Run this one again.")
            yield draft
        finally:
            draft.unlink(missing_ok=True)
