"""Reads and writes sessions for the event loop, before it is known who asks and so whose share of threads applies."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar
from weakref import WeakValueDictionary

import anyio
import sqlalchemy as sa

from metering.accounts import sessions
from metering.accounts.sessions import SEEN_EVERY_MS, Ended, StoredSession
from metering.accounts.sign_in_rate_limit import network_of
from metering.api.app import in_thread
from metering.core.times import now_ms
from metering.db import Database, DatabaseUnavailable
from metering.ledger.posting import Ledger

T = TypeVar("T")


class _Queue:
    """One thread, and so one database connection. Addresses take turns, so a flood from one delays another little."""

    def __init__(self, db: Database) -> None:
        self._db, self._thread = db, anyio.CapacityLimiter(1)
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def run(self, address: str, work: Callable[[], T]) -> T:
        async with self._turns.setdefault(network_of(address), asyncio.Lock()):
            if self._db.unavailable:
                raise DatabaseUnavailable("the database does not answer")
            return await in_thread(self._db, work, self._thread)


class SessionStore:
    def __init__(self, ledger: Ledger) -> None:
        self._db, self._oidc = ledger.db, ledger.config.oidc
        # Two queues, since a write may wait seconds for SQLite's lock, and a page must not.
        self._reads, self._writes = _Queue(ledger.db), _Queue(ledger.db)
        self._later: dict[str, asyncio.Task[None]] = {}

    async def resume(self, secret: str, address: str) -> StoredSession:
        """Raises `Unauthorized`, or `DatabaseUnavailable`."""

        def read() -> StoredSession:
            with self._db.read() as connection:
                return sessions.resume(connection, self._oidc, secret)

        try:
            session = await self._reads.run(address, read)
        except Ended:  # Or it would open again if the change that ended it were undone.
            self._write_later(secret, partial(sessions.sign_out, secret=secret))
            raise
        if now_ms() - session.last_seen_at_ms >= SEEN_EVERY_MS:
            self._write_later(session.id, partial(sessions.mark_seen, session_id=session.id))
        return session

    async def write(self, address: str, change: Callable[[sa.Connection], T]) -> T:
        def write() -> T:
            with self._db.write() as connection:
                return change(connection)

        return await self._writes.run(address, write)

    def _write_later(self, name: str, change: Callable[[sa.Connection], None]) -> None:
        """No answer waits for it, and only one of each name waits at a time."""

        async def write() -> None:
            with suppress(DatabaseUnavailable):  # The session's next request tries again.
                await self.write("", change)

        if name not in self._later:
            self._later[name] = asyncio.create_task(write())
            self._later[name].add_done_callback(lambda _: self._later.pop(name))
