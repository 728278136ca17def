"""Lets a request go on before PostgreSQL has synced its hold, with no risk to a hard limit.

Once a second, a worker stores a *bound* for each customer that it has admitted, by a commit that also syncs its holds
so far. A hold may skip the sync only while the customer's unsynced holds stay within that bound. A crash or a failover
may lose them, but it also empties the unlogged table `intact_workers`. From then on each bound counts as held, until
its worker has restored what was lost, or has been retired.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import sqlalchemy as sa
from msgspec.structs import replace

from metering.budgets.hold_requests import Decision, HoldRequest
from metering.db import DatabaseUnavailable, upsert
from metering.db.bulk import lookup_batches
from metering.ledger.deferred_tables import deferred_work
from metering.ledger.holds import keep_for_deferred_work, row_of
from metering.ledger.posting import Ledger
from metering.ledger.records import Request
from metering.ledger.tables import entries, holds, intact_workers, set_aside, unsynced_bounds, workers

log = logging.getLogger(__name__)

T = TypeVar("T")
Submit = Callable[[HoldRequest], Awaitable[Decision]]

SYNC_EVERY_S = 1
_GROWTH = 4
"""A bound is this many times what the customer's requests held in the last round."""
_HIGHEST_BOUND_NANOS = 10**30


class UnsyncedHolds:
    """One worker's. Use it on the event loop. `abandon` releases a request's hold."""

    def __init__(self, ledger: Ledger, worker_id: str, abandon: Callable[[Request], None]) -> None:
        self._ledger = ledger
        self._worker_id = worker_id
        self._abandon = abandon
        self._bounds: dict[str, int] = {}
        """No higher than those in the database."""
        self._has_stored_bounds = False
        self._admitted_nanos: Counter[str] = Counter()
        """In this round, synced or not."""
        self._unsynced_nanos: Counter[str] = Counter()
        """Of the holds in `_granted`, and of those that `_deciding` counts."""
        self._deciding = 0
        self._granted: dict[str, HoldRequest] = {}
        self._abandoned: set[str] = set()
        self._thread = ThreadPoolExecutor(1, "hold-sync")

    async def decide(self, asked: HoldRequest, submit: Submit) -> Decision:
        """Submits the request, with leave to skip the sync if its hold is within the bound."""
        if self._ledger.db.is_sqlite or asked.outlasts_worker or not asked.only_spends:
            return await submit(asked)
        customer_id, nanos = asked.request.customer_id, asked.most_nanos
        if 0 < nanos <= self._bounds.get(customer_id, 0) - self._unsynced_nanos[customer_id]:
            decision = await self._decide_unsynced(replace(asked, may_skip_sync=True), nanos, submit)
        else:
            decision = await submit(asked)
        if decision.is_granted:
            self._admitted_nanos[customer_id] += nanos
        return decision

    async def _decide_unsynced(self, asked: HoldRequest, nanos: int, submit: Submit) -> Decision:
        self._unsynced_nanos[asked.request.customer_id] += nanos
        self._deciding += 1
        try:
            if (decision := await submit(asked)).is_granted:
                self._granted[asked.request.id] = asked
            return decision
        finally:
            self._deciding -= 1
            if asked.request.id not in self._granted:
                self._unsynced_nanos[asked.request.customer_id] -= nanos

    def abandon(self, request: Request) -> None:
        if request.id in self._granted:
            self._abandoned.add(request.id)
        self._abandon(request)

    async def run(self) -> None:
        try:
            while True:
                await asyncio.sleep(SYNC_EVERY_S)
                try:
                    await self.sync()
                except DatabaseUnavailable:
                    continue  # The writer already reports an outage.
                except Exception:
                    log.exception("Holds could not be synced.")
        finally:
            self._thread.shutdown(wait=False)

    async def sync(self) -> None:
        """One round. It runs while the worker is idle too, since after a crash its bounds hold its customers' money."""
        if not (self._admitted_nanos or self._has_stored_bounds) or self._ledger.db.unavailable:
            return
        granted = list(self._granted.values())
        wanted = {id: min(_GROWTH * nanos, _HIGHEST_BOUND_NANOS) for id, nanos in self._admitted_nanos.items()}
        # Every customer with an unsynced hold gets a row, since only a commit that writes waits for the disk.
        wanted |= {id: max(nanos, wanted.get(id, 0)) for id, nanos in self._unsynced_nanos.items()}
        self._admitted_nanos.clear()
        # Until the answer comes, the database may have either bound.
        self._bounds |= {id: min(nanos, self._bounds.get(id, 0)) for id, nanos in wanted.items()}
        self._has_stored_bounds = True
        if await self._in_thread(_store_bounds, self._ledger, self._worker_id, wanted):
            self._bounds |= wanted
            self._forget(granted)
            return
        self._bounds.clear()
        # A hold that was lost may be among the decisions that are still on their way.
        if not self._deciding:
            await self._restore()

    async def _restore(self) -> None:
        granted = list(self._granted.values())
        try:
            is_restored = await self._in_thread(_restore, self._ledger, self._worker_id, granted)
        finally:
            # Its release may have come before it was restored.
            for asked in granted:
                if asked.request.id in self._abandoned:
                    self._abandon(asked.request)
        if is_restored:
            self._forget(granted)

    def _forget(self, synced: Sequence[HoldRequest]) -> None:
        for asked in synced:
            del self._granted[asked.request.id]
            self._abandoned.discard(asked.request.id)
            self._unsynced_nanos[asked.request.customer_id] -= asked.most_nanos
        self._unsynced_nanos = +self._unsynced_nanos

    async def _in_thread(self, work: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)


def _store_bounds(ledger: Ledger, worker_id: str, bounds: Mapping[str, int]) -> bool:
    """Whether the worker is intact. If so, its earlier holds are synced, since commits reach the disk in order."""
    intact = sa.select(workers.c.id).join(intact_workers).where(workers.c.id == worker_id)
    with ledger.db.write() as connection:
        # The lock keeps the worker from being retired meanwhile, and lets it renew its lease.
        if not connection.scalar(intact.with_for_update(read=True, key_share=True, of=workers)):
            return False
        if bounds:
            insert = upsert(connection, unsynced_bounds)
            new = {"amount_nanos": insert.excluded.amount_nanos}
            rows = [{"worker_id": worker_id, "customer_id": id, "amount_nanos": nanos} for id, nanos in bounds.items()]
            connection.execute(insert.on_conflict_do_update(index_elements=unsynced_bounds.primary_key, set_=new), rows)
    return True


def _restore(ledger: Ledger, worker_id: str, granted: Sequence[HoldRequest]) -> bool:
    """Puts the lost holds in place of the worker's bounds. False, with nothing changed, if the worker has no lease."""
    # Only a transaction with the ledger's lock enters a request, sets it aside, hands it over, or retires a worker.
    with ledger.transaction() as txn:
        connection = txn.connection
        if not connection.scalar(sa.select(workers.c.id).filter_by(id=worker_id)):
            return False
        for some in lookup_batches(granted):
            _restore_holds(connection, worker_id, {asked.request.id: asked for asked in some})
        connection.execute(unsynced_bounds.delete().filter_by(worker_id=worker_id))
        connection.execute(upsert(connection, intact_workers).values(worker_id=worker_id).on_conflict_do_nothing())
    return True


def _restore_holds(connection: sa.Connection, worker_id: str, granted: Mapping[str, HoldRequest]) -> None:
    def found_in(table: sa.Table, *where: sa.ColumnElement[bool]) -> set[str]:
        return set(connection.scalars(sa.select(table.c.request_id).where(table.c.request_id.in_(granted), *where)))

    ended = (
        found_in(entries) | found_in(set_aside) | found_in(deferred_work, deferred_work.c.charged_at_ms.is_not(None))
    )
    lost = [granted[id] for id in sorted(granted.keys() - found_in(holds) - ended)]
    if lost:
        connection.execute(holds.insert(), [row_of(asked.request, worker_id, asked.most_nanos, 0) for asked in lost])
    for request_id in found_in(deferred_work):
        keep_for_deferred_work(connection, request_id)
