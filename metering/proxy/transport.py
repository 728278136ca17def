"""HTTP towards an upstream.

aiohttp connects, pools and parses. Its session is left out: redirects, cookies, default headers and a task to write
each body are of no use to a relay, and cost much of a plain request's CPU.
"""

import asyncio
import urllib.request
import zlib
from collections.abc import Awaitable, Callable
from functools import cached_property

import aiohttp
import httpx
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, RawResponseMessage
from yarl import URL

from metering.proxy.headers import Headers, returned

BROKEN = (aiohttp.ClientError, HttpProcessingError, OSError, zlib.error)
"""What a call or a read raises when the upstream cannot be reached, drops the connection or talks nonsense."""

_PIECE_BYTES = _HEADER_BYTES = 64 * 1024
_ANY_HEADER = 32 + zlib.MAX_WBITS


class _Inflater:
    """Gzip, of any number of members, or deflate. Only gzip is asked for; anything else is a broken answer."""

    def __init__(self) -> None:
        self._member = zlib.decompressobj(_ANY_HEADER)
        self._waiting = b""

    def inflate(self, compressed: bytes, most_bytes: int) -> bytes:
        self._waiting += compressed
        plain = b""
        while len(plain) < most_bytes:
            plain += self._member.decompress(self._waiting, most_bytes - len(plain))
            if not self._member.eof:
                self._waiting = self._member.unconsumed_tail
                break
            self._waiting, self._member = self._member.unused_data, zlib.decompressobj(_ANY_HEADER)
        return plain


class Answer:
    """An upstream's status and headers, and its body still to be read."""

    __slots__ = ("_connection", "_content", "_inflater", "content_type", "headers", "read", "status")

    def __init__(self, connection: Connection, head: RawResponseMessage, content: aiohttp.StreamReader) -> None:
        self._connection = connection
        self._content = content
        self.status = head.code
        self.headers, self.content_type, encoding = returned(head.raw_headers)
        self._inflater = None
        self.read: Callable[[], Awaitable[bytes]] = content.readany
        """The next piece of the body, decompressed, or nothing at its end."""
        if encoding not in (b"", b"identity"):
            self._inflater = _Inflater()
            self.read = self._read_compressed

    def unread(self) -> bytes:
        """What had arrived before the connection broke. aiohttp raises first, and these bytes may hold the usage."""
        rest = self._content._read_nowait(-1)
        try:
            return self._inflater.inflate(rest, 64 * _PIECE_BYTES) if self._inflater else rest
        except zlib.error:
            return b""

    def close(self) -> None:
        """Unless the connection has gone back to the pool at the answer's end, it closes, which stops generation."""
        self._connection.close()

    async def _read_compressed(self) -> bytes:
        assert self._inflater is not None
        piece = self._inflater.inflate(b"", _PIECE_BYTES)
        while not piece and (compressed := await self._content.readany()):
            piece = self._inflater.inflate(compressed, _PIECE_BYTES)
        return piece


class Transport:
    """The connections to one upstream. It has no cap of its own, and never repeats a request."""

    def __init__(self, url: URL, connect_timeout_s: float) -> None:
        # A server that closes an idle connection just as we use it costs a 502. Local model servers close after 5 s.
        self._keep_alive_s = 30 if url.scheme == "https" else 4
        self._timeout = aiohttp.ClientTimeout(sock_connect=connect_timeout_s)
        self._url = url.origin()
        self._proxy = _outbound_proxy(url)
        self._tls = httpx.create_ssl_context() if url.scheme == "https" else True

    async def send(
        self, method: str, url: URL, headers: Headers, body: bytes, on_connected: Callable[[], None] | None = None
    ) -> Answer:
        """Until `on_connected` is called, the upstream cannot have done any work."""
        connection = await self._pool.connect(self._origin, [], self._timeout)
        try:
            head, protocol = self._head(method, url, headers, len(body)), connection.protocol
            assert protocol is not None
            if on_connected:
                on_connected()
            protocol.set_response_params(
                read_until_eof=True, auto_decompress=False, read_bufsize=_PIECE_BYTES, max_field_size=_HEADER_BYTES
            )
            if protocol.transport and not protocol.transport.is_closing():  # Otherwise the read says what happened.
                protocol.transport.writelines((head, body))
            message, content = await protocol.read()
            while 100 <= message.code < 200 and message.code != 101:
                message, content = await protocol.read()
            if not 200 <= message.code < 600:
                raise aiohttp.ClientPayloadError(f"{message.code} is not the status of an answer")
            # A refusal can come before a large request has been read, and the next one would wait behind the rest.
            if message.code < 300 or len(body) <= _PIECE_BYTES:
                content.on_eof(connection.release)
            return Answer(connection, message, content)
        except BaseException:
            connection.close()
            raise

    async def close(self) -> None:
        await self._pool.close()

    def _head(self, method: str, url: URL, headers: Headers, body_bytes: int) -> bytes:
        target = str(url) if self._proxy and url.scheme == "http" else url.raw_path_qs
        # Connecting has left Host among the origin's headers, and for plain HTTP any credentials of the outbound proxy.
        fields = {name.lower().encode(): value.encode() for name, value in self._origin.headers.items()}
        for name, _ in headers:
            fields.pop(name, None)
        if method != "GET":
            fields[b"content-length"] = b"%d" % body_bytes
        lines = [f"{method} {target} HTTP/1.1".encode(), *map(b": ".join, (*fields.items(), *headers)), b"\r\n"]
        head = b"\r\n".join(lines)
        if not head.count(b"\r") == head.count(b"\n") == len(lines):
            raise ValueError("A header holds a line break.")
        return head

    # These two are made at their first use, since they need a running loop.
    @cached_property
    def _pool(self) -> aiohttp.TCPConnector:
        return aiohttp.TCPConnector(limit=0, keepalive_timeout=self._keep_alive_s, ssl=self._tls)

    @cached_property
    def _origin(self) -> aiohttp.ClientRequest:
        """Never sent. It tells the pool where to connect."""
        return aiohttp.ClientRequest(
            "GET",
            self._url,
            skip_auto_headers=("User-Agent", "Accept", "Accept-Encoding"),
            loop=asyncio.get_running_loop(),
            proxy=URL(self._proxy) if self._proxy else None,
        )


def _outbound_proxy(url: URL) -> str | None:
    """aiohttp could read the environment itself, but would do so in a thread for every request."""
    if any(map(urllib.request.proxy_bypass, (url.host or "", f"{url.host}:{url.port}"))):
        return None
    proxy = urllib.request.getproxies().get(url.scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy
