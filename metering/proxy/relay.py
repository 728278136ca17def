"""One forwarded request, from the call to the upstream to the client's last byte.

The exchange runs inside one `asyncio.timeout`. Whatever wants it to stop early (the client leaving, a silent upstream)
records why and moves that deadline, so every way out arrives at the same lines in `run`: close, settle, answer.
"""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from metering.core.config import Limits
from metering.core.errors import OverBudget, Refusal, Unauthorized, Unavailable
from metering.ledger.entries import Outcome
from metering.ledger.records import Record
from metering.meter import EventTooLarge, Reading
from metering.meter.framing.framer import BadEvent
from metering.proxy.bodies import Body
from metering.proxy.client_response import BadGateway, Downstream, GatewayTimeout
from metering.proxy.disconnects import Caller
from metering.proxy.hold import Hold
from metering.proxy.large_answers import LARGE_BYTES, abridged
from metering.proxy.settlement import Settlement
from metering.upstreams.answer import UpstreamAnswer
from metering.upstreams.sign_in import Outgoing, SignInFailed
from metering.upstreams.target import Target
from metering.upstreams.transport import TRANSPORT_ERRORS
from metering.usage.readings import with_output_at_most

log = logging.getLogger(__name__)

PROGRESS_EVERY_S = 1
FINAL_USAGE_S = 2
"""How long an upstream gets, once the answer is over, to send the usage and close."""


class Ending(msgspec.Struct, frozen=True):
    outcome: Outcome
    error: Refusal | None = None


_COMPLETED = Ending("completed")
_CLIENT_LEFT = Ending("client_disconnected")
_UPSTREAM_ERROR = Ending("upstream_error")
_REVOKED = Ending("interrupted")


@dataclass(repr=False, eq=False)
class Relay:
    """Forwards a request that has been admitted and is in the journal."""

    target: Target
    outgoing: Outgoing
    body: Body
    settlement: Settlement
    hold: Hold | None
    reports_usage: bool
    """Whether the upstream will end its stream with the usage, as far as the request decides that."""
    caller: Caller
    client: Downstream
    limits: Limits
    amount_of: Callable[[Record], str | None]
    is_revoked: Callable[[str], bool]

    def __post_init__(self) -> None:
        self._meter = self.settlement.meter
        self._loop = asyncio.get_running_loop()
        self._deadline: asyncio.Timeout | None = None
        self._ending: Ending | None = None
        self._answer: UpstreamAnswer | None = None
        self._connected = self._streaming = False
        self._last_bytes = self._unmetered = b""
        self._large_answer: list[bytes] | None = None
        self._client_ending: Ending | None = None
        """The outcome to record, once the client has left or its key has been revoked."""
        self._revocation_error: asyncio.Future[None] | None = None
        self._pieces = 0
        self._waiting_for_upstream = True
        self._pieces_at_tick = self._pieces_at_progress = -1
        self._last_piece_at = self._started_at = self._loop.time()

    async def run(self) -> None:
        self.caller.on_leaving = self._note_leaving
        self._timer = self._loop.call_later(min(PROGRESS_EVERY_S, self.target.settings.idle_timeout_s), self._tick)
        ending = await self._exchange()
        self._deadline = None
        self._timer.cancel()
        if self._answer:
            self._answer.close()
        await self._settle(ending)
        self.caller.on_leaving = None
        self.body.release()
        if self._revocation_error:
            await self._revocation_error
        elif not self._client_ending:
            await self._finish_response(ending)

    async def _exchange(self) -> Ending:
        try:
            async with asyncio.timeout(None) as self._deadline:
                answer = self._answer = await self.target.send(self.outgoing, self._note_connected)
                self.settlement.status = answer.status
                self._pieces += 1
                self._streaming = self._meter.begin(answer.status, answer.content_type, answer.headers)
                return await (self._relay_stream(answer) if self._streaming else self._read_plain(answer))
        except asyncio.CancelledError:
            # The server cancels what is still running when its grace time is over, and then waits for us to settle.
            _uncancel()
            return Ending("interrupted", Unavailable("The proxy is shutting down. Try again.", "interrupted"))
        except SignInFailed as failure:
            return Ending("upstream_error", failure)
        except BadEvent as bad:
            self._last_bytes = bad.whole
            if not isinstance(bad, EventTooLarge):
                return Ending("upstream_error", BadGateway(str(bad), "malformed_event"))
            message = f"The upstream sent an event of over {self.limits.event_bytes:,} bytes (limits.event_bytes)."
            return Ending("upstream_error", BadGateway(message, "event_too_large"))
        except TRANSPORT_ERRORS as error:
            if self._ending:  # The deadline's TimeoutError is an OSError.
                return self._ending
            what = "dropped the connection" if self._connected else "could not be reached"
            self.target.warn(f"{what} ({type(error).__name__}).")
            return Ending("upstream_error", BadGateway(f"The upstream {what}."))
        except Exception:
            log.exception("The relay of %s failed.", self.settlement.request.id)
            return Ending("upstream_error", BadGateway("The proxy could not relay the upstream's answer."))

    def _note_connected(self) -> None:
        self._connected = True

    async def _relay_stream(self, answer: UpstreamAnswer) -> Ending:
        """Most pieces need only `_relay_piece`. This does whatever has to be waited for."""
        client, meter, hold = self.client, self._meter, self.hold
        await client.begin(answer.status, answer.headers, is_stream=True)
        while True:
            self._waiting_for_upstream = not self._unmetered
            if self._unmetered:
                self._relay_piece(self._unmetered)
            elif not await answer.pass_to(self._relay_piece):
                break
            self._waiting_for_upstream = False
            if meter.is_ending:
                await self._journal_before_end()
            elif hold and meter.output_ceiling() > hold.extend_at and not await self._extend(hold):
                return await self._cut(hold)
            if self._last_bytes:
                await client.send({"type": "http.response.body", "body": self._last_bytes, "more_body": True})
                self._last_bytes = b""
        self._last_bytes = meter.end()
        if meter.finished or meter.done:
            return _COMPLETED
        return Ending("upstream_error", BadGateway("The upstream closed the stream before its end."))

    def _relay_piece(self, piece: bytes) -> bool:
        """Meters a piece and sends its whole events. False if they must wait for the journal, a hold or the client."""
        meter, hold = self._meter, self.hold
        if hold:
            # One read can bring hundreds of events, so it is metered in slices too short to pass the hold.
            # `output_ceiling` counts at most one token for every 3 bytes.
            room = max(64, 3 * (hold.extend_at - meter.output_ceiling()))
            piece, self._unmetered = piece[:room], piece[room:]
        self._pieces += 1
        events = meter.feed(piece)
        if self.settlement.first_token_ms is None and meter.produced:
            self.settlement.note_first_token()
        must_wait = meter.is_ending or (hold and (self._unmetered or meter.output_ceiling() > hold.extend_at))
        if must_wait or (events and not self.client.send_now(events)):
            # Kept on `self` until they are sent, so that the client gets them even if the exchange stops at an await.
            self._last_bytes = events
            return False
        return True

    async def _journal_before_end(self) -> None:
        """Journals the usage before the client gets an event that it may take for the end of the answer."""
        meter = self._meter
        if meter.failed:
            self._last_bytes = self.outgoing.redact(self._last_bytes)
        if meter.done:
            await self.settlement.settle(self._outcome(_COMPLETED))
        elif reading := meter.reported():
            self.settlement.write_progress(reading)
        elif not meter.call.route.protocol.has_terminator:
            self.settlement.write_progress(await self.settlement.count())

    async def _extend(self, hold: Hold) -> bool:
        if await hold.extend(self._meter.output_ceiling()):
            return True
        # `output_ceiling` is a high estimate, so the tokens are counted exactly before the stream is cut.
        reading = await self.settlement.count()
        return await hold.extend(reading.usage.output_tokens)

    async def _cut(self, hold: Hold) -> Ending:
        """The event that passes the hold is neither sent nor charged."""
        self._last_bytes = b""
        assert self._answer is not None
        self._answer.close()
        reading = with_output_at_most(await self.settlement.count(), hold.covered_tokens)
        await self.settlement.settle("budget_exhausted", reading)
        return Ending("budget_exhausted", OverBudget(hold.refusal))

    async def _read_plain(self, answer: UpstreamAnswer) -> Ending:
        pieces: list[bytes] = []
        size, outgoing = 0, self.outgoing
        while piece := await answer.read():
            self._pieces += 1
            size += len(piece)
            if size > self.limits.answer_bytes:
                message = f"The upstream's answer is over {self.limits.answer_bytes:,} bytes (limits.answer_bytes)."
                return Ending("upstream_error", BadGateway(message, "answer_too_large"))
            if pieces or answer.status >= 300 or not piece.isspace():
                pieces.append(piece)
            else:
                await self._keep_alive(answer, piece)
        if size > LARGE_BYTES and self._can_abridge(answer):
            self._large_answer, body = pieces, await abridged(pieces)
        else:
            body = self._last_bytes = b"".join(pieces)
        self._meter.feed(body)
        if answer.status < 300 and not self._meter.failed:
            self.settlement.note_first_token()
            return _COMPLETED
        self._last_bytes = outgoing.redact(b"".join(pieces))
        self._large_answer = None
        answer.headers = outgoing.redact_headers(answer.headers)
        settings = self.target.settings
        if 300 <= answer.status < 400:
            self.target.warn("answers with a redirect, which is not followed. Check its base_url.")
        if answer.status in (400, 422) and settings.include_usage and b"stream_options" in body:
            self.target.warn("refuses stream_options. Set include_usage = false for it, and tokens are counted here.")
        return _UPSTREAM_ERROR

    def _can_abridge(self, answer: UpstreamAnswer) -> bool:
        return answer.status < 300 and self._meter.call.route.protocol.answers_in_base64

    async def _keep_alive(self, answer: UpstreamAnswer, spaces: bytes) -> None:
        """Some hosts send white space until a plain answer is ready, so that no proxy on the way times out."""
        self._waiting_for_upstream = False
        if not self.client.has_begun:
            headers = self.outgoing.redact_headers(answer.headers)
            await self.client.begin(answer.status, headers, is_stream=False)
        await self.client.send({"type": "http.response.body", "body": spaces, "more_body": True})
        self._waiting_for_upstream = True

    @property
    def _is_stream(self) -> bool:
        return self._streaming or (self._answer is None and self.settlement.request.stream)

    @property
    def _is_over(self) -> bool:
        return self._streaming and (self._meter.finished or self._meter.done)

    def _note_leaving(self) -> None:
        if self._client_ending is None:
            self._client_ending = _COMPLETED if self._is_over else _CLIENT_LEFT
            if self._is_stream:
                self._cancel_or_drain(self._client_ending, FINAL_USAGE_S if self._is_over else 0)

    def _end_for_revoked_key(self) -> None:
        """Ends the answer of a key that has been revoked. The upstream's side goes on as if the client had left."""
        self._client_ending = _REVOKED
        self._revocation_error = self.client.fail_and_detach(Unauthorized("This API key is revoked."))
        self._cancel_or_drain(_REVOKED, 0)

    def _cancel_or_drain(self, ending: Ending, cancel_after_s: float) -> None:
        """Cancels the upstream's stream or drains it, as `on_disconnect` says."""
        settings, meter = self.target.settings, self._meter
        if settings.on_disconnect == "drain" or self._deadline is None:
            return
        may_drain = settings.on_disconnect == "auto" and self.reports_usage and self._connected
        # Closing the connection would not stop work in the background, and its id may be still to come.
        if meter.call.background or (may_drain and meter.may_hide_usage):
            self._stop(ending, settings.drain_s)
        elif may_drain and meter.prompt is None:
            # Whether the request asks for reasoning or tools shows only when its prompt has been read.
            self._stop(ending, settings.drain_s)
            counting = self.settlement.count_prompt()
            counting.add_done_callback(
                lambda _: self._cancel_or_drain(ending, cancel_after_s) if meter.prompt else None
            )
        else:
            self._stop(ending, cancel_after_s)

    def _tick(self) -> None:
        """Runs about once a second, to notice a revoked key or a silent upstream, and to journal progress."""
        now, pieces, body = self._loop.time(), self._pieces, self.body
        is_open_stream = not self._client_ending and self._is_stream and not self._is_over
        if is_open_stream and self.is_revoked(self.settlement.request.key_id):
            self._end_for_revoked_key()
        if self._meter.prompt and not body.unsent:
            body.release()
        if pieces != self._pieces_at_tick or not self._waiting_for_upstream:
            self._last_piece_at = now if pieces else self._started_at
            self._pieces_at_tick = pieces
        timeout_s = FINAL_USAGE_S if self._meter.done or self._meter.failed else self.target.settings.idle_timeout_s
        if now - self._last_piece_at >= timeout_s - 0.01:
            self._stop(Ending("upstream_error", GatewayTimeout(f"The upstream sent nothing for {timeout_s:g} s.")))
            return
        # Until the headers come, only the prompt can be counted, and only once the upstream may have it.
        unchanged = pieces == self._pieces_at_progress or self.settlement.settled or not self._connected
        if not unchanged and now - self._started_at >= PROGRESS_EVERY_S - 0.01 and self.settlement.note_progress():
            self._pieces_at_progress = pieces
        self._timer = self._loop.call_later(min(PROGRESS_EVERY_S, timeout_s / 4), self._tick)

    def _stop(self, ending: Ending, after_s: float = 0) -> None:
        if self._deadline and not self._deadline.expired():
            self._ending = ending
            self._deadline.reschedule(self._loop.time() + after_s)

    def _outcome(self, ending: Ending) -> Outcome:
        if self._meter.failed or (self._answer and self._answer.status >= 300):
            return "upstream_error"
        if self._client_ending and ending.outcome in ("completed", "upstream_error"):
            return self._client_ending.outcome
        return "completed" if self._streaming and self._meter.done else ending.outcome

    async def _settle(self, ending: Ending) -> None:
        reading = None
        self._meter.upstream_broke = ending.outcome == "upstream_error"
        if not self._connected:
            reading = Reading()
        elif ending.outcome == "upstream_error" and ending.error and not self._streaming:
            reading = self._meter.reported() or Reading(flags=("usage_unknown",))
        if reading and ending.error and ending.outcome == "upstream_error":
            self.settlement.status = ending.error.status
        while self.settlement.settled is None:
            try:
                await self.settlement.settle(self._outcome(ending), reading)
            except asyncio.CancelledError:
                _uncancel()

    async def _finish_response(self, ending: Ending) -> None:
        if ending.error and not (self._streaming and (self._meter.done or self._meter.failed)):
            # Clients retry a 5xx error, so an exhausted budget keeps its own status.
            status = ending.error.status if ending.outcome == "budget_exhausted" else 502
            await self.client.fail(ending.error, self._last_bytes, status)
        elif self.client.has_begun:
            for piece in self._large_answer or ():
                await self.client.send({"type": "http.response.body", "body": piece, "more_body": True})
                await asyncio.sleep(0)
            await self.client.end(self._last_bytes)
        else:
            assert self._answer and self.settlement.settled
            amount = self.amount_of(self.settlement.settled) if ending is _COMPLETED else None
            body = self._large_answer or self._last_bytes
            await self.client.send_whole(self._answer.status, self._answer.headers, amount, body)


def _uncancel() -> None:
    task = asyncio.current_task()
    assert task is not None
    task.uncancel()
