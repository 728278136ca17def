"""A worker's threads for the API and the dashboard, shared so that no caller can keep the others waiting."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

import anyio.from_thread
import anyio.to_thread
from anyio.lowlevel import RunVar

from metering.accounts.access import Principal
from metering.accounts.quotas import Group, Quota, Shares
from metering.core.cancellation import Cancellation
from metering.core.pacing import giving_way, watching_the_loop
from metering.core.slots import slot_mover

T = TypeVar("T")

# A thread uses one database connection. The five totals come to 20 of the 26 that a worker has, and sessions use two,
# so that the ledger's writer, the jobs and the proxy never wait for one.
READING = Shares(credential=3, admin=3, customer=4, non_admins=6, total=8)
# A pool of its own, so that no report delays a revocation, not even the same admin's report.
CHANGING = Shares(credential=3, admin=3, total=4)
# Managers' changes have their own too, so that they delay no admin's. One customer takes only one of the threads.
SELF_SERVICE = Shares(credential=1, admin=1, customer=1, total=2)
# Each busy thread lengthens the event loop's wait for the interpreter, and so delays live streams. However many
# downloads there are, they take turns on these few, a piece at a time.
DOWNLOADING = Shares(credential=1, admin=1, customer=2, non_admins=3, total=4)
# Mail waits on another machine, for minutes if it is a month's. It moves here, so that it delays no other change.
MAILING = Shares(credential=2, admin=2, total=2)
# Bodies are in memory from their first byte until their answer. With no total, a slow sender delays only itself.
LARGE_BODIES = Shares(credential=4, admin=8)
# Requests in one pool, waiting or running. A dashboard of 50 panels that five people open at once still fits.
REQUESTS = Shares(credential=256, admin=256, customer=1_024)
# An answer that is being sent may keep a whole report in memory.
OPEN_DOWNLOADS = Shares(credential=16, admin=64, customer=32)


class Pool:
    """A caller queues for each of its shares in turn, the narrowest first.

    So only a few of one caller's requests stand in any queue that it shares with others, however many it sends.
    """

    def __init__(self, shares: Shares) -> None:
        self._shares = shares
        self._requests = Quota(REQUESTS, "requests", retry_after_s=1)
        self._queues: WeakValueDictionary[Group, asyncio.Semaphore] = WeakValueDictionary()

    @asynccontextmanager
    async def slot(self, principal: Principal) -> AsyncIterator[None]:
        """Raises `TooMany` at once if too many of the caller's requests are here already."""
        self._requests.take(principal)
        async with AsyncExitStack() as held:
            held.callback(self._requests.release, principal)
            for group, limit in self._shares.of(principal).items():
                await held.enter_async_context(self._queues.setdefault(group, asyncio.Semaphore(limit)))
            yield


class Pools:
    def __init__(self) -> None:
        self.reading, self.changing, self.downloading = Pool(READING), Pool(CHANGING), Pool(DOWNLOADING)
        self.self_service, self.mailing, self.large_bodies = Pool(SELF_SERVICE), Pool(MAILING), Pool(LARGE_BODIES)
        self.open_downloads = Quota(OPEN_DOWNLOADS, "downloads", retry_after_s=10)

    def for_changes_by(self, principal: Principal) -> Pool:
        return self.changing if principal.is_admin else self.self_service


_pools: RunVar[Pools] = RunVar("pools")


def pools() -> Pools:
    """The running event loop's pools, which the API and the dashboard share."""
    if _pools.get(None) is None:
        _pools.set(Pools())
    return _pools.get()


class Job(Generic[T]):
    """Runs `work` in a thread once the caller has a slot. It keeps the slot until the thread is free again."""

    def __init__(self, pool: Pool, principal: Principal, work: Callable[[], T], cancellation: Cancellation) -> None:
        self._cancellation = cancellation
        self._has_started = False
        self.task = asyncio.create_task(self._run(pool, principal, work))
        # Otherwise asyncio would log the failure of a job that nobody waits for any more.
        self.task.add_done_callback(lambda task: task.cancelled() or task.exception())

    def cancel(self) -> None:
        """Work that waits never starts, and work that runs stops if its cancellation allows that."""
        if not self.task.done():
            self._cancellation.request()
            if not self._has_started:
                self.task.cancel()

    async def _run(self, pool: Pool, principal: Principal, work: Callable[[], T]) -> T:
        async def move() -> None:
            await held.aclose()
            await held.enter_async_context(pools().mailing.slot(principal))

        async with AsyncExitStack() as held:
            await held.enter_async_context(pool.slot(principal))
            self._has_started = True
            slot_mover.set(partial(anyio.from_thread.run, move))
            run = giving_way()(partial(self._cancellation.run, work))
            with watching_the_loop():
                unlimited = anyio.CapacityLimiter(math.inf)
                return await anyio.to_thread.run_sync(run, abandon_on_cancel=True, limiter=unlimited)
