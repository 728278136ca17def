"""A database that is down, hung or locked, and a disk that is full."""

import contextlib
import sqlite3
import threading

import psutil
import pytest

from tests.support.postgres import Cluster
from tests.support.service import CHAT, needs_prlimit
from tests.support.sockets import wait_for
from tests.support.wire import DONE


@pytest.fixture(scope="module")
def own_cluster(postgres):
    cluster = Cluster()
    yield cluster
    cluster.remove()


@pytest.fixture
def server(launch, own_cluster):
    # The ledger fixture's own database is left aside, since this cluster is the one that may be stopped.
    return launch(settings={"database_url": own_cluster.create_database(), "lease_s": 2})


@pytest.fixture
def database():
    return "sqlite"


def refusals(server):
    return {(row["key_id"], row["status"], row["count"]) for row in server.api.get("/refusals").json().get("data", [])}


def health(server):
    return server.http.get("/readyz").json()


@pytest.mark.parametrize(("fault", "repair"), [("stop", "start"), ("freeze", "thaw")])
def test_known_keys_are_served_through_an_outage_and_the_backlog_drains(server, own_cluster, upstream, fault, repair):
    other_key = server.api.made("/keys", name="capped")
    server.api.made("/budgets", key_id=other_key["id"], limit="5", period="month")
    upstream.sends([CHAT.delta(" word"), gate := threading.Event(), *CHAT.closing(usage=(1000, 100))])
    lasting = server.open()
    lasting.read_words(1)
    upstream.streams()
    getattr(own_cluster, fault)()
    try:
        assert all(server.call().content.endswith(DONE) for _ in range(20))
        wait_for(lambda: health(server)["database"] == "away" and health(server)["backlog_age_s"] > 3)
        assert health(server)["ready"] and health(server)["backlog_bytes"] > 0
        assert "metering_database_up 0.0" in server.api.get(f"{server.url}/metrics").text
        refused = [server.call(key="unknown"), server.call(key=other_key["secret"])]
        refused += [server.api.get("/usage"), server.api.using("unknown").get("/usage")]
        assert [response.status_code for response in refused] == [503] * 4
    finally:
        getattr(own_cluster, repair)()
    server.entries(20)
    gate.set()
    lasting.read_to_end()
    # Nobody could renew a lease during the outage, so nobody is taken for dead because of it.
    assert {(entry.kind, entry.amount) for entry in server.entries(21)} == {("usage", "0.003000000")}
    wait_for(lambda: health(server)["backlog_bytes"] == 0)
    wait_for(lambda: refusals(server) == {(None, 503, 1), (other_key["id"], 503, 1)})


def test_a_server_stopped_during_an_outage_exits_and_the_next_start_makes_good(server, own_cluster):
    own_cluster.stop()
    try:
        for _ in range(20):
            server.call()
        assert server.stop() == 0
        (server.data_dir / "keys.db").unlink()
        server.start(wait=False)
        wait_for(lambda: "Waiting up to" in server.log, 60)
        assert "keys.db, does not exist" in server.log
    finally:
        own_cluster.start()
    wait_for(server.is_up, 60)
    server.entries(20)


@pytest.mark.parametrize("restart", [False, True])
def test_a_locked_sqlite_file_delays_entries_and_loses_none(launch, restart):
    server = launch()
    with contextlib.closing(sqlite3.connect(server.data_dir / "metering.db", timeout=30)) as locker:
        locker.execute("BEGIN IMMEDIATE")
        assert all(server.call().content.endswith(DONE) for _ in range(20))
        if restart:
            server.kill()
            server.start()
        wait_for(lambda: health(server)["backlog_bytes"] > 0)
        server.entries(0)
    server.entries(20)


@needs_prlimit
def test_a_full_disk_refuses_new_requests_and_keeps_unwritten_settlements(server, own_cluster, upstream):
    upstream.sends([CHAT.delta(" word"), gate := threading.Event(), *CHAT.closing(usage=(1000, 100))])
    caller = server.open()
    caller.read_words(1)
    upstream.streams()
    (worker,), (segment,) = server.workers(), server.data_dir.glob("journal/*/*.jsonl")
    unlimited = worker.rlimit(psutil.RLIMIT_FSIZE)
    # There is room for a part of a record, which must not spoil the one that follows it.
    worker.rlimit(psutil.RLIMIT_FSIZE, (segment.stat().st_size + 30, unlimited[1]))
    own_cluster.stop()
    try:
        refused = server.call()
        assert (refused.status_code, refused.json()["error"]["code"]) == (503, "journal_unavailable")
        assert server.http.get("/readyz").status_code == 503 and "cannot be written" in health(server)["reason"]
        gate.set()
        assert DONE in caller.read_to_end()
    finally:
        own_cluster.start()
    assert server.entry().amount == "0.003000000"

    worker.rlimit(psutil.RLIMIT_FSIZE, unlimited)
    wait_for(lambda: health(server)["ready"])
    server.call()
    assert len(server.entries(2)) == len(upstream.calls)
    assert "metering_records_set_aside 0.0" in server.api.get(f"{server.url}/metrics").text
