"""A second look at the database, for a secret that another worker may have made a moment ago."""

import asyncio
import contextlib
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from weakref import WeakKeyDictionary

from metering.db import Database, DatabaseUnavailable

LOOK_EVERY_S = 0.1
_PATIENCE_S = 2


class _Looks:
    """Everyone who asks before a look begins shares it, so a flood of bad secrets holds one thread."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="looking")
        self._lock = threading.Lock()
        self._next: Future[None] | None = None
        self._due_at = 0.0

    def next(self, db: Database) -> Future[None]:
        with self._lock:
            self._next = self._next or self._thread.submit(self._look, db)
            return self._next

    def _look(self, db: Database) -> None:
        time.sleep(max(0, self._due_at - time.monotonic()))
        with self._lock:
            self._next = None
        self._due_at = time.monotonic() + LOOK_EVERY_S
        db.refresh()


_looks: WeakKeyDictionary[Database, _Looks] = WeakKeyDictionary()


async def look_again(db: Database) -> None:
    """Waits for a refresh of the caches that begins after this call.

    Raises `DatabaseUnavailable` if there is none in time, since the secret may then be a good one.
    """
    if not db.unavailable:
        look = asyncio.wrap_future(_looks.setdefault(db, _Looks()).next(db))
        with contextlib.suppress(TimeoutError):
            return await asyncio.wait_for(asyncio.shield(look), _PATIENCE_S)
    raise DatabaseUnavailable("the database does not answer")
