"""A semaphore for memory or threads that keys compete for, which no one key can use up."""

import asyncio
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class FairShares:
    """A key may have half of what the others leave, rounded up. Keys that wait are served in turn."""

    def __init__(self, capacity: int) -> None:
        self._free = capacity
        self._taken: Counter[str] = Counter()
        self._waiting: dict[str, deque[tuple[asyncio.Future[None], int]]] = {}

    async def acquire(self, key_id: str, amount: int = 1) -> None:
        """Waits until the amount fits. If that is cancelled, nothing is taken."""
        granted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(key_id, deque()).append((granted, amount))
        self._grant(key_id)
        try:
            await granted
        except asyncio.CancelledError:
            self.release(key_id, 0 if granted.cancelled() else amount)
            raise

    def release(self, key_id: str, amount: int = 1) -> None:
        self._free += amount
        self._taken[key_id] -= amount
        if not self._taken[key_id]:
            del self._taken[key_id]
        # Whoever has just had a turn goes last.
        for waiting in sorted(self._waiting, key=lambda waiting: waiting == key_id):
            self._grant(waiting)

    @asynccontextmanager
    async def turn(self, key_id: str) -> AsyncIterator[None]:
        await self.acquire(key_id)
        try:
            yield
        finally:
            self.release(key_id)

    def _grant(self, key_id: str) -> None:
        queue = self._waiting[key_id]
        while queue:
            granted, amount = queue[0]
            if not granted.cancelled():
                own = self._taken[key_id]
                if own + amount > (self._free + own + 1) // 2:
                    return
                self._free -= amount
                self._taken[key_id] += amount
                granted.set_result(None)
                self._waiting[key_id] = self._waiting.pop(key_id)
            queue.popleft()
        del self._waiting[key_id]
