"""The most that a request can be charged for each token, before anyone knows how it will be served."""

from bisect import bisect_left
from collections.abc import Iterable
from fractions import Fraction
from math import ceil

import msgspec
from msgspec.structs import replace

from metering.pricing import catalogue
from metering.pricing.arithmetic import Tariff, tariff_of
from metering.pricing.book import PriceBook
from metering.pricing.price_selection import Field, Subject
from metering.pricing.rating import remember

_TEXT_INPUT = ("input", "cache_read", "cache_write", "cache_write_1h")
# What providers call the service that a request gets without asking for better, and the cheaper one beside it.
_USUAL_TIERS = frozenset({"auto", "default", "standard", "standard_only", "on_demand", "flex"})


class Ceiling(msgspec.Struct, frozen=True):
    """Sell rates in billionths: for one input token, for one output token, and for the request itself."""

    input_nanos: Fraction
    output_nanos: Fraction
    request_nanos: Fraction

    def most_nanos(self, input_tokens: int, output_tokens: int) -> int:
        return ceil(self.request_nanos + input_tokens * self.input_nanos + output_tokens * self.output_nanos)


class _Ways:
    """Each name and service tier under which a request may be served."""

    def __init__(self, book: PriceBook, currency: str, subject: Subject, any_tier: bool) -> None:
        asked = subject.model or subject.requested_model or ""
        self.ordinary = [
            Field(book, currency, replace(subject, model=name)) for name in {asked, *book.dated_names(asked)}
        ]
        self.fields = list(self.ordinary)
        for field in self.ordinary:
            tiers = {price.service_tier for price in field.prices}
            tiers |= {sheet.tier for sheet in field.listing.model.tiers} if field.listing else set()
            for tier in filter(None, tiers):
                if any_tier or tier.lower() in _USUAL_TIERS:
                    self.fields.append(Field(book, currency, replace(field.subject, service_tier=tier)))
        self.thresholds = sorted({above for field in self.fields for above in field.thresholds})
        self.from_ms = max(field.from_ms for field in self.fields)
        self.until_ms = min(field.until_ms for field in self.fields)
        self.ceilings: dict[tuple[int, bool], Ceiling | None] = {}

    def dearest(self, thresholds_passed: int, media: bool) -> Ceiling | None:
        # A price for one tier, or for long prompts only, would leave the ordinary request free.
        if not _tariffs(self.ordinary, [0]):
            return None
        tariffs = _tariffs(self.fields, [0, *(above + 1 for above in self.thresholds[:thresholds_passed])])
        inputs = (*_TEXT_INPUT, "input_audio") if media else _TEXT_INPUT
        outputs = ("output", "output_audio", "output_image") if media else ("output",)
        return Ceiling(*(max(t.each(unit) for t in tariffs for unit in us) for us in (inputs, outputs, ("request",))))


def ceiling(
    book: PriceBook, currency: str, subject: Subject, input_tokens: int | None = None, *, media: bool = True
) -> Ceiling | None:
    """The dearest sell rates over every threshold, kind of token and dated name. Null if unpriced.

    The subject's tier is the one asked for. Any but a usual one brings in every tier, since the answer may give it
    another name: `fast` can be served as `priority`.
    `input_tokens` is the most that the prompt can be, and leaves out the thresholds that it cannot pass.
    `media=False` leaves out the audio and image rates, for a request that cannot use them.
    """
    any_tier = not is_usual_tier(subject.service_tier)
    subject = replace(subject, service_tier=None)
    key = ("ceiling", currency, any_tier, replace(subject, started_at_ms=0))
    ways: _Ways | None = book.memo.get(key)
    if ways is None or not ways.from_ms <= subject.started_at_ms < ways.until_ms:
        ways = _Ways(book, currency, subject, any_tier)
        remember(book, key, ways)
    case = len(ways.thresholds) if input_tokens is None else bisect_left(ways.thresholds, input_tokens), media
    if case not in ways.ceilings:
        ways.ceilings[case] = ways.dearest(*case)
    return ways.ceilings[case]


def is_usual_tier(tier: str | None) -> bool:
    return not tier or tier.lower() in _USUAL_TIERS


def may_be_free(book: PriceBook, customer_id: str, providers: Iterable[str | None]) -> bool:
    """False if no model can cost this customer nothing, whichever it asks for."""
    return not book.with_free_prices.isdisjoint((None, customer_id)) or any(map(catalogue.has_free_model, providers))


def _tariffs(fields: list[Field], sizes: list[int]) -> list[Tariff]:
    chosen = {field.choose(size, reported=False)[1] for field in fields for size in sizes}
    return [tariff_of(rates) for rates in chosen if rates]
