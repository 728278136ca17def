"""Limits over real `metering serve` processes: two replicas on PostgreSQL, and two workers on SQLite."""

import threading
from collections import Counter
from decimal import Decimal

import pytest

from tests.proxy.calls import STANDARD, status_of
from tests.support.databases import both_databases
from tests.support.limits import STANDARD_PROMPT, at_once, differences, open_holds
from tests.support.service import CHAT
from tests.support.sockets import wait_for

pytestmark = both_databases


@pytest.fixture
def servers(launch, database):
    if database == "sqlite":
        return [launch(workers=2)] * 2
    first = launch()
    return [first, launch(like=first)]


def limited_key(servers, limit):
    """A key with a budget, once every worker knows of both."""
    api = servers[0].api
    key = api.key()
    budget_id = api.made("/budgets", key_id=key.key_id, limit=limit, period="total")["id"]
    # A worker that knows a secret made after the budget knows the budget too.
    return api.made(f"/keys/{key.key_id}/rotate") | {"budget_id": budget_id}


def race(servers, upstream, key, count, **fields):
    """Sends the calls at once, each on its own connection, and ends none until all have a status."""
    released, earlier = threading.Event(), len(upstream.calls)
    upstream.sends([released, *CHAT.events([" word"], (1000, 100))])
    callers = at_once(count, lambda number: servers[number % 2].open(key=key["secret"], **fields))
    statuses = [status_of(caller) for caller in callers]
    held = len(open_holds(servers[0].ledger))
    released.set()
    assert held == statuses.count(200) or key["requests_per_minute"], "a request was admitted with no hold"
    for caller, status in zip(callers, statuses, strict=True):
        caller.read_until(b"[DONE]" if status == 200 else key.get("budget_id", "error").encode())
        caller.leave()
    assert len(upstream.calls) - earlier == statuses.count(200)
    wait_for(lambda: not open_holds(servers[0].ledger))
    return Counter(statuses)


def spent(servers, key):
    wait_for(lambda: not open_holds(servers[0].ledger))
    return Decimal(servers[0].api.get(f"/budgets/{key['budget_id']}").json()["spent"])


def finish(caller):
    """Reads a refusal or a whole stream, and gives its status."""
    status = status_of(caller)
    caller.read_until(b"[DONE]" if status == 200 else b"}}")
    caller.leave()
    return status


def a_budget_for_ten_is_never_passed_and_mostly_used(servers, upstream):
    # Each call holds 0.0035 and costs 0.003.
    key = limited_key(servers, "0.03")
    assert race(servers, upstream, key, 200, **STANDARD) == {200: 8, 402: 192}
    assert spent(servers, key) == Decimal("0.024")
    rotated = key | servers[0].api.made(f"/keys/{key['id']}/rotate")
    assert race(servers, upstream, rotated, 50, **STANDARD) == {200: 1, 402: 49}
    assert race(servers, upstream, limited_key(servers, "0.03"), 50, prompt=STANDARD_PROMPT) == {200: 1, 402: 49}


def calls_that_end_during_the_race_do_not_open_the_budget(servers, upstream):
    upstream.streams()
    key = limited_key(servers, "0.03")
    at_once(200, lambda number: finish(servers[number % 2].open(key=key["secret"], **STANDARD)))
    assert Decimal("0.024") <= spent(servers, key) <= Decimal("0.03")


def rates_and_concurrency_are_shared(servers, upstream):
    for limits in {"max_concurrent": 30}, {"requests_per_minute": 30}:
        assert race(servers, upstream, servers[0].api.made("/keys", name="rated", **limits), 50) == {200: 30, 429: 20}


def calls_made_back_to_back_use_a_budget_up(servers, upstream):
    # Each call holds 0.0125 and costs 0.003, so the last few fit only if the one before has let go, on any worker.
    upstream.streams()
    call = {"key": limited_key(servers, "0.04")["secret"], "prompt": STANDARD_PROMPT, "max_tokens": 1000}
    assert [finish(servers[number % 2].open(**call)) for number in range(11)] == [200] * 10 + [402]


def uncapped_streams_are_cut_within_two_percent(servers, upstream):
    upstream.streams(words=100_000, gap_s=0.005, word=" word" * 50)
    key = limited_key(servers, "0.2")
    callers = [server.open(key=key["secret"]) for server in servers]
    assert all(b"budget_exhausted" in ending for ending in at_once(2, lambda number: callers[number].read_to_end()))
    assert Decimal("0.196") <= spent(servers, key) <= Decimal("0.204")


def test_limits_hold_however_requests_are_spread_over_workers(servers, upstream):
    # One test, since starting the processes takes longer than all of these.
    a_budget_for_ten_is_never_passed_and_mostly_used(servers, upstream)
    calls_that_end_during_the_race_do_not_open_the_budget(servers, upstream)
    rates_and_concurrency_are_shared(servers, upstream)
    calls_made_back_to_back_use_a_budget_up(servers, upstream)
    uncapped_streams_are_cut_within_two_percent(servers, upstream)
    assert differences(servers[0].ledger) == []


def test_the_holds_of_a_killed_server_are_released_when_it_starts_again(launch, upstream):
    server = launch()
    key = limited_key([server], "1")
    server.call(key=key["secret"], **STANDARD)
    upstream.streams(words=1000, gap_s=0.05)
    callers = [server.open(key=key["secret"], **STANDARD) for _ in range(10)]
    for caller in callers:
        caller.read_words(1)
    server.kill()
    assert len(open_holds(server.ledger)) >= 10
    server.start()
    assert spent([server], key) == sum(Decimal(entry.amount or 0) for entry in server.entries(11))
    assert differences(server.ledger) == []
