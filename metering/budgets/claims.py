"""What a request asks of the limits, and the answers that it can get."""

from fractions import Fraction
from math import ceil

import msgspec

from metering.accounts import Key
from metering.core.errors import Refusal, TooMany
from metering.ledger.records import Request
from metering.meter.request.maximums import GivenNames


class Quote(msgspec.Struct, frozen=True):
    """The most that a request's prompt, and each token of its output, can be charged."""

    prompt_nanos: int
    token_nanos: Fraction

    def nanos(self, output_tokens: int) -> int:
        return self.prompt_nanos + ceil(output_tokens * self.token_nanos)

    def tokens_within(self, nanos: int, wanted: int) -> int:
        """How many of the wanted tokens an amount pays for. Negative if it does not even pay for the prompt."""
        if self.nanos(wanted) <= max(nanos, 0):
            return wanted
        return (
            -1 if nanos < self.prompt_nanos or not self.token_nanos else (nanos - self.prompt_nanos) // self.token_nanos
        )


class Fallback(msgspec.Struct, frozen=True):
    """A request with no maximum is given one, of at most `tokens`, if all that it wants cannot be held."""

    tokens: int
    wanted_is_guess: bool = False
    """What it wants is probably far too much, so it gets that only if as much is left for other requests."""
    waits: bool = True
    """Before it takes less for the sake of other requests' holds, it asks once more."""


class Claim(msgspec.Struct, frozen=True, kw_only=True):
    """A request that wants to be admitted, or, if it `extends`, a stream that wants a larger hold."""

    key: Key
    request: Request
    spends: bool = False
    """Whether it is under a hard budget or a prepaid balance."""
    quote: Quote | None = None
    """Null, though it spends, if the model has no price."""
    wanted_tokens: int = 0
    least_tokens: int = 0
    answers: int = 1
    extra_tokens: int = 0
    """What each answer may be charged beyond its maximum. The wanted and the least tokens include it."""
    names: GivenNames = GivenNames()
    spare_nanos: int = 0
    """Held as well, as far as there is room, for input that cannot be counted."""
    fallback: Fallback | None = None
    grows: bool = False
    """Whether it is a stream with no maximum, whose hold is extended as it runs."""
    screens: bool = False
    """Its body has not been read. It takes nothing, and only asks whether it would be refused whatever that holds."""
    extends: bool = False
    announces_unpriced: bool = False


class Verdict(msgspec.Struct, frozen=True):
    """The output tokens that are now held. An extension that got less than it wanted has a refusal as well."""

    tokens: int = 0
    refusal: Refusal | None = None
    for_holds: bool = False
    """Whether only other requests' holds stand in the way. Some of those requests may have ended."""


def too_many_at_once(most: int) -> TooMany:
    return TooMany(
        f"This key may have {most:,} requests open at once (max_concurrent), and has none left. "
        "Try again when one has ended.",
        "too_many_concurrent_requests",
        retry_after_s=1,
    )
