"""What every way of counting tokens provides."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator

import msgspec

from metering.meter.lenient_json import well_formed
from metering.meter.prompt import Prompt

WORD_START = re.compile(r" (?<=\S )")
"""A safe place to cut: no token runs on from a word into the space after it."""

_SLICE_CHARS = 32_768


class OutputFraming(msgspec.Struct, frozen=True):
    """Tokens that a whole answer has beyond its text and the frame of each tool call, by how many calls it makes."""

    no_call: int = 0
    one_call: int = 0
    several_calls: int = 0

    def tokens(self, tool_calls: int) -> int:
        return (self.no_call, self.one_call, self.several_calls)[min(tool_calls, 2)]


class Counter(ABC):
    """Safe to share between threads."""

    def count(self, text: str, model: str) -> int:
        """The tokens in `text`. Slices bound the work that one endless word can cause."""
        return sum(self._count_slice(piece, model) for piece in _slices(well_formed(text)))

    @abstractmethod
    def _count_slice(self, text: str, model: str) -> int: ...

    @abstractmethod
    def count_prompt(self, prompt: Prompt, model: str) -> int:
        """The tokens of the prompt's text, with the framing that the model sees around it."""

    def output_framing(self, prompt: Prompt, model: str) -> OutputFraming:
        return OutputFraming()

    def is_loaded(self, model: str) -> bool:
        return True

    def warm(self) -> None:
        """Loads the default vocabulary ahead of need."""
        self.count("warm", "")


def _slices(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = start + _SLICE_CHARS
        if word_start := WORD_START.search(text, end, end + _SLICE_CHARS):
            end = word_start.start()
        yield text[start:end]
        start = end
