"""Counts a worker's refused requests in memory, and adds them to the database once a second.

They write no entry and no journal record, so a flood of them costs one small transaction a second.
"""

import logging
import threading
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import sqlalchemy as sa

from metering.core.times import now_ms
from metering.db import DatabaseUnavailable, upsert
from metering.ledger.posting import Ledger
from metering.ledger.rollups.calendar import span_of
from metering.ledger.tables import refusal_batches, refusals

log = logging.getLogger(__name__)

STORE_EVERY_S = 1
MAX_WAITING_ROWS = 20_000


class Refused(NamedTuple):
    """All that is kept of a refusal. Its message is not, since that can quote the caller."""

    key_id: str
    """Empty where the key is not known."""
    status: int
    code: str
    customer_id: str | None


Row = tuple[int, Refused]
"""The start of an hour, and a kind of refusal in it."""


class RefusalCounter:
    def __init__(self, ledger: Ledger, worker_id: str) -> None:
        self._ledger = ledger
        self._worker_id = worker_id
        self._hour = (0, 0)
        self._counting = threading.Lock()
        self._counts: Counter[Row] = Counter()
        self._dropped = 0
        self._batch: Counter[Row] = Counter()
        """The batch being stored. It is retried unchanged, under the same number, until its commit is confirmed."""
        self._number = 0
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="refusals", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def count(self, refused: Refused) -> None:
        now = now_ms()
        if not self._hour[0] <= now < self._hour[1]:
            self._hour = span_of("hour", now, self._ledger.zone)
        row = self._hour[0], refused
        with self._counting:
            if row in self._counts or len(self._counts) < MAX_WAITING_ROWS:
                self._counts[row] += 1
            else:
                self._dropped += 1

    def store(self) -> None:
        """Adds all that has been counted to the database. If it raises, the counts are kept for the next call."""
        self._send_batch()
        with self._counting:
            self._batch, self._counts = self._counts, Counter()
            dropped, self._dropped = self._dropped, 0
        self._number += 1
        if dropped:
            log.warning("Reports lack %d refusals, which were dropped while the database was unavailable.", dropped)
        self._send_batch()

    def stop(self, timeout_s: float) -> None:
        self._closing.set()
        self._thread.join(timeout_s)
        if unstored := self._batch.total() + self._counts.total() + self._dropped:
            log.warning("Reports lack %d refusals, which the database did not take before the stop.", unstored)

    def _run(self) -> None:
        closing = failing = False
        while not closing:
            closing = self._closing.wait(STORE_EVERY_S)
            try:
                self.store()
                failing = False
            except DatabaseUnavailable:
                continue  # The writer reports outages.
            except Exception:
                if not failing:
                    log.exception("Refusals could not be stored.")
                failing = True

    def _send_batch(self) -> None:
        if self._batch:
            with self._ledger.db.write() as connection:
                add_batch(connection, self._worker_id, self._number, self._batch)
            self._batch = Counter()


def add_batch(connection: sa.Connection, worker_id: str, number: int, counts: Mapping[Row, int]) -> None:
    """It is idempotent: a batch is added only if its number is higher than the worker's last."""
    mark = upsert(connection, refusal_batches).values(worker_id=worker_id, last_number=number)
    mark = mark.on_conflict_do_update(
        index_elements=["worker_id"], set_={"last_number": number}, where=refusal_batches.c.last_number < number
    )
    if not connection.execute(mark.returning(refusal_batches.c.worker_id)).first():
        return
    insert = upsert(connection, refusals)
    total = {"requests": refusals.c.requests + insert.excluded.requests}
    # Every worker locks rows in the same order, so none can deadlock with another.
    rows = [
        {"hour_ms": hour_ms, **refused._asdict(), "requests": n} for (hour_ms, refused), n in sorted(counts.items())
    ]
    connection.execute(insert.on_conflict_do_update(index_elements=list(refusals.primary_key), set_=total), rows)
