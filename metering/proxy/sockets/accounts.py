"""Keeps the journal and the holds in step with a socket's turns. Each turn is admitted, opened and settled once."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from metering.core.errors import OverBudget, Unavailable
from metering.ledger.entries import Outcome
from metering.meter import Reading
from metering.meter.sockets.session import Session
from metering.meter.sockets.turn import UNKNOWN, Turn
from metering.pricing import consistent
from metering.proxy.context import Context
from metering.proxy.forwarder import Forwarder
from metering.proxy.hold import Hold
from metering.proxy.relay import Ending
from metering.proxy.settlement import Settlement
from metering.proxy.sockets.holds import Held, Holds
from metering.upstreams.target import Target
from metering.usage.readings import with_output_at_most


class Cut(OverBudget):
    """A turn has passed its hold. No more of it may be read."""


@dataclass(repr=False)
class _Open:
    settlement: Settlement
    held: Held | None
    """None for a turn that the upstream began although it was not admitted."""
    is_counted: bool
    """Against the rate limit."""
    was_asked: bool

    @property
    def hold(self) -> Hold | None:
        return self.held.admitted.hold if self.held else None

    def note_first_token(self, turn: Turn) -> None:
        """A turn that was opened while the caller spoke has no such time, since it would include the speech."""
        if self.settlement.first_token_ms is None and self.was_asked and turn.produced:
            self.settlement.note_first_token()


class Accounts:
    def __init__(self, forwarder: Forwarder, context: Context, target: Target, session: Session) -> None:
        self.ending: Ending | None = None
        """Once it is set, nothing more is admitted."""
        self._forwarder = forwarder
        self._context = context
        self._session = session
        self._holds = Holds(forwarder, context.incoming, target)
        self._open: dict[Turn, _Open] = {}
        self._lock = asyncio.Lock()

    @property
    def is_busy(self) -> bool:
        return self._lock.locked()

    async def record(self) -> None:
        """Settles the turns that are over, and admits and opens the new ones. Raises the refusal of any."""
        async with self._lock:
            for turn in sorted(self._session.turns, key=lambda turn: not (turn.is_over and turn in self._open)):
                if self.ending:
                    self._open_unadmitted(turn)
                else:
                    await self._admit(turn)
                if (entry := self._open.get(turn)) and turn.has_begun and entry.settlement.status is None:
                    entry.settlement.status = 200
                    entry.settlement.note_progress()
                if entry and turn.is_over:
                    await self._settle(turn, "completed")
                elif entry and turn.finished:
                    entry.settlement.write_progress(await entry.settlement.count())

    async def hold_ahead(self) -> None:
        async with self._lock:
            if not self.ending:
                key = self._forwarder.keys.current(self._context.key)
                has_open = any(turn.is_asked and turn.kind == "response" for turn in self._open)
                await self._holds.keep_ahead(key, self._session.upcoming(), has_open_responses=has_open)

    async def note_output(self, turn: Turn) -> None:
        """Extends the turn's hold if need be. If it cannot, the turn pays for what was held, and `Cut` is raised."""
        if (entry := self._open.get(turn)) is None:
            return
        entry.note_first_token(turn)
        settlement, hold = entry.settlement, entry.hold
        if not hold or turn.output_ceiling() <= hold.extend_at or await hold.extend(turn.output_ceiling()):
            return
        reading = await settlement.count()
        if await hold.extend(reading.usage.output_tokens) or hold is not entry.hold:
            return
        reading = with_output_at_most(reading, hold.covered_tokens)
        async with self._lock:
            await self._settle(turn, "budget_exhausted", replace(reading, usage=consistent(reading.usage)))
        raise Cut(hold.refusal)

    def note_progress(self) -> None:
        for entry in self._open.values():
            entry.settlement.note_progress()

    async def may_hide_usage(self, turns: list[Turn]) -> bool:
        if counts := [self._open[turn].settlement.count_prompt() for turn in turns if turn in self._open]:
            await asyncio.wait(counts)
        return any(turn.may_hide_usage for turn in turns)

    def stop(self, ending: Ending) -> None:
        self.ending = self.ending or ending
        self._holds.release()

    async def settle_all(self, ending: Ending, *, has_reached_upstream: bool) -> None:
        """Idempotent. Nothing else may be running."""
        self.stop(ending)
        for turn in list(self._session.turns):
            with suppress(Unavailable):  # The journal has logged why it cannot be written.
                self._open_unadmitted(turn)
            if (entry := self._open.get(turn)) is None:
                continue
            reading = None
            is_unanswered = turn.is_asked and not (turn.has_begun or turn.is_over)
            if is_unanswered and (ending.outcome == "upstream_error" or not has_reached_upstream):
                reading = UNKNOWN if has_reached_upstream else Reading()
                entry.settlement.status = ending.error.status if ending.error else None
            await self._settle(turn, ending.outcome, reading)

    async def _admit(self, turn: Turn) -> None:
        entry = self._open.get(turn)
        if entry and turn.is_over and (entry.is_counted or not turn.is_asked):
            return
        forwarder, key = self._forwarder, self._forwarder.keys.current(self._context.key)
        counts = turn.is_asked and not (entry and entry.is_counted)
        if counts and key.lowest("requests_per_minute"):
            await forwarder.limiter.count(key, self._holds.describe(key, turn.call))
        if entry is None:
            transcriptions = sum(other.kind == "transcription" for other in self._open)
            held = await self._holds.for_turn(key, turn.kind, turn.demand, transcriptions)
            turn.admitted(held.admitted.call)
            if held.admitted.prompt and turn.prompt is None:
                turn.set_prompt_count(held.admitted.prompt)
            settlement = forwarder.open(held.request, turn, held.admitted.hold, self._context.caller)
            entry = self._open[turn] = _Open(settlement, held, counts, turn.is_asked)
        elif entry.held and entry.hold and not (turn.is_over or entry.held.demand.covers(turn.demand)):
            held, entry.held = entry.held, None
            entry.held = await self._holds.enlarged(key, turn.kind, held, turn.demand)
        entry.is_counted |= counts

    def _open_unadmitted(self, turn: Turn) -> None:
        """What the upstream has begun or heard is charged, whatever the key's limits say."""
        if turn not in self._open and (turn.has_begun or not (turn.is_asked or turn.reported() is UNKNOWN)):
            request = self._holds.describe(self._context.key, turn.call)
            settlement = self._forwarder.open(request, turn, None, self._context.caller)
            self._open[turn] = _Open(settlement, None, True, turn.is_asked)

    async def _settle(self, turn: Turn, outcome: Outcome, reading: Reading | None = None) -> None:
        if (entry := self._open.get(turn)) is None:
            return
        if turn.failed:
            outcome = "upstream_error"
        elif not turn.is_asked or (turn.finished and not turn.is_over):
            outcome = "completed"  # The end of the socket has cut nothing short.
        elif outcome == "completed" and self.ending and self.ending.outcome != "upstream_error":
            outcome = self.ending.outcome
        if turn.has_begun or not turn.is_asked:
            entry.settlement.status = 200
        entry.note_first_token(turn)
        await entry.settlement.settle(outcome, reading)
        if entry.hold:
            entry.hold.settled()
        del self._open[turn]
        self._session.turns.remove(turn)
        self._holds.note_settlement()
