"""A worker whose lease has run out, and that may only have been slow."""

import sqlalchemy as sa

from metering.ledger import leases, segments, tables
from metering.ledger.journal import Journal
from metering.ledger.posting import Ledger
from metering.ledger.records import Record, Request
from metering.ledger.writer import Writer
from tests.support.databases import sqlite_only
from tests.support.sockets import wait_for


def store_open(connection, request_id):
    request = Request(request_id, 1_000, "key_1", "default", "mock", None, "openai-chat", "m", True, {}, None)
    record = segments.encode(Record(request, 2_000)).decode()
    row = {"request_id": request_id, "worker_id": "slow", "started_at_ms": 1_000, "record": record}
    connection.execute(tables.open_requests.insert().values(row))


@sqlite_only
def test_a_worker_that_comes_back_while_it_is_being_retired_keeps_its_new_requests_and_its_lease(new_ledger, tmp_path):
    def come_back(txn, entries):
        """Whenever one of its requests is settled for it, it has stored another."""
        if entries[0].id < 5:
            store_open(txn.connection, f"after {entries[0].id}")
            leases.renew_lease(txn.connection, "slow", 600, 0, 0)

    ledger, posted = new_ledger(lease_s=1), []
    with ledger.db.write() as connection:
        store_open(connection, "before")
        leases.renew_lease(connection, "slow", 0, 0, 0)
    journal = Journal(tmp_path, ledger.id)
    writer = Writer(Ledger(ledger.config, ledger.db, [*ledger.projections, come_back]), journal, posted.extend)
    writer.start()
    wait_for(lambda: posted)
    journal.close()
    writer.stop(30)
    assert [(entry.request_id, entry.outcome) for entry in posted] == [("before", "interrupted")]
    with ledger.db.read() as connection:
        assert list(connection.scalars(sa.select(tables.open_requests.c.request_id))) == ["after 1"]
        assert [worker.id for worker in leases.live_workers(connection)] == ["slow"]
