import contextlib
import stat

import msgspec
import pytest
import sqlalchemy as sa

from metering.accounts.keys import NewKey, create_key
from metering.ledger.entries import Entry
from metering.ledger.leases import renew_lease
from metering.ledger.refusals import Refused, add_batch
from metering.verify.run import verify
from metering.wiring.ledger import open_ledger
from metering.wiring.schema import metadata
from tests.support.business import seed, use
from tests.support.changes import write
from tests.support.databases import sqlite_only

pytestmark = sqlite_only


@contextlib.contextmanager
def opened(ledger, url):
    copy = open_ledger(msgspec.structs.replace(ledger.config, database_url=url))
    with contextlib.closing(copy.db):
        yield copy


def contents(ledger):
    with ledger.db.read() as connection:
        return {table.name: sorted(map(repr, connection.execute(table.select()))) for table in metadata.sorted_tables}


def test_a_copy_in_postgresql_has_every_row_and_carries_on(ledger, api, cli, api_for, postgres):
    acme = seed(api)["acme"]
    api.made("/adjustments", customer_id="acme", amount="123456789012.123456789", reason="Tab\t, line\n, \\N and 日本")
    with ledger.db.write() as connection:
        add_batch(connection, "worker", 1, {(0, Refused("", 401, "invalid_api_key", None)): 2})
    url = postgres.create_database()
    assert {"table": "customers", "rows": 3} in cli.json("db", "copy", url)
    with opened(ledger, url) as copy:
        assert contents(copy) == contents(ledger)
        moved = api_for(copy)
        assert moved.using(acme.secret).get("/usage").json() == api.using(acme.secret).get("/usage").json()
        # Each of these takes the next number of a sequence.
        moved.made("/prices", model="new", input="1")
        use(moved, "new", acme.key, "after the move", "2025-03-01", output_tokens=5)
        assert verify(copy).examples == []


def test_a_copy_is_refused_while_a_server_runs_or_the_target_has_data(ledger, cli, postgres):
    url = postgres.create_database()
    with ledger.db.write() as connection:
        renew_lease(connection, "worker", 60, 0, 0)
    assert "Stop it first" in cli("db", "copy", url, code=1).err
    with ledger.db.write() as connection:
        renew_lease(connection, "worker", -1, 0, 0)
    with opened(ledger, url) as target:
        write(target.db, create_key, NewKey(name="in use"))
        before = contents(target)
        assert "The target has data, in api_keys" in cli("db", "copy", url, code=1).err
        assert contents(target) == before
    assert "must look like postgresql://" in cli("db", "copy", "sqlite:///other.db", code=1).err


@pytest.mark.parametrize(
    ("damage", "cause"),
    [("UPDATE books SET last_entry_id = 7", "does not verify"), ("UPDATE customers SET prepaid = 7", "refused a row")],
)
def test_a_copy_that_fails_leaves_the_target_as_it_was(ledger, cli, postgres, damage, cause):
    write(ledger.db, create_key, NewKey(name="app"))
    with ledger.db.write() as connection:
        connection.execute(sa.text(damage))
    with opened(ledger, postgres.create_database()) as target:
        before = contents(target)
        assert cause in cli("db", "copy", target.config.database, code=1).err
        assert contents(target) == before


def test_a_backup_has_what_was_committed_and_does_not_wait_for_a_writer(ledger, cli, tmp_path):
    write(ledger.db, create_key, NewKey(name="still in the write-ahead log"))
    before, path = contents(ledger), tmp_path / "monday?.db"
    with ledger.transaction() as txn:
        txn.post([Entry(kind="adjustment", customer_id="default", started_at_ms=1, settled_at_ms=1, amount_nanos=1)])
        cli("db", "backup", path)
    assert (list(tmp_path.iterdir()), stat.S_IMODE(path.stat().st_mode)) == ([path], 0o600)
    with opened(ledger, f"sqlite:///{path}") as copy:
        assert contents(copy) == before
        assert verify(copy).examples == []


def test_a_backup_never_overwrites(cli, tmp_path):
    (tmp_path / "old.db").write_text("last week")
    assert "never overwrites" in cli("db", "backup", tmp_path / "old.db", code=1).err
    assert (tmp_path / "old.db").read_text() == "last week"
    assert "No such file or directory" in cli("db", "backup", tmp_path / "absent" / "new.db", code=1).err
