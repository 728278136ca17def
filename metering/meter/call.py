"""A request, as far as the proxy needs to understand it."""

import msgspec

from metering.meter.decoding import MAX_NAME_CHARS, clean_name
from metering.meter.fields import BadCall, Fields, too_deep
from metering.meter.protocol import Protocol
from metering.meter.protocols import PROTOCOLS

_ASK = b'"include_usage":true'


class Route(msgspec.Struct, frozen=True):
    protocol: Protocol
    metered: bool = True
    model: str | None = None
    """Where the path names it."""
    stream: bool = False
    """Whether the path itself asks for a stream."""


class Call(msgspec.Struct, frozen=True):
    route: Route
    body: bytes
    model: str
    stream: bool
    end_user: str | None
    service_tier: str | None
    max_output_tokens: int | None
    """For each answer."""
    answers: int
    """Choices times prompts."""
    usage_edit: tuple[int, int, bytes] | None = None
    """The range of the body to replace in order to ask for usage, and with what."""

    def asking_for_usage(self) -> bytes | None:
        """The body with `stream_options.include_usage` on and all else the same, or None if it needs no change."""
        if self.usage_edit is None:
            return None
        start, end, replacement = self.usage_edit
        body = memoryview(self.body)
        return b"".join((body[:start], replacement, body[end:]))

    def __repr__(self) -> str:
        # The body is left out, so that no log or traceback can show a prompt.
        return f"Call({self.route.protocol.name}, {self.model!r}, {len(self.body)} bytes)"


def route_for(path: str) -> Route | None:
    """The route of a POST to `path`, which has no query."""
    for protocol in PROTOCOLS.values():
        if match := protocol.path.fullmatch(path):
            parts = match.groupdict()
            return Route(protocol, not parts.get("free"), parts.get("model"), bool(parts.get("stream")))
    return None


def read_call(route: Route, body: bytes) -> Call:
    """Raises `BadCall` for a request that the meter and the upstream could understand differently."""
    try:
        return _read_call(route, body)
    except RecursionError:
        raise too_deep() from None


def _read_call(route: Route, body: bytes) -> Call:
    fields = Fields(body, route.protocol.fields)
    model = route.model or _model(fields)
    stream = route.metered and (route.stream or _streams(fields))
    max_output_tokens, answers = route.protocol.read_limits(fields)
    return Call(
        route=route,
        body=body,
        model=model,
        stream=stream,
        end_user=clean_name(fields.get("user")),
        service_tier=clean_name(fields.get("service_tier") or fields.get("serviceTier")),
        max_output_tokens=max_output_tokens,
        answers=answers,
        usage_edit=_usage_edit(body, fields) if stream and "stream_options" in route.protocol.fields else None,
    )


def _model(fields: Fields) -> str:
    model = fields.get("model")
    if not isinstance(model, str) or not model:
        raise BadCall("missing_model", 'The body needs a "model", as a string.')
    if len(model) > MAX_NAME_CHARS or not model.isprintable():
        raise BadCall("invalid_model", f'The "model" must be at most {MAX_NAME_CHARS} printable characters.')
    return model


def _streams(fields: Fields) -> bool:
    """Some hosts read 1 and "true" as true, and would then stream without having been asked for their usage."""
    stream = fields.get("stream")
    if stream and stream is not True:
        raise BadCall("invalid_field", 'The field "stream" must be true or false, without quotes.')
    return stream is True


def _usage_edit(body: bytes, fields: Fields) -> tuple[int, int, bytes] | None:
    if "stream_options" not in fields.spans:
        end = body.rindex(b"}")
        return end, end, b',"stream_options":{%s}' % _ASK
    start, end = fields.spans["stream_options"]
    options = fields.raw("stream_options")
    if options == b"null":
        return start, end, b"{%s}" % _ASK
    if not options.startswith(b"{"):
        raise BadCall("invalid_field", 'The field "stream_options" must be an object.')
    inner = Fields(options, ("include_usage",))
    if span := inner.spans.get("include_usage"):
        return None if inner.get("include_usage") is True else (start + span[0], start + span[1], b"true")
    return end - 1, end - 1, b"," + _ASK if options[1:-1].strip() else _ASK
