from decimal import Decimal
from fractions import Fraction

import pytest

from metering.pricing import ExchangeRate, ceiling, cost_rates_view, sell_rates_view
from metering.pricing.explanation import explain
from metering.pricing.rating import MEMO_SIZE
from metering.usage.readings import Usage
from tests.support.pricing import RATES, at, book, charge, price, subject

DOUBLED = {unit: str(Decimal(rate) * 2) for unit, rate in RATES.items()}


def dollar(rate, start):
    return ExchangeRate(currency="USD", ledger_currency="EUR", rate=Decimal(rate), effective_from_ms=at(start))


def test_the_winner_is_decided_by_customer_name_upstream_tier_region_threshold_start_and_order():
    # Each is better than those after it in one respect, and no better in any respect that counts for less.
    best_first = [
        ({"customer_id": "acme", "model": "*"}, "is the customer's own"),
        ({"model": "m-2026-01-02"}, "names the model more exactly"),
        ({"model": "m"}, "names the model more exactly"),
        ({"model": "asked"}, "names the model more exactly"),
        ({"model": "*", "upstream": "u"}, "names the upstream"),
        ({"model": "*", "service_tier": "Flex"}, "names the service tier"),
        ({"model": "*", "region": "EU"}, "names the region"),
        ({"model": "*", "above_input_tokens": 999}, "has a higher threshold"),
        ({"model": "*", "above_input_tokens": 10}, "has a higher threshold"),
        ({"model": "*", "effective_from": "2026-06-01"}, "took effect later"),
        ({"model": "*"}, None),
    ]
    about = {"model": "asked", "served": "m-2026-01-02", "tier": "flex", "region": "eu"}
    for skipped, (_, advantage) in enumerate(best_first[:-1]):
        prices = book(*(price(side="sell", input="1", **fields) for fields, _ in best_first[skipped:]))
        assert charge(prices, **about).sell_rates.price_id == 1
        winner, runner_up, *_ = explain(prices, "USD", subject(**about), 1000).sell.candidates
        assert (winner.wins, runner_up.why) == (True, f"price 1 {advantage}")
    assert charge(book(price(input="1"), price(input="2"))).cost_rates.price_id == 2


@pytest.mark.parametrize(
    "fields",
    [
        {"model": "gpt-4"},
        {"model": "gpt-4o-mini"},
        {"upstream": "other"},
        {"service_tier": "priority"},
        {"above_input_tokens": 1000},
        {"effective_from": "2026-11-15T00:00:00.001Z"},
        {"withdrawn": "2026-11-15"},
        {"side": "sell", "customer_id": "other"},
    ],
)
def test_a_price_for_something_else_leaves_a_request_unpriced(fields):
    found = charge(book(price(**{"model": "gpt-4o", **RATES, **fields})), model="gpt-4o")
    assert (found.cost_nanos, found.amount_nanos, found.flags) == (None, None, ("unpriced",))


def test_only_a_date_is_dropped_from_a_name():
    prices = book(price(**RATES))
    names = ["m-2024-08-06", "m-20250514", "m-0613", "m-20251399", "m-2024-08-06-mini"]
    assert [charge(prices, model="x", served=name).cost_nanos for name in names] == [3_000_000] * 2 + [None] * 3


def test_a_price_of_zero_is_free_and_not_unpriced():
    found = charge(book(price(input="0", output="0")))
    assert (found.amount_nanos, found.flags) == (0, ())


def test_cached_tokens_count_towards_a_threshold_and_the_whole_request_changes_price():
    prices = book(price(**RATES), price(**DOUBLED, above_input_tokens=200_000))
    assert charge(prices, Usage(1000, 250_000, 0, 100)).amount_nanos == 106_000_000
    assert charge(prices, Usage(200_000)).amount_nanos == 400_000_000
    assert charge(prices, Usage(200_000, 0, 1)).amount_nanos == 800_005_000


def test_a_request_takes_the_price_of_its_start_in_whatever_order_requests_come():
    prices = book(price(**RATES), price(**DOUBLED, effective_from="2026-06-01", withdrawn="2026-07-01"))
    times = ["2026-06-01", "2026-05-31T23:59:59.999Z", "2026-06-30T23:59:59.999Z", "2026-07-01", "2025-01-01"]
    assert [charge(prices, when=when).cost_nanos for when in times] == [
        6_000_000,
        3_000_000,
        6_000_000,
        3_000_000,
        None,
    ]


def test_the_cost_is_our_own_price_else_the_reported_one_else_the_list_price():
    about = {"model": "gpt-4o-2024-08-06", "provider": "openai"}
    assert charge(book(price("gpt-4o", **RATES)), reported=Decimal("0.5"), **about).cost_nanos == 3_000_000
    assert charge(book(), reported=Decimal("0.5"), **about).cost_nanos == 500_000_000
    assert charge(book(), reported=Decimal(0), **about).cost_nanos == 0
    for nonsense in (None, "NaN", "sNaN", "Infinity", "-1", "1e30", "1e-999999"):
        assert charge(book(), reported=nonsense and Decimal(nonsense), **about).cost_nanos == 3_500_000


def test_the_amount_follows_the_sell_price():
    assert charge(book(price(**RATES), price("*", side="sell", markup_percent="20"))).amount_nanos == 3_600_000
    assert charge(book(price(**RATES), price("*", side="sell", markup_percent="-100"))).amount_nanos == 0
    assert charge(book(price(side="sell", markup_percent="20")), reported=Decimal("0.01")).amount_nanos == 12_000_000
    assert charge(book(price(side="sell", markup_percent="20"))).flags == ("unpriced",)
    found = charge(book(price(side="sell", **DOUBLED)))
    assert (found.cost_nanos, found.amount_nanos, found.flags) == (None, 6_000_000, ())


def test_another_currency_takes_the_exchange_rate_of_the_start_and_is_unknown_without_one():
    prices = book(price(**RATES), exchange_rates=[dollar("0.8", "2026-11-01"), dollar("0.9", "2026-10-01")])
    found = [charge(prices, currency="EUR", when=when) for when in ("2026-10-31", "2026-11-01", "2026-09-30")]
    assert [each.cost_nanos for each in found] == [2_700_000, 2_400_000, None]
    assert cost_rates_view(found[0].cost_rates).items() >= {"input": "1.8", "exchange_rate": "0.9"}.items()
    assert charge(prices, currency="EUR", model="x", reported=Decimal(1)).cost_nanos == 800_000_000
    assert "no exchange rate for USD" in explain(prices, "EUR", subject(when="2026-09-30")).cost.why


def test_a_customer_cannot_tell_a_markup_from_a_sell_price_or_from_a_sale_at_cost():
    books = [
        book(price(input="2.4")),
        book(price(input="2"), price(side="sell", markup_percent="20")),
        book(price(input="1"), price(side="sell", input="2.40")),
    ]
    assert [sell_rates_view(charge(prices).sell_rates) for prices in books] == [{"input": "2.4"}] * 3
    assert sell_rates_view(charge(books[1]).sell_rates, sees_costs=True)["price_id"] == 2


def test_made_up_model_names_do_not_fill_the_memory():
    prices = book(price("*", **RATES))
    assert {charge(prices, model=f"m{number}").cost_nanos for number in range(MEMO_SIZE + 50)} == {3_000_000}
    assert len(prices.memo) <= MEMO_SIZE


def test_a_ceiling_takes_the_most_expensive_way_in_which_a_request_can_be_served():
    prices = book(
        price(**RATES),
        price("m-2026-01-02", input="1", output="12"),
        price(input="3", output="1", request="0.01", service_tier="priority"),
        price(input="6", output="15", above_input_tokens=200_000),
        price("*", side="sell", markup_percent="50"),
    )
    short = ceiling(prices, "USD", subject(tier="priority"), 200_000, media=False)
    assert (short.input_nanos, short.output_nanos, short.request_nanos) == (4500, 18_000, 15_000_000)
    assert short.most_nanos(1000, 100) == 21_300_000
    unknown = ceiling(prices, "USD", subject(tier="priority"))
    assert (unknown.input_nanos, unknown.output_nanos) == (9000, 120_000)


def test_there_is_no_ceiling_where_an_ordinary_request_would_be_unpriced():
    prices = book(price(input="0.0001", effective_from="2026-06-01"), price(**RATES, service_tier="priority"))
    assert ceiling(prices, "USD", subject(when="2026-05-01")) is None
    assert ceiling(prices, "USD", subject(tier="priority")).input_nanos == 2500
    assert ceiling(book(price(input="0.0001")), "USD", subject()).input_nanos == Fraction(1, 10)


def test_customers_with_no_terms_of_their_own_share_one_selection_and_the_others_do_not():
    prices = book(price(**RATES), price(side="sell", customer_id="own", **DOUBLED))
    amounts = [charge(prices, customer=name).amount_nanos for name in ("a", "own", "b", "c")]
    assert (amounts, len(prices.memo)) == ([3_000_000, 6_000_000, 3_000_000, 3_000_000], 2)
