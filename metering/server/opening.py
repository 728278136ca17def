"""Opens the ledger for a server: from the database, or while that is down from the local copy of keys."""

import logging
import os
import signal
from contextlib import closing

import msgspec
import sqlalchemy as sa

from metering import pricing
from metering.core.config import Config
from metering.core.errors import Invalid, Refusal
from metering.db import Database, DatabaseUnavailable
from metering.db.waiting import WaitingDatabase
from metering.ledger.posting import Ledger
from metering.ledger.tables import books
from metering.wiring.copy_file import CopyFile, Unusable
from metering.wiring.copy_rows import seed_caches
from metering.wiring.key_copy import KeyCopy, read_copy
from metering.wiring.ledger import PROJECTIONS, open_ledger

log = logging.getLogger(__name__)


class LedgerFromCopy(Ledger):
    """It knows its id and its keys. Everything else waits until the database is back, and has been checked."""

    db: WaitingDatabase

    def __init__(self, config: Config, cause: str) -> None:
        self.id, rows = read_copy(config)
        super().__init__(config, WaitingDatabase(config.database, self._check, cause), PROJECTIONS)
        self.refusal: Refusal | None = None
        """Why the database that came back cannot be used. The process is then told to stop."""
        try:
            with self.db.seeding():
                seed_caches(self, rows)
            for upstream in config.upstreams:
                pricing.provider_of(upstream)
        except msgspec.DecodeError as error:
            raise Unusable(f"is from another release ({error})") from None
        except Invalid as error:  # Only a catalogue in the database can have this provider.
            raise Unusable(f"is not enough ({error.message})") from None
        self.db.follower = copy = KeyCopy(self, is_server=True)
        copy.expire()

    def _check(self) -> Database:
        if self.refusal is None:
            try:
                self._check_id()
                db = open_ledger(self.config).db
            except DatabaseUnavailable:
                raise
            except Refusal as refusal:
                self.refusal = refusal
                log.error("%s", refusal.message)
                os.kill(os.getpid(), signal.SIGTERM)
            else:
                log.info("The database is back, and has been checked.")
                return db
        raise DatabaseUnavailable(self.refusal.message)

    def _check_id(self) -> None:
        with closing(Database(self.config.database)) as db, db.read() as connection:
            has_books = sa.inspect(connection).has_table(books.name)
            found = connection.scalar(sa.select(books.c.ledger_id)) if has_books else None
        if found != self.id:
            CopyFile(self.config.data_dir).remove()
            raise Invalid(
                f"The database is back with {f'the ledger {found}' if found else 'no ledger'}, but this worker has "
                f"served the keys of the ledger {self.id}. Its usage stays in the journal. Check database_url, and "
                "start the server again."
            )


def open_for_serving(config: Config, *, renews_copy: bool) -> Ledger:
    """Raises `DatabaseUnavailable` if there is neither a database nor a copy, and its cause then names both."""
    # SQLite's own file is local already.
    keeps_copy = config.key_copy_max_age_s > 0 and config.database.startswith("postgres")
    try:
        ledger = open_ledger(config, migrates_in_child=True)
        if keeps_copy:
            ledger.db.follower = copy = KeyCopy(ledger, is_server=True)
            if renews_copy:
                copy.expire()
            ledger.db.refresh()
        else:
            CopyFile(config.data_dir).remove()
        return ledger
    except DatabaseUnavailable as error:
        if not keeps_copy:
            raise
        return _from_copy(config, error.cause)


def _from_copy(config: Config, cause: str) -> Ledger:
    path = CopyFile(config.data_dir).path
    try:
        ledger = LedgerFromCopy(config, cause)
    except Unusable as problem:
        raise DatabaseUnavailable(f"{cause} The local copy of keys, {path}, {problem}.") from None
    log.warning("The database is not available, so keys are served from %s until it is back: %s", path, cause)
    return ledger
