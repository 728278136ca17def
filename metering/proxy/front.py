"""The ASGI application under /v1: everything that happens to a request before it is forwarded."""

import asyncio
import random
from collections.abc import Callable
from contextlib import nullcontext

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from metering import pricing
from metering.accounts.keys import Key
from metering.errors import Invalid, NotFound, Refusal, TooLarge, TooSlow, Unavailable
from metering.ledger.books import Ledger
from metering.ledger.journal import Journal
from metering.ledger.records import Record, Request
from metering.ledger.writer import Writer
from metering.meter import PROTOCOLS, BadCall, Call, Meter, Route, read_call, route_for
from metering.money import format_known
from metering.proxy import free
from metering.proxy.admission import Gate
from metering.proxy.caller import Caller
from metering.proxy.headers import Incoming, check_gemini_query
from metering.proxy.keys import Keys
from metering.proxy.permit import Permit
from metering.proxy.relay import Relay
from metering.proxy.replies import JSON, refuse, reply
from metering.proxy.settlement import Account
from metering.proxy.upstreams import Target, choose
from metering.times import now_ms

_FLUSH_TIMEOUT_S = 1


class Proxy:
    def __init__(
        self,
        ledger: Ledger,
        targets: list[Target],
        journal: Journal,
        writer: Writer,
        on_settled: Callable[[Record], None],
        on_refused: Callable[[Key | None, Refusal], None] | None = None,
    ) -> None:
        """`on_refused` hears of each request that is refused before it is forwarded, with its key if that is known."""
        self.open_requests = 0
        self.open_streams = 0
        self.unsettled = 0
        self.targets = targets
        self.keys = Keys(ledger.db)
        self.gate = Gate(ledger, journal.worker_id, self._flush)
        self._currency = ledger.currency
        self._limits = ledger.config.limits
        self._end_user_header = ledger.config.end_user_header.lower().encode()
        self._book = pricing.book_of(ledger.db)
        self._journal = journal
        self._writer = writer
        self._on_settled = on_settled
        self._on_refused = on_refused

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route = route_for(scope["path"]) if scope["method"] == "POST" else None
        self.open_requests += 1
        try:
            await self._handle(route, scope, receive, send)
        except Refusal as refusal:
            if self._on_refused:
                secrets = Incoming(scope["headers"], scope["query_string"], self._end_user_header).secrets
                self._on_refused(self.keys.named_by(secrets), refusal)
            await refuse(send, route.protocol if route else PROTOCOLS[_nearest_protocol(scope["path"])], refusal)
        except ClientDisconnect:
            pass
        finally:
            self.open_requests -= 1

    async def _handle(self, route: Route | None, scope: Scope, receive: Receive, send: Send) -> None:
        path, caller = scope["path"], scope["state"]["caller"]
        if route is None and (scope["method"], path) != ("GET", "/v1/models"):
            raise NotFound(
                f"{scope['method']} {path[:200]!a} is not a route that this proxy can meter. The base URL ends in "
                "/v1 for OpenAI's clients, and has no path for Anthropic's and Google's."
            )
        if self.open_requests > self._limits.open_requests:
            message = f"This worker has {self._limits.open_requests:,} requests open (limits.open_requests)."
            raise Unavailable(message, "too_many_open_requests", retry_after_s=1)
        incoming = Incoming(scope["headers"], scope["query_string"], self._end_user_header)
        key, callers_secret = self.keys.known(incoming.secrets) or await self.keys.look_up(incoming.secrets)
        if route is None:
            return await reply(send, 200, [JSON], await free.list_models(self.targets, key, callers_secret, incoming))

        if incoming.query and route.protocol.name == "gemini":
            check_gemini_query(incoming.query)
        try:
            call = read_call(route, await self._read_body(caller, receive, incoming.content_length))
        except BadCall as bad:
            raise Invalid(bad.message, bad.code) from None
        target = choose(self.targets, key, call.model)
        secret = target.secret_for(key, callers_secret)
        headers = target.headers(incoming, route.protocol.key_header, secret, stream=call.stream)
        if not route.metered:
            return await reply(
                send, *await free.fetch(target, "POST", path, incoming.query, headers, call.body, secret)
            )

        asking = call.asking_for_usage() if target.settings.include_usage else None
        meter = Meter(call, target.counter, withhold_usage=asking is not None, max_event_bytes=self._limits.event_bytes)
        request = _describe(call, key, target, incoming)
        permit = await self._admit(key, request, call, target) if self.gate.limits(key) else None
        if caller.has_left:
            if permit:
                permit.abandon()
            raise ClientDisconnect
        account = self._open(request, meter, permit)
        relay = Relay(account, target, secret, permit, self._limits, self._amount_of, caller, send)
        return await relay.run(
            target.send("POST", path, incoming.query, headers, asking or call.body, relay.note_connected)
        )

    async def _read_body(self, caller: Caller, receive: Receive, declared: int) -> bytes:
        limits, pieces, size = self._limits, [], 0
        try:
            async with nullcontext() if caller.has_sent_all else asyncio.timeout(limits.send_request_s):
                while max(declared, size) <= limits.body_bytes:
                    message = await receive()
                    if message["type"] == "http.disconnect":
                        raise ClientDisconnect
                    pieces.append(message["body"])
                    size += len(message["body"])
                    if not message["more_body"] and size <= limits.body_bytes:
                        return b"".join(pieces)
        except TimeoutError:
            raise TooSlow(
                f"The body took over {limits.send_request_s:g} s to arrive (limits.send_request_s)."
            ) from None
        raise TooLarge(f"The body is over {limits.body_bytes:,} bytes (limits.body_bytes).")

    async def _admit(self, key: Key, request: Request, call: Call, target: Target) -> Permit:
        self._journal.admitting[request.id] = request.started_at_ms
        try:
            return await self.gate.admit(key, request, call, target.counter)
        finally:
            del self._journal.admitting[request.id]

    def _open(self, request: Request, meter: Meter, permit: Permit | None) -> Account:
        try:
            self._journal.open(Record(request, request.started_at_ms))
        except Unavailable:
            if permit:
                permit.abandon()
            raise
        self.unsettled += 1
        self.open_streams += request.stream

        def on_settled(record: Record) -> None:
            self.unsettled -= 1
            self.open_streams -= request.stream
            if permit:
                permit.settled()
                self._writer.hurry()
            self._on_settled(record)

        return Account(request, meter, self._journal, on_settled)

    def _amount_of(self, record: Record) -> str | None:
        request, reading = record.request, record.reading
        assert reading is not None
        subject = pricing.Subject(
            request.customer_id,
            request.upstream,
            request.provider,
            request.model,
            reading.model or request.model,
            reading.service_tier,
            request.started_at_ms,
        )
        charge = pricing.rate(self._book.value, self._currency, subject, reading.usage, reading.reported_cost)
        return format_known(charge.amount_nanos)

    async def _flush(self) -> None:
        await asyncio.wait([asyncio.wrap_future(self._writer.flush())], timeout=_FLUSH_TIMEOUT_S)


def _describe(call: Call, key: Key, target: Target, incoming: Incoming) -> Request:
    started_at_ms = now_ms()
    return Request(
        # Ids that begin with the time keep the index on them growing at one end.
        id=f"req_{started_at_ms:011x}{random.getrandbits(64):016x}",
        started_at_ms=started_at_ms,
        key_id=key.id,
        customer_id=key.customer_id,
        upstream=target.name,
        provider=target.provider,
        protocol=call.route.protocol.name,
        model=call.model,
        stream=call.stream,
        tags=incoming.tags() | key.tags,
        end_user=incoming.end_user() or call.end_user,
    )


def _nearest_protocol(path: str) -> str:
    if path.startswith("/v1beta"):
        return "gemini"
    return "anthropic-messages" if path.startswith("/v1/messages") else "openai-chat"
