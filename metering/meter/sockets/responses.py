"""Divides a Responses socket into its responses. Each lane runs its own in order, and lanes run side by side."""

from typing import Any

import msgspec
from msgspec.structs import replace

from metering.meter.lenient_json import as_object, as_text, clean_name
from metering.meter.protocols.responses import LAST_EVENTS
from metering.meter.request.call import Call, read_call
from metering.meter.request.fields import BadCall, Fields
from metering.meter.route import Route
from metering.meter.sockets.frames import Frame
from metering.meter.sockets.session import Host, Session, bare_call, decode, remember
from metering.meter.sockets.turn import Demand, Kind, Turn

_CREATE, _STEER = "response.create", "response.steer"
_VALUES = ("stream_id", "previous_response_id")
# The prompt of a response that the upstream begins by itself is stored there.
_STORED_PROMPT = b'{"previous_response_id":"steered"}'
_LEAST_HELD_TOKENS = 256


class _Response(msgspec.Struct, gc=False):
    id: str | None = None
    model: Any = None
    previous_response_id: str | None = None
    usage: Any = None


class _Event(msgspec.Struct, gc=False):
    type: str = ""
    stream_id: str | None = None
    response: _Response | None = None
    sequence_number: Any = None
    steer: Any = None


_EVENTS = msgspec.json.Decoder(_Event)


def read(route: Route, is_text: bool, data: bytes) -> Frame:
    fields = Fields(data, ("type", "background", "response", *_VALUES))
    if not (kind := fields.text("type")):
        raise BadCall("invalid_field", 'An event needs a "type", as a string.')
    values = {name: fields.text(name) for name in _VALUES}
    if kind != _CREATE:
        # Other events may add input, and with it tools.
        spans = Fields(data, route.protocol.fields).layout
        return Frame(kind=kind, call=replace(bare_call(route, ""), layout=spans), values=values)
    if "response" in fields.spans:
        raise BadCall("invalid_field", 'The fields of a request go beside its "type", and not in a "response".')
    if fields.get("background"):
        raise BadCall("background_unsupported", "A socket cannot run a response in the background. Use POST for that.")
    return Frame(kind=kind, call=replace(read_call(route, data), body=b""), values=values)


class _Turn(Turn):
    lane: str | None = None
    previous_id: str | None = None
    unsent = b""
    has_error = False
    """The last frame in its lane was an error, which may or may not have ended it."""

    def withdraw(self) -> None:
        super().withdraw()
        self.is_waiting = True

    def admitted(self, call: Call) -> None:
        super().admitted(call)
        if not self.has_begun:
            self.unsent = b"".join(call.pieces(ask_for_usage=False))


class ResponsesSession(Session):
    turns: list[_Turn]  # type: ignore[assignment]

    def __init__(self, route: Route, host: Host, model: str | None) -> None:
        super().__init__(route, host, model)
        self._asked: _Turn | None = None
        self._successors: dict[str, Demand] = {}
        """By a response's id, and by a model's name: what a response that continues it would need."""
        self._steered: dict[str, bool] = {}

    def from_caller(self, frame: Frame, limit: int | None) -> None:
        assert frame.call
        previous_id = frame.values["previous_response_id"]
        if frame.kind == _CREATE:
            turn = self._asked = _Turn(Demand(frame.call), self.host.counter)
            turn.lane, turn.previous_id, self.model = frame.values["stream_id"], previous_id, frame.call.model
            self._add(turn, by_caller=True)
            remember(self._successors, frame.call.model, _successor_of(frame.call))
        elif frame.kind == _STEER and previous_id in self._successors:
            remember(self._steered, previous_id, True)
            self.has_changed = True

    def to_upstream(self, frame: Frame, data: bytes, limit: int | None) -> list[bytes]:
        if turn := self._asked:
            turn.is_waiting = bool(self._lane(turn.lane))
            data, turn.unsent, self._asked = turn.unsent, b"", None
        return [data]

    def from_upstream(self, data: bytes, is_text: bool) -> bool:
        event: _Event = decode(_EVENTS, data)
        lane, self.active = self._lane(event.stream_id), None
        if event.type == "error":
            self._read_error(event, lane)
        elif event.type in (f"{_STEER}.failed", f"{_STEER}.pending"):
            self._steered.pop(as_text(as_object(event.steer).get("previous_response_id")), None)
            self.has_changed = True
        elif turn := self._turn_of(event, lane):
            self.active, turn.has_error = turn, False
            turn.read(data)
            if event.type in LAST_EVENTS:
                self._finish(turn, event.response and event.response.usage)
        for turn in self._lane(event.stream_id)[:1]:
            turn.is_waiting = False
        return True

    def upcoming(self) -> dict[Kind, Demand]:
        """Steering makes the upstream begin a successor."""
        steered = [self._successors[name] for name in self._steered if name in self._successors]
        return {"response": steered[0]} if steered else {}

    def note_silence(self) -> None:
        self._end_failed(self.turns)

    def _end_failed(self, turns: list[_Turn]) -> None:
        for turn in turns:
            if turn.has_error and not turn.is_over:
                turn.reject()
                self.has_changed = True

    def _lane(self, name: str | None) -> list[_Turn]:
        """A turn that is still being admitted is not in it, since the upstream cannot know of that."""
        return [turn for turn in self.turns if turn.lane == name and not (turn.is_over or turn is self._asked)]

    def _turn_of(self, event: _Event, lane: list[_Turn]) -> _Turn | None:
        response = event.response
        if response is None or not (response.id or event.type == "response.created"):
            running = next((turn for turn in reversed(lane) if turn.has_begun), None)
            is_output = event.type.endswith(".delta") or event.type in LAST_EVENTS
            return running or (self._begin(event, response or _Response(), lane) if is_output else None)
        for turn in self.turns:
            if turn.has_begun and not turn.is_over and (turn.id == response.id or (turn in lane and not turn.id)):
                return turn
        is_repeated = response.id in self._reported_ids and event.type != "response.created"
        return None if is_repeated else self._begin(event, response, lane)

    def _begin(self, event: _Event, response: _Response, lane: list[_Turn]) -> _Turn:
        """The next response that the caller asked for in the lane, unless this one shows that it is another."""
        self._end_failed(lane)
        turn, parent = next((turn for turn in lane if not turn.has_begun), None), response.previous_response_id
        served = clean_name(response.model) or ""
        model = max((name for name in self._successors if _is_version_of(served, name)), key=len, default=None)
        is_successor = self._steered.pop(parent or "", False) and not (turn and turn.previous_id == parent)
        if turn is None or is_successor or (model and not _is_version_of(served, turn.demand.call.model, model)):
            known = (self._successors.get(name or "") for name in (parent if is_successor else model, self.model))
            demand = next(filter(None, known), None) or _successor_of(bare_call(self.route, served or "unknown"))
            turn = _Turn(demand, self.host.counter)
            self._add(turn, by_caller=False)
        turn.id, turn.lane, turn.has_begun, turn.is_waiting = response.id, event.stream_id, True, False
        if response.id:
            remember(self._successors, response.id, _successor_of(replace(turn.call, model=turn.demand.call.model)))
        self.has_changed = True
        return turn

    def _read_error(self, event: _Event, lane: list[_Turn]) -> None:
        """An error does not say what it is about. If this guess is wrong, the response is a turn of its own later."""
        running, asked = ([turn for turn in lane if turn.has_begun == has_begun] for has_begun in (True, False))
        if running and (event.sequence_number or not asked):
            running[-1].has_error = True
        elif asked:
            asked[0].reject()
            self.has_changed = True


def _successor_of(call: Call) -> Demand:
    """It has the settings of its parent. Its maximum cannot be changed, so with none its hold grows."""
    least = 0 if call.max_output_tokens else _LEAST_HELD_TOKENS
    own = bare_call(call.route, call.model, call.max_output_tokens)
    kept = {name: getattr(call, name) for name in ("end_user", "service_tier", "named_models", "tool_units")}
    return Demand(replace(own, body=_STORED_PROMPT, least_held_tokens=least, **kept))


def _is_version_of(served: str, name: str, closest: str = "") -> bool:
    """Whether the name is the served one's or lacks only its ending, and no `closest` name fits better."""
    return (served == name or served.startswith(f"{name}-")) and len(name) >= len(closest)
