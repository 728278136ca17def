"""Moves one journal into the database, in batches. It can be stopped at any point and run again from the start."""

import time
from collections.abc import Callable, Sequence
from functools import cached_property

import msgspec
import sqlalchemy as sa

from metering.db import upsert
from metering.db.bulk import Meanwhile
from metering.ledger import segments, settled_records, stored_objects, tables
from metering.ledger.entries import Entry
from metering.ledger.posting import Ledger
from metering.ledger.records import Record, StoredObject

# Most requests settle sooner than this, and so are never written as open at all.
STORE_OPEN_EVERY_S = 0.3
# On PostgreSQL a backlog goes in batches of 1,000 to 4,000 entries, so that each takes about `_BATCH_S`.
# SQLite's stay small, since there admission waits for the whole of each.
_SMALLEST_BATCH_BYTES, _LARGEST_BATCH_BYTES = 2**19, 2**21
_BATCH_S = 0.2


class _Batch:
    """Lines of a journal, which are decoded when they are first needed."""

    def __init__(self, lines: Sequence[bytes], end: segments.Position = (0, 0)) -> None:
        self.lines = lines
        self.end = end

    @cached_property
    def decoded(self) -> tuple[list[Record], list[StoredObject], list[tuple[bytes, Exception]]]:
        """The last are the lines that cannot be read, each with its error."""
        records, objects, unreadable = [], [], list[tuple[bytes, Exception]]()
        for line in self.lines:
            try:
                if segments.is_object(line):
                    objects.append(segments.decode_object(line))
                else:
                    records.append(segments.decode(line))
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                # After a power cut a file can end in zeros.
                if line.strip(b" \0\n"):
                    unreadable.append((line, error))
        return records, objects, unreadable


class Replay:
    def __init__(
        self, ledger: Ledger, reader: segments.Reader, on_posted: Callable[[list[Entry]], None], *, live: bool
    ) -> None:
        self.reader = reader
        self._ledger = ledger
        self._on_posted = on_posted
        self._live = live
        self._batch_bytes = segments.BATCH_BYTES
        self._following: _Batch | None = None
        self._unstored: dict[str, Record] = {}
        """The latest record of each open request, where the database does not have it yet."""
        self._stored: set[str] = set()
        self._stored_at = 0.0
        self._posted_directly: set[str] = set()
        """Requests whose settlements bypassed the journal. It may still hold older records of them."""

    def step(self) -> bool:
        """Posts the next batch. Returns whether much more is waiting."""
        return self._post_batch() > 0 and self._has_backlog()

    def catch_up(self) -> bool:
        """Posts all that the journal holds now, and returns True. It stops with False if much is waiting."""
        unread_bytes = self.reader.backlog_bytes()
        while size := self._post_batch():
            if (unread_bytes := unread_bytes - size) <= 0:
                break
            if self._has_backlog():
                return False
        return True

    def _has_backlog(self) -> bool:
        return self.reader.backlog_bytes() > segments.BATCH_BYTES // 4

    def _post_batch(self) -> int:
        """Returns its size in bytes."""
        batch, self._following = self._following or _Batch(*self.reader.peek(self._batch_bytes)), None
        lines, size = batch.lines, sum(map(len, batch.lines))
        following = self._batch_after(batch, size)
        began = time.perf_counter()
        self._enter(batch, (lambda: following.decoded) if following else None)
        if not self._ledger.db.is_sqlite:
            fitting_bytes = int(size * _BATCH_S / (time.perf_counter() - began + 1e-6))
            self._batch_bytes = max(_SMALLEST_BATCH_BYTES, min(fitting_bytes, _LARGEST_BATCH_BYTES))
        self.reader.advance(batch.end)
        self._following = following
        if not lines:
            self._posted_directly.clear()
        if time.monotonic() - self._stored_at > STORE_OPEN_EVERY_S:
            self.store_open()
        return size

    def finish(self) -> None:
        """Posts all that the journal holds now."""
        while self.step() or self.reader.peek(1)[0]:
            pass
        self.store_open()

    def post_unwritten(self, settlements: Sequence[bytes]) -> None:
        """Posts settlements that the journal could not take. It needs no disk, and waits for no backlog."""
        self.enter(settlements)
        self._posted_directly.update(segments.decode(line).request.id for line in settlements)

    def enter(self, lines: Sequence[bytes]) -> None:
        self._enter(_Batch(lines))

    def _batch_after(self, batch: _Batch, size: int) -> _Batch | None:
        """The one to decode while PostgreSQL stores this. None unless it is full, so that it misses no later line."""
        if self._ledger.db.is_sqlite or self.reader.backlog_bytes() <= size + self._batch_bytes:
            return None
        try:
            return _Batch(*self.reader.peek(self._batch_bytes, after=batch.end))
        except segments.UnknownFormat:
            return None  # It is reported in its turn, once all before it is posted.

    def _enter(self, batch: _Batch, meanwhile: Meanwhile = None) -> None:
        records, objects, unreadable = batch.decoded
        for line, error in unreadable:
            settled_records.set_aside(self._ledger, line, error)
        settled: dict[str, Record] = {}
        for record in records:
            if record.outcome:
                settled[record.request.id] = record
                self._unstored.pop(record.request.id, None)
            elif record.request.id not in self._posted_directly:
                self._unstored[record.request.id] = record
        if objects:
            with self._ledger.db.write() as connection:
                stored_objects.store(connection, objects)
        if settled:
            # What a dead worker stored before it died is not known here.
            were_open = [request_id for request_id in settled if not self._live or request_id in self._stored]
            self._on_posted(settled_records.enter(self._ledger, list(settled.values()), were_open, meanwhile))
            self._stored.difference_update(were_open)

    def store_open(self) -> None:
        """Stores the open requests. The database then has all that was read, so those segments are deleted."""
        if self._unstored and not self._live:
            self._drop_superseded()
        if self._unstored:
            rows = [
                {
                    "request_id": request_id,
                    "worker_id": self.reader.worker_id,
                    "started_at_ms": record.request.started_at_ms,
                    "record": segments.encode(record).decode(),
                }
                for request_id, record in self._unstored.items()
            ]
            self._stored.update(self._unstored)
            with self._ledger.db.write() as connection:
                insert = upsert(connection, tables.open_requests)
                latest = {"record": insert.excluded.record}
                connection.execute(insert.on_conflict_do_update(index_elements=["request_id"], set_=latest), rows)
            self._unstored.clear()
        self.reader.delete_read_segments()
        self._stored_at = time.monotonic()

    def _drop_superseded(self) -> None:
        """Progress that a full disk refused went to the database, which is then ahead of the journal."""
        of_worker = sa.select(tables.open_requests.c.record).filter_by(worker_id=self.reader.worker_id)
        with self._ledger.db.read() as connection:
            for stored in map(segments.decode, connection.scalars(of_worker)):
                read = self._unstored.get(stored.request.id)
                # Both time and tokens must be ahead: a clock can step back, and a provider can lower a count.
                if read and stored.at_ms > read.at_ms and _output_tokens(stored) > _output_tokens(read):
                    del self._unstored[stored.request.id]


def _output_tokens(record: Record) -> int:
    return record.reading.usage.output_tokens if record.reading else -1
