"""Sends a worker's hold requests to the database in batches. Those that arrive during one commit share the next."""

import asyncio
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from metering.budgets.admission import decide, decide_if_ample
from metering.budgets.hold_requests import Decision, HoldRequest
from metering.core.errors import Unavailable
from metering.db import DatabaseUnavailable
from metering.db.loop_connection import LoopConnection
from metering.ledger.posting import Ledger
from metering.ledger.records import Request

log = logging.getLogger(__name__)

TIMEOUT_S = 3
_BATCH_SIZE = 1_000
_RETRY_EVERY_S = 0.5


class AdmissionQueue:
    def __init__(self, ledger: Ledger, worker_id: str) -> None:
        self._ledger = ledger
        self._worker_id = worker_id
        self._waiting: dict[asyncio.Future[Decision | None], HoldRequest] = {}
        self._abandoned: dict[str, Request] = {}
        self._work = asyncio.Event()
        self._idle = asyncio.Event()
        self._idle.set()
        self._busy_since: float | None = None
        # A thread of its own, so that admission never waits behind a long count or a report.
        self._thread = ThreadPoolExecutor(1, "admission")
        self._connection = LoopConnection(ledger.db)

    async def submit(self, asked: HoldRequest) -> Decision:
        """Raises `Unavailable` if the database does not answer in time. If it raises anything, no new hold remains."""
        stuck = self._busy_since is not None and time.monotonic() - self._busy_since > TIMEOUT_S
        if stuck or self._ledger.db.unavailable:
            raise _unavailable()
        loop = asyncio.get_running_loop()
        answer: asyncio.Future[Decision | None] = loop.create_future()
        self._waiting[answer] = asked
        self._wake()
        timer = loop.call_later(TIMEOUT_S, _answer, answer, None)
        decision = None
        try:
            decision = await answer
        finally:
            timer.cancel()
            # Once it has left the queue, the hold may have been taken: even a commit that raises may have succeeded.
            if decision is None and self._waiting.pop(answer, None) is None and not asked.extends:
                self.abandon(asked.request)
        if decision is None:
            raise _unavailable()
        return decision

    def abandon(self, request: Request) -> None:
        """Releases a request's hold with the next batch that succeeds, before anything in that batch is decided."""
        self._abandoned[request.id] = request
        self._wake()

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            while True:
                retry = loop.call_later(_RETRY_EVERY_S, self._work.set) if self._abandoned else None
                await self._work.wait()
                if retry:
                    retry.cancel()
                self._work.clear()
                await self._commit()
                if self._waiting:
                    self._work.set()
                elif not self._abandoned:
                    self._idle.set()
        finally:
            self._thread.shutdown(wait=False)
            await self._connection.close()

    async def drain(self) -> None:
        """Waits, for a short time, until nothing is under way."""
        with suppress(TimeoutError):
            async with asyncio.timeout(0 if self._ledger.db.unavailable else TIMEOUT_S):
                await self._idle.wait()

    def _wake(self) -> None:
        self._idle.clear()
        self._work.set()

    async def _commit(self) -> None:
        answers = list(self._waiting)[:_BATCH_SIZE]
        batch = [self._waiting.pop(answer) for answer in answers]
        abandoned, self._abandoned = self._abandoned, {}
        if not batch and not abandoned:
            return
        decisions: list[Decision | None] = [None] * len(batch)
        self._busy_since = time.monotonic()
        try:
            decisions[:] = await self._decide(batch, list(abandoned.values()))
        except Exception as error:
            # A statement may outlive its connection. Releasing the whole batch at once waits behind it for its locks.
            self._abandoned |= abandoned | {asked.request.id: asked.request for asked in batch if not asked.extends}
            # The writer already reports an outage.
            if not isinstance(error, DatabaseUnavailable):
                log.exception("Limits could not be checked.")
        self._busy_since = None
        for answer, decision in zip(answers, decisions, strict=True):
            _answer(answer, decision)

    async def _decide(self, batch: list[HoldRequest], abandoned: list[Request]) -> list[Decision]:
        try:
            if not abandoned and (
                ample := await decide_if_ample(self._ledger, self._connection, self._worker_id, batch)
            ):
                return ample
        except DatabaseUnavailable:
            # The connection may only have broken while it was idle. Any holds that it did take are released first.
            abandoned = [asked.request for asked in batch]
        return await asyncio.get_running_loop().run_in_executor(
            self._thread, decide, self._ledger, self._worker_id, batch, abandoned
        )


def _answer(answer: asyncio.Future[Decision | None], decision: Decision | None) -> None:
    if not answer.done():
        answer.set_result(decision)


def _unavailable() -> Unavailable:
    return Unavailable(
        "This key's budget or credit cannot be checked, as the database is not available. Try again shortly.",
        DatabaseUnavailable.code,
        retry_after_s=1,
    )
