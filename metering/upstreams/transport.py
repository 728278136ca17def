"""HTTP towards an upstream. No other module may use private parts of aiohttp.

aiohttp only connects: it resolves the name, goes through an outbound proxy and starts TLS. Its session, pool and
streams would cost much of a request's CPU, for redirects, cookies and default headers that are of no use to a relay.
"""

import asyncio
import ipaddress
import os
import ssl
import urllib.request
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

import aiohttp
import certifi
from aiohttp.http import HttpProcessingError
from yarl import URL

from metering.meter.request.layout import Pieces
from metering.upstreams.answer import BrokenAnswer, UpstreamAnswer
from metering.upstreams.connection import Connection, Pool, StreamedBody
from metering.upstreams.headers import Headers

TRANSPORT_ERRORS = (aiohttp.ClientError, HttpProcessingError, OSError, zlib.error)
"""What a call or a read raises when the upstream cannot be reached, drops the connection or sends invalid HTTP."""


class Transport:
    """The connections to one upstream. Their number is not limited here, and no request is retried."""

    def __init__(self, url: URL, connect_timeout_s: float) -> None:
        self._timeout = aiohttp.ClientTimeout(sock_connect=connect_timeout_s)
        self._url = url.origin()
        self.proxy = _outbound_proxy(url)
        self.tls = _tls_context() if url.scheme == "https" else True

    async def send(
        self,
        method: str,
        url: URL,
        headers: Headers,
        body: Pieces | StreamedBody,
        on_connected: Callable[[], None] | None = None,
    ) -> UpstreamAnswer:
        """Until `on_connected` is called, the upstream cannot have done any work. Pieces are removed once written.

        If a streamed body raises an error, so does this, and the upstream gets a request with no end.
        """
        size = sum(map(len, body)) if isinstance(body, list) else body.size
        connection = self._pool.take() or await self._connect()
        try:
            head = self._head(method, url, headers, size)
        except ValueError:
            self._pool.give_back(connection)
            raise
        if on_connected:
            on_connected()
        answer = connection.send(head, body, size)
        try:
            while not answer.has_head:
                await answer.wait()
        except BaseException:
            answer.close()
            raise
        return answer

    async def close(self) -> None:
        self._pool.close()
        await self._connector.close()

    async def _connect(self) -> Connection:
        opened = await self._connector.connect(self._origin, [], self._timeout)
        try:
            protocol = opened.protocol
            if protocol is None or protocol.transport is None or protocol.should_close or opened.closed:
                raise BrokenAnswer("The upstream answered or closed before it had the request.")
            # With no transport, aiohttp's side has nothing to close.
            transport, protocol.transport = protocol.transport, None
            return Connection(transport, self._pool)
        finally:
            opened.close()

    def _head(self, method: str, url: URL, headers: Headers, body_bytes: int | None) -> bytes:
        target = str(url) if self.proxy and url.scheme == "http" else url.raw_path_qs
        fields = self._origin_headers.copy()
        for name, _ in headers:
            fields.pop(name, None)
        if body_bytes is None:
            fields[b"transfer-encoding"] = b"chunked"
        elif method != "GET":
            fields[b"content-length"] = b"%d" % body_bytes
        lines = [f"{method} {target} HTTP/1.1".encode(), *map(b": ".join, (*fields.items(), *headers)), b"\r\n"]
        head = b"\r\n".join(lines)
        if not head.count(b"\r") == head.count(b"\n") == len(lines):
            raise ValueError("A header holds a line break.")
        return head

    @cached_property
    def _origin_headers(self) -> dict[bytes, bytes]:
        """Host and, for plain HTTP, the outbound proxy's credentials. aiohttp sets them when it connects."""
        return {name.lower().encode(): value.encode() for name, value in self._origin.headers.items()}

    # These three are made at their first use, since they need a running loop.
    @cached_property
    def _pool(self) -> Pool:
        # A server that closes an idle connection just as we use it costs a 502. Local model servers close after 5 s.
        return Pool(keep_alive_s=30 if self._url.scheme == "https" else 4)

    @cached_property
    def _connector(self) -> aiohttp.TCPConnector:
        return aiohttp.TCPConnector(limit=0, ssl=self.tls)

    @cached_property
    def _origin(self) -> aiohttp.ClientRequest:
        """Never sent. It tells the connector where to connect."""
        return aiohttp.ClientRequest(
            "GET",
            self._url,
            skip_auto_headers=("User-Agent", "Accept", "Accept-Encoding"),
            loop=asyncio.get_running_loop(),
            proxy=URL(self.proxy) if self.proxy else None,
        )


def _tls_context() -> ssl.SSLContext:
    """It trusts what HTTPX would, which the commands use. A worker does not import that, for its memory."""
    file, folder = os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")
    if folder and not file:
        return ssl.create_default_context(capath=folder)
    return ssl.create_default_context(cafile=file or certifi.where())


def _outbound_proxy(url: URL) -> str | None:
    """aiohttp could read the environment itself, but would do so in a thread for every request."""
    if any(map(urllib.request.proxy_bypass, (url.host or "", f"{url.host}:{url.port}"))) or _in_no_proxy_range(url):
        return None
    proxy = urllib.request.getproxies().get(url.scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _in_no_proxy_range(url: URL) -> bool:
    """As in curl, a range such as 10.0.0.0/8 applies to a host that is given as an address."""
    for entry in urllib.request.getproxies().get("no", "").replace(",", " ").split():
        with suppress(ValueError):
            if ipaddress.ip_address(url.host or "") in ipaddress.ip_network(entry, strict=False):
                return True
    return False
