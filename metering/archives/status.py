"""An archive's row, which changes only under the ledger's lock. Of two commands for one month, the later takes over."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
import sqlalchemy as sa

from metering.archives import files
from metering.core.errors import Conflict
from metering.ledger.archive_tables import archives
from metering.ledger.archived import Archive, Status, archives_in
from metering.ledger.posting import Ledger


def check_file(ledger: Ledger, archive: Archive) -> None:
    """Refuses any file but the one that was compared with the database."""
    path = Path(archive.path)
    with files.advising("Put a backup of the month's file in its place."):
        files.check_labels(path, ledger.id, archive.period)
        if files.sha256_of(path) != archive.sha256:
            raise files.damaged(path, f"its SHA-256 is not {archive.sha256}, which it had when it was written")


def begin(ledger: Ledger, archive: Archive) -> None:
    with ledger.transaction() as txn:
        known = _find(txn.connection, archive.period)
        if known is None and archive.status == "archiving":
            txn.connection.execute(archives.insert().values(msgspec.structs.asdict(archive) | {"removed": 0}))
        elif known is not None and known.sha256 == archive.sha256:
            _update(txn.connection, archive.period, status=archive.status, path=archive.path, kept_digest=None)
        else:
            raise _taken_over(archive.period)


@contextmanager
def count_removed(ledger: Ledger, period: str, status: Status) -> Iterator[tuple[sa.Connection, Callable[[int], None]]]:
    """A transaction for one batch, and a function to tell how many more entries the database now lacks."""
    with ledger.transaction(in_series=True) as txn:
        archive = _in_status(txn.connection, period, status)
        yield txn.connection, lambda more: _update(txn.connection, period, removed=archive.removed + more)


def finish_archiving(ledger: Ledger, period: str, kept: tuple[int, str]) -> Archive:
    """`kept` is the number of the month's entries in the database, and their digest."""
    with ledger.transaction() as txn:
        archive = _in_status(txn.connection, period, "archiving")
        if archive.entries - archive.removed != kept[0]:
            raise _taken_over(period)
        _update(txn.connection, period, status="archived", kept_digest=kept[1])
    return msgspec.structs.replace(archive, status="archived", kept_digest=kept[1])


def finish_restoring(ledger: Ledger, period: str) -> None:
    with ledger.transaction() as txn:
        if _in_status(txn.connection, period, "restoring").removed:
            raise _taken_over(period)
        txn.connection.execute(archives.delete().filter_by(period=period))


def _find(connection: sa.Connection, period: str) -> Archive | None:
    return next((each for each in archives_in(connection) if each.period == period), None)


def _in_status(connection: sa.Connection, period: str, status: Status) -> Archive:
    if (archive := _find(connection, period)) is None or archive.status != status:
        raise _taken_over(period)
    return archive


def _update(connection: sa.Connection, period: str, **values: object) -> None:
    connection.execute(archives.update().filter_by(period=period).values(values))


def _taken_over(period: str) -> Conflict:
    return Conflict(f"Another command is archiving or restoring {period}, so this one has stopped. Nothing is lost.")
