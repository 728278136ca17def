"""One request's account: its progress while it runs, and its one settlement."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from metering.ledger.entries import Outcome
from metering.ledger.journal import Journal
from metering.ledger.records import Record, Request
from metering.meter import Meter, Reading
from metering.times import now_ms

# Counting has threads of its own, so that it never queues behind calls to a database that hangs.
_COUNTING = ThreadPoolExecutor(2, thread_name_prefix="counting")


class Account:
    __slots__ = ("_job", "_journal", "_on_settled", "first_token_ms", "meter", "request", "settled", "status")

    def __init__(self, request: Request, meter: Meter, journal: Journal, on_settled: Callable[[Record], None]) -> None:
        self.request = request
        self.meter = meter
        self.status: int | None = None
        self.first_token_ms: int | None = None
        self.settled: Record | None = None
        self._journal = journal
        self._on_settled = on_settled
        self._job: asyncio.Future[Reading] | None = None

    def note_first_token(self) -> None:
        self.first_token_ms = max(0, now_ms() - self.request.started_at_ms)

    def note_progress(self) -> bool:
        """Journals the reading so far, when it has been counted. Returns False if the last count is still running."""
        if self._job and not self._job.done():
            return False
        self._count().add_done_callback(lambda job: self.note(job.result()))
        return True

    def note(self, reading: Reading) -> None:
        if self.settled is None:
            self._journal.progress(Record(self.request, now_ms(), reading, self.status, self.first_token_ms))

    async def count(self) -> Reading:
        """The reading as of now. If this is cancelled the count goes on, and no text is lost."""
        while self._job and not self._job.done():
            await asyncio.wait([self._job])
        return await asyncio.shield(self._count())

    async def settle(self, outcome: Outcome, reading: Reading | None = None) -> None:
        """Safe to call again, also after it was cancelled: the journal gets one settlement."""
        if self.settled is None:
            reading = reading or self.meter.reported() or await self.count()
            self.settled = Record(self.request, now_ms(), reading, self.status, self.first_token_ms, outcome)
            self._journal.settle(self.settled)
            self._on_settled(self.settled)

    def _count(self) -> asyncio.Future[Reading]:
        loop = asyncio.get_running_loop()
        if self.meter.is_small:
            self._job = loop.create_future()
            self._job.set_result(self.meter.tally()())
        else:
            self._job = loop.run_in_executor(_COUNTING, self.meter.tally())
        return self._job
