"""A WebSocket towards an upstream, with the address, sign-in, outbound proxy and TLS of any other request."""

import asyncio
import logging
from contextlib import suppress
from typing import Any

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.frames import EXTERNAL_CLOSE_CODES, CloseCode
from websockets.typing import Subprotocol

from metering.upstreams.connector import stop_reading_ahead
from metering.upstreams.headers import Headers, returned
from metering.upstreams.sign_in import Outgoing
from metering.upstreams.target import Target

GOING_AWAY = 1001
CONNECT_ERRORS = (OSError, WebSocketException, ValueError)

_MAX_REASON_BYTES = 123
_CLOSE_WITHIN_S = 2
_SUBPROTOCOLS = b"sec-websocket-protocol"
# The library logs whole headers and frames if debugging is on.
_silent = logging.Logger(__name__, logging.CRITICAL)


class Closed(Exception):
    """A peer has closed its socket. The code and the reason are fit to be sent on to the other peer."""

    def __init__(self, code: int | None, reason: str = "") -> None:
        can_be_sent = code is not None and (code in EXTERNAL_CLOSE_CODES or 3000 <= code < 5000)
        self.code = int(code) if code and can_be_sent else int(CloseCode.NORMAL_CLOSURE)
        self.reason = reason.encode(errors="replace")[:_MAX_REASON_BYTES].decode(errors="ignore")


class Dropped(Exception):
    """The connection ended with no close frame from the upstream."""

    def __init__(self, *, is_too_large: bool) -> None:
        self.is_too_large = is_too_large


class Declined(Exception):
    """The upstream answered the handshake with this, and its key has been removed."""

    def __init__(self, status: int, headers: Headers, body: bytes) -> None:
        self.status, self.headers, self.body = status, headers, body


class _Connect(connect):
    def process_redirect(self, exc: Exception) -> Exception:
        return exc


class UpstreamSocket:
    def __init__(self, connection: ClientConnection, outgoing: Outgoing) -> None:
        assert connection.response
        self.subprotocol: str | None = connection.subprotocol
        own = (b"sec-websocket-", b"content-")
        headers = _returned(connection.response.headers.raw_items(), outgoing)
        self.headers = [header for header in headers if not header[0].startswith(own)]
        self.redact = outgoing.redact
        self._connection = connection

    async def receive(self) -> str | bytes:
        """Raises `Closed` or `Dropped`, once every message that came before has been received."""
        try:
            return await self._connection.recv()
        except ConnectionClosed as closed:
            if closed.sent and closed.sent.code == CloseCode.MESSAGE_TOO_BIG and not closed.rcvd_then_sent:
                raise Dropped(is_too_large=True) from None
            if closed.rcvd is None:
                raise Dropped(is_too_large=False) from None
            raise Closed(closed.rcvd.code, self.redact(closed.rcvd.reason.encode()).decode()) from None

    async def send(self, data: bytes, is_text: bool) -> None:
        with suppress(ConnectionClosed):  # `receive` reports it.
            await self._connection.send(data, text=is_text)

    async def close(self, closed: Closed) -> None:
        """Messages that the upstream sent before it saw the close can still be received."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLOSE_WITHIN_S):
                await self._connection.close(closed.code, closed.reason)
        self.abort()

    def abort(self) -> None:
        self._connection.transport.abort()


async def open_socket(target: Target, outgoing: Outgoing, max_message_bytes: int) -> UpstreamSocket:
    """Raises `Declined`, or one of `CONNECT_ERRORS`."""
    offered = offered_subprotocols(outgoing.headers)
    outgoing.method, outgoing.headers = "GET", [header for header in outgoing.headers if header[0] != _SUBPROTOCOLS]
    await target.sign_in(outgoing)
    tls: dict[str, Any] = {"ssl": target.transport.tls} if outgoing.url.scheme == "https" else {}
    try:
        connection = await _Connect(
            str(outgoing.url).replace("http", "ws", 1),
            additional_headers=[(name.decode(), value.decode("latin-1")) for name, value in outgoing.headers],
            subprotocols=[Subprotocol(name) for name in offered] or None,
            user_agent_header=None,
            compression=None,
            proxy=target.transport.proxy,
            open_timeout=target.settings.connect_timeout_s,
            # While a slow caller holds the upstream back, its answer to a ping is not read either.
            ping_timeout=None,
            max_size=max_message_bytes,
            max_queue=1,
            logger=_silent,
            **tls,
        )
    except InvalidStatus as error:
        answer = error.response
        headers = _returned(answer.headers.raw_items(), outgoing)
        raise Declined(answer.status_code, headers, outgoing.redact(bytes(answer.body))) from None
    if tls:
        stop_reading_ahead(connection.transport)
    return UpstreamSocket(connection, outgoing)


def offered_subprotocols(headers: Headers) -> list[str]:
    names = b",".join(value for name, value in headers if name == _SUBPROTOCOLS).decode("latin-1").split(",")
    return [name.strip() for name in names if name.strip()]


def _returned(headers: Any, outgoing: Outgoing) -> Headers:
    encoded = [(name.encode(), value.encode("latin-1", "replace")) for name, value in headers]
    return outgoing.redact_headers(returned(encoded)[0])
