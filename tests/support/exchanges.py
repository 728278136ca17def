"""Plays a recorded case of several exchanges through the proxy, and adds up what it was charged."""

import base64
from collections import Counter
from decimal import Decimal

TOKENS = ("uncached_input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")


def bytes_of(exchange, field):
    encoded = exchange.get(f"{field}_base64")
    return base64.b64decode(encoded) if encoded else (exchange.get(field) or "").encode()


def answer_with(upstream, exchange, piece_bytes):
    body = bytes_of(exchange, "body")
    pieces = [body[at : at + piece_bytes] for at in range(0, len(body), piece_bytes)]
    upstream.sends(pieces, exchange["status"], exchange["content_type"], exchange.get("headers") or {})


def send(proxy, exchange):
    headers = {"authorization": f"Bearer {proxy.key}"}
    if content_type := exchange["request_content_type"]:
        headers["content-type"] = content_type
    # OpenRouter's base URL ends in /api/v1, where ours ends in /v1.
    path = exchange["path"].replace("/api/v1/", "/v1/")
    return proxy.http.request(exchange["method"], path, content=bytes_of(exchange, "request"), headers=headers)


def play(proxy, upstream, case, piece_bytes=2**20):
    """Checks that each answer arrives untouched."""
    for exchange in case.exchanges:
        answer_with(upstream, exchange, piece_bytes)
        answer = send(proxy, exchange)
        assert (answer.status_code, answer.content) == (exchange["status"], bytes_of(exchange, "body"))


def total_of(entries):
    """In the shape of a case's `expect`."""
    units = Counter()
    for entry in entries:
        units.update({name: Decimal(used) for name, used in entry.units.items()})
        units["web_searches"] += entry.details.get("web_searches", 0)
    return {name: sum(getattr(entry, name) for entry in entries) for name in TOKENS} | {"units": dict(+units)}
