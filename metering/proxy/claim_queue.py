"""Carries a worker's claims to the database. Those that arrive during one commit share the next."""

import asyncio
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from metering.budgets.admission import decide
from metering.budgets.claims import Claim, Verdict
from metering.core.errors import Unavailable
from metering.db import DatabaseUnavailable
from metering.ledger.posting import Ledger
from metering.ledger.records import Request

log = logging.getLogger(__name__)

ANSWER_WITHIN_S = 3
_BATCH_CLAIMS = 1_000
_RETRY_EVERY_S = 0.5


class ClaimQueue:
    def __init__(self, ledger: Ledger, worker_id: str) -> None:
        self._ledger = ledger
        self._worker_id = worker_id
        self._waiting: dict[asyncio.Future[Verdict | None], Claim] = {}
        self._given_up: dict[str, Request] = {}
        self._work = asyncio.Event()
        self._idle = asyncio.Event()
        self._idle.set()
        self._busy_since: float | None = None
        # A thread of its own, so that a claim never waits behind a long count or a report.
        self._thread = ThreadPoolExecutor(1, "admission")

    async def ask(self, claim: Claim) -> Verdict:
        """Raises `Unavailable` if the database does not answer in time. If it raises anything, no new hold remains."""
        stuck = self._busy_since is not None and time.monotonic() - self._busy_since > ANSWER_WITHIN_S
        if stuck or self._ledger.db.unavailable:
            raise _unavailable()
        loop = asyncio.get_running_loop()
        answer: asyncio.Future[Verdict | None] = loop.create_future()
        self._waiting[answer] = claim
        self._wake()
        timer = loop.call_later(ANSWER_WITHIN_S, _answer, answer, None)
        verdict = None
        try:
            verdict = await answer
        finally:
            timer.cancel()
            # A claim that has left the queue may be granted unheard: even a commit that fails may have been made.
            if verdict is None and self._waiting.pop(answer, None) is None and not claim.extends:
                self.give_up(claim.request)
        if verdict is None:
            raise _unavailable()
        return verdict

    def give_up(self, request: Request) -> None:
        """Releases a request's hold with the next batch that succeeds, before any claim in it is decided."""
        self._given_up[request.id] = request
        self._wake()

    async def run(self) -> None:
        try:
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_RETRY_EVERY_S if self._given_up else None):
                        await self._work.wait()
                self._work.clear()
                await self._commit()
                if self._waiting:
                    self._work.set()
                elif not self._given_up:
                    self._idle.set()
        finally:
            self._thread.shutdown(wait=False)

    async def drain(self) -> None:
        """Waits, for a short time, until nothing is under way."""
        with suppress(TimeoutError):
            async with asyncio.timeout(0 if self._ledger.db.unavailable else ANSWER_WITHIN_S):
                await self._idle.wait()

    def _wake(self) -> None:
        self._idle.clear()
        self._work.set()

    async def _commit(self) -> None:
        answers = list(self._waiting)[:_BATCH_CLAIMS]
        claims = [self._waiting.pop(answer) for answer in answers]
        given_up, self._given_up = self._given_up, {}
        if not claims and not given_up:
            return
        verdicts: list[Verdict | None] = [None] * len(claims)
        self._busy_since = time.monotonic()
        try:
            verdicts[:] = await asyncio.get_running_loop().run_in_executor(
                self._thread, decide, self._ledger, self._worker_id, claims, list(given_up.values())
            )
        except Exception as error:
            self._given_up |= given_up
            # The writer already reports an outage.
            if not isinstance(error, DatabaseUnavailable):
                log.exception("Limits could not be checked.")
        self._busy_since = None
        for answer, verdict in zip(answers, verdicts, strict=True):
            _answer(answer, verdict)


def _answer(answer: asyncio.Future[Verdict | None], verdict: Verdict | None) -> None:
    if not answer.done():
        answer.set_result(verdict)


def _unavailable() -> Unavailable:
    return Unavailable(
        "This key's budget or credit cannot be checked, as the database is not available. Try again shortly.",
        DatabaseUnavailable.code,
        retry_after_s=1,
    )
