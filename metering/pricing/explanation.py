"""Which price wins for a model, a customer and a time, and why each of the others does not."""

from typing import Any

import msgspec

from metering.core.money import format_decimal
from metering.core.times import now_ms
from metering.pricing.book import Price, PriceBook, Side
from metering.pricing.forms import PriceView, price_view
from metering.pricing.price_selection import ADVANTAGES, Selection, Subject
from metering.pricing.rates import Rates, cost_rates_view
from metering.pricing.status import superseded_prices
from metering.usage.readings import Usage


class Candidate(msgspec.Struct, frozen=True):
    price: PriceView
    wins: bool
    why: str


class Verdict(msgspec.Struct, frozen=True):
    why: str
    rates: dict[str, Any] | None
    candidates: list[Candidate]
    """Our own prices that have one of the model's names, best first."""
    other_caveats: list[str] = []
    """Those of a list price that depend on what a request uses."""


class Explanation(msgspec.Struct, frozen=True):
    cost: Verdict
    sell: Verdict
    plan_id: str | None = None
    """The plan whose prices count."""


def explain(
    book: PriceBook, currency: str, subject: Subject, input_tokens: int = 0, plan_id: str | None = None
) -> Explanation:
    """`plan_id` takes the place of the plan that the customer holds."""
    prices = Selection(book, currency, subject, plan_id)
    # These cannot win, but whoever expects one of them to is told why.
    prices.candidates += [p for p in book.prices if p.plan_id not in (None, prices.plan_id) and p.model in prices.names]
    plain = Usage(uncached_input_tokens=max(input_tokens, 1), output_tokens=1)
    caveat = prices.list_price.caveat(plain, input_tokens) if prices.list_price else None
    cost, sell = prices.choose(input_tokens, reported=False, caveat=caveat, units=prices.added_units)
    why_cost, why_sell = _why_cost(prices, cost, input_tokens), _why_sell(prices, sell, input_tokens)
    caveats = prices.list_price.caveats if prices.list_price and cost and cost.origin == "catalogue" else []
    others = list(dict.fromkeys(each.text for each in caveats if each.text not in (caveat or "")))
    return Explanation(
        Verdict(why_cost, cost_rates_view(cost), _candidates(prices, "cost", input_tokens, cost), others),
        Verdict(why_sell, cost_rates_view(sell), _candidates(prices, "sell", input_tokens, sell)),
        prices.plan_id,
    )


def describe(rates: Rates, currency: str) -> str:
    """Where rates come from, in a few words. Only for those who may see costs."""
    if rates.origin == "price":
        text = f"price {rates.price_id}" if rates.markup_percent is None else "our own cost price"
    else:
        text = f"the list price of {rates.listing}" if rates.listing else "the cost that the upstream reported"
    if rates.surcharge_percent:
        text += f" with a regional surcharge of {format_decimal(rates.surcharge_percent)}% on tokens"
    if rates.exchange_rate is not None:
        text += f", at {format_decimal(rates.exchange_rate)} {currency} for one {rates.currency}"
    if rates.added:
        text += f", with units from price {' and '.join(str(other.price_id) for other in rates.added)}"
    if rates.markup_percent is not None:
        text = f"price {rates.price_id}, a markup of {format_decimal(rates.markup_percent)}% on {text}"
    return text


def _why_cost(prices: Selection, cost: Rates | None, input_tokens: int) -> str:
    quoted = prices.quoted_cost(input_tokens, reported=False)
    if cost and cost.origin == "price":
        return f"It is {describe(cost, prices.currency)}."
    if cost:
        return f"No cost price applies, so it is {describe(cost, prices.currency)}, unless the upstream reports a cost."
    if quoted:
        return _no_exchange_rate(describe(quoted, prices.currency), quoted.currency)
    if prices.listing:
        cause = f"the catalogue has no rates for {prices.listing.name}"
    elif prices.subject.provider:
        cause = f"the catalogue of {prices.subject.provider} does not have the model"
    else:
        cause = "there is no provider whose list prices would"
    return f"It is unknown unless the upstream reports it: no cost price applies, and {cause}."


def _why_sell(prices: Selection, sell: Rates | None, input_tokens: int) -> str:
    price = prices.winner("sell", input_tokens)
    if price is None and not prices.winner("sell", input_tokens, prices.added_units):
        return f"No sell price applies, so it is the cost{'' if sell else ', and unknown with it'}."
    if sell:
        return f"It is {describe(sell, prices.currency)}."
    price = price or prices.winner("sell", input_tokens, prices.added_units)
    assert price is not None
    if price.markup_percent is not None:
        return f"It is unknown with the cost, on which price {price.id} is a markup."
    return _no_exchange_rate(f"price {price.id}", price.currency)


def _no_exchange_rate(source: str, currency: str) -> str:
    return f"It is unknown: {source} is in {currency}, and no exchange rate for {currency} is in force. Add one."


def _candidates(prices: Selection, side: Side, input_tokens: int, rates: Rates | None) -> list[Candidate]:
    winner = prices.winner(side, input_tokens)
    superseded = superseded_prices(prices.candidates, now_ms())
    sources = {each.price_id for each in (rates, *rates.added)} if rates else set()

    def candidate(price: Price) -> Candidate:
        view = price_view(price, superseded.get(price.id))
        if obstacle := prices.obstacle(price, input_tokens):
            return Candidate(view, False, obstacle)
        if price.has_only_units:
            wins = price.id in sources or (
                winner is None and price is prices.winner(side, input_tokens, tuple(price.units))
            )
            return Candidate(view, wins, "wins" if wins else "other prices win for its units")
        return Candidate(view, price is winner, _why_ranked(prices, price, winner))

    ranked = sorted((price for price in prices.candidates if price.side == side), key=prices.rank, reverse=True)
    return list(map(candidate, ranked))


def _why_ranked(prices: Selection, price: Price, winner: Price | None) -> str:
    if winner is None or winner is price:
        return "wins"
    ranks = zip(ADVANTAGES, prices.rank(winner), prices.rank(price), strict=True)
    return next(f"price {winner.id} {advantage}" for advantage, best, own in ranks if best != own)
