"""Requests that several tests of the proxy make, and what they read from the answers."""

import contextlib
import socket
from decimal import Decimal

from tests.support.limits import STANDARD_PROMPT, open_holds
from tests.support.service import CHAT, Caller
from tests.support.sockets import wait_for
from tests.support.upstream import HANG
from tests.support.wire import WIRES

ANTHROPIC, GEMINI, RESPONSES = WIRES["anthropic-messages"], WIRES["gemini"], WIRES["openai-responses"]
WRITTEN = "x-metering-max-output-tokens"
STANDARD = {"prompt": STANDARD_PROMPT, "max_tokens": 100}
"""It reserves and uses 1,100 tokens, holds 0.0035 and costs 0.003."""


def prepaid(proxy, amount, **settings):
    proxy.api.made("/customers", id="acme", prepaid=True)
    proxy.api.made("/customers/acme/credits", kind="purchase", amount=amount)
    return proxy.api.key("acme", **settings).secret


def standard(wire=CHAT, **fields):
    """At `m` its prompt holds 0.0025 and its output 0.001."""
    return wire.request(stream=True, **STANDARD, **fields)


def post(proxy, key, body, wire=CHAT):
    return proxy.http.post(wire.path(), content=body, headers=wire.headers(key))


def held_for(proxy, upstream, key, body, wire=CHAT, headers=()):
    upstream.sends([HANG])
    caller = Caller(proxy.url, wire.path("m", True), wire.headers(key) | dict(headers), body)
    caller.read_until(b"200 OK")
    (hold,) = open_holds(proxy.ledger)
    caller.leave()
    wait_for(lambda: not open_holds(proxy.ledger))
    return Decimal(hold.amount_nanos) / 10**9


def status_of(caller):
    return int(caller.read_until(b"\r\n\r\n").split()[1])


def code_of(answer):
    """The status and our own code, in any protocol's error."""
    error = answer.json()["error"]
    return answer.status_code, error["details"][0]["reason"] if "details" in error else error["code"]


def leave_and_be_seen(caller):
    """Returns when the proxy has closed its own end, and so knows that the caller has left."""
    caller.socket.shutdown(socket.SHUT_WR)
    with contextlib.suppress(ConnectionResetError):
        while caller.socket.recv(65536):
            pass
    caller.leave()
