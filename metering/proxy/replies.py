"""Whole answers, sent over ASGI."""

from starlette.types import Send

from metering.core.errors import Refusal
from metering.meter import Protocol
from metering.upstreams.headers import Headers

JSON = (b"content-type", b"application/json")


class BadGateway(Refusal):
    status, code = 502, "upstream_error"


class GatewayTimeout(Refusal):
    status, code = 504, "upstream_timeout"


async def reply(send: Send, status: int, headers: Headers, body: bytes) -> None:
    length = (b"content-length", b"%d" % len(body))
    await send({"type": "http.response.start", "status": status, "headers": [*headers, length]})
    await send({"type": "http.response.body", "body": body})


async def refuse(send: Send, protocol: Protocol, refusal: Refusal, *headers: tuple[bytes, bytes]) -> None:
    retry = [] if refusal.retry_after_s is None else [(b"retry-after", b"%d" % refusal.retry_after_s)]
    body = protocol.error_body(refusal.status, refusal.code, refusal.message)
    await reply(send, refusal.status, [JSON, *retry, *headers], body)
