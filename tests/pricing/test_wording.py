"""How messages about prices name models and times."""

import pytest

from metering.pricing.forms import PriceForm, price_from
from metering.reports.price_plans import plan_prices
from tests.support.billing import Office
from tests.support.databases import sqlite_only
from tests.support.month_end import MONTH

pytestmark = sqlite_only


@pytest.mark.parametrize(
    ("model", "is_near"), [("Bielik-11B", True), ("Bielik-11B-2025-01-01", True), ("Bielik-7B", False)]
)
def test_a_name_that_differs_only_in_case_is_pointed_out(ledger, api, cli, model, is_near):
    office = Office(ledger)
    office.customer("other")
    office.price("bielik-11b", input="1")
    office.price("bielik-7b", input="1", side="sell", customer_id="other")
    office.use(f"{MONTH}-10", 10, model=model)
    near = ' "bielik-11b" has a price, but model names are case sensitive.' if is_near else ""
    problem = f"There is no price of yours, and no list price.{near}"
    assert api.get(f"/periods/{MONTH}").json()["unpriced"][0]["causes"][0]["problem"] == problem
    assert api.made("/rerate", period=MONTH)["unpriced"][0]["problem"] == problem
    assert problem in cli("periods", "show", MONTH).out


def test_a_time_is_readable_in_a_sentence_and_exact_where_it_is_to_be_typed(new_ledger):
    ledger = new_ledger(timezone="Europe/Warsaw")
    office, at = Office(ledger), "2025-11-10T01:55:40.849Z"
    office.price("new", at, input="20")
    office.use(at, 10, model="unknown")

    def plan(model, start):
        form = PriceForm(model=model, input="2", effective_from=start)
        return plan_prices(ledger, [price_from(form, ledger.currency, ledger.zone)], from_first_unpriced=False)

    readable, earlier, later = "10 Nov 2025, 02:55:40 CET", plan("new", "2025-11-01"), plan("unknown", "2025-11-20")
    assert earlier.options["withdraw_overlapping"] == f"Withdraw price 2 for good, from {readable}."
    assert f"starts later, at {readable}, and" in earlier.warnings[0]
    assert later.options["from_first_unpriced"].startswith(f"Start the price at {readable},")
    assert later.warnings[0].endswith("start it at 2025-11-10T02:55:40.849+01:00 or earlier.")
