"""What an answer has shown so far, in terms that are the same for every protocol."""

from abc import ABC, abstractmethod
from decimal import Decimal
from typing import Any, ClassVar

import msgspec

from metering.meter.generated_text import GeneratedText
from metering.meter.reported_usage import Input, Output, Report


class Answer(ABC):
    """Each protocol has a subclass, which reads its events and its plain body into these attributes."""

    decoder: ClassVar[msgspec.json.Decoder[Any]]
    """Decodes an event or a plain body into a Struct whose fields all have defaults."""

    def __init__(self, choices: int) -> None:
        self.choices = choices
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
        self.web_searches = 0
        self.tool_calls = 0
        self.cost: Decimal | None = None
        self.text = GeneratedText()
        """The text, other than reasoning, that the reported `output` does not yet include."""
        self.reasoning = GeneratedText()
        """The reasoning that the reported `output` does not yet include."""
        self._produced_earlier = False

    @abstractmethod
    def read(self, event: Any) -> bool | None:
        """Reads one event or a plain body. True if it holds nothing but usage."""

    def close(self) -> None:  # noqa: B027
        """Called when the upstream closes the stream cleanly."""

    @property
    def produced(self) -> bool:
        return self._produced_earlier or bool(self.text or self.reasoning)

    @property
    def is_over(self) -> bool:
        return self.finished or self.done or self.failed

    @property
    def has_final_output(self) -> bool:
        return self.output is not None and self.is_over and not self.text and not self.reasoning

    def record_usage(self, report: Report, *, final: bool = False) -> None:
        """Keeps the latest usage. If a figure is invalid, the earlier one is kept, with the text that followed it."""
        final = final or self.is_over
        self.doubtful = report.doubtful or report.input is None
        self.input = report.input or self.input
        self.cost = report.cost
        if report.web_searches is not None:
            self.web_searches = report.web_searches
        output = report.output
        self._produced_earlier = self.produced
        if output is None or (self._produced_earlier and not output.tokens):
            self.doubtful |= final
            return
        # A running total covers the text so far only if it has moved: some hosts repeat a stale one until the end.
        before = self.output or Output()
        self.may_hide_usage |= bool(self.reasoning or output.reasoning)
        if self.text and (final or output.tokens - output.reasoning > before.tokens - before.reasoning):
            self.text = GeneratedText()
        if self.reasoning and (final or output.tokens > before.tokens):
            self.reasoning = GeneratedText()
        self.output = output
