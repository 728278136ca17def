"""A request, as far as the proxy needs to understand it."""

from decimal import Decimal
from typing import Any

import msgspec

from metering.meter.lenient_json import MAX_NAME_CHARS, as_object, as_text, clean_name, loads
from metering.meter.objects.ids import Reference
from metering.meter.request.fields import BadCall, Fields, too_deep
from metering.meter.request.layout import Edit, Layout, Pieces, edited
from metering.meter.request.media import Media
from metering.meter.request.named_models import NamedModel
from metering.meter.routes import Route

_INCLUDE_USAGE = "stream_options.include_usage"
_CHOICES = frozenset({"service_tier", "serviceTier", "speed", "performanceConfig.latency", "inference_geo"})
_MAX_METADATA_BYTES = 64 * 1024


class Call(msgspec.Struct, frozen=True):
    route: Route
    body: bytes
    model: str
    stream: bool
    end_user: str | None
    service_tier: str | None
    max_output_tokens: int | None
    """The maximum for each answer."""
    answers: int
    """How many answers it asks for: the number of choices times the number of prompts."""
    usage_edit: Edit | None = None
    """The range of the body to replace in order to ask for usage, and with what."""
    speed: str | None = None
    layout: Layout = Layout()
    changes: dict[str, int] = {}
    """The maximums that the upstream gets in place of the caller's."""
    region: str | None = None
    """The one that the body asks for."""
    units: dict[str, Decimal] = {}
    """The most that it uses of its route's own units."""
    named_models: tuple[NamedModel, ...] = ()
    """This and `tool_units` are empty until the body has been searched: see `search.py`."""
    tool_units: dict[str, int] = {}
    """What the provider's tools may use for each answer, by unit."""
    references: frozenset[Reference] = frozenset()
    """The stored objects that the body names, once they have been checked."""
    least_held_tokens: int = 0
    """For an answer that can no longer be given a maximum. Its hold covers this much output, and grows with it."""
    media: Media | None = None
    background: bool = False
    """The upstream goes on with it whatever becomes of the request, and may give its usage only later."""

    @property
    def rated_units(self) -> tuple[str, ...]:
        """Those of `units` that need a rate under a hard limit."""
        return () if self.media and self.media.is_billed_by_tokens(self.model) else tuple(self.units)

    @property
    def is_free(self) -> bool:
        free_models = self.route.protocol.free_models
        return bool(free_models and free_models.match(self.model) and not self.named_models)

    @property
    def output_fields(self) -> dict[str, Any]:
        """The fields that bound the output, as the upstream will get them."""
        spans = self.layout.spans
        given = self.route.protocol.output.given(spans, lambda name: loads(self.body[slice(*spans[name])]))
        return given | self.changes

    def pieces(self, *, ask_for_usage: bool) -> Pieces:
        """The body for the upstream."""
        edits = self.layout.edits(self.changes) if self.changes else []
        if self.named_models:
            # The models of one tool share its maximum, which must be written only once.
            by_start = {edit[0]: edit for model in self.named_models for edit in model.layout.edits(model.changes)}
            edits += by_start.values()
        if ask_for_usage and self.usage_edit:
            edits.append(self.usage_edit)
        return edited(self.body, edits) if edits else [self.body]

    def asking_for_usage(self) -> bytes | None:
        """The body with `stream_options.include_usage` on and all else the same, or None if it needs no change."""
        return None if self.usage_edit is None else b"".join(edited(self.body, [self.usage_edit]))

    def __repr__(self) -> str:
        # The body is left out, so that no log or traceback can show a prompt.
        return f"Call({self.route.protocol.name}, {self.model!r}, {len(self.body)} bytes)"


def read_call(route: Route, body: bytes) -> Call:
    """Raises `BadCall` for a request that the meter and the upstream could understand differently."""
    try:
        return _read_call(route, body)
    except RecursionError:
        raise too_deep() from None


def _read_call(route: Route, body: bytes) -> Call:
    fields = Fields(body, route.protocol.fields, snake_case=route.protocol.snake_case)
    model = route.model or _model(fields, route.protocol.default_model)
    if route.protocol.variant_for:
        route = msgspec.structs.replace(route, protocol=route.protocol.variant_for(model, fields))
    stream = route.metered and (route.stream or _streams(fields, route.protocol.streams_by_default))
    media = route.protocol.read_media(fields) if route.protocol.read_media else None
    max_output_tokens, answers = route.protocol.read_limits(fields)
    if fields.get("response_fields"):
        # With it, llama.cpp sends only the parts of its answer that are named.
        raise BadCall("invalid_field", 'The field "response_fields" could hide the usage. Leave it out.')
    tier = speed = region = None
    if not _CHOICES.isdisjoint(fields.spans):
        # Bedrock's tier is an object.
        tier_field = "serviceTier.type" if "serviceTier.type" in fields.spans else "serviceTier"
        tier = _choice(fields, "service_tier") or _choice(fields, tier_field)
        speed = _choice(fields, "speed") or _choice(fields, "performanceConfig.latency")
        region = _choice(fields, "inference_geo")
    return Call(
        route=route,
        body=body,
        model=model,
        stream=stream or (media is not None and media.streams),
        end_user=_end_user(fields),
        service_tier=tier,
        max_output_tokens=max_output_tokens,
        answers=answers,
        usage_edit=_usage_edit(fields) if stream and _INCLUDE_USAGE in route.protocol.fields else None,
        speed=speed,
        layout=fields.layout,
        background="background" in fields.spans and route.protocol.may_defer and route.metered and _defers(fields),
        region=region,
        units=route.protocol.read_units(fields) if route.protocol.read_units else {},
        media=media,
    )


def _model(fields: Fields, default: str | None) -> str:
    model = (fields.text("model") if "model" in fields.spans else default) or fields.text("agent")
    if not model:
        raise BadCall("missing_model", 'The body needs a "model", as a string.')
    if len(model) > MAX_NAME_CHARS or not model.isprintable():
        raise BadCall("invalid_model", f'The "model" must be at most {MAX_NAME_CHARS} printable characters.')
    return model


def _end_user(fields: Fields) -> str | None:
    for name in ("user", "safety_identifier"):
        if name in fields.spans and (end_user := clean_name(fields.text(name))):
            return end_user
    # Callers choose the names in `metadata`, so none of them is refused for its spelling.
    if (span := fields.spans.get("metadata")) and span[1] - span[0] <= _MAX_METADATA_BYTES:
        return clean_name(as_object(fields.get("metadata", _MAX_METADATA_BYTES)).get("user_id"))
    return None


def _choice(fields: Fields, name: str) -> str | None:
    """In protobuf's JSON, a choice may be given by its number."""
    return clean_name(as_text(fields.get(name))) if name in fields.spans else None


def _streams(fields: Fields, by_default: bool) -> bool:
    """Some hosts read 1 and "true" as true, and would then stream without having been asked for their usage."""
    stream = fields.get("stream")
    if stream and stream is not True:
        raise BadCall("invalid_field", 'The field "stream" must be true or false, without quotes.')
    return by_default if stream is None else stream is True


def _defers(fields: Fields) -> bool:
    background = fields.get("background")
    if background and background is not True:
        raise BadCall("invalid_field", 'The field "background" must be true or false, without quotes.')
    return background is True


def _usage_edit(fields: Fields) -> Edit | None:
    fields.check_objects("stream_options")
    return None if fields.get(_INCLUDE_USAGE) is True else fields.layout.edits({_INCLUDE_USAGE: True})[0]
