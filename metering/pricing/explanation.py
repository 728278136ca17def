"""Which price wins for a model, a customer and a time, and why each of the others does not."""

from typing import Any

import msgspec

from metering.core.money import format_decimal
from metering.pricing.book import Price, PriceBook, Side
from metering.pricing.forms import PriceView, price_view
from metering.pricing.price_selection import Field, Subject
from metering.pricing.rates import Rates, cost_rates_view

# In the order of `Field.rank`.
_ADVANTAGES = (
    "is the customer's own",
    "names the model more exactly",
    "names the upstream",
    "names the service tier",
    "has a higher threshold",
    "took effect later",
    "was added later",
)


class Candidate(msgspec.Struct, frozen=True):
    price: PriceView
    wins: bool
    why: str


class Verdict(msgspec.Struct, frozen=True):
    why: str
    rates: dict[str, Any] | None
    candidates: list[Candidate]
    """Our own prices that have one of the model's names, best first."""


class Explanation(msgspec.Struct, frozen=True):
    cost: Verdict
    sell: Verdict


def explain(book: PriceBook, currency: str, subject: Subject, input_tokens: int = 0) -> Explanation:
    field = Field(book, currency, subject)
    cost, sell = field.choose(input_tokens, reported=False)
    return Explanation(
        Verdict(_why_cost(field, cost, input_tokens), cost_rates_view(cost), _candidates(field, "cost", input_tokens)),
        Verdict(_why_sell(field, sell, input_tokens), cost_rates_view(sell), _candidates(field, "sell", input_tokens)),
    )


def describe(rates: Rates, currency: str) -> str:
    """Where rates come from, in a few words. Only for those who may see costs."""
    if rates.origin == "price":
        text = f"price {rates.price_id}" if rates.markup_percent is None else "our own cost price"
    else:
        text = f"the list price of {rates.listing}" if rates.listing else "the cost that the upstream reported"
    if rates.exchange_rate is not None:
        text += f", at {format_decimal(rates.exchange_rate)} {currency} for one {rates.currency}"
    if rates.markup_percent is not None:
        text = f"price {rates.price_id}, a markup of {format_decimal(rates.markup_percent)}% on {text}"
    return text


def _why_cost(field: Field, cost: Rates | None, input_tokens: int) -> str:
    quoted = field.quoted_cost(input_tokens, reported=False)
    if cost and cost.origin == "price":
        return f"It is {describe(cost, field.currency)}."
    if cost:
        return f"No cost price applies, so it is {describe(cost, field.currency)}, unless the upstream reports a cost."
    if quoted:
        return _no_exchange_rate(describe(quoted, field.currency), quoted.currency)
    if field.listing:
        cause = f"the catalogue has no rates for {field.listing.name}"
    elif field.subject.provider:
        cause = f"the catalogue of {field.subject.provider} does not have the model"
    else:
        cause = "there is no provider whose list prices would"
    return f"It is unknown unless the upstream reports it: no cost price applies, and {cause}."


def _why_sell(field: Field, sell: Rates | None, input_tokens: int) -> str:
    price = field.winner("sell", input_tokens)
    if price is None:
        return f"No sell price applies, so it is the cost{'' if sell else ', and unknown with it'}."
    if sell:
        return f"It is {describe(sell, field.currency)}."
    if price.markup_percent is not None:
        return f"It is unknown with the cost, on which price {price.id} is a markup."
    return _no_exchange_rate(f"price {price.id}", price.currency)


def _no_exchange_rate(source: str, currency: str) -> str:
    return f"It is unknown: {source} is in {currency}, and no exchange rate for {currency} is in force. Add one."


def _candidates(field: Field, side: Side, input_tokens: int) -> list[Candidate]:
    winner = field.winner(side, input_tokens)
    ranked = sorted((price for price in field.prices if price.side == side), key=field.rank, reverse=True)
    return [
        Candidate(
            price_view(price), price is winner, field.obstacle(price, input_tokens) or _beside(field, price, winner)
        )
        for price in ranked
    ]


def _beside(field: Field, price: Price, winner: Price | None) -> str:
    if winner is None or winner is price:
        return "wins"
    ranks = zip(_ADVANTAGES, field.rank(winner), field.rank(price), strict=True)
    return next(f"price {winner.id} {advantage}" for advantage, best, own in ranks if best != own)
