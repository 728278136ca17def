"""Workers' leases, and the usage that is known to be missing from the ledger so far."""

import socket
import time

import msgspec
import sqlalchemy as sa

from metering.core.times import now_ms
from metering.db import upsert
from metering.ledger.tables import open_requests, set_aside, workers


class Worker(msgspec.Struct, frozen=True):
    id: str
    host: str
    lease_until_ms: int
    caught_up_to_ms: int
    backlog_bytes: int


class Unsettled(msgspec.Struct, frozen=True):
    """What may yet add entries for requests that started before some instant."""

    open_requests: int
    open_request_ids: list[str]
    """The oldest twenty."""
    silent_workers: list[str]
    set_aside: int


def renew_lease(connection: sa.Connection, worker_id: str, lease_s: float, caught_up_to_ms: int, backlog: int) -> None:
    state = {
        "lease_until_ms": now_ms() + round(lease_s * 1000),
        "caught_up_to_ms": caught_up_to_ms,
        "backlog_bytes": backlog,
    }
    insert = upsert(connection, workers).values(id=worker_id, host=socket.gethostname(), **state)
    connection.execute(insert.on_conflict_do_update(index_elements=["id"], set_=state))


def has_renewed(connection: sa.Connection, worker_id: str, lease_until_ms: int) -> bool:
    renewed = sa.exists().where(workers.c.id == worker_id, workers.c.lease_until_ms != lease_until_ms)
    return bool(connection.scalar(sa.select(renewed)))


def all_workers(connection: sa.Connection) -> list[Worker]:
    return [Worker(*row) for row in connection.execute(workers.select().order_by(workers.c.id))]


def live_workers(connection: sa.Connection) -> list[Worker]:
    return [worker for worker in all_workers(connection) if worker.lease_until_ms > now_ms()]


def count_set_aside(connection: sa.Connection, *where: sa.ColumnElement[bool]) -> int:
    return connection.execute(sa.select(sa.func.count()).select_from(set_aside).where(*where)).scalar_one()


def unsettled(connection: sa.Connection, until_ms: int) -> Unsettled:
    started_before = open_requests.c.started_at_ms < until_ms
    oldest = sa.select(open_requests.c.request_id).where(started_before).order_by(open_requests.c.started_at_ms)
    return Unsettled(
        open_requests=connection.execute(sa.select(sa.func.count()).where(started_before)).scalar_one(),
        open_request_ids=list(connection.scalars(oldest.limit(20))),
        silent_workers=[
            f"{worker.id} on {worker.host}" for worker in all_workers(connection) if worker.caught_up_to_ms < until_ms
        ],
        set_aside=count_set_aside(connection, sa.func.coalesce(set_aside.c.started_at_ms, 0) < until_ms),
    )


class LeaseWatch:
    """Declares a worker dead once its lease has expired, and was seen unchanged for a whole lease without a break.

    That time is measured on this machine's monotonic clock, so neither a wrong clock elsewhere nor a database outage,
    in which nobody could renew, makes a live worker look dead. Nor does a step back of the clock keep a dead one alive.
    """

    def __init__(self, lease_s: float) -> None:
        self._lease_s = lease_s
        self._unchanged_since: dict[tuple[str, int], float] = {}
        self._checked_at = 0.0

    def interrupt(self) -> None:
        self._unchanged_since = {}

    def dead(self, connection: sa.Connection) -> list[Worker]:
        leases = {(worker.id, worker.lease_until_ms): worker for worker in all_workers(connection)}
        now = time.monotonic()
        if now - self._checked_at > max(self._lease_s / 2, 2):
            self.interrupt()
        self._checked_at = now
        self._unchanged_since = {lease: self._unchanged_since.get(lease, now) for lease in leases}
        return [
            leases[lease]
            for lease, since in self._unchanged_since.items()
            if now - since > self._lease_s and _has_expired(leases[lease], now - since)
        ]


def _has_expired(worker: Worker, unchanged_s: float) -> bool:
    # The worker's lease may be longer than ours. Both of these times are by its own clock, and it had caught up before
    # it renewed, so the span between them is at least that length, whatever our clock says.
    longest_ms = worker.lease_until_ms - worker.caught_up_to_ms
    return worker.lease_until_ms < now_ms() or unchanged_s * 1000 > longest_ms
