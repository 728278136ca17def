"""What the proxy asks admission to hold for a request, and the decision that it gets back."""

from fractions import Fraction

import msgspec

from metering.accounts import Key
from metering.core.errors import Forbidden, Refusal
from metering.ledger.records import Request
from metering.meter.request.output_limits import GivenNames


class Quote(msgspec.Struct, frozen=True):
    """The most that a request's prompt, and each token of its output, can be charged."""

    prompt_nanos: int
    token_nanos: Fraction
    other_nanos: int = 0
    """For units, tools and other models, as far as they do not depend on the output."""

    def nanos(self, output_tokens: int) -> int:
        # It rounds up in whole numbers, as a product of fractions is slow and each admission needs several.
        above, below = self.token_nanos.as_integer_ratio()
        return self.prompt_nanos + self.other_nanos - (-output_tokens * above // below)

    def tokens_within(self, nanos: int, wanted: int) -> int:
        """How many of the wanted tokens an amount pays for. Negative if it does not even pay for the prompt."""
        if self.nanos(wanted) <= max(nanos, 0):
            return wanted
        if nanos < self.nanos(0) or not self.token_nanos:
            return -1
        return (nanos - self.nanos(0)) // self.token_nanos


class Fallback(msgspec.Struct, frozen=True):
    """A request with no maximum is given one, of at most `tokens`, if all that it wants cannot be held."""

    tokens: int
    wanted_is_guess: bool = False
    """The wanted tokens are probably far too many, so they are held only if as much is left for other requests."""
    waits: bool = True
    """If other requests' holds would lower its maximum, it retries once before it accepts that."""


class Unpriced(msgspec.Struct, frozen=True):
    """The model for which a request has no quote."""

    model: str | None
    """None if the provider would choose it."""
    field: str = "model"
    units: tuple[str, ...] = ()
    """The route's own units, each of which needs a rate."""

    def refusal(self) -> Forbidden:
        limit = "so a hard budget or prepaid credit cannot limit it"
        if self.model is None:
            message = f'The field "{self.field}" lets the provider choose a model, {limit}. Name each model.'
        else:
            price = f"price for {' and '.join(self.units)}" if self.units else "price"
            message = (
                f'The model "{self.model}" has no {price}, {limit}. '
                "Ask the operator to add its price, which may be zero."
            )
        return Forbidden(message, "model_unpriced")


class Estimate(msgspec.Struct, frozen=True):
    """The input and output tokens that a request reserves under `tokens_per_minute`, until its real count is known."""

    least: int = 0
    """It is refused if there is no room for these. Zero if no such limit applies to it."""
    wanted: int = 0


class HoldRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Asks to admit a request and take its hold or, if it `extends`, to enlarge a running stream's hold."""

    key: Key
    request: Request
    spends: bool = False
    """Whether it is under a hard budget or a prepaid balance."""
    quote: Quote | None = None
    """None if it is under no spending limit, or a model has no price."""
    unpriced: Unpriced | None = None
    estimate: Estimate = Estimate()
    wanted_tokens: int = 0
    min_tokens: int = 0
    answers: int = 1
    extra_tokens: int = 0
    """What each answer may be charged beyond its maximum. `wanted_tokens` and `min_tokens` include it."""
    names: GivenNames = GivenNames()
    spare_nanos: int = 0
    """Held as well, as far as there is room, for input that cannot be counted."""
    uncapped_nanos: int = 0
    """Held as well if all of it fits. Otherwise the named models that have no maximum must be given one."""
    other_tokens: int = 0
    """The output that named models may add to a stream. The quote covers it."""
    fallback: Fallback | None = None
    grows: bool = False
    """Whether it is a stream with no maximum, whose hold is extended as it runs."""
    is_precheck: bool = False
    """The body has not been read. Nothing is held: it only asks whether the request would be refused with any body."""
    extends: bool = False
    announces_unpriced: bool = False
    advice: str = ""
    """What follows its amount in a refusal, where advice about one answer's length would not apply."""
    outlasts_worker: bool = False
    """Its hold may pass to deferred work. If a crash lost that after the worker had gone, nobody would restore it."""
    may_skip_sync: bool = False
    """Its worker can make up for the loss of a hold of `most_nanos`: see `unsynced_holds.py`."""

    @property
    def only_spends(self) -> bool:
        """Whether it asks for a new hold, and for nothing but money."""
        return self.spends and not (self.extends or self.is_precheck or self.key.rate_limits())

    @property
    def most_nanos(self) -> int:
        """What it holds if there is ample room."""
        return self.quote.nanos(self.wanted_tokens) + self.uncapped_nanos + self.spare_nanos if self.quote else 0


class Decision(msgspec.Struct, frozen=True):
    """The output tokens that are now held. An extension that got less than it wanted has a refusal as well."""

    tokens: int = 0
    refusal: Refusal | None = None
    blocked_by_holds: bool = False
    """Whether it would be granted but for other requests' holds. Some of those requests may have ended."""
    caps_named_models: bool = False
    """There was no room for `uncapped_nanos`."""

    @property
    def is_granted(self) -> bool:
        return not (self.refusal or self.blocked_by_holds)
