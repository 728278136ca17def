"""Reads from an upstream on the proxy's own behalf: a batch's state, its results, or its file of requests."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import closing
from dataclasses import dataclass

from yarl import URL

from metering.proxy.client_response import BadGateway
from metering.upstreams.answer import UpstreamAnswer
from metering.upstreams.headers import Incoming
from metering.upstreams.target import Target
from metering.upstreams.transport import TRANSPORT_ERRORS

_LONGEST_SILENCE_S = 60
_PIECE_BYTES = 64 * 1024
_VERSION_HEADERS = (b"anthropic-version", b"anthropic-beta", b"api-revision")
_MAX_VERSION_CHARS = 1024


class Missing(BadGateway):
    """The upstream says that it has no such thing, or leaves out some of what it should have."""


def version_query(incoming: Incoming) -> str:
    pairs = (pair for pair in incoming.query.split("&") if pair.startswith("api-version="))
    return next(pairs, "")[:_MAX_VERSION_CHARS]


def version_headers(incoming: Incoming) -> dict[str, str]:
    given = ((name, value) for name, value in incoming.forwarded if name in _VERSION_HEADERS)
    return {name.decode(): value.decode("latin-1")[:_MAX_VERSION_CHARS] for name, value in given}


@dataclass(frozen=True, repr=False)
class Fetcher:
    target: Target
    key_header: str
    query: str
    headers: dict[str, str]
    secret: str | None
    """The caller's own key, for an upstream that forwards it."""

    async def pieces(self, address: str) -> AsyncGenerator[bytes, None]:
        """The body at a path and query. Raises `Missing`, or another refusal that quotes nothing of the upstream's."""
        timeout_s = min(self.target.settings.idle_timeout_s, _LONGEST_SILENCE_S)
        try:
            async with asyncio.timeout(timeout_s):
                answer = await self._get(address)
            with closing(answer):
                if answer.status != 200:
                    failure = Missing if answer.status in (404, 410) else BadGateway
                    raise failure(f"The upstream answered with a {answer.status}.")
                while True:
                    async with asyncio.timeout(timeout_s):
                        piece = await answer.read()
                    if not piece:
                        return
                    for at in range(0, len(piece), _PIECE_BYTES):
                        yield piece[at : at + _PIECE_BYTES]
        except TRANSPORT_ERRORS:
            raise BadGateway("The upstream could not be reached, fell silent or dropped the connection.") from None

    async def _get(self, address: str, moved_to: URL | None = None) -> UpstreamAnswer:
        path, _, query = address.partition("?")
        scope = {
            "method": "GET",
            "path": path,
            "query_string": "&".join(filter(None, (query, self.query))).encode("latin-1"),
            "headers": [(name.encode(), value.encode("latin-1")) for name, value in self.headers.items()],
        }
        incoming = Incoming(scope, b"")
        incoming.adopted_secret = self.secret
        request = self.target.outgoing(incoming, self.key_header, [], stream=False)
        request.url = moved_to or request.url
        answer = await self.target.send(request)
        location = dict(answer.headers).get(b"location")
        if moved_to or not (location and 300 <= answer.status < 400):
            return answer
        # Google serves a download from another path of its host. The key goes to no other host.
        answer.close()
        moved_to = request.url.join(URL(location.decode("latin-1")))
        if moved_to.origin() != request.url.origin():
            raise BadGateway("The upstream answered with a redirect to another host.")
        return await self._get(address, moved_to)
