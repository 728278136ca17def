import pytest
import sqlalchemy as sa

from metering.pricing import load_rates, tables
from metering.pricing.prices import withdraw_price
from tests.support.changes import write
from tests.support.pricing import RATES, add, request, settle


def test_entries_point_to_rates_that_are_stored_once_and_outlive_the_price(ledger):
    price = add(ledger, **RATES)
    first, second = settle(ledger, request()) + settle(ledger, request())
    write(ledger.db, withdraw_price, price.id)
    assert (first.cost_nanos, first.amount_nanos, first.flags) == (3_000_000, 3_000_000, "")
    assert first.cost_rates_id == first.sell_rates_id == second.cost_rates_id
    assert settle(ledger, request())[0].flags == "unpriced"
    with ledger.db.read() as connection:
        assert load_rates(connection, [first.cost_rates_id, None])[first.cost_rates_id].resulting["input"] == 2


def test_errors_and_unknown_usage_are_free_whether_or_not_the_model_has_a_price(ledger):
    add(ledger, **RATES, request="1")
    cases = [{"status": 429}, {"usage_source": "none", "status": None}]
    found = settle(ledger, *(request(model=model, **case) for model in ("m", "other") for case in cases))
    assert {(entry.cost_nanos, entry.amount_nanos, entry.flags) for entry in found} == {(0, 0, "")}


def test_pricing_flags_are_replaced_and_the_meters_are_kept(ledger):
    add(ledger, **RATES)
    (entry,) = settle(ledger, request(flags="doubtful_usage,unpriced", details={"output_image_tokens": 900}))
    assert (entry.flags, entry.details) == ("doubtful_usage,partly_priced", {"output_image_tokens": 100})


def test_ten_thousand_small_calls_add_up_exactly(ledger):
    add(ledger, "*", **RATES)
    small = [request(model=f"m{number % 3}", uncached_input_tokens=7, output_tokens=0) for number in range(10_000)]
    assert sum(entry.amount_nanos for entry in settle(ledger, *small)) == 140_000_000


@pytest.mark.parametrize("table", [tables.prices, tables.rates], ids=str)
def test_the_database_refuses_to_delete_what_priced_an_entry(ledger, table):
    add(ledger, **RATES)
    settle(ledger, request())
    with pytest.raises(sa.exc.DBAPIError), ledger.db.write() as connection:
        connection.execute(table.delete())
