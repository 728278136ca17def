"""One forwarded request, from the call to the upstream to the client's last byte.

The exchange runs inside one `asyncio.timeout`. Whatever wants it to stop early (the client leaving, a silent upstream)
records why and moves that deadline, so every way out arrives at the same lines in `run`: close, settle, answer.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable

import msgspec
from starlette.types import Send

from metering.config import Limits
from metering.errors import OverBudget, Refusal, Unavailable
from metering.ledger.entries import Outcome
from metering.ledger.records import Record
from metering.meter import PROTOCOLS, EventTooLarge, Reading
from metering.proxy.caller import Caller
from metering.proxy.permit import Permit
from metering.proxy.replies import BadGateway, GatewayTimeout, refuse, reply
from metering.proxy.settlement import Account
from metering.proxy.transport import BROKEN, Answer
from metering.proxy.upstreams import Target, blanked

log = logging.getLogger(__name__)

PROGRESS_EVERY_S = 1
READ_ON_S = 2
"""How long an upstream gets, once the answer is over, to send the usage and close."""


class Ending(msgspec.Struct, frozen=True):
    outcome: Outcome
    error: Refusal | None = None


_COMPLETED = Ending("completed")
_CLIENT_LEFT = Ending("client_disconnected")
_UPSTREAM_SAID_SO = Ending("upstream_error")


class Relay:
    def __init__(
        self,
        account: Account,
        target: Target,
        secret: str | None,
        permit: Permit | None,
        limits: Limits,
        amount_of: Callable[[Record], str | None],
        caller: Caller,
        send: Send,
    ) -> None:
        self._account = account
        self._meter = account.meter
        self._target = target
        self._secret = secret
        self._permit = permit
        self._limits = limits
        self._amount_of = amount_of
        self._caller = caller
        self._send = send
        self._loop = asyncio.get_running_loop()
        self._id_header = (b"x-metering-request-id", account.request.id.encode())
        self._deadline: asyncio.Timeout | None = None
        self._ending: Ending | None = None
        self._answer: Answer | None = None
        self._connected = self._streaming = False
        self._last_bytes = b""
        self._left: Ending | None = None
        """Set when the client leaves, to what the outcome is then."""
        self._pieces = 0
        self._waiting_for_upstream = True
        self._pieces_at_tick = self._pieces_at_progress = -1
        self._heard_at = self._started_at = self._loop.time()

    async def run(self, call_upstream: Awaitable[Answer]) -> None:
        self._caller.on_leaving = self._note_leaving
        self._timer = self._loop.call_later(min(PROGRESS_EVERY_S, self._target.settings.idle_timeout_s), self._tick)
        ending = await self._exchange(call_upstream)
        self._deadline = None
        self._timer.cancel()
        if self._answer:
            self._answer.close()
        await self._settle(ending)
        self._caller.on_leaving = None
        if not self._left:
            await self._send_the_rest(ending)

    async def _exchange(self, call_upstream: Awaitable[Answer]) -> Ending:
        try:
            async with asyncio.timeout(None) as self._deadline:
                answer = self._answer = await call_upstream
                self._account.status = answer.status
                self._pieces += 1
                self._streaming = self._meter.begin(answer.status, answer.content_type)
                return await (self._relay_stream(answer) if self._streaming else self._read_plain(answer))
        except asyncio.CancelledError:
            # The server cancels what is still running when its grace time is over, and then waits for us to settle.
            _uncancel()
            return Ending("interrupted", Unavailable("The proxy is shutting down. Try again.", "interrupted"))
        except EventTooLarge:
            message = f"The upstream sent an event of over {self._limits.event_bytes:,} bytes (limits.event_bytes)."
            return Ending("upstream_error", BadGateway(message, "event_too_large"))
        except BROKEN as error:
            if self._ending:  # The deadline's TimeoutError is an OSError.
                return self._ending
            what = "dropped the connection" if self._connected else "could not be reached"
            self._target.warn(f"{what} ({type(error.__cause__ or error).__name__}).")
            return Ending("upstream_error", BadGateway(f"The upstream {what}."))
        except Exception:
            log.exception("The relay of %s failed.", self._account.request.id)
            return Ending("upstream_error", BadGateway("The proxy could not relay the upstream's answer."))

    def note_connected(self) -> None:
        self._connected = True

    async def _relay_stream(self, answer: Answer) -> Ending:
        meter, send, permit, account = self._meter, self._send, self._permit, self._account
        read = self._within_the_hold(answer, permit) if permit else answer.read
        headers = [*answer.headers, self._id_header, (b"x-accel-buffering", b"no")]
        await send({"type": "http.response.start", "status": answer.status, "headers": headers})
        message = {"type": "http.response.body", "body": b"", "more_body": True}
        while True:
            self._waiting_for_upstream = True
            try:
                piece = await read()
            except BROKEN:
                self._last_bytes = meter.feed(answer.unread())
                raise
            if not piece:
                break
            self._waiting_for_upstream = False
            self._pieces += 1
            # Kept on `self` until it is sent, so that the client gets it even if the exchange stops at an await.
            self._last_bytes = meter.feed(piece)
            if account.first_token_ms is None and meter.produced:
                account.note_first_token()
            if meter.finished or meter.done or meter.failed:
                await self._near_the_end()
            elif permit and meter.output_ceiling() > permit.mark and not await self._extend(permit):
                return Ending("budget_exhausted", OverBudget(permit.refusal))
            if self._last_bytes:
                message["body"] = self._last_bytes
                await send(message)
                self._last_bytes = b""
        self._last_bytes = meter.end()
        if meter.finished or meter.done:
            return _COMPLETED
        return Ending("upstream_error", BadGateway("The upstream closed the stream before its end."))

    async def _near_the_end(self) -> None:
        """What a client takes for the end of its answer is in the journal before the client sees it."""
        meter = self._meter
        if meter.failed:
            self._last_bytes = blanked(self._last_bytes, self._secret)
        if meter.done:
            await self._account.settle(self._outcome(_COMPLETED))
        elif reading := meter.reported():
            self._account.note(reading)
        elif not PROTOCOLS[self._account.request.protocol].has_terminator:
            self._account.note(await self._account.count())

    def _within_the_hold(self, answer: Answer, permit: Permit) -> Callable[[], Awaitable[bytes]]:
        """One read can bring hundreds of events. Slices stop at the mark: the ceiling needs 3 bytes for each token."""
        rest = b""

        async def read_slice() -> bytes:
            nonlocal rest
            piece = rest or await answer.read()
            room = max(64, 3 * (permit.mark - self._meter.output_ceiling()))
            rest = piece[room:]
            return piece[:room]

        return read_slice

    async def _extend(self, permit: Permit) -> bool:
        if await permit.extend(self._meter.output_ceiling()):
            return True
        # The ceiling errs on the high side, so a stream is cut only on an exact count.
        reading = await self._account.count()
        return await permit.extend(reading.usage.output_tokens)

    async def _read_plain(self, answer: Answer) -> Ending:
        pieces, size = [], 0
        while piece := await answer.read():
            self._pieces += 1
            pieces.append(piece)
            size += len(piece)
            if size > self._limits.answer_bytes:
                message = f"The upstream's answer is over {self._limits.answer_bytes:,} bytes (limits.answer_bytes)."
                return Ending("upstream_error", BadGateway(message, "answer_too_large"))
        body = self._last_bytes = b"".join(pieces)
        self._meter.feed(body)
        if answer.status < 300 and not self._meter.failed:
            self._account.note_first_token()
            return _COMPLETED
        self._last_bytes = blanked(body, self._secret)
        answer.headers = [(name, blanked(value, self._secret)) for name, value in answer.headers]
        settings = self._target.settings
        if 300 <= answer.status < 400:
            self._target.warn("answers with a redirect, which is not followed. Check its base_url.")
        if answer.status in (400, 422) and settings.include_usage and b"stream_options" in body:
            self._target.warn("refuses stream_options. Set include_usage = false for it, and tokens are counted here.")
        return _UPSTREAM_SAID_SO

    def _note_leaving(self) -> None:
        streamed = self._streaming or (self._answer is None and self._account.request.stream)
        if self._streaming and (self._meter.finished or self._meter.done):
            self._left = _COMPLETED
            if self._target.settings.on_disconnect == "cancel":
                self._stop(_COMPLETED, READ_ON_S)
            return
        self._left = _CLIENT_LEFT
        if streamed and self._target.settings.on_disconnect == "cancel":
            self._stop(_CLIENT_LEFT)

    def _tick(self) -> None:
        now, pieces = self._loop.time(), self._pieces
        if pieces != self._pieces_at_tick or not self._waiting_for_upstream:
            self._heard_at = now if pieces else self._started_at
            self._pieces_at_tick = pieces
        patience_s = READ_ON_S if self._meter.done or self._meter.failed else self._target.settings.idle_timeout_s
        if now - self._heard_at >= patience_s - 0.01:
            self._stop(Ending("upstream_error", GatewayTimeout(f"The upstream sent nothing for {patience_s:g} s.")))
            return
        # Until the headers come, only the prompt can be counted, and only once the upstream may have it.
        unchanged = pieces == self._pieces_at_progress or self._account.settled or not self._connected
        if not unchanged and now - self._started_at >= PROGRESS_EVERY_S - 0.01 and self._account.note_progress():
            self._pieces_at_progress = pieces
        self._timer = self._loop.call_later(min(PROGRESS_EVERY_S, patience_s / 4), self._tick)

    def _stop(self, ending: Ending, after_s: float = 0) -> None:
        if self._deadline and not self._deadline.expired():
            self._ending = ending
            self._deadline.reschedule(self._loop.time() + after_s)

    def _outcome(self, ending: Ending) -> Outcome:
        if self._meter.failed or (self._answer and self._answer.status >= 300):
            return "upstream_error"
        if self._left and ending.outcome in ("completed", "upstream_error"):
            return self._left.outcome
        return "completed" if self._streaming and self._meter.done else ending.outcome

    async def _settle(self, ending: Ending) -> None:
        reading = None
        if not self._connected:
            reading = Reading()
        elif ending.outcome == "upstream_error" and ending.error and not self._streaming:
            reading = self._meter.reported() or Reading(flags=("usage_unknown",))
        if reading and ending.error and ending.outcome == "upstream_error":
            self._account.status = ending.error.status
        while self._account.settled is None:
            try:
                await self._account.settle(self._outcome(ending), reading)
            except asyncio.CancelledError:
                _uncancel()

    async def _send_the_rest(self, ending: Ending) -> None:
        if self._streaming:
            last_bytes = self._last_bytes
            if ending.error and not (self._meter.done or self._meter.failed):
                last_bytes += self._meter.error_event(ending.error.code, ending.error.message)
            await self._send({"type": "http.response.body", "body": last_bytes})
        elif ending.error:
            await refuse(self._send, PROTOCOLS[self._account.request.protocol], ending.error, self._id_header)
        else:
            assert self._answer and self._account.settled
            headers = [*self._answer.headers, self._id_header]
            if ending is _COMPLETED and (amount := self._amount_of(self._account.settled)):
                headers.append((b"x-metering-amount", amount.encode()))
            await reply(self._send, self._answer.status, headers, self._last_bytes)


def _uncancel() -> None:
    task = asyncio.current_task()
    assert task is not None
    task.uncancel()
