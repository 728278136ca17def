"""Forgetting an end user. Entries hold only a reference to the name, so they stay as they are."""

from metering.core.text import check_text
from metering.db import Database
from metering.db.interning import digest
from metering.ledger.posting import Ledger
from metering.ledger.tables import end_users


def forget_end_user(ledger: Ledger, name: str) -> bool:
    """Erases the name and its digest, and says whether it was known. If it comes again, it is a new end user."""
    check_text(name, "The end user's name", max_chars=1_024)
    # Under the books, because a writer that has just looked the name up counts on it until it commits.
    with ledger.transaction() as txn:
        erase = end_users.update().where(end_users.c.digest == digest(name)).values(digest=None, text=None)
        known = txn.connection.execute(erase).rowcount > 0
    if known and ledger.db.is_sqlite:
        _empty_log(ledger.db)
    return known


def _empty_log(db: Database) -> None:
    """SQLite's file and its log hold the old pages until a checkpoint. Readers can put it off."""
    with db.engine.connect() as connection:
        # Writers wait while the checkpoint waits, so it gives up soon.
        connection.exec_driver_sql("PRAGMA busy_timeout = 500")
        try:
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").all()
        finally:
            connection.invalidate()
