"""Answers that end badly: the client leaves, or the upstream fails."""

import contextlib
import json
import random
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.proxy.calls import leave_and_be_seen
from tests.support.service import CHAT
from tests.support.sockets import SHORT_TIMEOUT_S, free_port, wait_for
from tests.support.upstream import CLOSE, HANG, RESET
from tests.support.wire import DONE


def last_event(response):
    return json.loads(response.content.strip().rpartition(b"data: ")[2])


@pytest.mark.parametrize("reset", [False, True])
def test_a_client_that_leaves_pays_for_what_was_produced(proxy, upstream, wire, reset):
    upstream.streams(words=2_000, gap_s=0.02, usage=None)
    proxy.read_then_leave(wire, words=5, reset=reset)
    entry = proxy.entry()
    assert (entry.outcome, entry.usage_source) == ("client_disconnected", "counted")
    assert 5 <= entry.output_tokens <= upstream.words_sent and entry.uncached_input_tokens > 0
    wait_for(lambda: upstream.calls[0].closed_at)


@pytest.mark.parametrize("after_headers", [False, True])
def test_a_client_that_leaves_a_silent_upstream_closes_it_and_pays_for_the_prompt(proxy, upstream, wire, after_headers):
    upstream.sends([HANG]) if after_headers else upstream.streams(wait_s=600)
    caller = proxy.open(wire)
    caller.read_until(b"\r\n\r\n") if after_headers else wait_for(lambda: upstream.calls)
    caller.leave()
    wait_for(lambda: upstream.calls[0].closed_at)
    entry = proxy.entry()
    assert (entry.outcome, entry.usage_source, entry.output_tokens) == ("client_disconnected", "counted", 0)
    assert entry.uncached_input_tokens > 0


def test_drain_reads_to_the_end_and_charges_the_reported_usage(serve, upstream, wire):
    proxy, gate = serve(on_disconnect="drain"), threading.Event()
    upstream.sends([*wire.opening((1000, 1)), wire.delta(" word"), gate, *wire.closing(usage=(1000, 4000))])
    (caller := proxy.open(wire)).read_words(1)
    leave_and_be_seen(caller)
    gate.set()
    entry = proxy.entry()
    assert (entry.outcome, entry.usage_source, entry.output_tokens) == ("client_disconnected", "provider", 4000)


def test_a_plain_request_is_always_read_to_its_end(proxy, upstream, wire):
    has_left = threading.Event()

    async def script(call):
        await upstream.until_set(has_left)
        await call.answer(wire.plain(" word", (1000, 4000)))

    upstream.script = script
    caller = proxy.open(wire, stream=False)
    wait_for(lambda: upstream.calls)
    leave_and_be_seen(caller)
    has_left.set()
    entry = proxy.entry()
    assert (entry.outcome, entry.usage_source, entry.output_tokens) == ("client_disconnected", "provider", 4000)


@pytest.mark.parametrize(("then", "source"), [(CHAT.closing(usage=(1000, 100))[1:], "provider"), ([HANG], "counted")])
def test_leaving_after_the_finish_reason_is_a_completed_request(proxy, upstream, then, source):
    upstream.sends([CHAT.delta(" word"), CHAT.closing()[0], has_left := threading.Event(), *then])
    caller = proxy.open()
    caller.read_until(b'"stop"')
    leave_and_be_seen(caller)
    has_left.set()
    entry = proxy.entry()
    assert (entry.outcome, entry.usage_source) == ("completed", source)


def test_a_close_that_races_the_end_settles_once(proxy, upstream):
    chance = random.Random(15)
    upstream.streams(words=2, gap_s=0.001)

    def race(pause_s):
        caller = proxy.open()
        caller.read_words(1)
        time.sleep(pause_s)
        caller.leave(reset=pause_s > 0.002)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(race, [chance.uniform(0, 0.004) for _ in range(500)]))
    assert len({entry.request_id for entry in proxy.entries(500)}) == len(upstream.calls) == 500


@pytest.mark.parametrize("how", [RESET, CLOSE, None], ids=["reset", "closed", "ended"])
def test_a_broken_stream_ends_in_an_error_event_and_keeps_its_partial_usage(proxy, upstream, wire, how):
    sent = [*wire.opening(), *[wire.delta(" word")] * 3]
    upstream.sends([*sent, wire.delta(" torn")[:-9], *([0.05, how] if how else [])])
    response = proxy.call(wire)
    assert response.content.startswith(b"".join(sent)) and b"torn" not in response.content
    assert b"error" in response.content[len(b"".join(sent)) :] and DONE not in response.content
    entry = proxy.entry()
    assert (entry.outcome, entry.output_tokens, entry.status) == ("upstream_error", 3, 200)


def test_the_upstreams_own_error_event_is_the_last_and_is_not_output(proxy, upstream, wire):
    upstream.sends(sent := [*wire.opening(), *[wire.delta(" word")] * 3, wire.error("many words " * 50)])
    assert proxy.call(wire).content == b"".join(sent)
    entry = proxy.entry()
    assert (entry.outcome, entry.output_tokens) == ("upstream_error", 3)


def test_usage_that_arrived_just_before_a_break_is_not_lost(proxy, upstream):
    async def script(call):
        events = b"".join(CHAT.events(["text"], usage=(1000, 100)))
        head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
        await call.raw(head + b"%x\r\n%s\r\n" % (len(events), events))
        await call.end(CLOSE)

    upstream.script = script
    assert all(proxy.call().content.endswith(DONE) for _ in range(20))
    assert {(entry.outcome, entry.amount) for entry in proxy.entries(20)} == {("completed", "0.003000000")}


def test_a_slow_client_does_not_lose_the_usage_of_a_stream_that_breaks(proxy, upstream):
    text = [CHAT.delta("x" * 30_000)] * 300
    upstream.sends([*text, *CHAT.closing(usage=(1000, 100))[:2], CLOSE])
    caller = proxy.open()
    while not caller.received.endswith(b"0\r\n\r\n"):
        time.sleep(0.002)
        caller.received = caller.received[-500:] + caller.socket.recv(65_536)
    entry = proxy.entry()
    assert (entry.usage_source, entry.amount) == ("provider", "0.003000000")


def test_a_stall_is_an_error_but_a_long_stream_is_not(serve, upstream):
    proxy = serve(idle_timeout_s=SHORT_TIMEOUT_S)
    upstream.streams(words=15, gap_s=SHORT_TIMEOUT_S / 10)
    (long := proxy.open()).read_words(1)
    upstream.streams(words=2, then=HANG)
    assert last_event(stalled := proxy.call())["error"]["code"] == "upstream_timeout"
    assert long.read_to_end().endswith(DONE + b"\r\n0\r\n\r\n")
    outcomes = {entry.request_id: entry.outcome for entry in proxy.entries(2)}
    assert outcomes.pop(stalled.headers["x-metering-request-id"]) == "upstream_error"
    assert list(outcomes.values()) == ["completed"]


def test_an_endless_line_meets_the_limit(serve, upstream):
    proxy = serve(settings={"limits": {"event_bytes": 1_000_000}})
    upstream.sends([CHAT.delta(" word"), b"data: ", *[b"x" * 100_000] * 1_000])
    assert "limits.event_bytes" in last_event(proxy.call())["error"]["message"]
    entry = proxy.entry()
    assert (entry.outcome, entry.output_tokens) == ("upstream_error", 1)


def test_an_endless_plain_answer_meets_the_limit(serve, upstream):
    proxy = serve(settings={"limits": {"answer_bytes": 1_000_000}})
    upstream.sends([b"x" * 100_000] * 1_000, content_type="application/json")
    assert "limits.answer_bytes" in proxy.call(stream=False).text
    assert proxy.entry().flags == ["usage_unknown"]


def test_an_http_error_keeps_its_status_and_body_and_is_free(proxy, upstream, wire):
    upstream.answers(body := b'{"error": {"message": "Overloaded"}}', status=503, headers={"retry-after": "7"})
    response = proxy.call(wire, model="unpriced")
    assert (response.status_code, response.content, response.headers["retry-after"]) == (503, body, "7")
    upstream.streams()
    proxy.call(wire)
    failed, retried = proxy.entries(2)
    assert (failed.outcome, failed.status, failed.amount, failed.flags) == ("upstream_error", 503, "0.000000000", [])
    assert retried.amount == "0.003000000"


def test_an_upstream_that_cannot_be_reached_is_a_502_that_is_known_to_be_free(serve):
    proxy = serve(base_url=f"http://127.0.0.1:{free_port()}")
    response = proxy.call()
    assert (response.status_code, response.json()["error"]["code"]) == (502, "upstream_error")
    entry = proxy.entry()
    assert (entry.status, entry.usage_source, entry.flags, entry.amount) == (502, "none", [], "0.000000000")
    assert entry.request_id == response.headers["x-metering-request-id"]


def test_the_log_says_that_connecting_timed_out(serve, caplog):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        proxy = serve(base_url=f"https://127.0.0.1:{silent.getsockname()[1]}", connect_timeout_s=0.1)
        assert proxy.call().status_code == 502
    assert "could not be reached (TimeoutError)" in caplog.text


@pytest.mark.parametrize(("how", "status"), [(RESET, 502), (CLOSE, 502), (HANG, 504)])
def test_a_call_that_may_have_been_accepted_is_never_sent_again(serve, upstream, how, status):
    proxy = serve(idle_timeout_s=SHORT_TIMEOUT_S)
    proxy.call()
    upstream.script = lambda call: call.end(how)
    assert proxy.call().status_code == status
    entry = proxy.entries(2)[1]
    assert (entry.outcome, entry.flags, entry.uncached_input_tokens) == ("upstream_error", ["usage_unknown"], 0)
    assert len(upstream.calls) == 2


@pytest.mark.parametrize(
    "raw",
    [
        b"not http\r\n\r\n",
        b"HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\n{",
        b"HTTP/1.1 200 OK\r\ncontent-encoding: br\r\ncontent-length: 4\r\n\r\nabcd",
        b"HTTP/1.1 999 What\r\ncontent-length: 0\r\n\r\n",
    ],
)
def test_an_answer_that_cannot_be_read_is_a_502(proxy, upstream, raw):
    async def script(call):
        await call.raw(raw)
        await call.end(CLOSE)

    upstream.script = script
    assert proxy.call(stream=False).status_code == 502
    assert proxy.entry().outcome == "upstream_error"


def test_abandoned_calls_leak_nothing(serve, upstream):
    proxy = serve(settings={"limits": {"open_requests": 4}})
    for prepare, seen in (
        (lambda: upstream.streams(wait_s=600), None),
        (lambda: upstream.sends([HANG]), b"\r\n\r\n"),
        (lambda: upstream.streams(then=HANG), b" word"),
        (lambda: upstream.answers(b"{}", status=429), b"{}"),
    ):
        prepare()
        for _ in range(100):
            calls, caller = len(upstream.calls), proxy.open()
            caller.read_until(seen) if seen else wait_for(lambda calls=calls: len(upstream.calls) > calls)
            caller.leave()
            wait_for(lambda: upstream.open_calls == 0)
    upstream.streams()
    assert proxy.call().content.endswith(DONE)
    assert len(proxy.entries(401)) == len(upstream.calls)


def test_three_hundred_streams_are_open_at_once_and_the_limit_is_a_free_503(serve, upstream):
    proxy, gate = serve(settings={"limits": {"open_requests": 300}}), threading.Event()
    upstream.sends([CHAT.delta(" word"), gate, *CHAT.closing(usage=(1000, 100))])
    callers = [proxy.open() for _ in range(300)]
    for caller in callers:
        caller.read_words(1)
    assert upstream.open_calls == 300
    refused = proxy.call()
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    gate.set()
    assert all(DONE in caller.read_to_end() for caller in callers)
    assert {entry.amount for entry in proxy.entries(300)} == {"0.003000000"}


def test_a_client_that_stops_reading_slows_the_upstream_and_is_then_dropped(serve, upstream):
    proxy = serve(settings={"limits": {"stalled_client_s": 0.5}})
    upstream.sends([CHAT.delta(" word" * 20_000)] * 2_000)
    with contextlib.closing(proxy.open().socket):
        assert proxy.entry().outcome == "client_disconnected"
    wait_for(lambda: upstream.calls[0].closed_at)
    assert upstream.calls[0].bytes_sent < 50_000_000


def test_a_client_that_pipelines_and_leaves_is_seen_to_leave(proxy, upstream):
    upstream.streams(words=2_000, gap_s=0.02)
    caller = proxy.open()
    caller.socket.sendall(b"GET /healthz HTTP/1.1\r\n\r\n")
    caller.read_words(3)
    caller.leave()
    assert proxy.entry().outcome == "client_disconnected"
