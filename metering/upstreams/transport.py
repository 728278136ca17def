"""HTTP towards an upstream.

A general client would cost much of a request's CPU, for redirects, cookies, default headers and a task for each body.
A relay has no use for those, so this writes the request itself, and httptools parses the answer.
"""

import zlib
from collections.abc import Callable
from functools import cached_property

from yarl import URL

from metering.meter.request.layout import Pieces
from metering.upstreams.answer import UpstreamAnswer
from metering.upstreams.connection import Connection, Pool, StreamedBody
from metering.upstreams.connector import Connector
from metering.upstreams.headers import Headers

TRANSPORT_ERRORS = (OSError, zlib.error)
"""What a call or a read raises when the upstream cannot be reached, drops the connection or sends invalid HTTP."""


class Transport:
    """The connections to one upstream. Their number is not limited here, and no request is retried."""

    def __init__(self, url: URL, connect_timeout_s: float) -> None:
        self._connector = connector = Connector(url, connect_timeout_s)
        self.proxy, self.tls = connector.proxy, connector.tls
        # A server that closes an idle connection just as we use it costs a 502. Local model servers close after 5 s.
        self._keep_alive_s = 30 if url.scheme == "https" else 4
        self._origin_headers = {b"host": (url.host_port_subcomponent or "").encode()}
        if url.scheme == "http":  # In a tunnel, the outbound proxy's credentials would reach the upstream.
            self._origin_headers |= connector.proxy_headers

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
        head = self._head(method, url, headers, size)
        connection = self._pool.take() or Connection(await self._connector.connect(), self._pool)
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

    def close(self) -> None:
        self._pool.close()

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
    def _pool(self) -> Pool:
        """It is made at its first use, since it needs a running loop."""
        return Pool(self._keep_alive_s)
