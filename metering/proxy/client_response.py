"""What the proxy sends to a client over ASGI: whole answers, errors and streams."""

import asyncio
from collections.abc import Awaitable

from starlette.types import Message, Send

from metering.core.errors import Refusal
from metering.meter import Meter, Protocol
from metering.proxy.disconnects import Caller, never_now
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


async def _reply_in_pieces(send: Send, status: int, headers: Headers, pieces: list[bytes]) -> None:
    """Each piece is freed once it is sent, and other streams get their turn in between."""
    length = (b"content-length", b"%d" % sum(map(len, pieces)))
    await send({"type": "http.response.start", "status": status, "headers": [*headers, length]})
    pieces.reverse()
    while pieces:
        await send({"type": "http.response.body", "body": pieces.pop(), "more_body": bool(pieces)})
        await asyncio.sleep(0)


async def refuse(send: Send, protocol: Protocol, refusal: Refusal, *headers: tuple[bytes, bytes]) -> None:
    retry = [] if refusal.retry_after_s is None else [(b"retry-after", b"%d" % refusal.retry_after_s)]
    if refusal.status == 429 and not retry:
        retry = [(b"x-should-retry", b"false")]  # OpenAI's and Anthropic's SDKs would otherwise send it again.
    body = protocol.error_body(refusal.status, refusal.code, refusal.message)
    own = protocol.error_headers(refusal.status) if protocol.error_headers else ()
    await reply(send, refusal.status, [JSON, *retry, *own, *headers], body)


class Downstream:
    """The answer to one forwarded request, on its way to the client."""

    def __init__(self, send: Send, caller: Caller, meter: Meter, request_id: str, written_maximum: int | None) -> None:
        self.send = send
        self.send_now, self._answer_now = caller.send_now, caller.answer_now
        self.has_begun = False
        self._is_stream = False
        self._meter = meter
        self._own_headers = [(b"x-metering-request-id", request_id.encode())]
        if written_maximum:
            self._own_headers.append((b"x-metering-max-output-tokens", b"%d" % written_maximum))

    async def begin(self, status: int, headers: Headers, *, is_stream: bool) -> None:
        self.has_begun, self._is_stream = True, is_stream
        headers = [*headers, *self._own_headers, (b"x-accel-buffering", b"no")]
        await self.send({"type": "http.response.start", "status": status, "headers": headers})

    def divert(self, send: Send) -> None:
        """All that is sent from now on goes to `send`."""
        self.send, self.send_now, self._answer_now = send, never_now, never_now

    def end(self, last_bytes: bytes) -> Awaitable[None]:
        return self.send({"type": "http.response.body", "body": last_bytes})

    async def send_whole(self, status: int, headers: Headers, amount: str | None, body: bytes | list[bytes]) -> None:
        charged = [(b"x-metering-amount", amount.encode())] if amount else []
        headers = [*headers, *self._own_headers, *charged]
        if isinstance(body, list):
            await _reply_in_pieces(self.send, status, headers, body)
        elif not self._answer_now(status, headers, body):
            await reply(self.send, status, headers, body)

    def fail(self, error: Refusal, last_events: bytes = b"", event_status: int = 502) -> Awaitable[None]:
        """Ends with an error, as a status, an event or a body, depending on what has been sent."""
        protocol = self._meter.call.route.protocol
        if not self.has_begun:
            return refuse(self.send, protocol, error, *self._own_headers)
        if self._is_stream:
            event = self._meter.error_event(error.code, error.message, event_status)
            # Audio has no place for an error. Its response is left without an end, so the client sees that it broke.
            return self.send({"type": "http.response.body", "body": last_events + event, "more_body": not event})
        return self.end(protocol.error_body(error.status, error.code, error.message))

    def fail_and_detach(self, error: Refusal) -> asyncio.Future[None]:
        """Ends with an error while the relay goes on. Whatever is sent from now on is dropped."""
        ending = asyncio.ensure_future(self.fail(error, event_status=error.status))
        self.divert(_drop)
        return ending


async def _drop(_: Message) -> None:
    pass
