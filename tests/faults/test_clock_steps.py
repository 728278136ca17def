import asyncio
import contextlib
import threading
from types import SimpleNamespace

import pytest
import sqlalchemy as sa

from metering.ledger import tables
from metering.ledger.tables import holds
from metering.verify.run import verify
from tests.faults.simulation import audit
from tests.faults.traffic import Traffic
from tests.faults.wall_clock import WallClock
from tests.support.service import CHAT
from tests.support.sockets import wait_for

HOUR_S = 3600


@contextlib.contextmanager
def calling(traffic):
    enough = threading.Event()
    thread = threading.Thread(target=asyncio.run, args=[traffic.run(12, lambda: not enough.is_set())])
    thread.start()
    try:
        yield
    finally:
        enough.set()
        thread.join()


def count(ledger, table):
    with ledger.db.read() as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(table))


def test_every_request_is_charged_once_while_the_clock_is_stepped(launch, upstream, tmp_path):
    clock = WallClock(tmp_path / "clock", "2025-09-15T12:00:00Z")
    first = launch(settings={"lease_s": 3}, env=clock.env)
    second = launch(like=first, env=clock.env)
    api, ledger = first.api, first.ledger
    api.made("/customers", id="prepaid", prepaid=True)
    api.made("/customers/prepaid/credits", id="first", kind="purchase", amount="1000")
    prepaid = api.key("prepaid", max_concurrent=1_000)
    budgeted, rated, spent = api.key(), api.key(requests_per_minute=100_000), api.key()
    api.made("/budgets", key_id=budgeted.key_id, limit="1000", period="month")
    api.made("/budgets", key_id=spent.key_id, limit="0", period="day")
    keys = [first.key, prepaid.secret, budgeted.secret, rated.secret]
    traffic = Traffic(1, upstream, [first.url, second.url], keys)

    def go_on():
        due = traffic.forwarded + 60
        wait_for(lambda: traffic.forwarded >= due)
        assert first.call(key=spent.secret).status_code == 402

    with calling(traffic):
        for seconds in (0, 5, -10, 3 * HOUR_S, -6 * HOUR_S):
            clock.step(seconds)
            go_on()
        clock.set("2025-10-01T00:00:01Z")
        go_on()
        closed = api.made("/periods/2025-09/close", force=True)
        for moment in ("2025-09-30T23:59:00Z", "2025-11-02T00:00:00Z", "2025-10-20T00:00:00Z"):
            clock.set(moment)
            go_on()
        assert "has run out" not in first.log + second.log

        # Its lease now ends weeks ahead of the clock, and the money that it holds must not wait for that.
        second.kill()
        clock.set("2025-09-20T00:00:00Z")
        with traffic.brake:
            wait_for(lambda: count(ledger, tables.workers) == 1, every_s=0.1)
            second.start()
        go_on()

    def is_at_rest():
        waiting = sum(replica.http.get("/readyz").json()["backlog_bytes"] for replica in (first, second))
        is_recovered = len(list(second.data_dir.glob("journal/worker_*"))) == 1
        return is_recovered and waiting == count(ledger, tables.open_requests) == count(ledger, holds) == 0

    wait_for(is_at_rest, every_s=0.1)
    figures, wrong = audit(SimpleNamespace(ledger=ledger, lost_disks=[]), traffic.plans, excused_s=0)
    assert wrong + verify(ledger).examples == []
    assert figures["seen to finish"] > 300 and figures["interrupted"]
    assert api.get("/periods/2025-09").json()["digest"] == closed["digest"]
    assert "Traceback" not in first.log + second.log


def test_a_step_back_neither_locks_a_key_out_nor_lifts_its_rate_limit(proxy, clock):
    key = proxy.api.key(requests_per_minute=2).secret
    for moment in ("2025-09-15T12:00:00Z", "2025-09-15T09:00:00Z"):
        clock(moment)
        assert [proxy.call(key=key).status_code for _ in range(3)] == [200, 200, 429]
    # As a replica would see it whose clock was not stepped.
    clock("2025-09-15T12:00:30Z")
    assert proxy.call(key=key).status_code == 429


@pytest.mark.parametrize("stepped_to", ["2025-09-15T09:00:00Z", "2025-09-15T15:00:00Z"])
def test_a_step_in_mid_request_is_no_part_of_its_duration(proxy, upstream, clock, stepped_to):
    clock("2025-09-15T12:00:00Z")
    upstream.sends([gate := threading.Event(), *CHAT.events([" word"], usage=(1000, 100))])
    caller = proxy.open()
    wait_for(lambda: upstream.calls)
    clock(stepped_to)
    gate.set()
    caller.read_to_end()
    entry = proxy.entry()
    assert entry.started_at <= entry.settled_at < "2025-09-15T12:01"
    assert entry.first_token_ms < 60_000


def test_a_step_back_to_before_a_budget_began_does_not_lift_it(proxy, clock):
    clock("2025-09-15T12:00:00Z")
    proxy.api.made("/budgets", key_id=proxy.key_id, limit="0", period="day")
    assert proxy.call().status_code == 402
    clock("2025-09-14T12:00:00Z")
    assert proxy.call().json()["error"]["code"] == "clock_behind"
