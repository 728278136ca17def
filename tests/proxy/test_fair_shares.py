"""One caller against the rest. How long each refusal takes, and its memory, are in benchmarks/limits.py."""

import asyncio
import contextlib
import select
import socket

import httpx
import psutil
import pytest

from metering.proxy.fair_shares import FairShares
from tests.support.limits import at_once
from tests.support.service import CHAT
from tests.support.sockets import SHORT_TIMEOUT_S, wait_for
from tests.support.upstream import HANG

MB = 1_000_000


def declare(proxy, key, size, more=""):
    """Sends the head of a request, and none of its body."""
    url = httpx.URL(proxy.url)
    caller = socket.create_connection((url.host, url.port), timeout=30)
    length = "transfer-encoding: chunked" if size is None else f"content-length: {size}"
    caller.sendall(f"POST {CHAT.route} HTTP/1.1\r\nauthorization: Bearer {key}\r\n{length}\r\n{more}\r\n".encode())
    return caller


def status_of(caller):
    return int(caller.recv(65536)[9:12])


def start_sending(proxy, key, size):
    """A request whose body the proxy has asked for."""
    caller = declare(proxy, key, size, "expect: 100-continue\r\n")
    assert status_of(caller) == 100
    return caller


def decoders(server):
    return [child for child in psutil.Process(server.process.pid).children() if child.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.parametrize("declared", [1, 1000], ids=["the whole body", "a part of it"])
def test_a_caller_with_no_key_cannot_keep_a_connection(serve, declared):
    with declare(serve({"limits": {"send_request_s": SHORT_TIMEOUT_S}}), "no-key", declared) as caller:
        assert status_of(caller) == 401
        caller.sendall(b"x")
        with contextlib.suppress(ConnectionResetError):
            while caller.recv(65536):
                pass


def test_a_client_that_sends_a_refused_body_whole_reads_the_refusal_and_can_go_on(proxy):
    assert proxy.call(key="no-key", prompt="x" * 20 * MB).status_code == 401
    assert proxy.call().status_code == 200


@pytest.mark.parametrize("size", [60 * MB, None])
def test_a_spent_budget_is_refused_before_the_body_is_read(proxy, size):
    proxy.api.made("/budgets", key_id=proxy.key_id, limit="0", period="total")
    with declare(proxy, proxy.key, size) as caller:
        assert status_of(caller) == 402


def test_a_spent_budget_still_allows_a_large_request_to_a_free_model(proxy):
    proxy.api.made("/budgets", key_id=proxy.key_id, limit="0", period="total")
    proxy.api.made("/prices", model="free", input="0", output="0", effective_from="2020-01-01")
    statuses = [proxy.call(model=model, prompt=" word" * 100_000).status_code for model in ("free", "m", "unpriced")]
    assert statuses == [200, 402, 403]


def test_a_rate_limit_is_checked_before_the_body_is_read_on_every_replica(launch):
    first = launch()
    second, key = launch(like=first), first.api.key(requests_per_minute=1).secret
    assert first.call(key=key).is_success
    for server in first, second:
        with declare(server, key, 60 * MB) as caller:
            assert status_of(caller) == 429


def test_a_body_that_is_still_arriving_counts_against_max_concurrent(proxy):
    key = proxy.api.key(max_concurrent=1).secret
    with start_sending(proxy, key, 60 * MB):
        assert at_once(10, lambda _: status_of(declare(proxy, key, 60 * MB))) == [429] * 10
    assert proxy.call(key=key).is_success


def test_a_key_has_half_of_the_memory_for_bodies_and_waits_for_more(proxy):
    with contextlib.ExitStack() as stack:
        sending = [stack.enter_context(start_sending(proxy, proxy.key, 60 * MB)) for _ in range(4)]
        fifth = stack.enter_context(declare(proxy, proxy.key, 60 * MB, "expect: 100-continue\r\n"))
        start_sending(proxy, proxy.api.key().secret, 60 * MB).close()
        assert proxy.call().is_success
        assert select.select([fifth], [], [], 0)[0] == []
        sending[0].close()
        assert status_of(fifth) == 100


def test_an_open_stream_gives_its_share_of_memory_back(proxy, upstream):
    upstream.sends([HANG])
    image = {"type": "image_url", "image_url": {"url": "A" * 60 * MB}}
    callers = [proxy.open(messages=[{"role": "user", "content": [image]}]) for _ in range(5)]
    for caller in callers:
        caller.read_until(b"200 OK")


def test_a_key_that_fills_the_worker_does_not_shut_the_others_out(serve, upstream):
    proxy = serve({"limits": {"open_requests": 8}})
    upstream.sends([HANG])
    callers = [proxy.open() for _ in range(8)]
    wait_for(lambda: upstream.open_calls == len(callers))
    upstream.streams()
    assert [proxy.call(key=key).status_code for key in (proxy.key, proxy.api.key().secret)] == [503, 200]


def test_a_key_that_is_revoked_while_its_body_arrives_is_refused(proxy, upstream):
    body = CHAT.request()
    with start_sending(proxy, proxy.key, len(body)) as caller:
        proxy.api.delete(f"/keys/{proxy.key_id}").raise_for_status()
        caller.sendall(body)
        assert status_of(caller) == 401
    assert upstream.calls == []


def test_a_large_body_passes_whole_and_is_counted_like_a_small_one(serve, upstream):
    proxy, prompt = serve(include_usage=False), " word" * 400_000
    upstream.streams(usage=None)
    proxy.call(prompt=prompt, user="ada")
    assert upstream.calls[0].body == CHAT.request(prompt=prompt, stream=True, user="ada")
    entry = proxy.entry()
    assert (entry.uncached_input_tokens, entry.end_user, entry.flags) == (400_007, "ada", [])
    assert proxy.call(prompt=prompt, n="8").json()["error"]["code"] == "invalid_field"


def test_a_prompt_of_too_many_values_is_charged_by_its_size_and_flagged(proxy, upstream):
    upstream.streams(usage=None)
    proxy.call(messages=[{}] * 600_000)
    entry = proxy.entry()
    assert (entry.uncached_input_tokens // 1000, entry.flags) == (450, ["hidden_usage"])


def test_counting_stops_when_its_caller_leaves_and_a_killed_decoder_is_replaced(launch, upstream):
    server = launch()
    server.api.made("/budgets", key_id=server.key_id, limit="1000", period="total")
    slow = {"messages": [{"role": "user", "content": "a"}] * 150_000, "max_tokens": 1}
    caller = server.open(**slow)
    (decoder,) = wait_for(lambda: decoders(server))
    caller.leave()
    wait_for(lambda: not decoder.is_running())
    assert upstream.calls == []

    large = {"prompt": " word" * 300_000, "max_tokens": 1}
    assert server.call(**large).is_success
    (decoder,) = decoders(server)
    decoder.kill()
    wait_for(lambda: not decoders(server))
    assert server.call(**large).is_success
    (decoder,) = decoders(server)
    assert server.stop() == 0 and "Traceback" not in server.log
    wait_for(lambda: not decoder.is_running() or decoder.status() == psutil.STATUS_ZOMBIE)


async def test_keys_that_wait_take_turns_and_a_cancelled_one_takes_nothing():
    shares, order = FairShares(2), []

    async def work(key_id):
        async with shares.turn(key_id):
            order.append(key_id)
            await asyncio.sleep(0)

    tasks = [asyncio.create_task(work(key_id)) for key_id in "aaaabbbbcxd"]
    await asyncio.sleep(0)
    tasks[-2].cancel()
    await asyncio.wait(tasks)
    assert sorted(order) == list("aaaabbbbcd") and set(order[:6]) == set("abcd")
