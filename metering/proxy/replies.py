"""Whole answers, sent over ASGI."""

from starlette.types import Send

from metering.errors import Refusal
from metering.meter import Protocol
from metering.proxy.headers import Headers
from metering.proxy.transport import Answer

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


def too_long(limit: int) -> BadGateway:
    return BadGateway(f"The upstream's answer is over {limit:,} bytes (limits.answer_bytes).", "answer_too_large")


async def read_whole(answer: Answer, limit: int) -> bytes:
    body = bytearray()
    while piece := await answer.read():
        body += piece
        if len(body) > limit:
            raise too_long(limit)
    return bytes(body)
