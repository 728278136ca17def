"""A worker's write-ahead journal, which keeps each request safe until the database has it.

An append is one plain `write`, which survives the death of the process. A thread calls `fsync` every 100 ms, which
limits what a power cut can lose.
"""

import errno
import logging
import os
import secrets
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from metering.core.disk import sync
from metering.core.errors import Unavailable
from metering.ledger import segments
from metering.ledger.records import Record, StoredObject
from metering.ledger.reserve import Reserve

log = logging.getLogger(__name__)

SYNC_EVERY_S = 0.1
SEGMENT_BYTES = 4 * 2**20
# Records hold end users' names, so segments are rotated and deleted soon, even on a quiet server.
SEGMENT_AGE_S = 60
# One byte can fit where a record cannot, so it takes a long blank line to show that a full disk has room again.
_PROBE = b" " * 65_535 + b"\n"


class Journal:
    def __init__(self, root: Path, ledger_id: str) -> None:
        self.root = root
        self.worker_id = f"worker_{ledger_id}_{secrets.token_hex(6)}"
        self.failure: str | None = None
        """Why the journal cannot be written. While this is set, no request is opened."""
        self.unwritten: deque[bytes] = deque()
        """Settlements that the disk refused. They go to the disk or the database, whichever works first."""
        self.unwritten_objects: deque[bytes] = deque()
        """The same for the owners of stored objects."""
        self._unwritten_progress: dict[str, bytes] = {}
        self.admitting: dict[str, int] = {}
        """The start time of each request that is waiting for its hold, and so is not yet in the journal."""

        for folder in set(root.glob("worker_*")) - set(segments.folders(root, ledger_id)):
            log.error("%s belongs to another ledger, and is left as it is. Check database_url.", folder)
        # The folder is locked under another name, so that nobody mistakes it for a dead worker's.
        unnamed = root / f"new_{self.worker_id}"
        unnamed.mkdir(mode=0o700, parents=True)
        descriptor = segments.lock(unnamed)
        assert descriptor is not None
        self._folder = unnamed.rename(root / self.worker_id)
        sync(root)
        self.reader = segments.Reader(self._folder, descriptor)

        self._reserve = Reserve(self._folder)
        self._is_full = False
        self._writing = threading.Lock()
        self._number = 0
        self._file = self._size = self._synced_size = 0
        self._start_segment()
        self._closing = threading.Event()
        self._syncer = threading.Thread(target=self._keep_synced, name="journal", daemon=True)
        self._syncer.start()

    def open(self, record: Record) -> None:
        """Records a new request. If that fails it raises, because the request must then not be forwarded."""
        if self.failure or not self._append(segments.encode(record) + b"\n"):
            raise _unavailable()

    def check_writable(self) -> None:
        """For a request that opens no record, but may make an object."""
        if self.failure:
            raise _unavailable()

    def own(self, objects: Sequence[StoredObject]) -> None:
        lines = [segments.encode(stored) + b"\n" for stored in objects]
        if not self._append_with_reserve(b"".join(lines)):
            self.unwritten_objects.extend(lines)

    def progress(self, record: Record) -> None:
        self._unwritten_progress.pop(record.request.id, None)
        line = segments.encode(record) + b"\n"
        if not self._append(line):
            self._unwritten_progress[record.request.id] = line

    def take_unwritten_progress(self) -> list[bytes]:
        """Each open request's latest progress, where the disk refused it."""
        taken = (self._unwritten_progress.pop(request_id, None) for request_id in self._unwritten_progress.copy())
        return list(filter(None, taken))

    def settle(self, record: Record) -> None:
        self._unwritten_progress.pop(record.request.id, None)
        line = segments.encode(record) + b"\n"
        if not self._append_with_reserve(line):
            self.unwritten.append(line)

    def mark_stored(self, lines: list[bytes]) -> None:
        for line in lines:
            with suppress(ValueError):  # The disk and the database both took it.
                (self.unwritten_objects if segments.is_object(line) else self.unwritten).remove(line)

    def close(self) -> None:
        self._closing.set()
        self._syncer.join()
        # SQLite is on the same disk by default, and may need the space for the last entries.
        self._reserve.close()
        with self._writing:
            os.close(self._file)
            self._file, self.failure = -1, "the journal is closed"

    def _append_with_reserve(self, line: bytes) -> bool:
        while not self._append(line):
            if not (self._is_full and self._reserve.free_some()):
                return False
        return True

    def _append(self, line: bytes) -> bool:
        with self._writing:
            try:
                # The size moves only when the whole line is written, so the next line overwrites a part of one.
                written = os.pwrite(self._file, line, self._size)
                while written < len(line):
                    written += os.pwrite(self._file, line[written:], self._size + written)
            except OSError as error:
                self._fail(error)
                return False
            self._size += written
        return True

    def _fail(self, error: OSError) -> None:
        if not self.failure:
            log.error("The journal in %s cannot be written: %s. New requests get a 503.", self.root, error.strerror)
        self.failure = error.strerror or "write error"
        self._is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)

    def _keep_synced(self) -> None:
        closing = False
        while not closing:
            closing = self._closing.wait(SYNC_EVERY_S)
            try:
                if self.failure:
                    self._recover()
                if (size := self._size) != self._synced_size:
                    os.fsync(self._file)
                    self._synced_size = size
                old = time.monotonic() - self._started > SEGMENT_AGE_S and size > len(segments.FORMAT_LINE)
                if old or size > SEGMENT_BYTES:
                    self._start_segment()
            except OSError as error:
                self._fail(error)

    def _recover(self) -> None:
        for line in list(self.unwritten) + list(self.unwritten_objects):
            if not self._append(line):
                return
            self.mark_stored([line])
        if self._append(_PROBE):
            os.fsync(self._file)
            if not self.unwritten:
                self._reserve.refill()
                self.failure = None
                log.info("The journal can be written again.")

    def _start_segment(self) -> None:
        draft = self._folder / "next"
        file = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        try:
            if os.write(file, segments.FORMAT_LINE) != len(segments.FORMAT_LINE):
                raise OSError(errno.ENOSPC, "No room for a new segment")
            # Readers take a later segment to mean that the one before is finished, so both happen under the lock.
            with self._writing:
                draft.rename(segments.segment_path(self._folder, self._number + 1))
                previous, self._file, self._size = self._file, file, len(segments.FORMAT_LINE)
        except OSError:
            os.close(file)
            draft.unlink()
            raise
        self._number += 1
        self._synced_size, self._started = 0, time.monotonic()
        if self._number > 1:
            try:
                os.fsync(previous)
            finally:
                os.close(previous)
        sync(self._folder)
        if not self.failure:
            self._reserve.refill()


def _unavailable() -> Unavailable:
    message = "Usage cannot be recorded just now, so the request was not forwarded."
    return Unavailable(message, "journal_unavailable", retry_after_s=5)
