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
from metering.pricing.price_selection import Selection, Subject
from metering.pricing.rating import memoize
from metering.usage.units import UNITS

# Providers' names for their default service tier, and for the cheaper `flex`.
_USUAL_TIERS = frozenset({"auto", "default", "standard", "standard_only", "on_demand", "flex"})


class Ceiling(msgspec.Struct, frozen=True):
    """Sell rates in billionths: for one input token, for one output token, and for the request itself."""

    input_nanos: Fraction
    output_nanos: Fraction
    request_nanos: Fraction

    def most_nanos(self, input_tokens: int, output_tokens: int) -> int:
        return ceil(self.request_nanos + input_tokens * self.input_nanos + output_tokens * self.output_nanos)


class _Variants:
    """The model names and service tiers under which a request may be served."""

    def __init__(self, book: PriceBook, currency: str, subject: Subject, any_tier: bool) -> None:
        asked = subject.model or subject.requested_model or ""
        self.ordinary = [
            Selection(book, currency, replace(subject, model=name)) for name in {asked, *book.dated_names(asked)}
        ]
        self.selections = list(self.ordinary)
        for selection in self.ordinary:
            tiers = {price.service_tier for price in selection.candidates}
            tiers |= {sheet.tier for sheet in selection.listing.model.tiers} if selection.listing else set()
            for tier in filter(None, tiers):
                if any_tier or tier.lower() in _USUAL_TIERS:
                    self.selections.append(Selection(book, currency, replace(selection.subject, service_tier=tier)))
        self.thresholds = sorted({above for selection in self.selections for above in selection.thresholds})
        self.from_ms = max(selection.from_ms for selection in self.selections)
        self.until_ms = min(selection.until_ms for selection in self.selections)
        self.ceilings: dict[tuple[int, bool], Ceiling | None] = {}

    def highest(self, thresholds_passed: int, media: bool) -> Ceiling | None:
        # A price for one tier, or for long prompts only, would leave the ordinary request free.
        if not _tariffs(self.ordinary, [0]):
            return None
        tariffs = _tariffs(self.selections, [0, *(above + 1 for above in self.thresholds[:thresholds_passed])])
        units = [unit for unit in UNITS.values() if media or not unit.media]
        return Ceiling(
            max(tariff.each(unit.name) for tariff in tariffs for unit in units if unit.direction == "input"),
            max(tariff.each(unit.name) for tariff in tariffs for unit in units if unit.direction == "output"),
            max(tariff.each("request") for tariff in tariffs),
        )


def ceiling(
    book: PriceBook, currency: str, subject: Subject, input_tokens: int | None = None, *, media: bool = True
) -> Ceiling | None:
    """The highest sell rates over every threshold, kind of token and dated name. Null if unpriced.

    The subject's tier is the one asked for. Any but a usual one brings in every tier, since the answer may give it
    another name: `fast` can be served as `priority`.
    `input_tokens` is the most that the prompt can be, and leaves out the thresholds that it cannot pass.
    `media=False` leaves out the audio and image rates, for a request that cannot use them.
    """
    any_tier = not is_usual_tier(subject.service_tier)
    subject = replace(subject, service_tier=None)
    key = ("ceiling", currency, any_tier, replace(subject, started_at_ms=0))
    variants: _Variants | None = book.memo.get(key)
    if variants is None or not variants.from_ms <= subject.started_at_ms < variants.until_ms:
        variants = _Variants(book, currency, subject, any_tier)
        memoize(book, key, variants)
    case = len(variants.thresholds) if input_tokens is None else bisect_left(variants.thresholds, input_tokens), media
    if case not in variants.ceilings:
        variants.ceilings[case] = variants.highest(*case)
    return variants.ceilings[case]


def is_usual_tier(tier: str | None) -> bool:
    return not tier or tier.lower() in _USUAL_TIERS


def may_be_free(book: PriceBook, customer_id: str, providers: Iterable[str | None]) -> bool:
    """False if no model can cost this customer nothing, whichever it asks for."""
    return not book.with_free_prices.isdisjoint((None, customer_id)) or any(map(catalogue.has_free_model, providers))


def _tariffs(selections: list[Selection], sizes: list[int]) -> list[Tariff]:
    chosen = {selection.choose(size, reported=False)[1] for selection in selections for size in sizes}
    return [tariff_of(rates) for rates in chosen if rates]
