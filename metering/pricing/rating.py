"""What one request costs us, and what we charge for it."""

from bisect import bisect_left
from decimal import Decimal
from typing import Any

import msgspec

from metering.pricing.arithmetic import Tariff, consistent, tariff_of
from metering.pricing.book import PriceBook
from metering.pricing.price_selection import Selection, Subject
from metering.pricing.rates import Rates
from metering.usage.readings import Usage

PRICING_FLAGS = ("partly_priced", "unpriced")

# Model names come from users, so a cache that is keyed by them has to be bounded.
MEMO_SIZE = 4096

_MAX_REPORTED_COST = Decimal(1_000_000)

_Tariffs = dict[tuple[int, bool, str | None, tuple[str, ...], bool], tuple[Tariff | None, Tariff | None]]


class Charge(msgspec.Struct, frozen=True, gc=False):
    """A figure is null, as are its rates, if no price is known."""

    cost_nanos: int | None
    amount_nanos: int | None
    cost_rates: Rates | None
    sell_rates: Rates | None
    flags: tuple[str, ...] = ()


def rate(
    book: PriceBook,
    currency: str,
    subject: Subject,
    usage: Usage,
    reported_cost: Decimal | None = None,
    *,
    requests: int = 1,
    prompt_tokens: int | None = None,
) -> Charge:
    """Prices one entry in the ledger's `currency`. `reported_cost` is the upstream's own figure, in US dollars.

    `requests` is 0 for a further entry of a request. `prompt_tokens` is what thresholds are compared with, if that is
    not all the input: the usage may be the sum of several steps.
    """
    key = (
        # Thousands of customers would overflow the memo, so those that are priced alike share a place in it.
        subject.customer_id if book.has_own_terms(subject.customer_id) else None,
        subject.upstream,
        subject.provider,
        subject.requested_model,
        subject.model,
        subject.service_tier,
        subject.region,
        currency,
    )
    known: tuple[Selection, _Tariffs] | None = book.memo.get(key)
    if known is None or not known[0].from_ms <= subject.started_at_ms < known[0].until_ms:
        known = Selection(book, currency, subject), {}
        memoize(book, key, known)
    selection, tariffs = known

    if usage.details:
        usage = consistent(usage)
    # This is `usage.input_tokens`, without the call.
    input_tokens = usage.uncached_input_tokens + usage.cache_read_tokens + usage.cache_write_tokens
    if prompt_tokens is not None:
        input_tokens = prompt_tokens
    caveat = None
    if (selection.has_plain_caveat or usage.details or usage.units) and selection.list_price:
        caveat = selection.list_price.caveat(usage, input_tokens)
    is_reported = reported_cost is not None and _credible(reported_cost)
    units = tuple(unit for unit in selection.added_units if unit in usage.units) if usage.units else ()
    has_tokens = not units or bool(usage.input_tokens or usage.output_tokens or usage.details)
    case = bisect_left(selection.thresholds, input_tokens), is_reported, caveat, units, has_tokens
    if (chosen := tariffs.get(case)) is None:
        cost_rates, sell_rates = selection.choose(max(input_tokens, 0), is_reported, caveat, units, has_tokens)
        chosen = tariff_of(cost_rates) if cost_rates else None, tariff_of(sell_rates) if sell_rates else None
        tariffs[case] = chosen
    cost, sell = chosen

    cost_nanos, cost_partly = cost.apply(usage, reported_cost, requests) if cost else (None, False)
    cost_rates = cost.rates if cost and cost_nanos is not None else None
    amount_nanos, partly = (cost_nanos, False) if sell is cost else (None, False)
    if sell and sell is not cost:
        amount_nanos, partly = sell.apply(usage, reported_cost, requests)
    if sell is None or amount_nanos is None:
        return Charge(cost_nanos, None, cost_rates, None, ("unpriced",))
    return Charge(cost_nanos, amount_nanos, cost_rates, sell.rates, ("partly_priced",) if partly or cost_partly else ())


def memoize(book: PriceBook, key: tuple[Any, ...], value: Any) -> None:
    # Clearing is safe from any thread without a lock, which evicting the oldest is not.
    if len(book.memo) >= MEMO_SIZE:
        book.memo.clear()
    book.memo[key] = value


def _credible(cost: Decimal) -> bool:
    # An exponent such as 1e-999999 would take seconds to turn into a fraction.
    return cost.is_finite() and 0 <= cost <= _MAX_REPORTED_COST and abs(cost.adjusted()) < 40
