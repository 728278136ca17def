import pytest

from metering.ledger.rerate import rerate
from metering.reconciliation import book
from metering.reconciliation.booking import take_back
from metering.verify.run import verify
from tests.reconciliation.test_comparison import HEADER, amounts, compare
from tests.reconciliation.test_overtaken import overtaken
from tests.support.databases import sqlite_only

BILL = HEADER + "2025-11-10,m,5000000,0,10.00\n2025-11-10,u,1000000,0,50.00\n"
THIN_BILL = "date,cost\n2025-11-10,60.00\n"


@pytest.fixture
def office(office):
    """`m` sells for 12 and costs 10. `u` sells for 60, and its cost is unknown."""
    for model, rate, tokens in ("m", "2.4", 5_000_000), ("u", "60", 1_000_000):
        office.price(model, side="sell", input=rate, output=rate)
        office.use("2025-11-10", tokens, model=model)
    return office


def figures(api):
    totals = api.get("/periods/2025-11").json()["totals"]
    return [float(totals[name]) for name in ("amount", "cost", "margin")]


def give_cost(office, rate):
    office.price("u", input=rate, output=rate)
    rerate(office.ledger)


@pytest.mark.parametrize("bill", [BILL, THIN_BILL], ids=["unpriced", "unexplained"])
def test_the_margin_leaves_out_the_booked_cost_of_the_requests_that_it_leaves_out(ledger, office, api, bill):
    book(ledger, compare(ledger, bill))
    assert (figures(api), overtaken(ledger)) == ([72, 60, 2], [])
    give_cost(office, "50")
    take_back(ledger, "2025-11")
    assert (figures(api), verify(ledger).examples) == ([72, 60, 12], [])


@sqlite_only
@pytest.mark.parametrize("bill", [BILL, THIN_BILL], ids=["unpriced", "unexplained"])
@pytest.mark.parametrize("again", [False, True], ids=["take back", "book again"])
def test_what_stays_booked_joins_the_margin_with_its_requests(ledger, office, api, bill, again):
    book(ledger, compare(ledger, bill))
    give_cost(office, "40")
    if again:
        assert amounts(book(ledger, compare(ledger, bill)).result.open) == {}
    else:
        take_back(ledger, "2025-11")
    assert (figures(api), overtaken(ledger)) == ([72, 60, 12], [])
    assert sum(compare(ledger, bill).open.values()) == 0


@sqlite_only
def test_a_booking_on_the_wrong_side_of_the_margin_is_reported_though_nothing_counts_twice(ledger, office, api):
    book(ledger, compare(ledger, BILL))
    give_cost(office, "0")
    assert "50.00 USD is still left out of the margin" in overtaken(ledger)[0].problem
    assert api.made("/reconciliations/take-back", period="2025-11")["cost_change"] == "0.000000000"
    assert (figures(api), overtaken(ledger)) == ([72, 60, 12], [])


@sqlite_only
def test_the_cost_of_other_requests_stays_in_the_margin(ledger, office, api):
    files = [{"name": "bill.csv", "text": BILL.replace("10.00", "11.00")}]
    body = {"files": files, "causes": ["rate", "unpriced"]}
    effects = api.post("/reconciliations/book?preview=true", json=body).json()["effects"]
    assert "cost changes by +51.00 USD and margin by -1.00 USD" in effects[-1]
    api.made("/reconciliations/book", **body)
    assert figures(api) == [72, 61, 1]
