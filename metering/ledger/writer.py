"""A worker's one writing thread. It moves journals into the database, keeps the lease, and retires dead workers.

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
HURRIED_EVERY_S = 0.05
RETRY_EVERY_S = 0.5
# At a stop, what is owed gets a few more tries, since it cannot wait on disk for the next start.
LAST_TRIES_S = 3


class Writer:
    def __init__(self, ledger: Ledger, journal: Journal, on_entered: Callable[[list[Entry]], None]) -> None:
        self.trouble: str | None = None
        """Why the last batch failed, until one succeeds."""
        self.set_aside = 0
        self._ledger = ledger
        self._journal = journal
        self._on_entered = on_entered
        self._own = Replay(ledger, journal.reader, on_entered, live=True)
        self._taken_over: list[Replay] = []
        self._unreadable: list[segments.Reader] = []
        self._leases = leases.LeaseWatch(ledger.config.lease_s)
        self._caught_up_to_ms = now_ms()
        self._next_round = 0.0
        self._hurried = threading.Event()
        self._wanted_now = threading.Event()
        self._waiting: SimpleQueue[Future[None]] = SimpleQueue()
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="writer", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def hurry(self) -> None:
        """Asks for a batch soon, because a hold is waiting to be released."""
        if not self._hurried.is_set():
            self._hurried.set()

    def flush(self) -> Future[None]:
        """Done when what is now in the journal has been entered, or has been tried and could not be."""
        done: Future[None] = Future()
        self._waiting.put(done)
        self._interrupt_wait()
        return done

    def stop(self, timeout_s: float) -> None:
        """Call it once the journal is closed. What cannot be entered in time stays on disk for the next start."""
        self._stopping = True
        self._interrupt_wait()
        self._thread.join(timeout_s)

    def backlog(self) -> tuple[int, float]:
        """The bytes that wait for the database, and the age in seconds of the oldest record among them."""
        readers = [replay.reader for replay in (self._own, *self._taken_over)]
        size = sum(reader.backlog_bytes() for reader in readers) + sum(map(len, list(self._journal.owed)))
        oldest = min(filter(None, (reader.oldest_at_ms() for reader in readers)), default=None)
        return size, max(0, now_ms() - oldest) / 1000 if oldest else 0

    def _interrupt_wait(self) -> None:
        self._wanted_now.set()
        self._hurried.set()

    def _run(self) -> None:
        while not self._stopping:
            self._wanted_now.clear()
            self._hurried.clear()
            waiting = [self._waiting.get() for _ in range(self._waiting.qsize())]
            more = self._attempt(self._work)
            for done in waiting:
                if done.set_running_or_notify_cancel():
                    done.set_result(None)
            if self.trouble:
                time.sleep(RETRY_EVERY_S)
            elif not (more or self._wanted_now.wait(HURRIED_EVERY_S)):
                self._hurried.wait(BATCH_EVERY_S - HURRIED_EVERY_S)
        give_up_at = time.monotonic() + LAST_TRIES_S
        self._attempt(self._leave)
        while self._journal.owed and time.monotonic() < give_up_at:
            time.sleep(RETRY_EVERY_S)
            self._attempt(self._leave)
        if self.trouble:
            log.warning("Some usage is still in %s. It is entered at the next start.", self._journal.root)
            self._journal.reader.release()
        for reader in (*self._unreadable, *(replay.reader for replay in self._taken_over)):
            reader.release()

    def _attempt(self, work: Callable[[], bool]) -> bool:
        try:
            more = work()
        except Exception as error:
            self._leases.interrupt()
            trouble = error.cause if isinstance(error, DatabaseUnavailable) else repr(error)
            if not self.trouble:
                unexpected = not isinstance(error, DatabaseUnavailable)
                log.warning("Entries cannot be written, and wait in the journal: %s", trouble, exc_info=unexpected)
            self.trouble = trouble
            return False
        if self.trouble:
            log.info("Entries are being written again.")
        self.trouble = None
        return more

    def _work(self) -> bool:
        self._enter_owed()
        due = time.monotonic() >= self._next_round
        if due:
            for reader in segments.abandoned(self._journal.root, self._ledger.id):
                self._taken_over.append(Replay(self._ledger, reader, self._on_entered, live=False))
        # The margin covers a request that has its time and is a few instructions short of the journal.
        horizon_ms = min([now_ms() - 50, *list(self._journal.admitting.values())])
        more = self._own.step()
        if not more:
            self._own.enter(self._journal.take_unwritten_progress())
        if due:
            if not more:
                self._own.store_open()
                self._caught_up_to_ms = horizon_ms
            self._keep_leases()
            self._next_round = time.monotonic() + min(1, self._ledger.config.lease_s / 4)
        return self._recover_some() or more

    def _enter_owed(self) -> None:
        if owed := list(self._journal.owed):
            self._own.enter_ahead(owed)
            self._journal.paid(owed)

    def _keep_leases(self) -> None:
        lease_s = self._ledger.config.lease_s
        with self._ledger.db.write() as connection:
            leases.renew_lease(connection, self._journal.worker_id, lease_s, self._caught_up_to_ms, self.backlog()[0])
            dead = self._leases.dead(connection)
            self.set_aside = leases.count_set_aside(connection)
        for worker_id in set(dead) - {replay.reader.worker_id for replay in self._taken_over}:
            log.warning("The lease of %s has run out. Its open requests are settled as interrupted.", worker_id)
            self._on_entered(recovery.retire(self._ledger, worker_id))

    def _recover_some(self) -> bool:
        """One batch of a dead worker's journal, so that a long one holds up neither our own entries nor our lease."""
        if not self._taken_over:
            return False
        replay = self._taken_over[0]
        try:
            if replay.step():
                return True
            self._close_out(replay)
            log.info("Recovered the journal of %s.", replay.reader.worker_id)
        except segments.UnknownFormat as error:
            log.error("%s", error)
            self._unreadable.append(replay.reader)
        self._taken_over = self._taken_over[1:]
        return True

    def _close_out(self, replay: Replay) -> None:
        replay.finish()
        self._on_entered(recovery.retire(self._ledger, replay.reader.worker_id))
        replay.reader.remove()

    def _leave(self) -> bool:
        self._enter_owed()
        self._close_out(self._own)
        return False
