"""A worker's one writing thread. It moves journals into the database, renews the lease, and retires dead workers.

While the database is unavailable it only waits, and the backlog stays on disk.
"""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue

from metering.core.times import now_ms
from metering.db import DatabaseUnavailable
from metering.ledger import leases, recovery, segments
from metering.ledger.entries import Entry
from metering.ledger.journal import Journal
from metering.ledger.posting import Ledger
from metering.ledger.replay import Replay

log = logging.getLogger(__name__)

BATCH_EVERY_S = 0.2
# A batch costs a few milliseconds however small it is, so even a busy budgeted key gets them no faster than this.
MIN_BATCH_INTERVAL_S = 0.05
RETRY_EVERY_S = 0.5
# At shutdown, settlements that are only in memory are retried for this long, since they would otherwise be lost.
RETRY_AT_STOP_S = 3


class Writer:
    def __init__(self, ledger: Ledger, journal: Journal, on_posted: Callable[[list[Entry]], None]) -> None:
        self.failure: str | None = None
        """Why the last batch failed, until one succeeds."""
        self.set_aside = 0
        self._ledger = ledger
        self._journal = journal
        self._on_posted = on_posted
        self._own = Replay(ledger, journal.reader, on_posted, live=True)
        self._taken_over: list[Replay] = []
        self._unreadable: list[segments.Reader] = []
        self._leases = leases.LeaseWatch(ledger.config.lease_s)
        self._caught_up_to_ms = now_ms()
        self._next_round = 0.0
        self._hurried = threading.Event()
        self._flush_requested = threading.Event()
        self._waiting: SimpleQueue[Future[None]] = SimpleQueue()
        self._flushes: list[Future[None]] = []
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="writer", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def hurry(self) -> None:
        """Asks for the next batch to be written early, because a hold is waiting to be released."""
        if not self._hurried.is_set():
            self._hurried.set()

    def flush(self) -> Future[None]:
        """The future completes once the journal's present content has been posted, or the attempt has failed."""
        done: Future[None] = Future()
        self._waiting.put(done)
        self._interrupt_wait()
        return done

    def stop(self, timeout_s: float) -> None:
        """Call it once the journal is closed. What cannot be posted in time stays on disk for the next start."""
        self._stopping = True
        self._interrupt_wait()
        self._thread.join(timeout_s)

    def backlog(self) -> tuple[int, float]:
        """The bytes that wait for the database, and the age in seconds of the oldest record among them."""
        readers = [replay.reader for replay in (self._own, *self._taken_over)]
        size = sum(reader.backlog_bytes() for reader in readers) + sum(map(len, list(self._journal.unwritten)))
        oldest = min(filter(None, (reader.oldest_at_ms() for reader in readers)), default=None)
        return size, max(0, now_ms() - oldest) / 1000 if oldest else 0

    def _interrupt_wait(self) -> None:
        self._flush_requested.set()
        self._hurried.set()

    def _run(self) -> None:
        while not self._stopping:
            self._flush_requested.clear()
            self._hurried.clear()
            self._flushes += [self._waiting.get() for _ in range(self._waiting.qsize())]
            more = self._attempt(self._work)
            if self.failure:
                self._complete_flushes()
                time.sleep(RETRY_EVERY_S)
            elif not (more or self._flush_requested.wait(MIN_BATCH_INTERVAL_S)):
                self._hurried.wait(BATCH_EVERY_S - MIN_BATCH_INTERVAL_S)
        give_up_at = time.monotonic() + RETRY_AT_STOP_S
        self._attempt(self._shut_down)
        while self._journal.unwritten and time.monotonic() < give_up_at:
            time.sleep(RETRY_EVERY_S)
            self._attempt(self._shut_down)
        self._complete_flushes()
        if self.failure:
            log.warning("Some usage is still in %s. It is entered at the next start.", self._journal.root)
            self._journal.reader.release()
        for reader in (*self._unreadable, *(replay.reader for replay in self._taken_over)):
            reader.release()

    def _complete_flushes(self) -> None:
        while self._flushes:
            if (done := self._flushes.pop()).set_running_or_notify_cancel():
                done.set_result(None)

    def _attempt(self, work: Callable[[], bool]) -> bool:
        try:
            more = work()
        except Exception as error:
            self._leases.interrupt()
            failure = error.cause if isinstance(error, DatabaseUnavailable) else repr(error)
            if not self.failure:
                unexpected = not isinstance(error, DatabaseUnavailable)
                log.warning("Entries cannot be written, and wait in the journal: %s", failure, exc_info=unexpected)
            self.failure = failure
            return False
        if self.failure:
            log.info("Entries are being written again.")
        self.failure = None
        return more

    def _work(self) -> bool:
        self._post_unwritten()
        due = time.monotonic() >= self._next_round
        if due:
            for reader in segments.abandoned(self._journal.root, self._ledger.id):
                self._taken_over.append(Replay(self._ledger, reader, self._on_posted, live=False))
        # The 50 ms cover a request that has taken its start time, but has not yet reached the journal.
        horizon_ms = min([now_ms() - 50, *list(self._journal.admitting.values())])
        # A month closes on the word of `_caught_up_to_ms`, so no record before the horizon may be left unread.
        more = not self._own.catch_up() if due or self._flushes else self._own.step()
        if not more:
            self._own.enter(self._journal.take_unwritten_progress())
        if due:
            if not more:
                self._own.store_open()
                self._caught_up_to_ms = horizon_ms
            self._renew_and_check_leases()
            self._next_round = time.monotonic() + min(1, self._ledger.config.lease_s / 4)
        if not more:
            self._complete_flushes()
        return self._recover_batch() or more

    def _post_unwritten(self) -> None:
        if unwritten := list(self._journal.unwritten):
            self._own.post_unwritten(unwritten)
            self._journal.mark_stored(unwritten)
        if objects := list(self._journal.unwritten_objects):
            self._own.enter(objects)
            self._journal.mark_stored(objects)

    def _renew_and_check_leases(self) -> None:
        lease_s = self._ledger.config.lease_s
        with self._ledger.db.write() as connection:
            leases.renew_lease(connection, self._journal.worker_id, lease_s, self._caught_up_to_ms, self.backlog()[0])
            dead = self._leases.dead(connection)
            self.set_aside = leases.count_set_aside(connection)
        for worker in dead:
            if all(replay.reader.worker_id != worker.id for replay in self._taken_over):
                log.warning("The lease of %s has run out. Its open requests are settled as interrupted.", worker.id)
                self._on_posted(recovery.retire(self._ledger, worker.id, worker.lease_until_ms))

    def _recover_batch(self) -> bool:
        """Replays one batch of a dead worker's journal, so that a long one cannot delay our own entries or lease."""
        if not self._taken_over:
            return False
        replay = self._taken_over[0]
        try:
            if replay.step():
                return True
            self._finish_and_retire(replay)
            log.info("Recovered the journal of %s.", replay.reader.worker_id)
        except segments.UnknownFormat as error:
            log.error("%s", error)
            self._unreadable.append(replay.reader)
        self._taken_over = self._taken_over[1:]
        return True

    def _finish_and_retire(self, replay: Replay) -> None:
        replay.finish()
        self._on_posted(recovery.retire(self._ledger, replay.reader.worker_id))
        replay.reader.remove()

    def _shut_down(self) -> bool:
        self._post_unwritten()
        self._finish_and_retire(self._own)
        return False
