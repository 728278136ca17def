"""Takes a socket's holds: one for each open turn, and one ahead for a turn that the upstream may begin by itself."""

import sys

import msgspec
from msgspec.structs import replace

from metering.accounts.keys import Key
from metering.core.errors import OverBudget, TooMany
from metering.core.times import now_ms
from metering.ledger.records import Request
from metering.ledger.rollups.calendar import QUARTER_HOUR_MS
from metering.meter import Call
from metering.meter.sockets.turn import Demand, Kind
from metering.proxy.forwarder import Admitted, Forwarder, describe
from metering.upstreams.headers import Incoming
from metering.upstreams.target import Target, check_allowed


class Held(msgspec.Struct, frozen=True):
    request: Request
    demand: Demand
    admitted: Admitted

    def abandon(self) -> None:
        if self.admitted.hold:
            self.admitted.hold.abandon()


class Holds:
    def __init__(self, forwarder: Forwarder, incoming: Incoming, target: Target) -> None:
        self._forwarder = forwarder
        self._incoming = incoming
        self._target = target
        self._ahead: dict[Kind, Held] = {}
        self._has_place = False
        self._waits_for_settlement = False

    def describe(self, key: Key, call: Call) -> Request:
        return describe(self._deployed(call), key, self._target, self._incoming)

    async def for_turn(self, key: Key, kind: Kind, demand: Demand, own_transcriptions: int) -> Held:
        """The hold ahead if that is enough, and otherwise a new one.

        Admission counts every hold as a concurrent request, so the limit is raised by the socket's other holds.
        """
        held, request = self._ahead.pop(kind, None), self.describe(key, demand.call)
        # The key's tags may have changed, and with them the budgets that the turn counts in.
        if held and _is_enough(held, demand) and held.request.tags == request.tags:
            return replace(held, request=replace(request, id=held.request.id))
        if held:
            held.abandon()
        if kind == "transcription":
            self.release()
        elif key.lowest("max_concurrent") and not held:
            others = own_transcriptions + len(self._ahead) if self._holds_every_turn(key, request) else 0
            return await self._take(key, demand, request, others)
        return await self._take(key, demand, request, _place(kind == "response"))

    async def enlarged(self, key: Key, kind: Kind, held: Held, demand: Demand) -> Held:
        """For an open turn whose input has outgrown its hold. The two reach the database in one transaction."""
        held.abandon()
        if kind == "transcription":
            self.release()
        return await self._take(key, demand, held.request, _place(kind == "response"))

    async def keep_ahead(self, key: Key, upcoming: dict[Kind, Demand], *, has_open_responses: bool) -> None:
        """If open responses hold the money or tokens that are missing, it tries again when one has settled."""
        # The last of them keeps the socket's place among the key's concurrent requests.
        last = next(reversed(upcoming), None)
        wanted = {last: upcoming[last]} if last and key.lowest("max_concurrent") else {}
        if last and self._forwarder.limiter.is_limited(key):
            wanted = upcoming if self._holds_every_turn(key, self.describe(key, upcoming[last].call)) else wanted
        for kind in self._ahead.keys() - wanted.keys():
            self._ahead.pop(kind).abandon()
        is_held = all(kind in self._ahead and _is_enough(self._ahead[kind], wanted[kind]) for kind in wanted)
        if is_held or (self._waits_for_settlement and has_open_responses):
            return
        # A response's hold may take all that is left, so it is taken again after the transcription's.
        self.release()
        try:
            for kind, demand in wanted.items():
                is_first = kind == last and not (self._has_place or has_open_responses)
                others = len(self._ahead) if is_first else _place(kind == last)
                self._ahead[kind] = await self._take(key, demand, self.describe(key, demand.call), others)
        except (OverBudget, TooMany):
            if not has_open_responses:
                raise
            self._waits_for_settlement = True

    def note_settlement(self) -> None:
        self._waits_for_settlement = False

    def release(self) -> None:
        while self._ahead:
            self._ahead.popitem()[1].abandon()

    async def _take(self, key: Key, demand: Demand, request: Request, more_places: int | None) -> Held:
        """The limits on concurrency are raised by `more_places`. With None, the hold needs no place."""
        check_allowed(key, demand.call.model)
        demand = demand.with_spare()
        # A turn counts against the rate limit when it begins, which a hold ahead may never do.
        key = key.loosened("requests_per_minute").loosened("max_concurrent", more_places)
        call = self._deployed(demand.to_admit())
        admitted = await self._forwarder.admit(key, request, call, self._target, self._incoming)
        self._has_place |= bool(key.lowest("max_concurrent"))
        return Held(request, demand, admitted)

    def _holds_every_turn(self, key: Key, request: Request) -> bool:
        return bool(key.lowest("tokens_per_minute")) or self._forwarder.limiter.spends(request)

    def _deployed(self, call: Call) -> Call:
        return replace(call, model=self._target.settings.deployments.get(call.model, call.model))


def _is_enough(held: Held, demand: Demand) -> bool:
    """A hold counts in the budget's period in which it was taken, and a period may begin at any quarter of an hour."""
    is_current = held.request.started_at_ms // QUARTER_HOUR_MS == now_ms() // QUARTER_HOUR_MS
    return is_current and held.demand.covers(demand)


def _place(keeps_place: bool) -> int | None:
    """So many more places that a hold fills a place that the socket has already, and is never refused for it."""
    return sys.maxsize if keeps_place else None
