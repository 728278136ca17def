"""The limits that uvicorn does not put on a connection: the size of the headers, and the time a client may take."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from metering.config import Limits


class Connection(HttpToolsProtocol):
    _header_bytes: int | None = 0
    """Null while a body is being read."""
    _header_timer: asyncio.TimerHandle | None = None
    _stall_timer: asyncio.TimerHandle | None = None

    @property
    def _limits(self) -> Limits:
        limits: Limits = self.app_state["limits"]
        return limits

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_headers()

    def data_received(self, data: bytes) -> None:
        awaited_headers = self._header_bytes is not None
        cycle = self.cycle
        super().data_received(data)
        if awaited_headers and self.cycle is cycle and self._header_bytes is not None:
            self._header_bytes += len(data)
            if self._header_bytes > self._limits.header_bytes:
                self.send_400_response(f"The headers are over {self._limits.header_bytes:,} bytes.")
            elif self._header_timer is None:
                self._await_headers()

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        if self._header_timer:
            self._header_timer.cancel()
            self._header_timer = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._header_bytes = 0
        super().on_message_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._expect_progress(None)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._stall_timer:
            self._stall_timer.cancel()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        for timer in (self._header_timer, self._stall_timer):
            if timer:
                timer.cancel()

    def _await_headers(self) -> None:
        self._header_timer = self.loop.call_later(self._limits.send_request_s, self.transport.close)

    def _expect_progress(self, unsent_before: int | None) -> None:
        """A client that accepts nothing for a while is gone. Closing would wait for it, so the connection is reset."""
        unsent = self.transport.get_write_buffer_size()
        if unsent == unsent_before:
            self.transport.abort()
        else:
            self._stall_timer = self.loop.call_later(self._limits.stalled_client_s, self._expect_progress, unsent)
