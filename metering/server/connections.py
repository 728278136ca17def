"""A client's connection. It adds to uvicorn's: limits on headers and on time, declined upgrades, and pipelining.
A WebSocket gets limits of its own, and time to finish its responses when the server stops.

No other module may use the private parts of uvicorn's connections.
"""

import asyncio
import sys
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame

from metering.core.config import Config, Limits
from metering.proxy.disconnects import Caller
from metering.proxy.sockets.client import SHUTDOWN
from metering.upstreams.headers import Headers

_STARTS_PER_TURN = 32
_DISCARDS_PER_TURN = 4
_MAX_COPIED_BYTES = 256 * 1024
MAX_FRAGMENTS = 65_536


def shared_state(config: Config) -> dict[str, object]:
    """What a worker's connections need in the application's state."""
    return {
        "limits": config.limits,
        "adds_headers": bool(config.cors_origins),  # Its middleware must see each answer's start.
        "starts": Throttle(_STARTS_PER_TURN),
        "discards": Throttle(_DISCARDS_PER_TURN),
    }


class Throttle:
    """Spreads a burst of calls over several turns of the event loop, so that open streams can run in between."""

    def __init__(self, calls_per_turn: int) -> None:
        self._calls_per_turn = self._left = calls_per_turn
        self._waiting: deque[Callable[[], None]] = deque()
        self._loop = asyncio.get_running_loop()

    def run(self, call: Callable[[], None]) -> None:
        """Calls it now if this turn has room, and otherwise in a later turn, in order."""
        if self._left == self._calls_per_turn:
            self._loop.call_soon(self._next_turn)
        if self._left:
            self._left -= 1
            call()
        else:
            self._waiting.append(call)

    def _next_turn(self) -> None:
        self._left = self._calls_per_turn
        while self._waiting and self._left:
            self.run(self._waiting.popleft())


class Connection(HttpToolsProtocol):
    _header_bytes: int | None = 0
    """The size of the headers so far, or None while a body is being read."""
    _declined_at: int | None = None
    _has_upgraded = False
    _running: RequestResponseCycle | None = None
    _header_timer: asyncio.TimerHandle | None = None
    _stall_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._limits: Limits = self.app_state["limits"]
        self._start_header_timer()

    def data_received(self, data: bytes) -> None:
        awaited_headers = self._header_bytes is not None
        cycle = self.cycle
        self._declined_at = None
        super().data_received(data)
        if self._declined_at is not None:
            self._read_again_without_upgrade(data[self._declined_at :])
        elif awaited_headers and self.cycle is cycle and self._header_bytes is not None:
            self._header_bytes += len(data)
            if self._header_bytes > self._limits.header_bytes:
                self.send_400_response(f"The headers are over {self._limits.header_bytes:,} bytes.")
            elif self._header_timer is None:
                self._start_header_timer()
        elif not self._has_upgraded and self._is_discarding():
            self._await_turn_to_discard()

    def _is_discarding(self) -> bool:
        """The request has had its answer, and its body is still coming."""
        return self._header_bytes is None and self.cycle.response_complete and not self.transport.is_closing()

    def _await_turn_to_discard(self) -> None:
        self.flow.pause_reading()
        self.loop.call_soon(self.app_state["discards"].run, self._discard_more)

    def _discard_more(self) -> None:
        if not self.transport.is_closing():
            self.flow.resume_reading()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        # Many clients read the answer only when they have sent the body, so it is read and dropped, for a limited time.
        if self._is_discarding():
            self.cycle.body = bytearray()
            self._await_turn_to_discard()
            self._start_header_timer()

    def timeout_keep_alive_handler(self) -> None:
        super().timeout_keep_alive_handler()
        # Closing waits until the client has taken the last bytes.
        if self.transport.get_write_buffer_size():
            self._abort_if_stalled(None)

    def _offers_upgrade(self) -> bool:
        return self.parser.should_upgrade() and any(name == b"upgrade" for name, _ in self.headers)

    def _should_upgrade(self) -> bool:
        """Only for a WebSocket, and not while an earlier request on the connection is still being answered."""
        is_busy = self.cycle is not None and not self.cycle.response_complete
        return super()._should_upgrade() and self.parser.get_method() == b"GET" and not is_busy

    def handle_websocket_upgrade(self) -> None:
        # The connection is no longer ours, so nothing else would stop these.
        self._header_bytes, self._has_upgraded = None, True
        for timer in (self._header_timer, self._stall_timer):
            if timer:
                timer.cancel()
        self.scope["method"] = "GET"  # `on_headers_complete` has left the request alone.
        super().handle_websocket_upgrade()

    def _unsupported_upgrade_warning(self) -> None:
        # uvicorn calls this while it handles the parser's exception, which says where the headers ended.
        if self._offers_upgrade() and (error := sys.exception()):
            self._declined_at = error.args[0]

    def _read_again_without_upgrade(self, rest: bytes) -> None:
        """Java's client offers HTTP/2 on every plain connection, and the parser skips the body of such a request."""
        start = b"%s %s HTTP/1.1\r\n" % (self.parser.get_method(), self.url)
        headers = b"".join(b"%s: %s\r\n" % header for header in self.headers if header[0] != b"upgrade")
        self.parser = httptools.HttpRequestParser(self)
        self.data_received(start + headers + b"\r\n" + rest)

    def on_headers_complete(self) -> None:
        if self._offers_upgrade():
            return
        self._header_bytes = None
        self.scope["state"]["caller"] = Caller(self._send_now, self._answer_now)
        if self._header_timer:
            self._header_timer.cancel()
            self._header_timer = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        if self._offers_upgrade():
            return
        self._header_bytes = 0
        self.scope["state"]["caller"].has_sent_all = True
        if self.cycle.response_complete:
            self._start_header_timer()  # uvicorn starts its own timer only at the end of an answer.
        super().on_message_complete()
        if not self.pipeline:
            self.flow.resume_reading()  # A large body pauses it, and only a read shows that the client has left.

    def pause_writing(self) -> None:
        super().pause_writing()
        self._abort_if_stalled(None)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._stall_timer:
            self._stall_timer.cancel()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        # uvicorn tells only the request that came last, which is not the running one if requests were pipelined.
        if self._running and not self._running.response_complete:
            self._running.disconnected = True
            self._running.message_event.set()
            self._running.scope["state"]["caller"].leave()
        self._running = None
        for timer in (self._header_timer, self._stall_timer):
            if timer:
                timer.cancel()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._running = cycle
        self.app_state["starts"].run(partial(super()._start_asgi_task, cycle, app))

    def _answer_now(self, status: int, headers: Headers, body: bytes) -> bool:
        """One write, where uvicorn makes two and checks each header again."""
        cycle, transport = self._running, self.transport
        if cycle is None or not cycle.keep_alive or self.app_state["adds_headers"]:
            return False
        if len(body) > _MAX_COPIED_BYTES or self.flow.write_paused or transport.is_closing():
            return False
        lines = b"\r\n".join(map(b": ".join, (*cycle.default_headers, *headers)))
        transport.write(b"%b%b\r\ncontent-length: %d\r\n\r\n%b" % (STATUS_LINE[status], lines, len(body), body))
        cycle.response_started = cycle.response_complete = True
        cycle.message_event.set()
        self.on_response_complete()
        return True

    def _send_now(self, piece: bytes) -> bool:
        cycle = self._running
        if cycle is None or not cycle.chunked_encoding or self.flow.write_paused or self.transport.is_closing():
            return False
        self.transport.write(b"%x\r\n%b\r\n" % (len(piece), piece))
        return True

    def _start_header_timer(self) -> None:
        if self._header_timer:
            self._header_timer.cancel()
        self._header_timer = self.loop.call_later(self._limits.send_request_s, self.transport.abort)

    def _abort_if_stalled(self, unsent_before: int | None) -> None:
        """A client that accepts nothing for a while is gone. Closing would wait for it, so the connection is reset."""
        if self._stall_timer:
            self._stall_timer.cancel()
        unsent = self.transport.get_write_buffer_size()
        if unsent == unsent_before:
            self.transport.abort()
        else:
            self._stall_timer = self.loop.call_later(self._limits.stalled_client_s, self._abort_if_stalled, unsent)


class SocketConnection(WebSocketsSansIOProtocol):
    def shutdown(self) -> None:
        """uvicorn would close at once. The proxy closes when the socket's open responses have ended."""
        if self.close_sent or not self.handshake_initiated:
            super().shutdown()
        else:
            self.queue.put_nowait({"type": SHUTDOWN})  # type: ignore[arg-type, misc]

    def handle_cont(self, event: Frame) -> None:
        """Empty fragments never reach the limit on a message's size."""
        if len(self.frames) < MAX_FRAGMENTS:
            super().handle_cont(event)
        else:
            self.transport.abort()

    def handle_ping(self) -> None:
        """Each ping gets an answer, whether or not the client reads any."""
        super().handle_ping()
        if self.transport.get_write_buffer_size() > 2 * self.app_state["limits"].event_bytes:
            self.transport.abort()

    async def run_asgi(self) -> None:
        await super().run_asgi()
        # Closing waits until the client has taken the last bytes, which a stalled one never does.
        if not self.disconnected:
            self.loop.call_later(self.close_timeout, self.transport.abort)
