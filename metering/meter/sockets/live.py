"""Divides a Gemini Live session into its turns, which come one at a time and have no ids."""

import re
from typing import Any

import msgspec
from msgspec.structs import replace

from metering.meter.lenient_json import as_object
from metering.meter.protocols.gemini_live import ends_turn
from metering.meter.request.call import read_call
from metering.meter.request.fields import BadCall, Fields
from metering.meter.request.named_models import model_name
from metering.meter.request.nested import Value
from metering.meter.route import Route
from metering.meter.sockets.frames import Frame, content_of
from metering.meter.sockets.session import Host, Session, bare_call, decode
from metering.meter.sockets.speech import LISTENING_S, Conversation, SpokenTurn, TokenRates, heard
from metering.meter.sockets.turn import Demand, Kind
from metering.usage.readings import Usage

_RATES = TokenRates(heard=25, spoken=25, image=258)
_THINKING_S = 5
_KINDS = ("setup", "clientContent", "toolResponse", "contextUpdate", "realtimeInput")
_ASKS = ("clientContent.turnComplete", "realtimeInput.text", "realtimeInput.activityEnd")
_PROACTIVE = "setup.proactivity.proactiveAudio"
_FIELDS = (*_KINDS, *_ASKS, _PROACTIVE, "setup.model")
_PART = r"[A-Za-z0-9][A-Za-z0-9._@:-]*"
_MODEL = re.compile(rf"(?:projects/{_PART}/locations/{_PART}/)?(?:publishers/{_PART}/)?(?:models/)?({_PART})")


class _Content(msgspec.Struct, gc=False, rename="camel"):
    model_turn: msgspec.Raw = msgspec.Raw()
    turn_complete: Any = None
    input_transcription: Any = None


class _Message(msgspec.Struct, gc=False, rename="camel"):
    server_content: _Content | None = None
    tool_call: Any = None
    usage_metadata: Any = None


_MESSAGES = msgspec.json.Decoder(_Message)


def read(route: Route, is_text: bool, data: bytes) -> Frame:
    fields = Fields(data, _FIELDS, snake_case=True)
    fields.check_objects(*_KINDS)
    kinds = [kind for kind in _KINDS if fields.starts_with(kind, b"{")]
    if len(kinds) > 1:
        raise BadCall("ambiguous_field", f'A message may have "{kinds[0]}" or "{kinds[1]}", but not both.')
    kind, content = "".join(kinds), content_of(data)
    if kind == "setup":
        return replace(_read_setup(route, fields), content=content)
    values = {"asks": any(fields.raw(name) not in (b"null", b"false", b'""') for name in _ASKS)}
    if kind == "realtimeInput":
        return Frame(kind=kind, is_media=True, content=content, values=values)
    return Frame(kind=kind, content=content, call=bare_call(route, ""), values=values)


def _read_setup(route: Route, fields: Fields) -> Frame:
    resource = model_name(Value(fields.raw("setup.model")), "setup.model")
    if not resource:
        raise BadCall("missing_model", 'The setup needs a "model", as a string.')
    if ".." in resource or not (match := _MODEL.fullmatch(resource)):
        raise BadCall("invalid_model", 'The "model" must look like models/NAME or publishers/google/models/NAME.')
    call = read_call(replace(route, model=match[1]), fields.raw("setup"))
    return Frame(
        kind="setup",
        call=replace(call, body=b""),
        body_span=fields.spans["setup"],
        values={"resource": resource, "is_proactive": fields.get(_PROACTIVE) is True},
    )


class LiveSession(Session):
    def __init__(self, route: Route, host: Host, model: str | None) -> None:
        super().__init__(route, host, model)
        self._conversation = Conversation(_RATES)
        self._setup: Demand | None = None
        self._is_proactive = self._has_heard_speech = False
        self._turn: SpokenTurn | None = None

    def from_caller(self, frame: Frame, limit: int | None) -> None:
        if (frame.kind == "setup") != (self._setup is None):
            raise BadCall("invalid_field", 'The first message, and no other, must be the "setup".')
        if self._setup is None:
            assert frame.call
            call = bare_call(self.route, frame.call.model, frame.call.max_output_tokens)
            self._setup = Demand(replace(call, tool_units=frame.call.tool_units, named_models=frame.call.named_models))
            self._is_proactive = frame.values["is_proactive"]
        whole_s = int(self._conversation.audio_seconds)
        self._conversation.add(frame.content)
        is_only_audio = frame.is_media and frame.content.audio_seconds and not frame.content.images
        if is_only_audio and int(self._conversation.audio_seconds) == whole_s and not frame.values["asks"]:
            return
        self.has_changed, asks = True, frame.values.get("asks")
        if self._turn is None and (asks or self._conversation.audio_seconds >= LISTENING_S):
            self._open(by_caller=True)
        if turn := self._turn:
            turn.is_asked |= bool(asks)
            turn.is_waiting &= not asks and frame.kind != "toolResponse"
            self._update_estimate(turn)

    def to_upstream(self, frame: Frame, data: bytes, limit: int | None) -> list[bytes]:
        if not (frame.call and frame.body_span):
            return [data]
        call, (start, end) = frame.call, frame.body_span
        if (resource := self.host.own_resource(frame.values["resource"])) != frame.values["resource"]:
            call = replace(call, changes={**call.changes, "model": resource})
        return [b"".join((data[:start], *call.pieces(ask_for_usage=False), data[end:]))]

    def from_upstream(self, data: bytes, is_text: bool) -> bool:
        message: _Message = decode(_MESSAGES, data)
        content, usage = message.server_content or _Content(), message.usage_metadata
        # A transcript of the output may come after its turn has ended, so it begins none.
        has_output = bool(len(content.model_turn) or message.tool_call)
        self._has_heard_speech |= bool(as_object(content.input_transcription).get("text"))
        if has_output:
            self.note_silence()
        turn, self.active = self._turn, None
        if has_output or ends_turn(usage):
            turn = self._begun(turn or self._open(by_caller=False))
        if turn and turn.has_begun:
            self.active = turn
            turn.read(data)
            turn.is_waiting = bool(message.tool_call) or (turn.is_waiting and not has_output)
            self.has_changed |= turn.finished
            if turn.done:
                self._end(turn, usage)
        elif turn:
            # The model has chosen not to answer, or this is the end of an earlier turn that has had its usage.
            turn.is_waiting |= turn.is_asked and bool(content.turn_complete)
            self._update_estimate(turn)
        return True

    def upcoming(self) -> dict[Kind, Demand]:
        return {"response": self._conversation.demand(self._setup)} if self._setup and not self._turn else {}

    def longest_pause_s(self) -> float:
        """Google completes a turn only when its speech would have finished playing."""
        return _THINKING_S + (self._turn.spoken_seconds if self._turn else 0)

    def withdraw(self, frame: Frame) -> None:
        self._conversation.audio_seconds = max(self._conversation.audio_seconds - frame.content.audio_seconds, 0)
        if self._turn:
            self._update_estimate(self._turn)

    def note_silence(self) -> None:
        if self._turn and self._turn.finished:
            self._end(self._turn, None)

    def _open(self, *, by_caller: bool) -> SpokenTurn:
        assert self._setup
        turn = self._turn = SpokenTurn(self._conversation.demand(self._setup), self.host.counter, _RATES)
        turn.is_asked = False
        self._add(turn, by_caller=by_caller)
        return turn

    def _begun(self, turn: SpokenTurn) -> SpokenTurn:
        if not turn.has_begun:
            turn.is_asked = turn.has_begun = self.has_changed = True
            turn.input, self._has_heard_speech = self._conversation.take(), False
        return turn

    def _end(self, turn: SpokenTurn, usage: Any) -> None:
        self._finish(turn, usage)
        self._conversation.correct(turn.reported())
        self._turn = None
        if self._conversation.audio_seconds >= LISTENING_S:
            self._update_estimate(self._open(by_caller=False))

    def _update_estimate(self, turn: SpokenTurn) -> None:
        """Audio that gets no answer is known to be billed only if the model was listening to it."""
        assert self._setup
        if not turn.has_begun:
            conversation = self._conversation
            is_billed = self._is_proactive or self._has_heard_speech
            unanswered = heard(conversation.audio_seconds, _RATES) if is_billed else Usage()
            turn.input = conversation.usage() if turn.is_asked else unanswered
            turn.demand = conversation.demand(self._setup)
