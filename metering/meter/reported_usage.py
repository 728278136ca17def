"""Checks the figures that a provider reports, and sorts them into disjoint classes."""

from decimal import Decimal
from typing import Any

import msgspec

MAX_TOKENS = 100_000_000
MAX_COST_USD = 100_000


class Input(msgspec.Struct, frozen=True):
    uncached: int
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    audio: int = 0


class Output(msgspec.Struct, frozen=True):
    tokens: int = 0
    reasoning: int = 0
    audio: int = 0
    image: int = 0


class Report(msgspec.Struct, frozen=True):
    """One usage object. Its input or output is None if that figure is missing or invalid."""

    input: Input | None
    output: Output | None
    doubtful: bool
    web_searches: int | None = None
    cost: Decimal | None = None


class Figures:
    """Reads the figures of one usage object, and remembers whether any was invalid."""

    __slots__ = ("doubtful",)

    def __init__(self) -> None:
        self.doubtful = False

    def count(self, value: Any) -> int | None:
        if type(value) is int and 0 <= value <= MAX_TOKENS:
            return value
        if type(value) is float and value.is_integer():
            return self.count(int(value))
        self.doubtful |= value is not None
        return None

    def part(self, value: Any, whole: int) -> int:
        """A count that cannot be more than `whole`."""
        part = self.count(value) or 0
        self.doubtful |= part > whole
        return min(part, whole)

    def dollars(self, value: Any) -> Decimal | None:
        if type(value) in (int, float) and 0 <= value <= MAX_COST_USD:
            return abs(Decimal(repr(value)))
        self.doubtful |= value is not None
        return None

    def input(self, total: int | None, read: Any, written: Any, *, written_1h: Any = 0, audio: Any = 0) -> Input | None:
        """Splits a total that includes the cache. No prompt is empty, so a total of zero counts as missing."""
        if not total:
            return None
        cache_read = self.part(read, total)
        cache_write = self.part(written, total - cache_read)
        uncached = total - cache_read - cache_write
        # Some of the audio may be among the cached tokens, so more audio than uncached input is no contradiction.
        uncached_audio = min(self.part(audio, total), uncached)
        return Input(uncached, cache_read, cache_write, self.part(written_1h, cache_write), uncached_audio)

    def output(self, total: int | None, reasoning: Any, *, audio: Any = 0, image: Any = 0) -> Output | None:
        if total is None:
            return None
        audio_tokens = self.part(audio, total)
        # Reasoning has no rate of its own, so it is kept as reported, even where a host's estimate of it is too high.
        return Output(total, self.count(reasoning) or 0, audio_tokens, self.part(image, total - audio_tokens))


def merge_usage(earlier: dict[str, Any], later: dict[str, Any], *, nested: bool = True) -> dict[str, Any]:
    """Usage is a running total, which providers revise downward as well as upward: each field's latest value wins."""
    merged = dict(earlier)
    for name, value in later.items():
        if nested and isinstance(value, dict) and isinstance(merged.get(name), dict):
            merged[name] = merge_usage(merged[name], value, nested=False)
        elif value is not None:
            merged[name] = value
    return merged
