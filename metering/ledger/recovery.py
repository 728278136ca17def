"""Cleans up after a worker that has stopped or died."""

import sqlalchemy as sa

from metering.ledger import segments, settled_records, tables
from metering.ledger.entries import Entry
from metering.ledger.holds import release_worker
from metering.ledger.leases import has_renewed
from metering.ledger.posting import Ledger

_BATCH = 1_000


def retire(ledger: Ledger, worker_id: str, expired_lease_ms: int | None = None) -> list[Entry]:
    """Settles a worker's open requests as interrupted, from their last progress, and releases its holds and lease.

    A worker that is only known to have let its lease expire may have been frozen or slow. If it renews the lease, it
    is left alone from then on: it keeps storing open requests, and settling them here would never end.
    """

    def is_back(connection: sa.Connection) -> bool:
        return expired_lease_ms is not None and has_renewed(connection, worker_id, expired_lease_ms)

    posted: list[Entry] = []
    of_worker = sa.select(tables.open_requests.c.record).where(tables.open_requests.c.worker_id == worker_id)
    while True:
        with ledger.db.read() as connection:
            if is_back(connection):
                return posted
            records = [segments.decode(text) for text in connection.scalars(of_worker.limit(_BATCH))]
        if not records:
            break
        posted += settled_records.enter(ledger, records, [record.request.id for record in records])
    with ledger.transaction() as txn:
        if not is_back(txn.connection):
            release_worker(txn, worker_id)
            txn.connection.execute(tables.workers.delete().where(tables.workers.c.id == worker_id))
    return posted
