"""Behind PgBouncer in transaction mode, with no setting but the address."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import msgspec
import psycopg
import pytest
import sqlalchemy as sa

from metering.backup.copies import copy_to_postgresql
from metering.core.cancellation import Cancellation, Cancelled
from metering.core.config import Config
from metering.db import Database, DatabaseUnavailable
from metering.db.loop_connection import LoopConnection
from metering.verify.run import verify_within
from metering.wiring.ledger import open_ledger
from tests.conftest import missing
from tests.proxy.test_admission_across_workers import STANDARD, limited_key, race, spent
from tests.support.databases import sqlite_only
from tests.support.limits import Spender, nanos
from tests.support.pgbouncer import PgBouncer, find_pgbouncer
from tests.support.service import Process
from tests.support.sockets import wait_for

TIMEOUTS = "SELECT current_setting('lock_timeout'), current_setting('idle_in_transaction_session_timeout')"


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def new_pooler(postgres, stack):
    if not find_pgbouncer():
        missing("PgBouncer is not installed")

    def new(*settings):
        pooler = PgBouncer(postgres, *settings)
        stack.callback(pooler.remove)
        return pooler

    return new


@pytest.fixture
def connect(postgres, stack):
    """Opens the cluster's own database, directly or through a pooler."""

    def opened(pooler=None):
        url = postgres.url("postgres")
        return stack.enter_context(contextlib.closing(Database(pooler.url(url) if pooler else url)))

    return opened


def ask(db, query):
    with db.read() as connection:
        return connection.exec_driver_sql(query).scalar()


def verifies(ledger):
    with ledger.db.read() as connection:
        return not verify_within(ledger, connection).differences


def test_two_replicas_share_a_hard_budget_and_outlive_the_pooler(new_pooler, postgres, upstream, stack, tmp_path):
    pooler = new_pooler("default_pool_size = 4")
    settings = {
        "database_url": pooler.url(postgres.create_database()),
        "upstreams": [{"name": "mock", "base_url": f"{upstream.url}/v1"}],
    }
    servers = []
    for name in "ab":
        ledger = open_ledger(msgspec.convert({"data_dir": str(tmp_path / name), **settings}, Config))
        stack.callback(ledger.db.close)
        servers.append(Process(ledger, tmp_path, stack, like=servers[0] if servers else None).prepare())
    # Each call holds 0.0035 and costs 0.003.
    key = limited_key(servers, "0.03")
    assert race(servers, upstream, key, 30, **STANDARD) == {200: 8, 402: 22}
    assert spent(servers, key) == Decimal("0.024")

    upstream.streams()
    pooler.stop()
    assert [servers[0].call(key=secret, **STANDARD).status_code for secret in (key["secret"], None)] == [503, 200]
    pooler.start()
    wait_for(lambda: servers[1].call(key=key["secret"], **STANDARD).is_success)
    servers[0].entries(10)
    ledger.db.close()  # Its connections ended with the pooler.
    assert verifies(ledger)


@sqlite_only
def test_a_ledger_is_copied_through_the_pooler(ledger, new_pooler, postgres, stack):
    acme = Spender(ledger)
    budget = acme.budget("1")
    acme.spend("0", cost_nanos=0)
    url = new_pooler().url(postgres.create_database())
    assert copy_to_postgresql(ledger, url)["entries"] == 1
    acme.ledger = open_ledger(msgspec.structs.replace(ledger.config, database_url=url))
    stack.callback(acme.ledger.db.close)
    acme.spend("0.5")
    assert acme.standing(budget).spent_nanos == nanos("0.5")


def test_timeouts_hold_in_each_transaction_and_nothing_is_left_for_other_clients(new_pooler, connect, postgres):
    pooler = new_pooler("default_pool_size = 1")
    db = connect(pooler)
    for transaction in db.read, db.write:
        with transaction() as connection:
            assert {connection.exec_driver_sql(TIMEOUTS).one() for _ in range(10)} == {("15s", "10s")}
    with psycopg.connect(pooler.url(postgres.url("postgres"))) as other:
        assert other.execute(TIMEOUTS).fetchone() == ("0", "0")
        assert other.execute("SELECT name FROM pg_prepared_statements").fetchall() == []


def test_a_direct_connection_still_prepares_its_statements(connect):
    with connect().write() as connection:
        counts = [connection.scalar(sa.text("SELECT count(*) FROM pg_prepared_statements")) for _ in range(10)]
    assert (counts[0], counts[-1]) == (0, 1)


async def test_admission_prepares_its_statement_once_and_never_through_the_pooler(new_pooler, connect):
    for pooler, prepared in (None, b"1"), (new_pooler("default_pool_size = 1"), b"0"):
        connection = LoopConnection(connect(pooler))
        counts = [await connection.write(b"SELECT count(*) FROM pg_prepared_statements") for _ in range(2)]
        await connection.close()
        assert counts == [prepared] * 2


def test_a_cancelled_query_is_stopped_through_the_pooler(new_pooler, connect):
    pooled, direct, cancellation = connect(new_pooler()), connect(), Cancellation()
    sleepers = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    with ThreadPoolExecutor(1) as thread:
        asking = thread.submit(cancellation.run, lambda: ask(pooled, "SELECT pg_sleep(60)"))
        wait_for(lambda: ask(direct, sleepers))
        cancellation.request()
        with pytest.raises(Cancelled):
            asking.result(20)
    assert (ask(direct, sleepers), ask(pooled, "SELECT 1")) == (0, 1)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (["max_client_conn = 1"], "max_client_conn"),
        (["default_pool_size = 1", "query_wait_timeout = 0.1"], "query_wait"),
    ],
)
def test_a_full_pooler_is_an_outage_that_ends_when_it_has_room(new_pooler, connect, settings, cause):
    pooler = new_pooler(*settings)
    first, second = connect(pooler), connect(pooler)
    with first.read(), pytest.raises(DatabaseUnavailable) as raised:
        ask(second, "SELECT 1")
    assert cause in raised.value.cause
    assert ask(first, "SELECT 1") == 1
