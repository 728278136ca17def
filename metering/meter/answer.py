"""What an answer has shown so far, in terms that are the same for every protocol."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable
from decimal import Decimal
from typing import Any, ClassVar

import msgspec

from metering.meter.decisions import Free, with_unread
from metering.meter.figures import COUNTS, INPUT_COUNTS, Figures, merge_figures, read_figures, states_output
from metering.meter.generated_text import GeneratedText
from metering.meter.lenient_json import clean_name
from metering.meter.protocols.tools import OUTPUT_TYPES
from metering.meter.protocols.usage_fields import TRAFFIC_TIERS
from metering.meter.reported_usage import Input, Output, Report, report_of
from metering.meter.steps import Attempts, covered, reported_step
from metering.meter.tool_use import TOOL_FIGURES, ToolUse
from metering.usage.readings import total_usage

_STANDARD_TIERS = ("default", "standard")
_ZERO_INPUT = {"cached": 0, "tool_input": 0}
_ZERO_COUNTS = _ZERO_INPUT | {"candidates": 0}
_NO_TIERS = (None, "", "auto", "unspecified")


class UsageFields(msgspec.Struct, gc=False):
    """The fields of an event or a body that may hold usage, on any protocol."""

    usage: Any = None
    usage_metadata: Any = msgspec.field(default=None, name="usageMetadata")
    tool_usage: Any = None
    usage_breakdown: Any = None
    service_tier: Any = None


class Answer(ABC):
    """Each protocol has a subclass, which reads its events and its plain body into these attributes."""

    decoder: ClassVar[msgspec.json.Decoder[Any]]
    """Decodes an event or a plain body into a Struct whose fields all have defaults."""
    input_excludes_cache: ClassVar[bool] = False
    omits_zeros: ClassVar[bool] = False
    """A count that an event leaves out is zero, and not as it was before."""
    reads_head: ClassVar[bool] = False
    """Whether `read_head` is to be called."""

    def __init__(self, choices: int) -> None:
        self.decode: Callable[[bytes], Any] = self.decoder.decode
        self.choices = choices
        self.requested_model = ""
        self.model: str | None = None
        self.response_id: str | None = None
        self.service_tier: str | None = None
        self.finished = False
        self.done = False
        self.failed = False
        self.doubtful = False
        self.may_hide_usage = False
        """Whether it has shown reasoning or a tool that the provider runs, whose cost cannot be counted from text."""
        self.input: Input | None = None
        self.output: Output | None = None
        self.min_output_tokens = 0
        self.tools: ToolUse | None = None
        """None until the provider has run a tool, or reported something other than tokens."""
        self.attempts: Attempts | None = None
        """None until there is a step or a refusal."""
        self.tool_calls = 0
        self.cost: Decimal | None = None
        self.text = GeneratedText()
        """The text, other than reasoning, that the reported `output` does not yet include."""
        self.reasoning = GeneratedText()
        """The reasoning that the reported `output` does not yet include."""
        self._produced_earlier = False
        self._figures: Figures = {}

    @abstractmethod
    def read(self, event: Any) -> bool | None:
        """Reads one event or a plain body. True if it holds nothing but usage."""

    def read_head(  # noqa: B027
        self, headers: Iterable[tuple[bytes, bytes]], request_fields: Collection[str], request_units: dict[str, Decimal]
    ) -> None:
        """Reads an answer's headers, and what only its request shows, before any of its body."""

    def close(self) -> None:  # noqa: B027
        """Called when the upstream closes the stream cleanly."""

    @property
    def produced(self) -> bool:
        return self._produced_earlier or self._has_uncovered_text()

    @property
    def is_over(self) -> bool:
        return self.finished or self.done or self.failed

    @property
    def has_final_output(self) -> bool:
        return self.output is not None and self.is_over and not self._has_uncovered_text()

    @property
    def region(self) -> str | None:
        return clean_name(str(self._figures["region"]).lower()) if "region" in self._figures else None

    @property
    def tier(self) -> str | None:
        """Of all that the answer calls a tier, the first that is not the standard one. Fast mode is priced as one."""
        figures = self._figures
        if "service_tier" not in figures and "speed" not in figures and "traffic_type" not in figures:
            return None if self.service_tier in _NO_TIERS else clean_name(self.service_tier)
        speed, traffic = figures.get("speed"), str(figures.get("traffic_type", 0))
        stated = (
            None if speed in _STANDARD_TIERS else speed,
            TRAFFIC_TIERS.get(traffic, traffic),
            self.service_tier,
            figures.get("service_tier"),
        )
        tiers = [tier for tier in map(clean_name, stated) if tier not in _NO_TIERS]
        return min(tiers, key=_STANDARD_TIERS.__contains__, default=None)

    @property
    def unread(self) -> tuple[str, ...]:
        if self.tools is None:
            return ()
        has_steps = self.attempts and self.attempts.steps
        return with_unread(self.tools.unread, *(() if has_steps else self.tools.awaiting_steps))

    def note_tier(self, tier: Any) -> None:
        """A later `auto` is a placeholder, and not the tier that was served."""
        if tier not in _NO_TIERS:
            self.service_tier = tier

    def tool_use(self) -> ToolUse:
        self.tools = self.tools or ToolUse()
        return self.tools

    def read_output_type(self, kind: Any, detail: Any = None, *, key: Hashable = None) -> None:
        """Notes an item, a block or a tool by its row of `OUTPUT_TYPES`. Calls with the same `key` are one call."""
        name = (str(kind), str(detail)) if detail else (str(kind),)
        decision = OUTPUT_TYPES.get(".".join(name))
        if kind and type(decision) is not Free:
            self.tool_use().ran(decision, *name, key=key)

    def read_usage(self, usage: Any, event: UsageFields, *, final: bool = False) -> None:
        """Reads a usage object, which may be empty, and the other fields of its event that hold usage."""
        if usage and not isinstance(usage, dict):
            self.doubtful = True
            return
        has_tokens, fields = bool(usage), usage or {}
        if event.tool_usage or event.usage_breakdown:
            fields = {"tool_usage": event.tool_usage, "usage_breakdown": event.usage_breakdown} | fields
        if isinstance(event.usage_metadata, dict) and event.usage_metadata is not usage:
            fields = event.usage_metadata | fields
        latest = read_figures(fields)
        if self.omits_zeros:
            # Vertex's early chunks have a usage object with no counts.
            has_tokens = not COUNTS.isdisjoint(latest)
            if has_tokens:
                latest = (_ZERO_INPUT if "output" in latest else _ZERO_COUNTS) | latest
        if "steps" in latest:
            self._read_steps(latest)
            has_tokens = True
        earlier = self._figures
        figures = self._figures = merge_figures(earlier, latest) if earlier else latest
        if not TOOL_FIGURES.isdisjoint(latest):
            self.tool_use().read(figures, latest, final=final or self.is_over)
        if not has_tokens:
            self.doubtful |= None in latest.values()
            return
        report = report_of(figures, self.input_excludes_cache)
        if self.attempts and self.attempts.steps:
            doubtful = report.doubtful or any(step.doubtful for step in self.attempts.steps)
            # An answer that pauses after a compaction has no tokens but that step's.
            tokens_in = report.input or (Input(0) if figures.get("input") == 0 else None)
            report = msgspec.structs.replace(report, input=tokens_in, doubtful=doubtful)
        self.record_usage(report, final=final, is_repeated=self.output is not None and not states_output(latest))

    def _read_steps(self, latest: Figures) -> None:
        """The opening counts of a stream are those of its first step, which the top-level counts may not cover."""
        steps = tuple(map(reported_step, latest["steps"]))
        self.attempts = msgspec.structs.replace(self.attempts or Attempts(), steps=steps)
        places = covered(steps)
        if places or (latest.get("input") == 0 and any(step.type == "compaction" for step in steps)):
            superseded = (*INPUT_COUNTS, "cached", "written")
            self._figures = {name: figure for name, figure in self._figures.items() if name not in superseded}
        if places:
            own = total_usage(steps[place].usage for place in places)
            if not any(map(latest.get, INPUT_COUNTS)):
                latest.update(prompt=own.input_tokens, cached=own.cache_read_tokens, written=own.cache_write_tokens)
            if latest.get("output", 0) == 0:
                latest["output"] = own.output_tokens

    def record_usage(self, report: Report, *, final: bool = False, is_repeated: bool = False) -> None:
        """Keeps the latest usage. If a figure is invalid, the earlier one is kept, with the text that followed it.

        `is_repeated` says that the output is an earlier event's, so it covers none of the text since.
        """
        final = final or self.is_over
        self.doubtful = report.doubtful or report.input is None
        self.input = report.input or self.input
        self.cost = report.cost
        output = report.output
        self._produced_earlier = self.produced
        if output is None or (self._produced_earlier and not output.tokens and not self._has_output_in_steps()):
            self.doubtful |= final
            return
        if is_repeated:
            self.doubtful |= final and self._has_uncovered_text()
            return
        # A running total covers the text so far only if it has moved: some hosts repeat a stale one until the end.
        before = self.output or Output()
        has_reasoning = bool(self.reasoning)
        self.may_hide_usage |= has_reasoning or output.reasoning > 0
        if self.text and (final or output.tokens - output.reasoning > before.tokens - before.reasoning):
            self.text = GeneratedText()
        if has_reasoning and (final or output.tokens > before.tokens):
            self.reasoning = GeneratedText()
        self.output = output

    def _has_uncovered_text(self) -> bool:
        text, reasoning = self.text, self.reasoning
        return bool(text.pieces or text.fixed_tokens or reasoning.pieces or reasoning.fixed_tokens)

    def _has_output_in_steps(self) -> bool:
        """A fallback model may refuse at once, after the model before it has written the text."""
        return self.attempts is not None and any(step.usage.output_tokens for step in self.attempts.steps)
