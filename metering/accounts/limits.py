"""The limits that a key and a customer both have. A request must pass those of its key and those of its customer."""

from collections.abc import Sequence
from typing import Annotated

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
