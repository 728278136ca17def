"""What a request used, and where those counts came from."""

from collections import Counter
from collections.abc import Iterable
from decimal import Decimal
from typing import Literal

import msgspec
from msgspec.structs import asdict, replace

UsageSource = Literal["provider", "counted", "mixed", "imported", "none"]


class Usage(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """Four disjoint token totals. `reasoning_tokens` is a part of `output_tokens`.

    `details` holds the non-zero counts of the other rows of the table in `units.py`, and `units` the non-zero
    quantities of everything else, such as `images` or an operator's `gpu_seconds`.
    """

    uncached_input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    details: dict[str, int] = {}
    units: dict[str, Decimal] = {}

    @property
    def input_tokens(self) -> int:
        return self.uncached_input_tokens + self.cache_read_tokens + self.cache_write_tokens


class Step(msgspec.Struct, frozen=True, omit_defaults=True):
    """One call of a model within a request, such as a compaction, an advisor's turn or a fallback."""

    usage: Usage
    model: str | None = None
    """Null for the model that the answer names."""
    requested_model: str | None = None
    """Null for the request's own. Another model needs its own, or it could be given the price of the request's."""
    waived: bool = False
    """The provider does not bill this step."""


class Reading(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """All that an answer has shown so far. The journal stores it, so its field names are a file format."""

    usage: Usage = Usage()
    source: UsageSource = "none"
    flags: tuple[str, ...] = ()
    model: str | None = None
    service_tier: str | None = None
    response_id: str | None = None
    reported_cost: Decimal | None = None
    """In US dollars, as every host that states a cost gives it."""
    region: str | None = None
    unread: tuple[str, ...] = ()
    """The fields and tools for which the meter has no rule. With any, `flags` has `unread_usage`."""
    steps: tuple[Step, ...] = ()
    """Empty unless the provider reports steps. They add up to `usage`, and are what is priced."""


def total_usage(parts: Iterable[Usage]) -> Usage:
    tokens: Counter[str] = Counter()
    details: Counter[str] = Counter()
    units: dict[str, Decimal] = {}
    for part in parts:
        counts = asdict(part)
        details.update(counts.pop("details"))
        for name, used in counts.pop("units").items():
            units[name] = units.get(name, 0) + used
        tokens.update(counts)
    return Usage(**tokens, details=dict(details), units=units)


def with_output_at_most(reading: Reading, output_tokens: int) -> Reading:
    """The reading with at most this much output. Steps are the provider's final figures, and are kept."""
    usage = reading.usage
    if usage.output_tokens <= output_tokens or reading.steps:
        return reading
    usage = replace(usage, output_tokens=output_tokens, reasoning_tokens=min(usage.reasoning_tokens, output_tokens))
    return replace(reading, usage=usage)
