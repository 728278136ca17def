"""Loads any number of events: all are checked first, and then posted in short transactions."""

import gc
import math
import sqlite3
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext
from contextvars import copy_context
from itertools import islice

import msgspec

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
from metering.ledger.entries import last_entry_id
from metering.ledger.leases import live_workers
from metering.ledger.posting import Ledger

# A running server's writer waits for the ledger's lock while a batch is posted.
_BATCH_SIZE = 500
# With no server, many batches share a transaction. They then add to the same rows of the rollups, and, as ids are
# random, change the same pages of SQLite's indexes. Another command waits only `LOCK_WAIT_S` for the lock, though.
_FIRST_BATCHES, _MOST_BATCHES, _TRANSACTION_S = 20, 80, 3
_LEDGER_CACHE_KIB, _STAGING_CACHE_KIB = 131_072, 65_536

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
        self._known_until_id = 0
        """If the ledger ends with this entry, it has none of the events that wait."""
        waiting.execute(f"PRAGMA cache_size = -{_STAGING_CACHE_KIB}")
        waiting.execute("CREATE TABLE ids (request_id TEXT UNIQUE, content TEXT)")
        waiting.execute("CREATE TABLE batches (events BLOB)")

    def check(self, events: Iterable[tuple[str, UsageEvent]]) -> None:
        """Validates and stages the events, without writing to the ledger. It raises at the first invalid one."""
        with self._ledger.db.read() as connection:
            self._known_until_id = last_entry_id(connection)
        checker = Checker(self._ledger)
        checked = (checker.check(event, where) for where, event in events)
        # The databases look for one batch's ids while the next batch is read.
        with ThreadPoolExecutor(1) as thread, giving_way():
            staged = thread.submit(lambda: None)
            try:
                while batch := list(islice(checked, _BATCH_SIZE)):
                    staged.result()
                    staged = thread.submit(copy_context().run, self._stage, batch)
            finally:
                staged.result()  # Its fault lies above any in a later batch.
        self._waiting.execute("PRAGMA cache_size = 0")  # The batches are read only once.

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
        batches, together = self._batches(), _FIRST_BATCHES
        while events := next(batches, None):
            with self._ledger.db.read() as connection:
                is_served = bool(live_workers(connection))
            for batch in islice(batches, 0 if is_served else together - 1):
                events += batch
            began_s = time.perf_counter()
            with nullcontext() if is_served else _no_collections():
                receipt = self._post(events, is_served)
            each_s = (time.perf_counter() - began_s) / len(events) * _BATCH_SIZE
            together = min(math.ceil(_TRANSACTION_S / each_s), _MOST_BATCHES)
            yield receipt

    def preview(self) -> Iterator[Receipt]:
        return (preview_events(self._ledger, batch) for batch in self._batches())

    def _stage(self, batch: list[CheckedEvent]) -> None:
        with self._ledger.db.read() as connection:
            added = self._add(new_events(connection, batch))
        self.new += len(added)
        if len(added) < len(batch):
            self.duplicates += len(batch) - len(added)
            places = {event.where for event in added}
            duplicates = (event.where for event in batch if event.where not in places)
            self._first_duplicates += islice(duplicates, _MOST_NAMED - len(self._first_duplicates))

    def _post(self, events: list[CheckedEvent], is_served: bool) -> Receipt:
        prepare_pricing(self._ledger, events)
        with self._ledger.transaction(in_series=not is_served) as txn:
            if self._ledger.db.is_sqlite and not is_served:
                txn.connection.exec_driver_sql(f"PRAGMA cache_size = -{_LEDGER_CACHE_KIB}")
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
def _no_collections() -> Iterator[None]:
    """A large transaction's rows have no cycles, and each collection would walk them all."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@contextmanager
def staging(ledger: Ledger) -> Iterator[Staged]:
    # With no name, SQLite makes a private file that is gone when the process is.
    with closing(sqlite3.connect("", check_same_thread=False)) as waiting:
        yield Staged(ledger, waiting)
