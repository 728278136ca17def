"""The proxy under stock uvicorn, which gives it nothing beyond ASGI."""

import contextlib

import pytest

from metering.server.app import create_app
from tests.support.service import Service
from tests.support.sockets import serving, wait_for
from tests.support.upstream import HANG


@pytest.fixture
def plain(new_ledger, upstream):
    def start(wrap=lambda app: app):
        ledger = new_ledger(upstreams=[{"name": "mock", "base_url": f"{upstream.url}/v1"}])
        return Service(ledger, stack.enter_context(serving(wrap(create_app(ledger)))), stack).prepare()

    with contextlib.ExitStack() as stack:
        yield start


def raising_once_closed(app):
    """As a server that follows version 2.4 of ASGI's HTTP specification."""

    async def wrapped(scope, receive, send):
        words = 0

        async def send_or_raise(message):
            nonlocal words
            if words >= 5:
                raise ConnectionResetError
            words += message.get("body", b"").count(b" word")
            await send(message)

        await app(scope, receive, send_or_raise)

    return wrapped


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("prompt", ["Hello", "word " * 100_000], ids=["small", "large"])
def test_a_request_is_relayed_and_charged(plain, stream, prompt):
    proxy = plain()
    assert proxy.call(stream=stream, prompt=prompt).content.count(b" word") == 3
    entry = proxy.entry()
    assert (entry.outcome, entry.usage_source, entry.amount) == ("completed", "provider", "0.003000000")


def test_refusals_and_the_list_of_models_are_answered(plain):
    proxy = plain()
    assert proxy.call(key="unknown").status_code == 401
    models = proxy.http.get("/v1/models", headers={"authorization": f"Bearer {proxy.key}"})
    assert [model["id"] for model in models.json()["data"]] == ["m"]


@pytest.mark.parametrize("wrap", [lambda app: app, raising_once_closed], ids=["send is ignored", "send raises"])
def test_a_client_that_leaves_is_noticed_and_pays_for_what_was_produced(plain, upstream, wrap):
    proxy = plain(wrap)
    upstream.streams(words=2_000, gap_s=0.02, usage=None)
    proxy.read_then_leave(words=5)
    entry = proxy.entry()
    assert (entry.outcome, entry.usage_source) == ("client_disconnected", "counted")
    assert 5 <= entry.output_tokens <= upstream.words_sent < 2_000
    wait_for(lambda: upstream.calls[0].closed_at)


def test_a_client_that_leaves_a_silent_upstream_is_noticed(plain, upstream):
    proxy = plain()
    upstream.sends([HANG])
    caller = proxy.open()
    caller.read_until(b"\r\n\r\n")
    caller.leave()
    wait_for(lambda: upstream.calls[0].closed_at)
    entry = proxy.entry()
    assert (entry.outcome, entry.output_tokens, entry.uncached_input_tokens > 0) == ("client_disconnected", 0, True)
