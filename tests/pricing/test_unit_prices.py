"""A price that has only named units adds its rates to those that apply, and takes none away."""

from decimal import Decimal

import pytest
from msgspec.structs import replace

from metering.pricing import ExchangeRate, ceiling, total_nanos
from metering.pricing.explanation import explain
from metering.usage.readings import Usage
from tests.support.pricing import RATES, STANDARD, book, charge, price, subject

PAGES = Usage(units={"pages": Decimal(2)})
BOTH = replace(STANDARD, units=PAGES.units)


def pages(rate="0.5", **fields):
    return price(units={"pages": rate}, **fields)


@pytest.mark.parametrize(
    ("prices", "usage", "cost", "amount", "flags"),
    [
        ([price(**RATES), pages()], STANDARD, "0.003", "0.003", ()),
        ([price(**RATES), pages()], BOTH, "1.003", "1.003", ()),
        ([price(**RATES), pages(model="*")], BOTH, "1.003", "1.003", ()),
        ([pages("9", **RATES), pages()], BOTH, "1.003", "1.003", ()),
        ([pages(), pages("9", **RATES)], BOTH, "18.003", "18.003", ()),
        ([pages("9"), pages()], PAGES, "1", "1", ()),
        ([pages()], BOTH, "1", "1", ("partly_priced",)),
        ([price("*", **RATES, request="7"), pages()], PAGES, "1", "1", ()),
        ([price(**RATES), pages(), price("*", side="sell", markup_percent="100")], BOTH, "1.003", "2.006", ()),
        (
            [pages(**RATES), price(side="sell", markup_percent="100"), pages("3", side="sell")],
            BOTH,
            "1.003",
            "6.006",
            (),
        ),
        ([pages(**RATES), pages("3", side="sell")], BOTH, "1.003", "6.003", ()),
    ],
)
def test_the_best_price_that_has_a_unit_gives_its_rate(prices, usage, cost, amount, flags):
    found = charge(book(*prices), usage)
    assert (found.cost_nanos, found.amount_nanos) == (Decimal(cost).scaleb(9), Decimal(amount).scaleb(9))
    assert (found.flags, total_nanos(found.sell_rates, usage)) == (flags, found.amount_nanos)


@pytest.mark.parametrize(("tier", "tokens"), [(None, 1000), ("priority", 1000), ("flex", 1000), (None, 300_000)])
def test_a_list_price_keeps_its_tiers_and_thresholds(tier, tokens):
    about, usage = {"model": "gpt-5.4", "provider": "openai", "tier": tier}, Usage(tokens, 0, 0, 100)
    found = charge(book(pages(model="gpt-5.4")), replace(usage, units=PAGES.units), **about)
    assert (found.amount_nanos - charge(book(), usage, **about).amount_nanos, found.flags) == (10**9, ())


def test_each_price_is_converted_from_its_own_currency():
    prices = price(**RATES, currency="EUR"), pages(currency="USD")
    dollar = ExchangeRate(currency="USD", ledger_currency="EUR", rate=Decimal("0.9"))
    assert charge(book(*prices, exchange_rates=[dollar]), BOTH, currency="EUR").amount_nanos == 903_000_000
    assert charge(book(*prices), BOTH, currency="EUR").flags == ("unpriced",)


def test_a_stated_cost_includes_the_units_unless_they_are_all_that_was_used():
    assert charge(book(pages()), BOTH, reported=Decimal(5)).cost_nanos == 5 * 10**9
    assert charge(book(pages()), PAGES, reported=Decimal(5)).cost_nanos == 10**9


def test_a_units_price_counts_in_a_ceiling_and_in_an_explanation():
    prices = book(price(**RATES), pages("9"), pages())
    assert ceiling(prices, "USD", subject()).units["pages"] == 500_000_000
    cost = explain(prices, "USD", subject()).cost
    assert cost.why == "It is price 1, with units from price 3."
    assert [(each.price.id, each.wins) for each in cost.candidates] == [(3, True), (2, False), (1, True)]
