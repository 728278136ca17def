"""A connection to an upstream, which carries one request at a time, and the pool in which it waits for the next."""

import asyncio
from collections.abc import AsyncIterator

import msgspec

from metering.meter.request.layout import Pieces
from metering.upstreams.answer import BrokenAnswer, UpstreamAnswer

_WRITE_BYTES = 512 * 1024
_SMALL_BYTES = 64 * 1024


class StreamedBody(msgspec.Struct, frozen=True):
    """A request's body, each piece of which is asked for when the upstream has taken the last."""

    pieces: AsyncIterator[bytes]
    size: int | None
    """Its Content-Length. With None it is sent in chunks."""


class Pool:
    def __init__(self, keep_alive_s: float) -> None:
        self.open: set[Connection] = set()
        self._idle_until: dict[Connection, float] = {}
        self._keep_alive_s = keep_alive_s
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None

    def take(self) -> "Connection | None":
        """The one that was used last, so that those which a burst left over can expire."""
        while self._idle_until:
            connection, until = self._idle_until.popitem()
            if self._loop.time() < until and not connection.transport.is_closing():
                return connection
            connection.transport.close()
        return None

    def give_back(self, connection: "Connection") -> None:
        self._idle_until[connection] = self._loop.time() + self._keep_alive_s
        self._timer = self._timer or self._loop.call_later(self._keep_alive_s, self._close_expired)

    def remove(self, connection: "Connection") -> None:
        self.open.discard(connection)
        self._idle_until.pop(connection, None)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        for connection in list(self.open):
            connection.transport.abort()

    def _close_expired(self) -> None:
        now = self._loop.time()
        for connection in [connection for connection, until in self._idle_until.items() if until <= now]:
            del self._idle_until[connection]
            connection.transport.close()
        self._timer = self._loop.call_later(self._keep_alive_s, self._close_expired) if self._idle_until else None


class Connection(asyncio.Protocol):
    def __init__(self, transport: asyncio.Transport, pool: Pool) -> None:
        """Takes over a transport on which nothing has been sent."""
        self.transport = transport
        self._pool = pool
        self._answer: UpstreamAnswer | None = None
        self._writing: asyncio.Task[None] | None = None
        self._is_small = False
        self._writable = asyncio.Event()
        self._writable.set()
        transport.set_protocol(self)
        pool.open.add(self)

    def send(self, head: bytes, body: Pieces | StreamedBody, size: int | None) -> UpstreamAnswer:
        """The answer has not begun yet. Pieces are removed once written."""
        answer = self._answer = UpstreamAnswer(self.transport, self._release)
        self._is_small = size is not None and size <= _SMALL_BYTES
        if not isinstance(body, list):
            self._writing = asyncio.create_task(self._write_streamed(head, body, answer))
        elif size and size > _WRITE_BYTES:
            body.insert(0, head)
            self._writing = asyncio.create_task(self._write_in_slices(body))
        else:
            self.transport.writelines((head, *body))
            body.clear()
        return answer

    def data_received(self, data: bytes) -> None:
        if self._answer:
            self._answer.receive(data)
        else:  # What comes to an idle connection, such as a 408, is not the answer to the next request.
            self.transport.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self._pool.remove(self)
        if self._answer:
            self._answer.lose_connection(exc)

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def _release(self, keeps_alive: bool) -> None:
        answer, writing = self._answer, self._writing
        assert answer is not None
        self._answer = self._writing = None
        if writing and not writing.done():
            writing.cancel()
            self.transport.abort()
        # An error can come before the upstream has read a large request. That connection must not be reused.
        elif keeps_alive and (answer.status < 300 or self._is_small):
            self._pool.give_back(self)
        else:  # Closing would wait for the upstream to take the rest of the request, which it may never do.
            self.transport.abort()

    async def _write(self, piece: bytes | memoryview) -> None:
        """If the connection is lost, the task that calls this is cancelled."""
        await self._writable.wait()
        if not self.transport.is_closing():
            self.transport.write(piece)

    async def _write_in_slices(self, body: Pieces) -> None:
        """Encrypting a large body in one go would stall the event loop, and copy it."""
        try:
            for piece in [memoryview(piece) for piece in body]:
                for at in range(0, len(piece), _WRITE_BYTES):
                    await asyncio.sleep(0)
                    await self._write(piece[at : at + _WRITE_BYTES])
        finally:
            body.clear()

    async def _write_streamed(self, head: bytes, body: StreamedBody, answer: UpstreamAnswer) -> None:
        is_chunked, size, last = body.size is None, 0, b""
        try:
            await self._write(head)
            async for piece in body.pieces:
                size += len(piece)
                if is_chunked:
                    piece = piece and b"%x\r\n%b\r\n" % (len(piece), piece)
                elif body.size is not None and size >= body.size:
                    # The source may still refuse the body at its end, so the upstream must not have all of it yet.
                    last += piece
                    if size > body.size:
                        break
                    continue
                await self._write(piece)
            if not is_chunked and size != body.size:
                raise BrokenAnswer("The body is not as long as its Content-Length.")
            await self._write(b"0\r\n\r\n" if is_chunked else last)
        except Exception as error:
            answer.fail(error)
