from decimal import Decimal

import pytest

from metering.core.errors import Conflict
from metering.ledger.rerate import rerate
from tests.support.billing import Office, figures
from tests.support.databases import sqlite_only

pytestmark = sqlite_only


@pytest.fixture
def office(ledger):
    office = Office(ledger, prepaid=True, tax_percent="20")
    yield office
    assert office.differences() == []


def test_credit_is_applied_before_tax_and_a_billed_overdraft_leaves_the_balance(office):
    office.credit("2025-11-01", "10")
    office.spend("2025-11-10", "15.004")
    assert office.available() == Decimal("-5.004")
    assert figures(office.invoice("2025-11")) == ("15.00", "10.00", "1.00", "6.00")
    assert office.available() == 0


def test_an_invoice_that_credit_pays_in_full_leaves_the_balance_alone(office):
    office.credit("2025-11-01", "10")
    office.spend("2025-11-10", "4.004")
    assert figures(office.invoice("2025-11")) == ("4.00", "4.00", "0.00", "0.00")
    assert office.available() == Decimal("5.996")


def test_grants_are_used_first(office):
    office.credit("2025-10-01", "10")
    office.credit("2025-10-20", "3", "grant")
    office.spend("2025-10-10", "2")
    office.spend("2025-11-10", "5")
    assert office.invoice("2025-10").grants_applied_nanos == 2_000_000_000
    assert office.invoice("2025-11").grants_applied_nanos == 1_000_000_000


def test_credit_bought_after_the_month_or_refunded_within_it_does_not_pay_for_it(office):
    office.credit("2025-11-01", "10")
    office.credit("2025-11-02", "8", "refund")
    office.spend("2025-11-10", "5")
    office.credit("2025-12-01", "100")
    assert figures(office.invoice("2025-11")) == ("5.00", "2.00", "0.60", "3.60")
    assert office.available() == 100


def test_a_negative_month_gives_back_money_first_and_then_credit(office):
    office.credit("2025-10-01", "8", "grant")
    office.spend("2025-10-10", "10")
    assert figures(office.invoice("2025-10")) == ("10.00", "8.00", "0.40", "2.40")
    office.price("m", input="1", output="1")
    rerate(office.ledger)
    assert figures(office.invoice("2025-11")) == ("-5.00", "-3.00", "-0.40", "-2.40")
    assert office.available() == 3


def test_a_reduction_that_was_already_refunded_is_not_paid_out_again(office):
    office.credit("2025-09-01", "10")
    office.spend("2025-09-10", "14")
    office.invoice("2025-09")
    office.adjust("2025-10-05", "-3")
    office.credit("2025-10-06", "3", "refund")
    assert figures(office.invoice("2025-10")) == ("-3.00", "-3.00", "0.00", "0.00")
    assert office.available() == 0


@pytest.mark.parametrize("later", ["purchase", "credit note"])
def test_a_refund_is_not_backdated_to_when_an_invoice_had_used_the_credit(office, later):
    office.credit("2025-09-01", "10")
    office.spend("2025-09-10", "8")
    september = office.invoice("2025-09")
    if later == "purchase":
        office.credit("2025-12-01", "8")
    else:
        office.note(september, "8")
    with pytest.raises(Conflict, match=r"At most 2\.000000000 USD"):
        office.credit("2025-10-05", "10", "refund")
    office.credit("2025-10-05", "2", "refund")
    office.credit("2025-12-03", "8", "refund")
    office.spend("2025-10-10", "1")
    assert figures(office.invoice("2025-10")) == ("1.00", "0.00", "0.20", "1.20")
    assert office.available() == 0


def test_a_backdated_refund_is_not_held_up_by_usage_that_was_billed_in_money(office):
    office.spend("2025-09-10", "8")
    office.invoice("2025-09")
    office.credit("2025-10-01", "10")
    office.credit("2025-10-05", "10", "refund")
    assert office.available() == 0
