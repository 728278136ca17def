"""Starts and stops the parts of one worker, and serves its health checks and metrics."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from metering.accounts.keys import Key
from metering.api.app import require_access
from metering.api.responses import refuse
from metering.core.errors import Invalid, Refusal
from metering.ledger.entries import Entry
from metering.ledger.journal import Journal
from metering.ledger.posting import Ledger
from metering.ledger.refusals import RefusalCounter, Refused
from metering.ledger.writer import Writer
from metering.proxy.app import Proxy
from metering.proxy.forwarder import Forwarder
from metering.server.jobs import run_jobs
from metering.server.logs import log_entries, log_settlements
from metering.server.metrics import Gauges, Metrics
from metering.server.refusal_log import RefusalLog
from metering.upstreams.target import Target
from metering.webhooks.dispatcher import deliver_forever
from metering.wiring.key_copy import WATCH_EVERY_S, KeyCopy

log = logging.getLogger(__name__)

_SETTLE_TIMEOUT_S = 20
_LAST_EVENT_TIMEOUT_S = 1
_FLUSH_TIMEOUT_S = 15
_REFUSALS_TIMEOUT_S = 2
_LOG_EVERY_S = 1


class Worker:
    def __init__(self, ledger: Ledger, metrics_folder: Path | None) -> None:
        targets = [Target(settings) for settings in ledger.config.upstreams]
        self.unstored = 0
        """Once it has stopped, how many settlements are only in the log."""
        self._ledger = ledger
        self._stopping = False
        try:
            self._journal = Journal(Path(ledger.config.data_dir, "journal"), ledger.id)
        except OSError as error:
            raise Invalid(f"data_dir: cannot start a journal in {ledger.config.data_dir}: {error.strerror}.") from None
        self._writer = Writer(ledger, self._journal, self._on_posted)
        self._metrics = Metrics(self._journal.worker_id, metrics_folder)
        self._refusals = RefusalCounter(ledger, self._journal.worker_id)
        self._refusal_log = RefusalLog()
        self._forwarder = Forwarder(ledger, targets, self._journal, self._writer, self._metrics.count)
        self.proxy = Proxy(ledger, self._forwarder, self._count_refusal)
        self.routes = [Route("/healthz", self._alive), Route("/readyz", self._ready), Route("/metrics", self._scrape)]

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._writer.start()
        self._refusals.start()
        jobs = (
            self._forwarder.keys.keep_fresh(),
            self._forwarder.limiter.run(),
            self._forwarder.poller.run(),
            deliver_forever(self._ledger),
            self._share_metrics(),
            self._watch_key_copy(),
            run_jobs(self._ledger),
        )
        tasks = [asyncio.create_task(job) for job in (*jobs, self._log_unwritten(), self._log_refusals())]
        try:
            yield
        finally:
            await self._stop(tasks)

    async def _stop(self, tasks: list[asyncio.Task[None]]) -> None:
        # uvicorn has cancelled the requests that outlasted the grace time, and does not wait for them.
        self._stopping = True
        started = time.monotonic()
        while self.proxy.open_requests:
            if time.monotonic() - started > (_SETTLE_TIMEOUT_S if self._forwarder.unsettled else _LAST_EVENT_TIMEOUT_S):
                break
            await asyncio.sleep(0.01)
        await self._forwarder.limiter.close()
        for task in tasks:
            task.cancel()
        for target in self._forwarder.targets:
            target.transport.close()
        self._journal.close()
        self._refusal_log.write_rest()
        flush_until = time.monotonic() + _FLUSH_TIMEOUT_S
        # Unwritten settlements are logged before the long wait for the database, since a kill may cut that short.
        self._writer.stop(_LOG_EVERY_S)
        log_settlements(self._ledger.id, self._journal.unwritten.copy())
        self._refusals.stop(_REFUSALS_TIMEOUT_S)
        self._writer.stop(flush_until - time.monotonic())
        self.unstored = len(self._journal.unwritten)
        # Closing SQLite's last connection moves its write-ahead log into the database's own file.
        self._ledger.db.close()
        self._metrics.share(Gauges(0, 0, 0, 0, self._writer.set_aside, True))

    def _on_posted(self, entries: list[Entry]) -> None:
        self._metrics.count_flags(entries)
        log_entries(self._ledger.config, entries)

    def _count_refusal(self, key: Key | None, refusal: Refusal) -> None:
        key_id, customer_id = (key.id, key.customer_id) if key else ("", None)
        refused = Refused(key_id, refusal.status, refusal.code, customer_id)
        self._refusals.count(refused)
        self._refusal_log.count(refused)
        self._metrics.count_refusal(refusal.code)

    async def _log_refusals(self) -> None:
        while True:
            await asyncio.sleep(_LOG_EVERY_S)
            self._refusal_log.write_due(time.monotonic())

    async def _log_unwritten(self) -> None:
        """Logs each settlement that has been only in memory for a second or so, since a kill would lose it."""
        earlier: set[bytes] = set()
        logged: set[bytes] = set()
        while True:
            await asyncio.sleep(_LOG_EVERY_S)
            unwritten = set(self._journal.unwritten.copy())
            log_settlements(self._ledger.id, (unwritten & earlier) - logged)
            earlier, logged = unwritten, unwritten & earlier

    async def _watch_key_copy(self) -> None:
        while isinstance(copy := self._ledger.db.follower, KeyCopy):
            await asyncio.to_thread(copy.mark_watched)
            await asyncio.sleep(WATCH_EVERY_S)

    async def _share_metrics(self) -> None:
        while self._metrics.is_shared:
            self._metrics.share(self._gauges())
            await asyncio.sleep(0.5)

    def _gauges(self) -> Gauges:
        database_up = not (self._writer.failure or self._ledger.db.unavailable)
        proxy, writer = self.proxy, self._writer
        streams, deferred = self._forwarder.open_streams, self._forwarder.poller.pending
        return Gauges(proxy.open_requests, streams, *writer.backlog(), writer.set_aside, database_up, deferred)

    async def _alive(self, _: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def _ready(self, _: Request) -> Response:
        reason = "The server is shutting down." if self._stopping else None
        if self._journal.failure:
            reason = f"The journal cannot be written: {self._journal.failure}."
        gauges = self._gauges()
        state = {
            "ready": reason is None,
            "reason": reason,
            "database": "up" if gauges.database_up else "away",
            "backlog_bytes": gauges.backlog_bytes,
            "backlog_age_s": gauges.backlog_age_s,
        }
        return JSONResponse(state, 503 if reason else 200)

    async def _scrape(self, request: Request) -> Response:
        try:
            await require_access(self._ledger, request, "unbound")
        except Refusal as refusal:
            return refuse(refusal)
        return Response(self._metrics.render(self._gauges()), media_type=CONTENT_TYPE_LATEST)
