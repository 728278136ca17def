"""The one way to an upstream for whatever is metered: read, admit, open in the journal, relay."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager

import msgspec
from starlette.requests import ClientDisconnect

from metering import pricing
from metering.accounts.keys import Key
from metering.core.errors import Forbidden, Refusal, Unauthorized, Unavailable
from metering.core.money import format_known
from metering.core.times import now_ms
from metering.ledger.journal import Journal
from metering.ledger.posting import Ledger
from metering.ledger.records import Record, Request
from metering.ledger.settled_records import amount_of
from metering.ledger.writer import Writer
from metering.meter import Call, Meter, Usage
from metering.meter.counting.prompt_count import PromptCount
from metering.meter.media_meter import MediaMeter
from metering.meter.objects.made import MADE_BY_PROTOCOL
from metering.meter.objects.references import may_name_objects
from metering.meter.request.search import BILLED_TOOLS, NO_TOOLS, TOOLS_WITH_MODELS, lists_models
from metering.proxy.authentication import Keys
from metering.proxy.bodies import SMALL_BYTES
from metering.proxy.client_response import Downstream
from metering.proxy.context import Context
from metering.proxy.deferred.handover import hand_over_background
from metering.proxy.deferred.poller import Poller
from metering.proxy.disconnects import Caller
from metering.proxy.hold import Hold
from metering.proxy.limiter import Limiter, Quoting
from metering.proxy.max_tokens import with_max_tokens, with_nested_max_tokens
from metering.proxy.objects.calls import check_references, watch_answer
from metering.proxy.objects.owners import Owners
from metering.proxy.offload import Offloader
from metering.proxy.quotes import UNCAPPED_TOKENS
from metering.proxy.relay import Relay
from metering.proxy.settlement import Settlement
from metering.proxy.spool import Spools
from metering.upstreams.headers import Incoming
from metering.upstreams.target import Target, check_allowed, choose, choose_without_model, usable_by

_FLUSH_TIMEOUT_S = 1

Read = Callable[[Context], Awaitable[tuple[Call, Target]]]


class Admitted(msgspec.Struct, frozen=True):
    call: Call
    """With any maximum that was written into it."""
    hold: Hold | None
    prompt: PromptCount | None
    written_maximum: int | None


class Forwarder:
    def __init__(
        self,
        ledger: Ledger,
        targets: list[Target],
        journal: Journal,
        writer: Writer,
        on_settled: Callable[[Record], None],
    ) -> None:
        self.open_streams = 0
        self.unsettled = 0
        self.targets = targets
        self.keys = Keys(ledger)
        self.offloader = Offloader()
        self.limiter = Limiter(ledger, journal.worker_id, self.flush, self.offloader)
        self.objects = Owners(ledger.db, journal, self.offloader)
        self.poller = Poller(ledger, targets, journal, self.objects, self.flush, on_settled)
        self.limits = ledger.config.limits
        self.spools = Spools(ledger.config)
        self._currency = ledger.currency
        self._book = pricing.book_of(ledger.db)
        self._journal = journal
        self._writer = writer
        self._on_settled = on_settled

    async def forward(self, context: Context) -> None:
        await (await self.prepare(context)).run()

    async def prepare(self, context: Context, read: Read | None = None) -> Relay:
        """The checks go from cheap to costly, and stop if the caller leaves. The relay must then be run."""
        key, caller, read = context.key, context.caller, read or self.read
        if self.limiter.is_limited(key):
            async with caller.while_present(), self.limiter.check_rate_limits(key):
                return await self._prepare(context, read, is_limited=True)
        if context.is_small:  # This is too quick to be worth cancelling.
            return await self._prepare(context, read, is_limited=False)
        async with caller.while_present():
            return await self._prepare(context, read, is_limited=False)

    async def read(self, context: Context, body: bytes | None = None) -> tuple[Call, Target]:
        """`body` stands in for the caller's, if that is not JSON."""
        body = body or await context.body.receive(context.caller, context.receive, context.incoming.content_length)
        call, target = await self.offloader.read(context.key.id, context.route, body), None
        if call.route.protocol.default_model and not (call.route.model or "model" in call.layout.spans):
            target = choose_without_model(self.targets, context.key, call.route, context.incoming)
        call, target = await self.check(context.key, call, target)
        scanned = body, call.route.protocol.name, call.layout.spans.get("messages")
        may_name = len(body) > SMALL_BYTES or may_name_objects(*scanned)
        if may_name and (references := await self.offloader.references(context.key.id, *scanned)):
            call = await check_references(self.objects, context, call, target, references)
        return call, target

    async def check(self, key: Key, call: Call, target: Target | None = None) -> tuple[Call, Target]:
        """Checks every model that the call names against the key, and chooses the upstream unless it is given."""
        customer = key.customer_limits
        if self.limiter.has_spending_limit(key):
            call = await self.offloader.search(key.id, call, BILLED_TOOLS)
        elif key.models or key.max_output_tokens or (customer and (customer.models or customer.max_output_tokens)):
            call = await self.offloader.search(key.id, call, TOOLS_WITH_MODELS)
        elif lists_models(call):
            call = await self.offloader.search(key.id, call, NO_TOOLS)
        if self.keys.is_revoked(key.id):
            raise Unauthorized("This API key is revoked.")
        if target:
            check_allowed(key, call.model)
        else:
            target = choose(self.targets, key, call.model)
        if call.model in target.settings.deployments:
            call = msgspec.structs.replace(call, model=target.settings.deployments[call.model])
        if call.named_models:
            check_named_models(key, call)
        if target.reaches_buckets:
            await self.offloader.check_buckets(key.id, call.body, target.settings.buckets)
        return call, target

    async def admit(
        self,
        key: Key,
        request: Request,
        call: Call,
        target: Target,
        incoming: Incoming,
        exhausted: Refusal | None = None,
    ) -> Admitted:
        """Writes in any maximum, and takes a hold if any limit applies to the request."""
        hold = prompt = None
        asked_maximum = call.max_output_tokens
        # The key may have been given a limit while its body was arriving.
        is_limited = self.limiter.is_limited(key) and self.limiter.applies_to(key, request)
        limit = key.lowest("max_output_tokens")
        if limit or (is_limited and self.limiter.spends(request)):
            call = with_max_tokens(call, limit, target)
            if call.named_models:
                call = with_nested_max_tokens(call, limit, limit)
        if is_limited:
            self._journal.admitting[request.id] = request.started_at_ms
            try:
                hold, prompt = await self.limiter.admit(key, request, call, target.counter, incoming.tier(), exhausted)
            finally:
                del self._journal.admitting[request.id]
            if hold.max_output_tokens:
                call = with_max_tokens(call, hold.max_output_tokens, target)
            if hold.caps_named_models:
                call = with_nested_max_tokens(call, None, UNCAPPED_TOKENS)
        written_maximum = None if call.max_output_tokens == asked_maximum else call.max_output_tokens
        if call.named_models and not written_maximum:
            written_maximum = max(model.written_maximum for model in call.named_models) or None
        return Admitted(call, hold, prompt, written_maximum)

    async def hold(self, key: Key, request: Request, quoting: Quoting) -> Hold | None:
        """In place of `admit`, for a request that works out its own cost and gets no maximum."""
        if not self.limiter.applies_to(key, request):
            return None
        self._journal.admitting[request.id] = request.started_at_ms
        try:
            return await self.limiter.admit_quoted(key, request, quoting)
        finally:
            del self._journal.admitting[request.id]

    def admit_free(self, key: Key) -> AbstractAsyncContextManager[None]:
        """For a call that writes no entry. Inside the block it counts against the key's rate and concurrency limits."""
        return self.limiter.admit_free(key, describe_unread(key))

    def open(self, request: Request, meter: Meter, hold: Hold | None, caller: Caller) -> Settlement:
        """Records the request in the journal. If that fails, the hold is given back."""
        try:
            if caller.has_left:
                raise ClientDisconnect
            self._journal.open(Record(request, request.started_at_ms))
        except (ClientDisconnect, Unavailable):
            if hold:
                hold.abandon()
            raise
        self.unsettled += 1
        self.open_streams += request.stream
        if request.protocol in MADE_BY_PROTOCOL or meter.call.route.objects:
            watch_answer(self.objects, request, meter)

        def on_settled(record: Record) -> None:
            self.unsettled -= 1
            self.open_streams -= request.stream
            if hold:
                usage = record.reading.usage if record.reading else Usage()
                hold.settled(usage.input_tokens + usage.output_tokens)
                self._writer.hurry()
            if record.reading:  # Deferred work is counted when it is charged.
                asyncio.get_running_loop().call_soon(self._on_settled, record)  # The client need not wait for it.

        return Settlement(request, meter, self.offloader, self._journal, on_settled)

    async def _prepare(self, context: Context, read: Read, *, is_limited: bool) -> Relay:
        key, incoming = context.key, context.incoming
        exhausted = None
        if is_limited and not context.is_small:
            providers = [target.provider for target in usable_by(key, self.targets)]
            exhausted = await self.limiter.precheck(key, describe_unread(key, incoming), providers)
        call, target = await read(context)
        request = describe(call, key, target, incoming)
        admitted = await self.admit(key, request, call, target, incoming, exhausted)
        relay = self.relay(context, request, admitted, target)
        if call.background:
            hand_over_background(self.poller, context, relay)
        return relay

    def relay(self, context: Context, request: Request, admitted: Admitted, target: Target) -> Relay:
        """Opens an admitted request. Run the relay next."""
        call, hold, incoming = admitted.call, admitted.hold, context.incoming
        adds_usage = target.settings.include_usage and call.usage_edit is not None
        meter_type = MediaMeter if call.media else Meter
        meter = meter_type(call, target.counter, withhold_usage=adds_usage, max_event_bytes=self.limits.event_bytes)
        if admitted.prompt:
            meter.set_prompt_count(admitted.prompt)
        context.body.unsent = call.pieces(ask_for_usage=adds_usage)
        return Relay(
            target=target,
            outgoing=target.outgoing(incoming, call.route.protocol.key_header, context.body.unsent, stream=call.stream),
            body=context.body,
            settlement=self.open(request, meter, hold, context.caller),
            hold=hold,
            reports_usage=adds_usage or call.usage_edit is None,
            caller=context.caller,
            client=Downstream(context.send, context.caller, meter, request.id, admitted.written_maximum),
            limits=self.limits,
            amount_of=self._amount_of,
            is_revoked=self.keys.is_revoked,
        )

    def _amount_of(self, record: Record) -> str | None:
        return format_known(amount_of(self._book.value, self._currency, record))

    async def flush(self) -> None:
        """Waits, for a short time, until the database has what is in the journal."""
        await asyncio.wait([asyncio.wrap_future(self._writer.flush())], timeout=_FLUSH_TIMEOUT_S)


def check_named_models(key: Key, call: Call) -> None:
    for model in call.named_models:
        if model.name != "" and (who := key.who_forbids_model(model.name)):
            message = f'{who} may not use the model "{model.name}", which "{model.field}" names.'
            if model.name is None:
                message = f'{who} may use only some models, but "{model.field}" lets the provider choose. Name each.'
            raise Forbidden(message, "model_not_allowed")


def describe(call: Call, key: Key, target: Target, incoming: Incoming) -> Request:
    started_at_ms = now_ms()
    return Request(
        id=_new_id(started_at_ms),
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
        region=target.region_for(call.model, call.route.parts.get("location")),
    )


def describe_unread(key: Key, incoming: Incoming | None = None) -> Request:
    """All that is known of a request before its body is read."""
    at_ms = now_ms()
    tags, end_user = (incoming.tags() | key.tags, incoming.end_user()) if incoming else ({}, None)
    return Request(_new_id(at_ms), at_ms, key.id, key.customer_id, "", None, "", "", False, tags, end_user)


def _new_id(at_ms: int) -> str:
    """Ids that begin with the time keep the index on them growing at one end."""
    return f"req_{at_ms:011x}{random.getrandbits(64):016x}"
