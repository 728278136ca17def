"""The limits that a key and a customer both have. A request must pass those of its key and those of its customer."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from metering.core.errors import Invalid
from metering.core.text import check_text

MAX_PATTERNS = 256
MAX_RATE = 1_000_000_000

Models = Annotated[tuple[str, ...], Meta(description="Allow only models that match these, such as `gpt-*`.")]
Upstreams = Annotated[tuple[str, ...], Meta(description="Allow only these upstreams.")]
PerMinute = Annotated[int, Meta(ge=1, le=MAX_RATE, description="The most requests in any 60 seconds.")]
TokensPerMinute = Annotated[
    int, Meta(ge=1, le=MAX_RATE, description="The most input and output tokens in any 60 seconds.")
]
AtOnce = Annotated[int, Meta(ge=1, le=MAX_RATE, description="The most requests at once.")]
MostOutput = Annotated[int, Meta(ge=1, le=MAX_RATE, description="The most output tokens for each answer.")]


def check_names(names: Sequence[str] | None, field: str) -> tuple[str, ...]:
    """For `models` and `upstreams`."""
    if len(names := names or ()) > MAX_PATTERNS:
        raise Invalid(f"{field} has {len(names):,} names; the limit is {MAX_PATTERNS}.")
    return tuple(check_text(name, f"A name in {field}") for name in names)


def matches(patterns: Sequence[str], model: str) -> bool:
    """Whether `models` allow a model."""
    return not patterns or any(model == pattern or fnmatchcase(model, pattern) for pattern in patterns)


class RateLimits(msgspec.Struct, frozen=True):
    """The limits that are counted over a key's requests, or over those of all a customer's keys."""

    owner: tuple[Literal["key", "customer"], str]
    requests_per_minute: int | None
    tokens_per_minute: int | None
    max_concurrent: int | None

    @property
    def whose(self) -> str:
        """Begins a refusal."""
        kind, id = self.owner
        return "This key" if kind == "key" else f'The customer "{id}", with all its keys together,'
