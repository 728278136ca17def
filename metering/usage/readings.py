"""What a request used, and where those counts came from."""

from decimal import Decimal
from typing import Literal

import msgspec
from msgspec.structs import replace

UsageSource = Literal["provider", "counted", "mixed", "imported", "none"]


class Usage(msgspec.Struct, frozen=True, omit_defaults=True):
    """Four disjoint token totals. `reasoning_tokens` is a part of `output_tokens`.

    `details` holds the non-zero counts of the other units, under the keys that the table in `units.py` gives them.
    """

    uncached_input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    details: dict[str, int] = {}

    @property
    def input_tokens(self) -> int:
        return self.uncached_input_tokens + self.cache_read_tokens + self.cache_write_tokens


class Reading(msgspec.Struct, frozen=True, omit_defaults=True):
    """All that an answer has shown so far. The journal stores it, so its field names are a file format."""

    usage: Usage = Usage()
    source: UsageSource = "none"
    flags: tuple[str, ...] = ()
    model: str | None = None
    service_tier: str | None = None
    response_id: str | None = None
    reported_cost: Decimal | None = None
    """In US dollars, as every host that states a cost gives it."""


def with_output_at_most(reading: Reading, output_tokens: int) -> Reading:
    """The reading with at most this much output."""
    usage = reading.usage
    if usage.output_tokens <= output_tokens:
        return reading
    usage = replace(usage, output_tokens=output_tokens, reasoning_tokens=min(usage.reasoning_tokens, output_tokens))
    return replace(reading, usage=usage)
