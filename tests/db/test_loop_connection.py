"""The connection that admission uses on the event loop."""

import pytest

from metering.db import DatabaseUnavailable
from metering.db.loop_connection import LoopConnection
from tests.support.databases import postgresql_only

pytestmark = postgresql_only


async def test_a_parameter_that_is_larger_than_the_sockets_buffer_arrives_whole(ledger):
    connection = LoopConnection(ledger.db)
    assert await connection.write(b"SELECT length($1::text)", "é".encode() * 10**7) == b"10000000"
    await connection.close()


async def test_a_commit_that_fails_after_the_rows_were_sent_is_a_failure_and_the_next_statement_runs(ledger):
    with ledger.db.write() as setup:
        setup.exec_driver_sql("CREATE TABLE samples (number integer UNIQUE DEFERRABLE INITIALLY DEFERRED)")
    connection = LoopConnection(ledger.db)
    with pytest.raises(DatabaseUnavailable) as failed:
        await connection.write(b"INSERT INTO samples VALUES (1), (1) RETURNING number")
    assert "duplicate key" in failed.value.cause
    assert await connection.write(b"SELECT count(*) FROM samples") == b"0"
    await connection.close()
