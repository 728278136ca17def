"""Refreshes the caches when a secret is unknown, since another worker may have created it a moment ago."""

import asyncio
import contextlib
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from weakref import WeakKeyDictionary

from metering.db import Database, DatabaseUnavailable

REFRESH_EVERY_S = 0.1
_TIMEOUT_S = 2


class _Refreshes:
    """Callers that ask before a refresh begins all share it, so a flood of bad secrets uses one thread."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="cache-miss")
        self._lock = threading.Lock()
        self._next: Future[None] | None = None
        self._due_at = 0.0

    def next(self, db: Database) -> Future[None]:
        with self._lock:
            self._next = self._next or self._thread.submit(self._refresh, db)
            return self._next

    def _refresh(self, db: Database) -> None:
        time.sleep(max(0, self._due_at - time.monotonic()))
        with self._lock:
            self._next = None
        self._due_at = time.monotonic() + REFRESH_EVERY_S
        db.refresh()


_refreshes: WeakKeyDictionary[Database, _Refreshes] = WeakKeyDictionary()


async def refresh_after_miss(db: Database) -> None:
    """Waits for a refresh of the caches that begins after this call.

    Raises `DatabaseUnavailable` if there is none in time, since the secret may then be a good one.
    """
    if not db.unavailable:
        refresh = asyncio.wrap_future(_refreshes.setdefault(db, _Refreshes()).next(db))
        with contextlib.suppress(TimeoutError):
            return await asyncio.wait_for(asyncio.shield(refresh), _TIMEOUT_S)
    raise DatabaseUnavailable("the database does not answer")
