import random

import pytest

from metering.ledger.entries import TOKEN_FIELDS
from metering.pricing import arithmetic, ceiling, ceilings, rates, total_nanos
from metering.pricing.forms import PriceForm
from metering.usage.readings import Usage
from metering.usage.units import DETAILS, MILLION, TOTALS, UNITS
from tests.support.pricing import RATES, book, charge, price, subject

CLASSES = {unit.name for unit in TOTALS.values()}


def test_each_unit_has_a_count_and_a_price_field_of_its_own():
    assert len(TOTALS) + len(DETAILS) + 1 == len(UNITS)
    assert {*TOTALS, "reasoning_tokens"} == set(TOKEN_FIELDS)
    assert all(field in PriceForm.__struct_fields__ and not hasattr(price(input="1"), field) for field in UNITS)


@pytest.mark.parametrize("unit", UNITS.values(), ids=UNITS)
def test_a_row_is_consistent(unit):
    assert unit.per == (MILLION if unit.direction else 1)
    assert (unit.focus_unit == "Tokens") == bool(unit.direction)
    assert unit.catalogue_name is None or unit.catalogue_name.endswith(("_mtok", "_kcount"))
    if unit.part_of:
        assert unit.part_of in CLASSES
        assert unit.count in DETAILS
    for other in filter(None, (unit.part_of, unit.falls_back_on)):
        assert (UNITS[other].direction, UNITS[other].per) == (unit.direction, unit.per)
    chain = [unit.name]
    while following := UNITS[chain[-1]].falls_back_on:
        assert following not in chain
        chain.append(following)


def test_no_amount_depends_on_the_order_of_the_rows(monkeypatch):
    usage = Usage(1000, 2000, 3000, 4000, details={count: 10 + len(count) for count in DETAILS})

    def amounts():
        arithmetic.tariff_of.cache_clear()
        arithmetic._unit_rates.cache_clear()
        prices = book(price(**RATES, web_search="0.01", request="0.005"))
        found = charge(prices, usage)
        return found.amount_nanos, found.flags, total_nanos(found.sell_rates, usage), ceiling(prices, "USD", subject())

    expected = amounts()
    with monkeypatch.context() as patch:
        for seed in range(10):
            shuffled = dict(random.Random(seed).sample(list(UNITS.items()), len(UNITS)))
            for module in (arithmetic, ceilings, rates):
                patch.setattr(module, "UNITS", shuffled)
            assert amounts() == expected
    assert amounts() == expected
