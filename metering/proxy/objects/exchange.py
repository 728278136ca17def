"""One free call to an upstream about stored objects, and its answer's way to the caller."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote_plus

import msgspec

from metering.core.times import now_ms
from metering.ledger.records import StoredObject
from metering.meter import EventTooLarge
from metering.meter.framing.sse import SseFramer
from metering.meter.objects.access import Objects
from metering.meter.objects.ids import Reference
from metering.meter.objects.made import Finder, Found
from metering.proxy.client_response import BadGateway, GatewayTimeout, reply
from metering.proxy.context import Context
from metering.proxy.forwarder import Forwarder
from metering.upstreams.answer import UpstreamAnswer
from metering.upstreams.headers import Headers
from metering.upstreams.sign_in import Outgoing
from metering.upstreams.target import Target
from metering.upstreams.transport import TRANSPORT_ERRORS


class Whole(msgspec.Struct):
    """An answer that has been read to its end."""

    status: int
    headers: Headers
    body: bytes

    @property
    def is_success(self) -> bool:
        return self.status < 300


@dataclass(repr=False, eq=False)
class Exchange:
    forwarder: Forwarder
    context: Context
    target: Target
    named: StoredObject | None = None
    """The object in the path."""
    references: Iterable[Reference] = ()
    """Those in the body and the query."""
    summary: dict[str, Any] | None = None
    """Of the file that was uploaded."""
    _has_made: bool = field(default=False, init=False)

    @property
    def objects(self) -> Objects:
        assert self.context.route.objects is not None
        return self.context.route.objects

    def outgoing(self, body: bytes = b"", *, query: str | None = None, stream: bool = False) -> Outgoing:
        """The caller's request, with another query if that is given."""
        incoming = self.context.incoming
        request = self.target.outgoing(incoming, self.context.route.protocol.key_header, [body], stream=stream)
        if query is not None:
            request.url = self.target.url(incoming.path, query)
        return request

    def finder(self, about: StoredObject | None) -> Finder:
        """Gives the caller what an answer makes. A file that a batch wrote remembers the batch."""
        summary = {"batch": about.id} if about and about.kind == "batch" else self.summary

        def record(found: list[Found]) -> None:
            self.record([self.owned(kind, object_id, summary) for kind, object_id in found])

        return Finder(self.objects.makes, self.references, record)

    async def describe(self, about: StoredObject | None, body: bytes) -> bytes:
        """What the caller gets of a successful answer, or of one item of a list."""
        if self.objects.makes:
            self.finder(about)(body)
        if about:
            for hook in self.forwarder.objects.hooks.on_answer:
                body = await hook(self.context, about, body)
        return body

    def owned(self, kind: str, object_id: str, summary: dict[str, Any] | None = None) -> StoredObject:
        key = self.context.key
        return StoredObject(kind, object_id, self.target.name, key.customer_id, key.id, now_ms(), summary)

    def record(self, objects: list[StoredObject]) -> None:
        self._has_made |= self.forwarder.objects.record(objects)

    async def fetch(self, request: Outgoing) -> Whole:
        with closing(await self.send(request)) as answer:
            return await self.read_whole(request, answer)

    async def send(self, request: Outgoing) -> UpstreamAnswer:
        async with self._from_upstream() as deadline:
            if request.upload:
                pieces = self._postponing(deadline, request.upload.pieces)
                request.upload = msgspec.structs.replace(request.upload, pieces=pieces)
            return await self.target.send(request)

    async def read_whole(self, request: Outgoing, answer: UpstreamAnswer) -> Whole:
        pieces, size, most = [], 0, self.forwarder.limits.answer_bytes
        while piece := await self._read(answer):
            pieces.append(piece)
            if (size := size + len(piece)) > most:
                message = f"The upstream's answer is over {most:,} bytes (limits.answer_bytes)."
                raise BadGateway(message, "answer_too_large")
        body = b"".join(pieces)
        headers = request.redact_headers(answer.headers)
        return Whole(answer.status, headers, body if answer.status < 300 else request.redact(body))

    async def reply(self, answer: Whole) -> None:
        if self._has_made:
            # The caller's next request may be for a list, on another replica, and lists wait for nothing.
            await self.forwarder.flush()
        await reply(self.context.send, answer.status, answer.headers, answer.body)

    async def relay_bytes(self, answer: UpstreamAnswer) -> None:
        """If it fails, the answer is left unfinished, so that no client takes part of a file for the whole."""
        await self._begin(answer)
        while piece := await self._read(answer):
            await self._send(piece)
        await self._send(b"", more=False)

    async def relay_events(self, answer: UpstreamAnswer) -> None:
        """A stream that was charged when it was first asked for. Only whole events are sent, so an error can follow."""
        framer, finder = SseFramer(self.forwarder.limits.event_bytes), self.finder(self.named)
        await self._begin(answer)
        more = True
        while more:
            more = bool(piece := await self._read(answer))
            try:
                events, payloads = framer.feed(piece) if more else framer.end()
            except EventTooLarge as error:
                raise BadGateway(str(error), "event_too_large") from None
            for payload in payloads:
                finder(payload)
            if events or not more:
                await self._send(events, more)

    async def _begin(self, answer: UpstreamAnswer) -> None:
        headers = [*answer.headers, (b"x-accel-buffering", b"no")]
        await self.context.send({"type": "http.response.start", "status": answer.status, "headers": headers})

    async def _send(self, data: bytes, more: bool = True) -> None:
        await self.context.send({"type": "http.response.body", "body": data, "more_body": more})

    async def _read(self, answer: UpstreamAnswer) -> bytes:
        async with self._from_upstream():
            piece = await answer.read()
        await asyncio.sleep(0)  # Neither a read nor a send yields while both sides keep up.
        return piece

    @asynccontextmanager
    async def _from_upstream(self) -> AsyncIterator[asyncio.Timeout]:
        timeout_s = self.target.settings.idle_timeout_s
        try:
            async with asyncio.timeout(timeout_s) as deadline:
                yield deadline
        except TRANSPORT_ERRORS:
            if deadline.expired():
                raise GatewayTimeout(f"The upstream sent nothing for {timeout_s:g} s.") from None
            raise BadGateway("The upstream could not be reached, or dropped the connection.") from None

    async def _postponing(self, deadline: asyncio.Timeout, pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """An upstream that takes an upload is not idle."""
        async for piece in pieces:
            with suppress(RuntimeError):  # The upstream has answered already, or the time is up.
                deadline.reschedule(asyncio.get_running_loop().time() + self.target.settings.idle_timeout_s)
            yield piece


def parameters_of(query: str) -> list[tuple[str, str, str]]:
    """Each parameter's name, its value, and both as they were written."""
    pairs = ((*pair.partition("=")[::2], pair) for pair in query.split("&") if pair)
    return [(unquote_plus(name), unquote_plus(value), pair) for name, value, pair in pairs]
