"""Why the price book gives a request no amount, and what would give it one."""

from datetime import tzinfo
from functools import cached_property
from typing import Literal

import msgspec
from msgspec.structs import replace

from metering.pricing import wording
from metering.pricing.book import Price, PriceBook
from metering.pricing.missing_rates import units_without_rate
from metering.pricing.price_selection import Selection, Subject
from metering.usage.readings import Usage

Cause = Literal["no_price", "starts_later", "withdrawn", "no_rate", "no_exchange_rate"]


class Gap(msgspec.Struct, frozen=True):
    cause: Cause
    price_id: int | None = None
    """The price that starts later, was withdrawn or lacks a rate. Null for a list price."""
    at_ms: int = 0
    """When that price starts, or was withdrawn."""
    currency: str | None = None
    units: tuple[str, ...] = ()
    markup_id: int | None = None
    """The sell price that waits for a cost to mark up."""
    near_name: str | None = None
    """A model that has a price, and whose name differs only in case."""

    @property
    def lacks_a_price(self) -> bool:
        return self.cause != "no_exchange_rate"

    def problem(self, zone: tzinfo) -> str:
        price = f"Price {self.price_id}" if self.price_id else "The list price"
        match self.cause:
            case "no_exchange_rate":
                return f"No exchange rate for {self.currency} was in force."
            case "no_rate":
                return f"{price} has no rate for {', '.join(self.units)}."
            case "starts_later":
                return f"{price} starts only later, at {wording.readable_time(self.at_ms, zone)}."
            case "withdrawn":
                return f"{price} is withdrawn from {wording.readable_time(self.at_ms, zone)}."
        near = f' "{self.near_name}" has a price, but model names are case sensitive.' if self.near_name else ""
        if self.markup_id:
            return f"Price {self.markup_id} is a markup, and there is no cost price or list price to mark up.{near}"
        return f"There is no price of yours, and no list price.{near}"

    def remedy(self, first_ms: int, zone: tzinfo) -> str:
        """`first_ms` is the start of the first request that has this gap."""
        if self.cause == "no_rate" and self.price_id:
            return "Add it again with the same scope and start, its rates and the missing ones."
        what = f"an exchange rate for {self.currency}" if self.currency else "a price"
        return f"Add {what} from {wording.local_time(first_ms, zone)} or earlier."


class Gaps:
    """Finds the gaps in one book."""

    def __init__(self, book: PriceBook, currency: str) -> None:
        self.book, self.currency = book, currency
        self._selections: dict[Subject, Selection] = {}

    def of(self, subject: Subject, usage: Usage, size: int, is_reported: bool) -> Gap:
        """For a request that the book leaves unpriced.

        `size` is what thresholds are compared with, and `is_reported` whether the upstream stated its cost.
        """
        prices = self._selection(subject)
        units = tuple(unit for unit in prices.added_units if unit in usage.units)
        competing = () if usage.input_tokens or usage.output_tokens or usage.details else units
        sell = prices.winner("sell", size, competing)
        markup = sell if sell and sell.markup_percent is not None else None
        rates = prices.winning_rates(sell) if sell and not markup else None
        rates = rates or prices.quoted_cost(size, is_reported, units=competing)
        adding = [p for p in prices.candidates if p.has_only_units and not prices.obstacle(p, size)]
        currencies = [rates.currency] if rates else []
        currencies += [price.currency for price in adding if not price.units.keys().isdisjoint(units)]
        for currency in currencies:
            if currency != self.currency and prices.exchange_rates[currency] is None:
                return Gap("no_exchange_rate", currency=currency)
        if rates:
            return Gap("no_rate", rates.price_id, units=units_without_rate(usage, rates))
        no_price = Gap("no_price", markup_id=markup.id if markup else None, near_name=self._near_name(prices))
        return _out_of_time(prices, size, units) or no_price

    def _near_name(self, prices: Selection) -> str | None:
        names, customer_id = prices.names, prices.subject.customer_id
        alike = (price for name in names for price in self._by_folded_name.get(name.casefold(), ()))
        others = (price for price in alike if price.model not in names and price.plan_id in (None, prices.plan_id))
        return next((price.model for price in others if price.customer_id in (None, customer_id)), None)

    @cached_property
    def _by_folded_name(self) -> dict[str, list[Price]]:
        """The prices that have rates and are not withdrawn."""
        found: dict[str, list[Price]] = {}
        for price in self.book.prices:
            if price.markup_percent is None and price.withdrawn_from_ms is None:
                found.setdefault(price.model.casefold(), []).append(price)
        return found

    def _selection(self, subject: Subject) -> Selection:
        known = self._selections.get(key := replace(subject, started_at_ms=0))
        if known is None or not known.from_ms <= subject.started_at_ms < known.until_ms:
            known = self._selections[key] = Selection(self.book, self.currency, subject)
        return known


def _out_of_time(prices: Selection, size: int, units: tuple[str, ...]) -> Gap | None:
    """The price that would apply, but for its dates."""

    def fits(price: Price) -> bool:
        has_rates = price.rates or not price.units.keys().isdisjoint(units)
        return bool(has_rates) and not prices.obstacle(
            replace(price, effective_from_ms=0, withdrawn_from_ms=None), size
        )

    at_ms, fitting = prices.subject.started_at_ms, list(filter(fits, prices.candidates))
    if later := [(p.effective_from_ms, p.id) for p in fitting if p.effective_from_ms > at_ms and p.ever_in_force]:
        start_ms, price_id = min(later)
        return Gap("starts_later", price_id, start_ms)
    if ended := [(p.withdrawn_from_ms, p.id) for p in fitting if p.withdrawn_from_ms and p.withdrawn_from_ms <= at_ms]:
        end_ms, price_id = max(ended)
        return Gap("withdrawn", price_id, end_ms)
    return None
