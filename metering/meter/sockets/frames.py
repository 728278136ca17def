"""A caller's frame, as far as the proxy needs to understand it. Reading one depends on no earlier frame."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import msgspec

from metering.meter.lenient_json import as_text, loads
from metering.meter.protocols.voice import decoded_size
from metering.meter.request.call import Call
from metering.meter.request.fields import BadCall, too_deep
from metering.meter.request.layout import Layout
from metering.meter.request.named_models import NamedModel
from metering.meter.route import Route

_MEDIA_FIELDS = ("audio", "data", "image_url")
_SAMPLE_RATE = re.compile(r"rate=([1-9]\d{3,5})\b")
_DEFAULT_SAMPLE_RATE = 16_000
_MAX_MEASURED_VALUES = 20_000


class Content(msgspec.Struct, frozen=True):
    """What a frame adds to the conversation."""

    text_chars: int = 0
    images: int = 0
    audio_bytes: int = 0
    """Audio in the session's format."""
    audio_seconds: float = 0
    """Audio that states its own format."""


class Frame(msgspec.Struct, frozen=True, kw_only=True):
    kind: str
    is_media: bool = False
    """It has only audio or video, and so can name no model or stored object."""
    content: Content = Content()
    call: Call | None = None
    """The request that it makes or the settings that it gives, with no body. A model of "" is the session's."""
    body_span: tuple[int, int] | None = None
    """Where the call's body is, if it is not the whole frame."""
    named_models: tuple[NamedModel, ...] = ()
    layout: Layout = Layout()
    values: dict[str, Any] = {}
    """The small fields that the session needs, by their paths."""


Reader = Callable[[Route, bool, bytes], Frame]
"""Takes the route, whether the frame is text, and its bytes."""


def read_frame(reader: Reader, route: Route, is_text: bool, data: bytes) -> Frame | tuple[str, str]:
    """The frame, or a refusal's message and code. It may run in another process."""
    try:
        return reader(route, is_text, data)
    except RecursionError:
        bad = too_deep()
        return bad.message, bad.code
    except BadCall as bad:
        return bad.message, bad.code


def content_of(data: bytes) -> Content:
    """Media is measured by its length, and is not decoded. A frame with very many values is taken for text."""
    if data.count(b",") > _MAX_MEASURED_VALUES:
        return Content(text_chars=len(data))
    try:
        pending: list[Any] = [loads(data)]
    except ValueError:
        return Content(text_chars=len(data))
    sums: Counter[str] = Counter()
    while pending:
        value = pending.pop()
        if type(value) is str:
            sums["text_chars"] += len(value)
        elif type(value) is list:
            pending += value
        elif type(value) is dict:
            if media := _media_in(value):
                sums.update(media)
            else:
                pending += value.values()
    return Content(**sums)


def _media_in(part: dict[str, Any]) -> dict[str, Any] | None:
    """OpenAI's parts have a `type`, and Google's a MIME type. Google takes 16-bit samples, and video as images."""
    kind = as_text(part.get("mimeType") or part.get("mime_type") or part.get("type"))
    payload = next((part[name] for name in _MEDIA_FIELDS if type(part.get(name)) is str), None)
    if payload is None:
        return None
    if kind == "input_audio":
        return {"audio_bytes": decoded_size(len(payload))}
    if kind.startswith("audio/"):
        rate = _SAMPLE_RATE.search(kind)
        return {"audio_seconds": decoded_size(len(payload)) / (2 * int(rate[1] if rate else _DEFAULT_SAMPLE_RATE))}
    return {"images": 1} if kind.startswith(("input_image", "image/", "video/")) else None
