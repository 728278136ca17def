"""The most that a request can be charged for each token and unit, before anyone knows how it will be served."""

from bisect import bisect_left
from collections.abc import Iterable
from fractions import Fraction

import msgspec
from msgspec.structs import replace

from metering.pricing.arithmetic import Tariff, tariff_of
from metering.pricing.book import PriceBook
from metering.pricing.price_selection import Selection, Subject
from metering.pricing.rating import memoize
from metering.usage.named_units import BILLED_THROUGH
from metering.usage.readings import Usage
from metering.usage.units import UNITS

# Providers' names for their default service tier, and for the cheaper `flex`.
_USUAL_TIERS = frozenset({"auto", "default", "standard", "standard_only", "on_demand", "flex"})
# A provider uses these classes of token only if the request asks for them.
_ON_REQUEST = frozenset({"cache_write_12h"})

_Names = tuple[str, ...]


class Ceiling(msgspec.Struct, frozen=True):
    """Sell rates in billionths: for one input token, for one output token, and for the request itself."""

    input_nanos: Fraction
    output_nanos: Fraction
    request_nanos: Fraction
    units: dict[str, Fraction] = {}
    """For one web search, and for one of each named unit that has a rate."""
    regions: tuple[str | None, ...] = (None,)
    """Those whose rates it covers."""

    def most_nanos(self, input_tokens: int, output_tokens: int) -> int:
        # The exact sum, rounded up. It is worked out in integers, since `Fraction` is too slow for each admission.
        above, below = self.request_nanos.as_integer_ratio()
        for tokens, rate in (input_tokens, self.input_nanos), (output_tokens, self.output_nanos):
            rate_above, rate_below = rate.as_integer_ratio()
            above, below = above * rate_below + tokens * rate_above * below, below * rate_below
        return -(-above // below)


class _Variants:
    """The model names, service tiers and regions under which a request may be served."""

    def __init__(self, book: PriceBook, currency: str, subject: Subject, any_tier: bool, region: str | None) -> None:
        asked = subject.model or subject.requested_model or ""
        self.ordinary = [
            Selection(book, currency, replace(subject, model=name)) for name in {asked, *book.dated_names(asked)}
        ]
        regions = {region}
        if subject.region is None:
            regions |= {price.region for selection in self.ordinary for price in selection.candidates}
        self.regions = (subject.region, *sorted(filter(None, regions - {subject.region})))
        self.selections = self.ordinary + [
            Selection(book, currency, replace(selection.subject, region=other))
            for selection in self.ordinary
            for other in self.regions[1:]
        ]
        for selection in list(self.selections):
            tiers = {price.service_tier for price in selection.candidates}
            tiers |= {sheet.tier for sheet in selection.listing.model.tiers} if selection.listing else set()
            for tier in filter(None, tiers):
                if any_tier or tier.lower() in _USUAL_TIERS:
                    self.selections.append(Selection(book, currency, replace(selection.subject, service_tier=tier)))
        self.thresholds = sorted({above for selection in self.selections for above in selection.thresholds})
        self.from_ms = max(selection.from_ms for selection in self.selections)
        self.until_ms = min(selection.until_ms for selection in self.selections)
        self.ceilings: dict[tuple[int, bool, _Names, _Names], Ceiling | None] = {}

    def highest(self, thresholds_passed: int, media: bool, classes: _Names, own_units: _Names) -> Ceiling | None:
        # A price for one tier, or for long prompts only, would leave the ordinary request free.
        if not _tariffs(self.ordinary, [0]):
            return None
        tariffs = _tariffs(self.selections, [0, *(above + 1 for above in self.thresholds[:thresholds_passed])])
        if not all(_prices(tariff, own_units) for tariff in tariffs):
            return None
        usual = (unit.name for unit in UNITS.values() if unit.name not in _ON_REQUEST and (media or not unit.media))
        units = [UNITS[name] for name in (*usual, *classes)]
        named = {name for tariff in tariffs for name in tariff.units}
        return Ceiling(
            max(tariff.each(unit.name) for tariff in tariffs for unit in units if unit.direction == "input"),
            max(tariff.each(unit.name) for tariff in tariffs for unit in units if unit.direction == "output"),
            max(tariff.each("request") for tariff in tariffs),
            {name: max(tariff.units.get(name, Fraction()) for tariff in tariffs) for name in named}
            | {"web_search": max(tariff.each("web_search") for tariff in tariffs)},
            self.regions,
        )


def ceiling(
    book: PriceBook,
    currency: str,
    subject: Subject,
    input_tokens: int | None = None,
    *,
    media: bool = True,
    classes: _Names = (),
    region: str | None = None,
    units: _Names = (),
) -> Ceiling | None:
    """The highest sell rates over every threshold, kind of token and dated name. Null if unpriced.

    The subject's tier is the one asked for. Any but a usual one brings in every tier, since the answer may give it
    another name: `fast` can be served as `priority`.
    `input_tokens` is the most that the prompt can be, and leaves out the thresholds that it cannot pass.
    `media=False` leaves out the audio and image rates, for a request that cannot use them. `classes` names the
    classes of token that count all the same, and those that count only on request.
    `region` is one that the request asks for. If the subject has none, every region with a price of its own counts.
    `units` are those by which the request's route is billed. Each needs a rate, or else the class of token that it is
    billed through does. Other tokens then need none.
    """
    any_tier = not is_usual_tier(subject.service_tier)
    subject = replace(subject, service_tier=None)
    key = ("ceiling", currency, any_tier, region, replace(subject, started_at_ms=0))
    variants: _Variants | None = book.memo.get(key)
    if variants is None or not variants.from_ms <= subject.started_at_ms < variants.until_ms:
        variants = _Variants(book, currency, subject, any_tier, region)
        memoize(book, key, variants)
    passed = len(variants.thresholds) if input_tokens is None else bisect_left(variants.thresholds, input_tokens)
    case = passed, media, classes, units
    if case not in variants.ceilings:
        variants.ceilings[case] = variants.highest(*case)
    return variants.ceilings[case]


def is_usual_tier(tier: str | None) -> bool:
    return not tier or tier.lower() in _USUAL_TIERS


def may_be_free(book: PriceBook, customer_id: str, providers: Iterable[str | None]) -> bool:
    """False if no model can cost this customer nothing, whichever it asks for."""
    return not book.with_free_prices.isdisjoint((None, customer_id)) or any(
        map(book.catalogue.has_free_model, providers)
    )


def _prices(tariff: Tariff, own_units: _Names) -> bool:
    """Whether an entry at these rates would have an amount, and one that counts the route's own units."""
    if own_units:
        # Most speech reports no tokens, so a rate for them cannot stand in for one for its characters.
        in_tokens = {unit for unit, tokens in BILLED_THROUGH.items() if tokens in tariff.rates.resulting}
        return all(unit in tariff.units or unit in in_tokens - {"characters"} for unit in own_units)
    return tariff.apply(Usage(uncached_input_tokens=1, output_tokens=1), None)[0] is not None


def _tariffs(selections: list[Selection], sizes: list[int]) -> list[Tariff]:
    chosen = {each.choose(size, reported=False, units=each.added_units)[1] for each in selections for size in sizes}
    return [tariff_of(rates) for rates in chosen if rates]
