"""HTTP towards an upstream."""

import urllib.request
import zlib
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import cached_property
from typing import Any

import aiohttp
import httpx
from aiohttp.http import HttpProcessingError
from yarl import URL

from metering.proxy.headers import Headers, returned

BROKEN = (aiohttp.ClientError, HttpProcessingError, OSError, zlib.error)
"""What a call or a read raises when the upstream cannot be reached, drops the connection or talks nonsense."""

on_connected: ContextVar[Callable[[], None] | None] = ContextVar("on_connected", default=None)
"""Called when this task's request gets a connection. Until then the upstream cannot have done any work."""

_PIECE_BYTES = _HEADER_BYTES = 64 * 1024
_ANY_HEADER = 32 + zlib.MAX_WBITS


class _Connector(aiohttp.TCPConnector):
    async def connect(self, *arguments: Any, **options: Any) -> aiohttp.connector.Connection:
        connection = await super().connect(*arguments, **options)
        if notify := on_connected.get():
            on_connected.set(None)  # The connection outlives the request, and keeps this context alive.
            notify()
        return connection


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

    __slots__ = ("_inflater", "_response", "content_type", "headers", "read", "status")

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response
        self.status = response.status
        self.headers, self.content_type, encoding = returned(response.raw_headers)
        self._inflater = None
        self.read: Callable[[], Awaitable[bytes]] = response.content.readany
        """The next piece of the body, decompressed, or nothing at its end."""
        if encoding not in (b"", b"identity"):
            self._inflater = _Inflater()
            self.read = self._read_compressed

    def unread(self) -> bytes:
        """What had arrived before the connection broke. aiohttp raises first, and these bytes may hold the usage."""
        rest = self._response.content._read_nowait(-1)
        try:
            return self._inflater.inflate(rest, 64 * _PIECE_BYTES) if self._inflater else rest
        except zlib.error:
            return b""

    def close(self) -> None:
        """A connection that was read to its end has gone back to the pool. Any other closes, which stops generation."""
        self._response.close()

    async def _read_compressed(self) -> bytes:
        assert self._inflater is not None
        piece = self._inflater.inflate(b"", _PIECE_BYTES)
        while not piece and (compressed := await self._response.content.readany()):
            piece = self._inflater.inflate(compressed, _PIECE_BYTES)
        return piece


class Transport:
    """The connections to one upstream. It has no cap of its own, and never repeats a POST."""

    def __init__(self, url: URL, connect_timeout_s: float) -> None:
        # A server that closes an idle connection just as we use it costs a 502. Local model servers close after 5 s.
        self._keep_alive_s = 30 if url.scheme == "https" else 4
        self._timeout = aiohttp.ClientTimeout(sock_connect=connect_timeout_s)
        self._proxy = _outbound_proxy(url)
        self._tls = httpx.create_ssl_context() if url.scheme == "https" else True

    async def send(self, method: str, url: URL, headers: Headers, body: bytes) -> Answer:
        as_text = [(name.decode(), value.decode(errors="replace")) for name, value in headers]
        answer = Answer(
            await self._session.request(method, url, headers=as_text, data=body or None, allow_redirects=False)
        )
        if not 200 <= answer.status < 600:
            answer.close()
            raise aiohttp.ClientPayloadError(f"{answer.status} is not the status of an answer")
        return answer

    async def close(self) -> None:
        await self._session.close()

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        """Made at its first use, since it needs a running loop."""
        return aiohttp.ClientSession(
            connector=_Connector(limit=0, keepalive_timeout=self._keep_alive_s, ssl=self._tls),
            proxy=self._proxy,
            timeout=self._timeout,
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("User-Agent", "Accept", "Content-Type"),
            auto_decompress=False,
            read_bufsize=_PIECE_BYTES,
            max_field_size=_HEADER_BYTES,
        )


def _outbound_proxy(url: URL) -> str | None:
    """aiohttp could read the environment itself, but would do so in a thread for every request."""
    if any(map(urllib.request.proxy_bypass, (url.host or "", f"{url.host}:{url.port}"))):
        return None
    proxy = urllib.request.getproxies().get(url.scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy
