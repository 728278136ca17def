import asyncio
import hashlib

from metering.upstreams.sign_in import SIGN_INS
from tests.support.databases import sqlite_only

pytestmark = sqlite_only


def signature(method, url, tag, body):
    return hashlib.sha256(f"{method} {url} {tag} ".encode() + body).hexdigest()


def test_a_sign_in_may_wait_and_sees_the_request_as_the_upstream_gets_it(serve, upstream, monkeypatch):
    async def sign(request):
        await asyncio.sleep(0)
        tag = dict(request.headers)[b"x-tag"].decode()
        request.secret = signature(request.method, request.url, tag, b"".join(request.body))
        request.headers.append((b"authorization", request.secret.encode()))

    monkeypatch.setitem(SIGN_INS, "key", lambda settings: sign)
    upstream.script = lambda call: call.answer(f"{call.headers['authorization']} is wrong".encode(), 401)
    answer = serve().call(headers={"x-tag": "a"})
    (call,) = upstream.calls
    assert call.json["stream_options"] == {"include_usage": True}
    assert call.headers["authorization"] == signature("POST", upstream.url + call.target, "a", call.body)
    assert answer.content == b"[redacted] is wrong"


def test_a_sign_in_that_fails_reaches_no_upstream_and_costs_nothing(serve, upstream, monkeypatch):
    async def sign(request):
        raise ConnectionRefusedError

    monkeypatch.setitem(SIGN_INS, "key", lambda settings: sign)
    proxy = serve()
    assert (proxy.call().status_code, upstream.calls) == (502, [])
    entry = proxy.entry()
    assert (entry.outcome, entry.amount) == ("upstream_error", "0.000000000")
