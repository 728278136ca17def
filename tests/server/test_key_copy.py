"""Starting while PostgreSQL is down, from the local copy of keys."""

import base64
import contextlib
import os
import sqlite3
import stat

import pytest
import sqlalchemy as sa
from msgspec.structs import replace

from metering.accounts.credentials import digest_of
from metering.accounts.keys import NewKey, create_key, keyring_of, revoke_key
from metering.budgets.budgets import budgets_of
from metering.core.config import Config
from metering.db import Database, DatabaseUnavailable
from metering.db.migrate import migrate
from metering.ledger.tables import books, entries
from metering.operations.budgets import NewBudget, create_budget
from metering.server.opening import LedgerFromCopy, open_for_serving
from metering.wiring.copy_file import Unusable
from metering.wiring.ledger import open_ledger
from tests.support.changes import run, write
from tests.support.postgres import Cluster
from tests.support.sockets import wait_for

ADOPTED = "correct-horse-battery"


@pytest.fixture(scope="module")
def cluster(postgres):
    own = Cluster()
    own.template = own.create_database()
    with contextlib.closing(Database(own.template)) as db:
        migrate(db)
    yield own
    own.remove()


@pytest.fixture
def database():
    return "sqlite"  # The ledger fixture's own database is left aside, since only this cluster may be stopped.


@contextlib.contextmanager
def stopped(cluster):
    cluster.stop()
    try:
        yield
    finally:
        cluster.start()


@pytest.fixture
def kept(cluster, tmp_path):
    """A ledger as a server opens it. The cluster asks for no password, and so takes any."""
    url = cluster.create_database(cluster.template).replace("metering@", "metering:hunter2@")
    ledger = open_for_serving(Config(data_dir=str(tmp_path), database_url=url), renews_copy=True)
    yield ledger
    ledger.db.close()


def from_copy(config, secret):
    return keyring_of(LedgerFromCopy(config, "down").db).value.find(secret)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_restart_during_an_outage_serves_and_refuses_as_before(launch, cluster, workers):
    server = launch(workers, {"database_url": cluster.create_database(cluster.template)})
    api = server.api
    api.made("/customers", id="prepaid", prepaid=True)
    api.made("/customers", id="suspended", suspended=True)
    api.made("/customers", id="narrow", models=["other"])
    keys = {name: api.made("/keys", name=name, customer_id=name) for name in ("prepaid", "suspended", "narrow")}
    keys |= {name: api.made("/keys", name=name) for name in ("capped", "revoked")}
    keys |= {"slow": api.made("/keys", name="slow", requests_per_minute=1), "unknown": {"secret": "mk_unknown"}}
    keys["adopted"] = api.made("/keys", name="adopted", secret=ADOPTED)
    api.made("/budgets", key_id=keys["capped"]["id"], limit="5", period="month")
    assert api.delete(f"/keys/{keys['revoked']['id']}").is_success
    expected = {"prepaid": 503, "suspended": 403, "narrow": 403, "capped": 503, "revoked": 401}
    expected |= {"slow": 200, "unknown": 503, "adopted": 200}
    with stopped(cluster):
        server.kill()
        server.start()
        assert {name: server.call(key=key["secret"]).status_code for name, key in keys.items()} == expected
        assert server.call(key=keys["slow"]["secret"]).status_code == 429  # The same connection, and so worker.
        answer = server.call(stream=False)
        assert answer.is_success and "x-metering-amount" not in answer.headers
        assert server.http.get("/readyz").json()["database"] == "away"
        if workers > 1:
            for worker in server.workers():
                worker.kill()
            wait_for(server.is_up, 90)
        assert server.call().is_success
    assert {entry.amount for entry in server.entries(4)} == {"0.003000000"}
    wait_for(lambda: server.call(key=keys["capped"]["secret"]).is_success)
    assert server.call(key="mk_unknown").status_code == 401


def test_a_database_that_comes_back_with_another_ledger_gets_nothing(launch, cluster):
    server = launch(settings={"database_url": cluster.create_database(cluster.template)})
    server.kill()
    write(server.ledger.db, sa.Connection.execute, books.update().values(ledger_id="another"))
    server.ledger.db.close()
    with stopped(cluster):
        server.start()
        assert server.call().is_success
    assert server.process.wait(60) != 0 and "back with the ledger another" in server.log
    with server.ledger.db.read() as connection:
        assert not connection.execute(entries.select()).first()
    assert list(server.data_dir.glob("journal/worker_*/*.jsonl"))


def test_a_database_that_is_up_is_not_used_until_a_refresh_has_checked_it(kept):
    waiting = LedgerFromCopy(kept.config, "down")
    key, secret = write(kept.db, create_key, NewKey(name="made meanwhile"))
    with pytest.raises(DatabaseUnavailable), waiting.transaction():
        pass
    waiting.db.refresh()
    with waiting.transaction():
        assert keyring_of(waiting.db).value.find(secret) == key and not waiting.db.unavailable
    waiting.db.close()


def test_the_copy_is_private_and_holds_no_secret_or_name(kept, tmp_path):
    key, secret = write(kept.db, create_key, NewKey(name="Ada's laptop"))
    adopted, _ = write(kept.db, create_key, NewKey(name="adopted", secret=ADOPTED))
    run(kept, create_budget, NewBudget(key_id=key.id, name="For Grace", end_user="grace", limit="5", period="month"))
    content = (tmp_path / "keys.db").read_bytes()
    assert key.id.encode() in content and base64.b64encode(digest_of(secret)) in content
    for text in (secret, key.hint, adopted.hint, ADOPTED, "Ada's", "Grace", "grace", "hunter2"):
        assert text.encode() not in content
    assert base64.b64encode(digest_of(ADOPTED)) not in content
    assert stat.S_IMODE((tmp_path / "keys.db").stat().st_mode) == 0o600
    assert from_copy(kept.config, ADOPTED).id == adopted.id
    assert from_copy(replace(kept.config, database_url=kept.config.database.replace("hunter2", "x")), ADOPTED) is None
    assert ("key", key.id) in budgets_of(LedgerFromCopy(kept.config, "down").db).value.hard


def test_a_commands_revocation_reaches_the_copy_and_rewrites_no_other_row(kept, tmp_path):
    (key, secret), _ = (write(kept.db, create_key, NewKey(name=name)) for name in "ab")
    with contextlib.closing(sqlite3.connect(tmp_path / "keys.db")) as file:
        file.execute("CREATE TABLE written (id)")
        file.execute("CREATE TRIGGER note AFTER INSERT ON rows BEGIN INSERT INTO written VALUES (new.id); END")
        with contextlib.closing(open_ledger(kept.config).db) as commands:
            write(commands, revoke_key, key.id)
        assert file.execute("SELECT id FROM written").fetchall() == [(key.id,)]
    assert from_copy(kept.config, secret).revoked_at_ms


def test_a_foreign_old_or_damaged_copy_is_refused_and_then_made_anew(kept, tmp_path):
    key, secret = write(kept.db, create_key, NewKey(name="app"))
    write(kept.db, revoke_key, key.id)
    path, config = tmp_path / "keys.db", kept.config
    for name, value in {"database_url": config.database + "x", "currency": "EUR", "timezone": "Asia/Tokyo"}.items():
        with pytest.raises(Unusable, match=f"another {name}"):
            from_copy(replace(config, **{name: value}), secret)
    os.utime(path, (0, 0))
    with pytest.raises(Unusable, match="key_copy_max_age_s"):
        from_copy(config, secret)
    whole = path.read_bytes()
    for damaged in (whole.replace(b"revoked_at_ms", b"revoked_at_mt"), whole[:5000], b"", b"text" * 100):
        path.write_bytes(damaged)
        with pytest.raises(Unusable, match="is damaged"):
            from_copy(config, secret)
    open_for_serving(config, renews_copy=True).db.close()
    assert from_copy(config, secret).id == key.id
