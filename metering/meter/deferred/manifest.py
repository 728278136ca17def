"""What a batch asks for, with none of its content: enough to check it against a key, and to hold for all of it."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any

import msgspec
from msgspec.structs import replace

from metering.meter.counting.counter import Counter
from metering.meter.counting.prompt_bound import PromptBound, bound_by_size, bound_prompt
from metering.meter.counting.prompt_count import PromptCount
from metering.meter.objects.ids import Reference
from metering.meter.objects.references import MAX_REFERENCES, references_in
from metering.meter.request.call import Call, read_call
from metering.meter.request.fields import BadCall, Fields, too_deep
from metering.meter.request.layout import Layout
from metering.meter.request.media import Media
from metering.meter.request.named_models import NamedModel
from metering.meter.request.output_limits import positive
from metering.meter.request.search import BILLED_TOOLS, needs_search, search
from metering.meter.routes import Route, route_for

MAX_REQUESTS = 1_000_000
MAX_GROUPS = 5_000
MAX_LINE_BYTES = 16 * 2**20

OPENAI_ENDPOINTS = (
    *("/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/embeddings", "/v1/moderations"),
    *("/v1/images/generations", "/v1/images/edits"),
)
ANTHROPIC_ENDPOINT = "/v1/messages"
BATCH_MODEL = "batch-model"
"""Stands for the model of a Gemini batch, which a file of requests does not name."""
GEMINI_ENDPOINT = f"/v1beta/models/{BATCH_MODEL}:generateContent"

# Sizes that agree in this many leading bits share a group, so a hold is at most an eighth too high.
_SIZE_BITS = 4
_LINE_FIELDS = ("url", "body", "params", "request", "contents")


class Group(msgspec.Struct, frozen=True, omit_defaults=True):
    """Requests that ask for much the same. It has the largest of their sizes."""

    model: str
    prompt: PromptBound
    count: int = 1
    limits: dict[str, int] = {}
    """The fields that bound the output."""
    max_output_tokens: int | None = None
    answers: int = 1
    service_tier: str | None = None
    speed: str | None = None
    region: str | None = None
    units: dict[str, Decimal] = {}
    named_models: tuple[NamedModel, ...] = ()
    tool_units: dict[str, int] = {}
    media: Media | None = None

    def call(self, route: Route, model: str) -> Call:
        """A call with no body, which can cost as much as any of them."""
        same = {name: getattr(self, name) for name in self.__struct_fields__ if name in Call.__struct_fields__}
        return replace(Call(route, b"", stream=False, end_user=None, changes=self.limits, **same), model=model)


class Manifest(msgspec.Struct, frozen=True, omit_defaults=True):
    """It is stored with an uploaded file, so the names of its fields are a file format."""

    endpoint: str | None = None
    groups: tuple[Group, ...] = ()
    references: tuple[Reference, ...] = ()
    problem: tuple[str, str] | None = None
    """The message and the code of the refusal that a batch of this file gets."""

    @property
    def requests(self) -> int:
        return sum(group.count for group in self.groups)


class ManifestReader:
    """Takes each request of a batch, in any provider's form. Without a counter, a prompt is bounded by its size."""

    def __init__(self, counter: Counter | None) -> None:
        self.problem: tuple[str, str] | None = None
        self._counter = counter
        self._endpoint: str | None = None
        self._groups: dict[bytes, Group] = {}
        self._references: set[Reference] = set()
        self._count = 0

    def add(self, line: bytes | None) -> None:
        """None stands for a line that is too long."""
        if self.problem is None:
            self._count += 1
            try:
                self._add(line)
            except (BadCall, RecursionError) as error:
                bad = error if isinstance(error, BadCall) else too_deep()
                self.problem = f"Request {self._count:,} of the batch: {bad.message}", bad.code

    def manifest(self) -> Manifest:
        if self.problem:
            return Manifest(problem=self.problem)
        return Manifest(self._endpoint, tuple(self._groups.values()), tuple(self._references))

    def _add(self, line: bytes | None) -> None:
        if line is None or len(line) > MAX_LINE_BYTES:
            raise BadCall("request_too_large", f"It is over {MAX_LINE_BYTES:,} bytes.")
        endpoint, body = _unwrapped(line.removeprefix(b"\xef\xbb\xbf") if self._count == 1 else line)
        if endpoint != (self._endpoint or endpoint):
            raise BadCall("invalid_batch", "It is for another endpoint than the requests before it.")
        self._endpoint = endpoint
        route = route_for(endpoint)
        assert route
        call = read_call(route, body)
        if call.background:
            raise BadCall("invalid_batch", 'It cannot run in the background. Leave out "background".')
        if needs_search(call, BILLED_TOOLS):
            found = search(call, BILLED_TOOLS)
            call = replace(call, named_models=found.named_models, tool_units=found.tool_units)
        self._references |= references_in(body)
        self._merge(_group_of(call, bound_prompt(call, self._counter) if self._counter else bound_by_size(call)))
        for count, limit, what in (
            (self._count, MAX_REQUESTS, "requests"),
            (len(self._groups), MAX_GROUPS, "combinations of models, tools and sizes"),
            (len(self._references), MAX_REFERENCES, "ids of stored objects"),
        ):
            if count > limit:
                raise BadCall("batch_too_large", f"A batch can have {limit:,} {what}. Split it.")

    def _merge(self, group: Group) -> None:
        likeness = msgspec.json.encode(_resized(group, group, _leading_bits))
        if earlier := self._groups.get(likeness):
            self._groups[likeness] = replace(_resized(earlier, group, max), count=earlier.count + 1)
        else:
            self._groups[likeness] = group


def openai_endpoint(url: str | None) -> str:
    """Azure's batches leave out the version."""
    endpoint = "/v1" + (url or "").removeprefix("/v1")
    if endpoint not in OPENAI_ENDPOINTS:
        raise BadCall("endpoint_not_metered", f"A batch can be metered only for {', '.join(OPENAI_ENDPOINTS)}.")
    return endpoint


def _unwrapped(line: bytes) -> tuple[str, bytes]:
    """The endpoint of a request, and its body."""
    fields = Fields(line, _LINE_FIELDS)
    match sorted(fields.spans):
        case ["body", "url"]:
            return openai_endpoint(fields.text("url")), fields.raw("body")
        case ["params"]:
            return ANTHROPIC_ENDPOINT, fields.raw("params")
        case ["request"]:
            return GEMINI_ENDPOINT, fields.raw("request")
        case ["contents"]:
            return GEMINI_ENDPOINT, line
    raise BadCall("invalid_batch", 'It needs either "url" and "body", or "params", or "request".')


def _group_of(call: Call, prompt: PromptBound) -> Group:
    named = (replace(model, given=_numbers(model.given), layout=Layout()) for model in call.named_models)
    return Group(
        model=call.model,
        prompt=replace(prompt, count=PromptCount(prompt.count.tokens, may_hide_usage=True)),
        limits=_numbers(call.output_fields),
        max_output_tokens=call.max_output_tokens,
        answers=call.answers,
        service_tier=call.service_tier,
        speed=call.speed,
        region=call.region,
        units=call.units,
        named_models=tuple(named),
        tool_units=call.tool_units,
        media=call.media,
    )


def _numbers(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: number for name, value in fields.items() if (number := positive(value))}


def _leading_bits(size: int, _: int) -> int:
    dropped = max(size.bit_length() - _SIZE_BITS, 0)
    return size >> dropped << dropped


def _resized(group: Group, other: Group, combine: Callable[[int, int], int]) -> Group:
    """`group`, with each size combined with the same size of `other`."""
    prompt, others = group.prompt, other.prompt
    sizes = ("max_tokens", "unseen_tokens", "predicted_tokens")
    prompt = replace(
        prompt,
        count=replace(prompt.count, tokens=combine(prompt.count.tokens, others.count.tokens)),
        **{name: combine(getattr(prompt, name), getattr(others, name)) for name in sizes},
    )
    return replace(
        group,
        prompt=prompt,
        limits={name: combine(size, other.limits[name]) for name, size in group.limits.items()},
        max_output_tokens=group.max_output_tokens and combine(group.max_output_tokens, other.max_output_tokens or 0),
    )
