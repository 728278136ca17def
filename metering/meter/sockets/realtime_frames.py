"""Reads a caller's Realtime events, and writes a key's maximum into them."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from metering.meter.protocols.voice import decoded_size
from metering.meter.request.fields import BadCall, Fields
from metering.meter.request.layout import Layout, edited
from metering.meter.request.named_models import NamedModel, model_name
from metering.meter.request.nested import Value
from metering.meter.request.output_limits import positive
from metering.meter.route import Route
from metering.meter.sockets.frames import Content, Frame, content_of
from metering.meter.sockets.session import bare_call

APPEND = "input_audio_buffer.append"
OWN_EVENT_ID = "metering_maximum"
MAXIMUM, PREVIEW_MAXIMUM = MAXIMUMS = ("max_output_tokens", "max_response_output_tokens")
TRANSCRIPTIONS = ("session.audio.input.transcription", "session.input_audio_transcription", "input_audio_transcription")

# OpenAI refuses a higher number.
_HIGHEST_MAXIMUM = 4_096
_SETTINGS = ("session", "response")
_OBJECTS = (*_SETTINGS, "session.audio", "session.audio.input", *TRANSCRIPTIONS)
_VALUES = ("event_id", "session.type", *(f"{parent}.{name}" for parent in _SETTINGS for name in MAXIMUMS))
_FIELDS = (
    *("type", "audio", *_VALUES),
    *(f"{parent}.tools" for parent in _SETTINGS),
    *(f"{parent}.model" for parent in (*_SETTINGS, *TRANSCRIPTIONS)),
)
_OPENS_OBJECT = re.compile(rb"[\s\x00\xef\xbb\xbf\xfe\xff]*+\{")
_NAMES_A_TYPE = re.compile(rb'"type"|\\u00', re.IGNORECASE)


def read(route: Route, is_text: bool, data: bytes) -> Frame:
    if not is_text and not _may_be_an_event(data):
        return Frame(kind=APPEND, is_media=True, content=Content(audio_bytes=len(data)))
    fields = Fields(data, _FIELDS)
    if not (kind := fields.text("type")):
        raise BadCall("invalid_field", 'An event needs a "type", as a string.')
    if kind == APPEND and fields.spans.keys().isdisjoint(_OBJECTS):
        start, end = fields.spans.get("audio", (0, 0))
        return Frame(kind=kind, is_media=True, content=Content(audio_bytes=decoded_size(max(end - start - 2, 0))))
    fields.check_objects(*_OBJECTS)
    if "session" in fields.spans and ("response" in fields.spans or kind in ("response.create", APPEND)):
        raise BadCall("ambiguous_field", 'An event that has a "session" cannot also have a response or audio.')
    tools = fields.spans.get("session.tools") or fields.spans.get("response.tools")
    return Frame(
        kind=kind,
        content=content_of(data),
        call=replace(bare_call(route, ""), layout=Layout({"tools": tools} if tools else {})),
        named_models=tuple(_named_models(fields)),
        layout=fields.layout,
        values={name: fields.get(name) for name in _VALUES if name in fields.spans},
    )


def _may_be_an_event(data: bytes) -> bool:
    """xAI also takes bare audio in binary frames. Whatever a parser could take for an event is read as one."""
    return bool(_OPENS_OBJECT.match(data) and _NAMES_A_TYPE.search(data.replace(b"\0", b"")))


def _named_models(fields: Fields) -> Iterator[NamedModel]:
    for parent in (*_SETTINGS, *TRANSCRIPTIONS):
        field = f"{parent}.model"
        raw = fields.raw(field)
        if raw != b"null" and (name := model_name(Value(raw), field)) is None:
            raise BadCall("invalid_model", f'The field "{field}" must be the name of a model.')
        if raw != b"null":
            yield NamedModel(name=name, role="alternative", field=field)


def maximum_in(frame: Frame, parent: str, inherited: int | None, limit: int | None) -> int | None:
    """The maximum that a session or a response will have. With none of its own, it keeps the `inherited` one."""
    given = [positive(value) for name in MAXIMUMS if (value := frame.values.get(f"{parent}.{name}")) is not None]
    asked = (None if None in given else max(filter(None, given))) if given else inherited
    return min(asked or _HIGHEST_MAXIMUM, limit) if limit else asked


def with_maximum(frame: Frame, data: bytes, parent: str, field: str | None, tokens: int) -> bytes:
    """Lowers each maximum that the frame has to `tokens`, and adds any `field` if that is missing."""
    paths = [path for name in MAXIMUMS if (path := f"{parent}.{name}") in frame.values or name == field]
    changes = {path: tokens for path in paths if not _is_within(frame.values.get(path), tokens)}
    return b"".join(edited(data, frame.layout.edits(changes))) if changes else data


def session_update(field: str, tokens: int) -> bytes:
    session = {"type": "realtime", field: tokens} if field == MAXIMUM else {field: tokens}
    return msgspec.json.encode({"type": "session.update", "event_id": OWN_EVENT_ID, "session": session})


def _is_within(value: Any, tokens: int) -> bool:
    return type(value) is int and 1 <= value <= tokens
