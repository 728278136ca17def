"""Loads any number of events: all are checked first, and then posted in short transactions."""

import sqlite3
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from contextvars import copy_context
from itertools import chain, islice

import msgspec
import sqlalchemy as sa

from metering.core.pacing import giving_way
from metering.ingest.events import (
    CheckedEvent,
    Checker,
    UsageEvent,
    check_duplicate,
    new_events,
    post_new_events,
    prepare_pricing,
    preview_events,
)
from metering.ingest.receipts import Receipt, receipt_for
from metering.ledger.leases import live_workers
from metering.ledger.posting import Ledger, LedgerTransaction
from metering.ledger.tables import books

# A running server's writer waits for the ledger's lock while a batch is posted.
_BATCH_SIZE = 500
# With no server, this many batches are posted together, and so add to the same rows of the rollups.
_BATCHES_WITH_NO_SERVER = 20
# Ids are random, so each commit has SQLite write most pages of two indexes again. With no server, it therefore commits
# only this often, and keeps the pages in memory meanwhile. Another command waits `LOCK_WAIT_S` for the lock.
_SQLITE_COMMIT_EVERY_S = 3
_LEDGER_CACHE_KIB, _STAGING_CACHE_KIB = 163_840, 65_536

_MOST_NAMED = 5

_decode = msgspec.msgpack.Decoder(list[CheckedEvent]).decode


class Staged:
    """Valid events that are not yet posted. They wait in a temporary file, so that memory stays bounded."""

    def __init__(self, ledger: Ledger, waiting: sqlite3.Connection) -> None:
        self._ledger = ledger
        self._waiting = waiting
        self.new = 0
        self.duplicates = 0
        self._first_duplicates: list[str] = []
        self._providers: set[str | None] = set()
        self._known_until_id = 0
        """If the ledger ends with this entry, it has none of the events that wait."""
        waiting.execute(f"PRAGMA cache_size = -{_STAGING_CACHE_KIB}")
        waiting.execute("CREATE TABLE ids (request_id TEXT UNIQUE, content TEXT)")
        waiting.execute("CREATE TABLE batches (events BLOB)")

    def check(self, events: Iterable[tuple[str, UsageEvent]]) -> None:
        """Validates and stages the events, without writing to the ledger. It raises at the first invalid one."""
        with self._ledger.db.read() as connection:
            self._known_until_id = connection.execute(sa.select(books.c.last_entry_id)).scalar_one()
        checker = Checker(self._ledger)
        checked = (checker.check(event, where) for where, event in events)
        # The databases look for one batch's ids while the next batch is read.
        with ThreadPoolExecutor(1) as thread, giving_way():
            staging = thread.submit(lambda: None)
            try:
                while batch := list(islice(checked, _BATCH_SIZE)):
                    staging.result()
                    staging = thread.submit(copy_context().run, self._stage, batch)
            finally:
                staging.result()  # Its fault lies above any in a later batch.

    @property
    def notes(self) -> list[str]:
        """Names the duplicates, unless they are the whole file."""
        if not (self.duplicates and self.new):
            return []
        more = self.duplicates - len(self._first_duplicates)
        places = "; ".join(self._first_duplicates) + (f"; and {more:,} more" if more else "")
        return [f"Skipped, since the ledger or an earlier row has the same event: {places}."]

    def post(self) -> Iterator[Receipt]:
        """Yields a receipt as each transaction commits. If this is interrupted, importing again adds the rest."""
        batches, db = self._batches(), self._ledger.db
        while first := next(batches, None):
            with db.read() as connection:
                is_served = bool(live_workers(connection))
            more = 0 if is_served else _BATCHES_WITH_NO_SERVER - 1
            events, receipt = [*first, *chain.from_iterable(islice(batches, more))], Receipt()
            commit_at_s = time.monotonic() + _SQLITE_COMMIT_EVERY_S
            prepare_pricing(self._ledger, self._providers)
            with db.write() as connection:
                if is_long := db.is_sqlite and not is_served:
                    connection.exec_driver_sql(f"PRAGMA cache_size = -{_LEDGER_CACHE_KIB}")
                while events:
                    receipt += self._post(self._ledger.lock(connection), events)
                    goes_on = is_long and time.monotonic() < commit_at_s
                    events = [*chain.from_iterable(islice(batches, _BATCHES_WITH_NO_SERVER if goes_on else 0))]
            yield receipt

    def preview(self) -> Iterator[Receipt]:
        return (preview_events(self._ledger, batch) for batch in self._batches())

    def _stage(self, batch: list[CheckedEvent]) -> None:
        with self._ledger.db.read() as connection:
            added = self._add(new_events(connection, batch))
        self._providers.update(event.entry.provider for event in added)
        self.new += len(added)
        if len(added) < len(batch):
            self.duplicates += len(batch) - len(added)
            places = {event.where for event in added}
            duplicates = (event.where for event in batch if event.where not in places)
            self._first_duplicates += islice(duplicates, _MOST_NAMED - len(self._first_duplicates))

    def _post(self, txn: LedgerTransaction, events: list[CheckedEvent]) -> Receipt:
        is_alone = txn.last_entry_id == self._known_until_id
        posted = post_new_events(txn, events if is_alone else new_events(txn.connection, events))
        if is_alone:
            self._known_until_id = txn.last_entry_id
        return receipt_for(posted, self._ledger.zone, len(events) - len(posted))

    def _batches(self) -> Iterator[list[CheckedEvent]]:
        return (_decode(events) for (events,) in self._waiting.execute("SELECT events FROM batches ORDER BY rowid"))

    def _add(self, events: list[CheckedEvent]) -> list[CheckedEvent]:
        """Stages those that no earlier batch has, and gives them."""
        ids = {each.entry.request_id: (each.entry.record_id, each.end_user, each.where) for each in events}
        # One statement for them all, which runs without the GIL.
        statement = "INSERT OR IGNORE INTO ids SELECT key, value FROM json_each(?)"
        if self._waiting.execute(statement, [msgspec.json.encode(ids).decode()]).rowcount < len(ids):
            events = list(filter(self._is_first, events))
        if events:
            self._waiting.execute("INSERT INTO batches VALUES (?)", [msgspec.msgpack.encode(events)])
        return events

    def _is_first(self, event: CheckedEvent) -> bool:
        (content,) = self._waiting.execute(
            "SELECT content FROM ids WHERE request_id = ?", [event.entry.request_id]
        ).fetchone()
        record_id, end_user, place = msgspec.json.decode(content)
        check_duplicate(event, record_id, end_user, place)
        return bool(place == event.where)


@contextmanager
def staging(ledger: Ledger) -> Iterator[Staged]:
    # With no name, SQLite makes a private file that is gone when the process is.
    with closing(sqlite3.connect("", check_same_thread=False)) as waiting:
        yield Staged(ledger, waiting)
