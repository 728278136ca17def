import pytest

from metering.ledger.rerate import rerate
from metering.reconciliation import book
from metering.reconciliation.booking import take_back, usual_causes
from metering.reconciliation.overtaken import overtaken_bookings
from tests.reconciliation.test_comparison import CANCELLED, HEADER, amounts, compare
from tests.support.databases import sqlite_only

BILL = HEADER + "2025-11-01,m,25000000,0,52.50\n2025-11-02,new,5000000,0,10.00\n"
"""The ledger has 50.00 of it. The rate of `m` is 2.50 too low, and `new` has no price."""


def plant(office):
    office.use("2025-11-01", 25_000_000, upstream="u")
    office.use("2025-11-02", 5_000_000, model="new", upstream="u")


@pytest.fixture
def office(office):
    plant(office)
    return office


def overtaken(ledger, month="2025-11"):
    with ledger.db.read() as connection:
        return overtaken_bookings(ledger, connection, month)


def twice(ledger, month="2025-11"):
    return amounts({each.cause: each.amount_nanos for each in overtaken(ledger, month)})


def cost(office):
    return sum(entry.cost_nanos or 0 for entry in office.entries()) / 10**9


def price_and_rerate(office, rate="2"):
    office.price("new", input=rate, output="10")
    rerate(office.ledger)


def test_a_booking_that_a_rerate_overtook_is_found_and_taken_back_once(ledger, office):
    book(ledger, compare(ledger, BILL), ["rate", "unpriced"])
    assert (cost(office), twice(ledger)) == (62.5, {})
    price_and_rerate(office)
    assert (cost(office), twice(ledger)) == (72.5, {"unpriced": "10"})
    assert overtaken(ledger)[0].problem.startswith("A cost of 10.00 USD counts twice.")
    assert [len(take_back(ledger, "2025-11")) for _ in range(2)] == [1, 0]
    assert (cost(office), twice(ledger), amounts(compare(ledger, BILL).open)) == (62.5, {}, {})


@sqlite_only
def test_booking_the_same_bill_again_also_clears_it(ledger, office):
    book(ledger, compare(ledger, BILL), ["rate", "unpriced"])
    price_and_rerate(office)
    result = compare(ledger, BILL)
    book(ledger, result, usual_causes(result))
    assert (cost(office), twice(ledger)) == (62.5, {})


@sqlite_only
def test_a_rerate_of_what_was_left_open_overtakes_nothing(ledger, office):
    bill = BILL + "2025-11-02,,0,0,0\n2025-11-03,m,500000,0,1.00\n"
    office.use("2025-11-03", 500_001, upstream="u")
    assert len(book(ledger, compare(ledger, bill), ["rate", "unexplained"]).entries) == 2
    price_and_rerate(office)
    assert (cost(office), twice(ledger)) == (63.5, {})


@sqlite_only
def test_only_the_part_that_a_rerate_covers_is_overtaken(ledger, office):
    book(ledger, compare(ledger, BILL), ["rate", "unpriced"])
    price_and_rerate(office, "1.6")
    assert twice(ledger) == {"unpriced": "8"}
    take_back(ledger, "2025-11")
    price_and_rerate(office, "2")
    assert twice(ledger) == {"unpriced": "2"}


@sqlite_only
def test_a_later_entry_overtakes_a_booking_of_any_cause(ledger, office):
    office.use("2025-11-03", 2_000_000, upstream="other", **CANCELLED)
    result = compare(ledger, HEADER + "2025-11-03,m,2000000,100000,5.00", upstream="other")
    assert [entry.cost_nanos for entry in book(ledger, result, ["estimated"]).entries] == [10**9]
    office.price("m", upstream="other", input="2.5", output="10")
    rerate(ledger)
    assert twice(ledger) == {"estimated": "1"}
    take_back(ledger, "2025-11")
    assert (cost(office), twice(ledger)) == (50 + 5, {})


@sqlite_only
def test_later_entries_that_cancel_out_overtake_no_other_booking(ledger, office):
    book(ledger, compare(ledger, BILL + "2025-11-03,m,2000000,0,4.00\n"), ["bypass"])
    price_and_rerate(office, "2.5")
    office.price("m", input="1.9", output="10")
    rerate(ledger)
    assert (cost(office), twice(ledger)) == (64, {})


@sqlite_only
def test_a_gap_that_a_thin_bill_could_not_explain_is_overtaken_too(ledger, office):
    book(ledger, compare(ledger, "date,cost\n2025-11-01,52.50\n2025-11-02,10"), ["unexplained", "unpriced"])
    office.price("m", input="2.1", output="10")
    rerate(ledger)
    assert twice(ledger) == {"unexplained": "2.5"}


@sqlite_only
def test_usage_imported_after_its_cost_was_booked_counts_twice_but_not_another_upstreams(ledger, office):
    book(ledger, compare(ledger, BILL + "2025-11-03,m,2000000,0,4.00\n"), ["bypass"])
    office.spend("2025-11-03", "4", upstream="other")
    office.spend("2025-12-03", "4", upstream="u")
    assert twice(ledger) == {}
    office.spend("2025-11-03", "3", upstream="u", usage_source="imported")
    assert twice(ledger) == {"bypass": "3"}


@sqlite_only
def test_after_a_close_it_shows_in_the_month_that_got_the_rerate(ledger, office):
    book(ledger, compare(ledger, BILL), ["rate", "unpriced"])
    office.invoice("2025-11", force=True)
    price_and_rerate(office)
    assert [twice(ledger, month) for month in ("2025-10", "2025-12", "2026-01")] == [{}, {"unpriced": "10"}, {}]
    (entry,) = take_back(ledger, "2025-12")
    assert (entry.booked_at_ms, cost(office)) == (office._time("2025-12-01"), 62.5)


@sqlite_only
def test_a_booking_that_stored_no_gap_is_checked_too(ledger, office):
    book(ledger, compare(ledger, BILL), ["rate", "unpriced"])
    office.tamper("accepted_differences", "UPDATE accepted_differences SET gap = NULL, last_entry_id = NULL")
    price_and_rerate(office)
    assert twice(ledger) == {"unpriced": "10"}
