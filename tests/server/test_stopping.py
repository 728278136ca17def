"""Real processes that are stopped, killed, frozen, or lose their disk."""

import shutil
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from metering.ledger.tables import open_requests
from tests.support.databases import postgresql_only, sqlite_only
from tests.support.service import CHAT
from tests.support.sockets import SHORT_TIMEOUT_S, wait_for
from tests.support.upstream import HANG
from tests.support.wire import DONE, STREAMING_WIRES, WIRES


def with_open_streams(server, upstream, finished=100, left_open=10):
    for _ in range(finished):
        server.call()
    upstream.streams(words=5, then=HANG)
    callers = [server.open() for _ in range(left_open)]
    for caller in callers:
        caller.read_words(5)
    return callers


def progress_is_stored(server):
    with server.ledger.db.read() as connection:
        return any("counted" in record for record in connection.scalars(sa.select(open_requests.c.record)))


def refuses_connections(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


@sqlite_only
@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_lets_streams_finish_for_a_while_and_settles_the_rest(launch, upstream, workers, cli_for):
    server = launch(workers, {"shutdown_grace_s": 3})
    callers = with_open_streams(server, upstream)
    upstream.sends([CHAT.delta(" word"), gate := threading.Event(), *CHAT.closing(usage=(1000, 100))])
    finishing = server.open()
    finishing.read_words(1)
    server.process.terminate()
    wait_for(lambda: refuses_connections(server.port))
    gate.set()
    assert DONE in finishing.read_to_end()
    assert all(b'"code":"interrupted"' in caller.read_to_end() for caller in callers)
    assert server.process.wait(60) == 0

    entries = cli_for(server.ledger).json("entries", "list", "--limit", "1000")
    assert (
        sorted((entry["outcome"], entry["output_tokens"]) for entry in entries)
        == [("completed", 100)] * 101 + [("interrupted", 5)] * 10
    )
    assert not list(server.data_dir.glob("journal/*")) and "Traceback" not in server.log


def test_after_sigkill_the_journal_gives_back_every_request_once(launch, upstream):
    server = launch()
    _open = with_open_streams(server, upstream)
    server.kill()
    server.start()
    outcomes = [entry.outcome for entry in server.entries(110)]
    assert (outcomes.count("completed"), outcomes.count("interrupted")) == (100, 10)
    wait_for(lambda: len(list(server.data_dir.glob("journal/*"))) == 1)


@sqlite_only
def test_a_stream_open_at_sigkill_is_billed_for_all_but_its_last_second_or_so(launch, upstream):
    server = launch()
    upstream.streams(words=10_000, gap_s=0.05)
    caller = server.open()
    caller.read_words(30)
    time.sleep(1.8)  # The promise is one of time, so waiting for the progress record would not test it.
    server.kill()
    server.start()
    entry = server.entry()
    assert (entry.outcome, entry.usage_source) == ("interrupted", "counted")
    assert 30 <= entry.output_tokens <= upstream.words_sent


@sqlite_only
def test_an_answer_whose_last_event_was_seen_is_billed_whole_after_sigkill(launch, upstream):
    server, callers = launch(), []
    upstream.streams(usage=None)
    server.call()  # The tokenizer loads here, so that no progress record falls due below.
    for wire in map(WIRES.get, STREAMING_WIRES):
        closing = wire.closing(" word" * 5)
        upstream.sends([*wire.opening(None), *[wire.delta(" word")] * 5, *closing, HANG])
        callers.append(server.open(wire))
        callers[-1].read_until(closing[-1])
    server.kill()
    server.start()
    billed = {entry.protocol: entry.output_tokens for entry in server.entries(1 + len(callers))[1:]}
    assert billed.keys() == set(STREAMING_WIRES) and set(billed.values()) <= {5, 6}, billed


@sqlite_only
def test_a_sibling_settles_for_a_worker_that_dies_and_metrics_cover_them_all(launch, upstream):
    server = launch(workers=2)
    wait_for(lambda: len(list(server.data_dir.glob("journal/worker_*"))) == 2, 60)
    _open = with_open_streams(server, upstream, finished=20)

    def metrics():
        return server.api.get(f"{server.url}/metrics", headers={"connection": "close"}).text

    wait_for(lambda: all("metering_open_streams 10.0" in metrics() for _ in range(10)))
    assert 'metering_requests_total{outcome="completed"} 20.0' in metrics()
    assert 'metering_tokens_total{type="output"} 2000.0' in metrics()
    assert "metering_first_token_seconds_count 20.0" in metrics()
    assert server.http.get("/metrics").status_code == 401
    assert server.api.using(server.key).get(f"{server.url}/metrics").status_code == 403

    for worker in server.workers():
        worker.kill()
    wait_for(lambda: server.is_up() and server.api.get("/keys", headers={"connection": "close"}), 90)
    assert [entry.outcome for entry in server.entries(30)].count("interrupted") == 10
    assert 'metering_requests_total{outcome="completed"} 20.0' in metrics()


@postgresql_only
def test_another_replica_settles_for_a_machine_that_is_lost_with_its_disk(launch, upstream):
    lost = launch(settings={"lease_s": SHORT_TIMEOUT_S})
    other = launch(like=lost)
    _open = with_open_streams(lost, upstream, finished=0, left_open=1)
    wait_for(lambda: progress_is_stored(other))
    lost.kill()
    shutil.rmtree(lost.data_dir)
    entry = other.entry()
    assert (entry.outcome, entry.output_tokens) == ("interrupted", 5)


@postgresql_only
def test_the_true_settlement_replaces_the_one_made_for_a_frozen_replica(launch, upstream, cli_for):
    frozen = launch(settings={"lease_s": SHORT_TIMEOUT_S})
    other = launch(like=frozen)
    upstream.sends([CHAT.delta(" word"), gate := threading.Event(), *CHAT.closing(usage=(1000, 100))])
    caller = frozen.open()
    wait_for(lambda: progress_is_stored(other))
    frozen.signal(signal.SIGSTOP)
    assert other.entry().outcome == "interrupted"
    frozen.signal(signal.SIGCONT)
    gate.set()
    caller.read_to_end()
    first, reversal, replacement = other.entries(3)
    assert (reversal.kind, reversal.corrects, reversal.output_tokens) == ("reversal", first.id, -1)
    assert (replacement.kind, replacement.outcome, replacement.amount) == ("replacement", "completed", "0.003000000")
    cli_for(other.ledger)("verify")


@postgresql_only
def test_two_replicas_charge_exactly_over_many_keys_and_over_one(launch, cli_for):
    first = launch(settings={"log_format": "off"})
    second = launch(like=first)
    keys = [first.api.made("/keys", name=f"k{number}")["secret"] for number in range(10)]
    wait_for(lambda: second.http.get("/v1/models", headers=CHAT.headers(keys[-1])).status_code != 401)
    for total, used in (("6.000000000", keys), ("12.000000000", keys[:1] * 10)):

        def traffic(server, order):
            for _ in range(50):
                for key in order:
                    assert server.call(key=key, stream=False).is_success

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(traffic, [first, second] * 2, [used, used[::-1]] * 2))
        wait_for(lambda total=total: first.api.get("/usage").json()["total"]["amount"] == total)
    cli_for(first.ledger)("verify")
    assert "warning" not in first.log + second.log
