"""A plan from its subscription to its invoices, and what it does to the balance."""

from decimal import Decimal

import pytest

from metering.billing.closing import close_period
from metering.billing.issuing import customers_to_invoice, draft_invoice, issue_invoices
from metering.billing.remainders import excess_credits
from metering.billing.views import invoice_view
from metering.budgets.budgets import get_budget
from metering.core.errors import Conflict, Invalid, NotFound
from metering.core.times import month_bounds
from metering.ledger.rerate import rerate
from metering.ledger.tables import entries
from metering.operations.budgets import NewBudget, create_budget
from metering.operations.customers import CustomerChange, update_customer
from metering.verify.limits import budgets
from tests.support.billing import Office, figures
from tests.support.changes import run
from tests.support.databases import sqlite_only

TIERS = [{"above": "1000", "percent": "10"}, {"above": "5000", "percent": "20"}]


@pytest.fixture
def office(ledger, clock):
    clock("2025-12-03T09:00:00Z")
    office = Office(ledger)
    office.plan(name="Pro", fee="99", included="50", minimum="200", discounts=TIERS)
    yield office
    assert office.differences() == []


def terms(document):
    return [(line.category, line.amount) for line in invoice_view(document).lines if line.category]


def halve_november(office):
    office.price("m", effective_from="2025-11-01", input="1", output="10")
    rerate(office.ledger, *month_bounds("2025-11", office.ledger.zone))


@sqlite_only
@pytest.mark.parametrize(
    ("starts_on", "usage", "lines", "subtotal"),
    [
        (
            "2025-11-01",
            "6050",
            {"included_usage": "-50.00", "volume_discount": "-600.00", "plan_fee": "99.00"},
            "5499.00",
        ),
        ("2025-11-01", "80", {"included_usage": "-50.00", "minimum": "170.00", "plan_fee": "99.00"}, "299.00"),
        ("2025-11-16", "80", {"included_usage": "-25.00", "minimum": "45.00", "plan_fee": "49.50"}, "149.50"),
    ],
)
def test_a_draft_shows_the_terms_that_the_close_books(office, starts_on, usage, lines, subtotal):
    office.spend("2025-11-20", usage)
    office.subscribe(starts_on)
    for document in draft_invoice(office.ledger, "acme", "2025-11"), office.invoice("2025-11"):
        assert (terms(document), figures(document)[0]) == (list(lines.items()), subtotal)
    assert [entry.category for entry in office.entries(entries.c.kind == "adjustment")] == list(lines)


def test_late_usage_has_its_months_terms_worked_out_again_at_that_months_tax_rate(office, clock):
    office.subscribe("2025-11-01")
    office.spend("2025-11-20", "80")
    office.invoice("2025-11")
    office.spend("2025-11-21", "100")
    run(office.ledger, update_customer, "acme", CustomerChange(tax_percent="10"))
    clock("2026-01-02")
    december = office.invoice("2025-12")
    assert terms(december) == [("minimum", "-100.00"), ("minimum", "200.00"), ("plan_fee", "99.00")]
    assert figures(december) == ("299.00", "0.00", "29.90", "328.90")
    assert [(tax.percent, tax.subtotal) for tax in invoice_view(december).taxes] == [("10", "299.00"), ("0", "0.00")]


def test_terms_count_only_usage_that_started_under_the_plan_and_no_adjustment(office, clock):
    office.plan("basic", included="30")
    office.spend("2025-11-05", "1000")
    office.spend("2025-11-15T23:59:59.999", "4")
    office.spend("2025-11-16", "80")
    office.adjust("2025-11-20", "500")
    office.subscribe("2025-11-16")
    office.subscribe("2025-11-06", "basic")
    expected = [("included_usage", "-4.00"), ("included_usage", "-25.00"), ("minimum", "45.00"), ("plan_fee", "49.50")]
    assert terms(office.invoice("2025-11")) == expected

    office.subscribe("2025-12-01", None)
    office.spend("2025-11-02", "7")
    office.spend("2025-11-07", "9")
    clock("2026-01-02")
    assert figures(office.invoice("2025-12"))[0] == "10.00"


@sqlite_only
def test_a_plan_with_no_usage_is_invoiced_for_every_month_and_so_is_a_free_one(office):
    office.customer("free")
    office.plan("free")
    office.subscribe("2025-10-01")
    office.subscribe("2025-11-01", "free", "free")
    assert customers_to_invoice(office.ledger, "2025-11") == ["acme", "free"]
    close_period(office.ledger, "2025-11")
    close_period(office.ledger, "2025-11")
    issued = []
    issue_invoices(office.ledger, "2025-11", issued.append)
    totals = [(each.period, figures(each)[3]) for each in issued]
    assert totals == [("2025-10", "299.00"), ("2025-11", "299.00"), ("2025-11", "0.00")]


def test_credit_never_pays_the_fee_and_the_balance_counts_terms_before_they_are_booked(office):
    office.credit("2025-11-01", "1000")
    office.subscribe("2025-11-01")
    office.spend("2025-11-20", "80")
    office.spend("2025-12-02", "20")
    expected = (830, 800, 30, 0)
    assert office.balance("available", "refundable", "allowance", "billed") == expected
    assert figures(office.invoice("2025-11")) == ("299.00", "200.00", "0.00", "99.00")
    assert office.balance("available", "refundable", "allowance", "billed") == expected
    with pytest.raises(Conflict, match=r"At most 800\.0"):
        office.credit(None, "801", "refund")


@sqlite_only
def test_budgets_count_no_term(office):
    budget = run(office.ledger, create_budget, NewBudget(customer_id="acme", limit="100", period="total")).result
    office.subscribe("2025-11-01")
    office.spend("2025-11-20", "80")
    office.note(office.invoice("2025-11"), "250")
    assert get_budget(office.ledger, budget.id).spent_nanos == (80 - 200) * 10**9
    with office.ledger.db.read() as connection:
        assert list(budgets(office.ledger, connection)) == []


@sqlite_only
def test_a_fee_goes_back_as_money_and_never_turns_credit_into_money(office, clock):
    office.plan("flat", fee="99")
    office.subscribe("2025-11-01", "flat")
    office.credit("2025-11-01", "100", "grant")
    office.spend("2025-11-20", "100")
    november = office.invoice("2025-11")
    halve_november(office)
    clock("2026-01-02")
    assert figures(office.invoice("2025-12")) == ("49.00", "-50.00", "0.00", "99.00")

    note = office.note(november, "120")
    assert (figures(note), terms(note)) == (("-120.00", "-21.00", "0.00", "-99.00"), [("plan_fee", "-99.00")])
    assert office.balance("available", "billed") == (71, 0)


@sqlite_only
def test_a_correction_that_the_minimum_makes_up_for_is_not_credited_twice(office, clock):
    office.subscribe("2025-11-01")
    office.spend("2025-11-20", "160")
    office.note(office.invoice("2025-11"), "299")
    halve_november(office)
    for close in (lambda: None), (lambda: close_period(office.ledger, "2025-12")):
        clock("2026-01-02")
        close()
        with office.ledger.db.read() as connection:
            assert excess_credits(office.ledger, connection, {"acme": {}}) == []


@sqlite_only
def test_only_the_plan_that_holds_now_has_an_allowance_to_spend(office, clock):
    office.plan("large", included="310")
    office.subscribe("2025-12-11", "large")
    assert office.balance("available") == (0,)
    clock("2025-12-11")
    office.spend("2025-12-11", "10.0025")
    assert office.balance("available") == (Decimal("199.9975"),)
    clock("2026-01-01")
    assert office.balance("allowance") == (310,)


@sqlite_only
def test_a_subscription_is_idempotent_warns_when_backdated_and_needs_an_open_month(office):
    assert office.subscribe("2025-12-03", id="today").warnings == []
    first = office.subscribe("2025-11-16", id="one")
    assert "rerate" in first.warnings[0]
    assert (first.result.last_day, first.result.status) == ("2025-12-02", "past")
    office.invoice("2025-11")
    assert office.subscribe("2025-11-16", id="one").is_replay
    for starts_on, plan_id, id, error, words in [
        ("2025-12-01", "pro", "one", Conflict, "other content"),
        ("2025-11-30", "pro", None, Conflict, "2025-11 is closed"),
        ("2025-12-01T10:00", "pro", None, Invalid, "whole days"),
        ("2025-12-01", "gold", None, NotFound, 'no plan "gold"'),
    ]:
        with pytest.raises(error, match=words):
            office.subscribe(starts_on, plan_id, id=id)


@sqlite_only
def test_a_plan_never_changes_and_bad_terms_are_refused(office):
    assert office.plan(name="Pro", fee="99.0", included="50", minimum="200", discounts=TIERS[::-1]).id == "pro"
    with pytest.raises(Conflict, match="never changes"):
        office.plan(name="Pro", fee="98")
    for bad, words in [
        ({"fee": "-1"}, "fee cannot be negative"),
        ({"discounts": [{"above": "1", "percent": "101"}]}, "0 to 100"),
        ({"discounts": TIERS[:1] * 2}, "same threshold"),
    ]:
        with pytest.raises(Invalid, match=words):
            office.plan("other", **bad)


@sqlite_only
def test_a_reduction_that_cancels_the_fee_exactly_is_not_also_left_as_credit(ledger, clock):
    clock("2025-12-03")
    office = Office(ledger)
    office.plan(fee="10")
    office.subscribe("2025-11-01")
    office.adjust("2025-11-10", "-10")
    assert figures(office.invoice("2025-11")) == ("0.00", "0.00", "0.00", "0.00")
    assert (office.balance("available"), office.differences()) == ((0,), [])
