"""Opens a connection to an upstream, directly or through the outbound proxy that the environment names."""

import asyncio
import base64
import ipaddress
import os
import re
import socket
import ssl
import urllib.request
from contextlib import suppress
from typing import Any

import aiohappyeyeballs
import certifi
from yarl import URL

_KEEP_ADDRESSES_S = 10
_NEXT_ADDRESS_AFTER_S = 0.25
_MAX_HEAD_BYTES = 64 * 1024
_END_OF_HEAD = re.compile(rb"\n\r?\n")
_SUCCESS = re.compile(rb"HTTP/1\.[01] 2\d\d")


class TunnelRefused(ConnectionError):
    """The outbound proxy did not agree to CONNECT."""


class _Opening(asyncio.Protocol):
    """Holds what arrives until the connection is ready, which should be a proxy's answer to CONNECT or nothing."""

    def __init__(self) -> None:
        self.received = b""
        self.answered = asyncio.Event()

    def data_received(self, data: bytes) -> None:
        self.received = (self.received + data)[:_MAX_HEAD_BYTES]
        if len(self.received) == _MAX_HEAD_BYTES or _END_OF_HEAD.search(self.received):
            self.answered.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.answered.set()


class Connector:
    def __init__(self, url: URL, timeout_s: float) -> None:
        self.proxy = _outbound_proxy(url)
        self._url, self._timeout_s = url, timeout_s
        self._first_hop = URL(self.proxy) if self.proxy else url
        self.tls = _tls_context() if "https" in (url.scheme, self._first_hop.scheme) else None
        self.proxy_headers: dict[bytes, bytes] = {}
        if self.proxy and self._first_hop.user is not None:
            credentials = f"{self._first_hop.user}:{self._first_hop.password or ''}".encode()
            self.proxy_headers[b"proxy-authorization"] = b"Basic " + base64.b64encode(credentials)
        self._lookup: asyncio.Future[list[Any]] | None = None
        self._lookup_until = 0.0

    async def connect(self) -> asyncio.Transport:
        """Give the transport its protocol before the next await."""
        loop, opening = asyncio.get_running_loop(), _Opening()
        async with asyncio.timeout(self._timeout_s):
            addresses = await self._addresses()
            sock = await aiohappyeyeballs.start_connection(addresses, happy_eyeballs_delay=_NEXT_ADDRESS_AFTER_S)
            tls: dict[str, Any] = {}
            if self._first_hop.scheme == "https":
                tls = {"ssl": self.tls, "server_hostname": _host_name(self._first_hop)}
            transport, _ = await loop.create_connection(lambda: opening, sock=sock, **tls)
            try:
                if tls:
                    stop_reading_ahead(transport)
                if self.proxy and self._url.scheme == "https":
                    transport, opening = await self._tunnel(transport, opening)
                    stop_reading_ahead(transport)
                if opening.received or transport.is_closing():
                    raise ConnectionResetError("The upstream answered or closed before it had the request.")
            except BaseException:
                transport.abort()
                raise
        return transport

    async def _addresses(self) -> list[Any]:
        """A burst of connections shares one lookup, and takes its addresses in turn."""
        loop, hop, lookup = asyncio.get_running_loop(), self._first_hop, self._lookup
        if lookup is None or (lookup.done() and (lookup.exception() or loop.time() > self._lookup_until)):
            finding = loop.getaddrinfo(hop.raw_host, hop.port, type=socket.SOCK_STREAM, flags=socket.AI_ADDRCONFIG)
            lookup = self._lookup = asyncio.ensure_future(finding)
            self._lookup_until = loop.time() + _KEEP_ADDRESSES_S
        addresses = await asyncio.shield(lookup)
        in_turn = addresses.copy()
        addresses.append(addresses.pop(0))
        return in_turn

    async def _tunnel(self, transport: asyncio.Transport, opening: _Opening) -> tuple[asyncio.Transport, _Opening]:
        target = f"{self._url.host_subcomponent}:{self._url.port}".encode()
        headers = b"".join(b"%b: %b\r\n" % header for header in {b"host": target, **self.proxy_headers}.items())
        transport.write(b"CONNECT %b HTTP/1.1\r\n%b\r\n" % (target, headers))
        await opening.answered.wait()
        if transport.is_closing() or not _SUCCESS.match(opening.received):
            raise TunnelRefused("The outbound proxy did not open a tunnel.")
        assert self.tls is not None
        loop, inner = asyncio.get_running_loop(), _Opening()
        secured = await loop.start_tls(transport, inner, self.tls, server_hostname=_host_name(self._url))
        if secured is None:
            raise TunnelRefused("The outbound proxy closed the tunnel.")
        return secured, inner


def stop_reading_ahead(secured: Any) -> None:
    """While reading is paused TLS reads on, and if it meets the connection's end it drops what it has not decrypted."""
    if not secured.is_closing():
        secured.set_read_buffer_limits(high=1)


def _host_name(url: URL) -> str:
    """A certificate names a host without the final dot that DNS allows."""
    return (url.raw_host or "").rstrip(".")


def _tls_context() -> ssl.SSLContext:
    """It trusts what HTTPX would, which the commands use. A worker does not import that, for its memory."""
    file, folder = os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")
    if folder and not file:
        return ssl.create_default_context(capath=folder)
    return ssl.create_default_context(cafile=file or certifi.where())


def _outbound_proxy(url: URL) -> str | None:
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
