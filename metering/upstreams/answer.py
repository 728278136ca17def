"""An upstream's answer, parsed as its bytes arrive.

A stream's events are passed on from the callback that reads them. Waking a task for each would take more CPU than
metering it does.
"""

import asyncio
import zlib
from collections.abc import Callable

import httptools

from metering.upstreams.headers import Headers, returned

_PIECE_BYTES = 64 * 1024
_MAX_BUFFERED_BYTES = 2 * _PIECE_BYTES
_MAX_HEADERS = 1_000
_MAX_HEAD_BYTES = 1024 * 1024
_ANY_HEADER = 32 + zlib.MAX_WBITS

Consume = Callable[[bytes], bool]
"""Takes a piece of a body, and says whether it is ready for the next."""


class BrokenAnswer(ConnectionError):
    """The answer is not valid HTTP, or its connection closed before its end."""


class _Inflater:
    """Gzip, of any number of members, or deflate. Only gzip is asked for; anything else is a broken answer."""

    def __init__(self, encoding: bytes) -> None:
        self._member = zlib.decompressobj(_ANY_HEADER)
        self._waiting = b""
        # Some servers send deflate without the zlib header that HTTP asks for.
        self._may_be_raw = encoding == b"deflate"

    def inflate(self, compressed: bytes, max_bytes: int) -> bytes:
        self._waiting += compressed
        if self._may_be_raw:
            if len(self._waiting) < 2:
                return b""
            self._may_be_raw = False
            try:
                self._member.copy().decompress(self._waiting[:2])
            except zlib.error:
                self._member = zlib.decompressobj(-zlib.MAX_WBITS)
        plain = b""
        while len(plain) < max_bytes:
            plain += self._member.decompress(self._waiting, max_bytes - len(plain))
            if not self._member.eof:
                self._waiting = self._member.unconsumed_tail
                break
            self._waiting, self._member = self._member.unused_data, zlib.decompressobj(_ANY_HEADER)
        return plain


class UpstreamAnswer:
    """The connection calls `receive` and `lose_connection`, and the parser calls the methods that begin with `on_`."""

    status: int
    headers: Headers
    content_type: str

    def __init__(self, transport: asyncio.Transport, on_end: Callable[[bool], None]) -> None:
        """`on_end` is called once, with whether the answer leaves its connection fit for another."""
        self.has_head = self._has_ended = self._keeps_alive = self._is_paused = False
        self._transport = transport
        self._on_end = on_end
        self._raw_headers: Headers = []
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append
        self._buffered_bytes = self._head_bytes = 0
        self._inflater: _Inflater | None = None
        self._error: Exception | None = None
        self._waiter: asyncio.Future[bool] | None = None
        self._consume: Consume | None = None
        parser = httptools.HttpResponseParser(self)
        # Browsers and other clients accept these faults, so servers have them.
        parser.set_dangerous_leniencies(
            lenient_headers=True, lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )
        self._parser: httptools.HttpResponseParser | None = parser
        """None once the connection has no more for this answer."""

    async def read(self) -> bytes:
        """The next piece of the body, decompressed, or nothing at its end. An error comes after what preceded it."""
        while not (piece := self._take()) and not self._has_ended:
            await self.wait()
        return piece

    async def pass_to(self, consume: Consume) -> bool:
        """Passes on what `read` would give, until `consume` is not ready for more. False at the end of the body."""
        while True:
            while piece := self._take():
                if not consume(piece):
                    return True
            if self._has_ended:
                return False
            if await self.wait(None if self._inflater else consume):
                return True

    def wait(self, consume: Consume | None = None) -> asyncio.Future[bool]:
        """Done when more has arrived. With `consume`, only when that has refused more (True) or the answer is over."""
        if self._error:
            raise self._error
        self._consume = consume
        self._waiter = asyncio.get_running_loop().create_future()
        return self._waiter

    def close(self) -> None:
        """Closes the connection, which stops generation, unless the answer is over and the pool has it back."""
        self._consume = None
        if self._parser:
            self.fail(BrokenAnswer("The connection was closed before the answer's end."))

    def receive(self, data: bytes) -> None:
        assert self._parser is not None
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._keeps_alive = False
            if not self._has_ended:
                self._error = BrokenAnswer("The answer is not valid HTTP.")
        pieces, waiter = self._pieces, self._waiter
        if not pieces:
            self._head_bytes += len(data)
            if self._head_bytes > _MAX_HEAD_BYTES and not self._has_ended:
                self._error = BrokenAnswer("The answer's headers are too large.")
        if self._has_ended or self._error:
            self._end()
        elif waiter is None or waiter.done():
            self._buffered_bytes += len(data)
            if self._buffered_bytes > _MAX_BUFFERED_BYTES and pieces and not self._is_paused:
                self._is_paused = True
                self._transport.pause_reading()
        elif self._consume is None:
            waiter.set_result(False)
        elif pieces:
            piece, self._head_bytes = b"".join(pieces), 0
            pieces.clear()
            try:
                if not self._consume(piece):
                    waiter.set_result(True)
            except Exception as error:
                waiter.set_exception(error)

    def lose_connection(self, cause: Exception | None) -> None:
        if self.has_head and not any(_gives_length(*header) for header in self._raw_headers):
            self._has_ended = True
            self._end()
        else:
            self.fail(cause or BrokenAnswer("The connection closed before the answer's end."))

    def fail(self, error: Exception) -> None:
        if self._parser:
            self._error = error
            self._end()

    def on_message_begin(self) -> None:
        if self._has_ended:
            raise BrokenAnswer("A second answer came to one request.")

    def on_header(self, name: bytes, value: bytes) -> None:
        if len(self._raw_headers) == _MAX_HEADERS:
            raise BrokenAnswer("The answer has too many headers.")
        if not self.has_head:
            self._raw_headers.append((name.rstrip(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        assert self._parser is not None
        status = self._parser.get_status_code()
        if 100 <= status < 200 and status != 101:
            self._raw_headers.clear()
        elif 200 <= status < 600:
            self.has_head, self.status = True, status
            self.headers, self.content_type, encoding = returned(self._raw_headers)
            if encoding not in (b"", b"identity"):
                self._inflater = _Inflater(encoding)
        else:
            raise BrokenAnswer(f"{status} is not the status of an answer.")

    def on_message_complete(self) -> None:
        assert self._parser is not None
        if self.has_head:
            self._has_ended, self._keeps_alive = True, self._parser.should_keep_alive()

    def _end(self) -> None:
        self._parser = None
        self._resume()
        self._on_end(self._keeps_alive)
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(False)

    def _take(self) -> bytes:
        if self._inflater and (piece := self._inflater.inflate(b"", _PIECE_BYTES)):
            return piece
        if not self._pieces:
            return b""
        piece = b"".join(self._pieces)
        self._pieces.clear()
        self._buffered_bytes = self._head_bytes = 0
        self._resume()
        return self._inflater.inflate(piece, _PIECE_BYTES) if self._inflater else piece

    def _resume(self) -> None:
        if self._is_paused:
            self._is_paused = False
            if not self._transport.is_closing():
                self._transport.resume_reading()


def _gives_length(name: bytes, value: bytes) -> bool:
    """An answer with no such header lasts until its connection closes."""
    name = name.lower()
    return name == b"content-length" or (name == b"transfer-encoding" and value.lower().endswith(b"chunked"))
