"""A month keeps the tax rate at which it was invoiced, so a later invoice may have several."""

import pytest

from metering.accounts.customers import CustomerChange, update_customer
from metering.billing.views import invoice_view
from metering.ledger.rerate import rerate
from tests.support.billing import SELLER, Office, figures
from tests.support.changes import write
from tests.support.databases import sqlite_only


@pytest.fixture
def office(new_ledger):
    office = Office(new_ledger(seller=SELLER), tax_percent="19", tax_note="Standard rate")
    yield office
    assert office.differences() == []


def october_at_19_is_halved_and_the_rate_falls_to_7(office):
    office.spend("2025-10-10", "10")
    invoice = office.invoice("2025-10")
    write(office.ledger.db, update_customer, "acme", CustomerChange(tax_percent="7", tax_note=None))
    office.price("m", input="1", output="10")
    rerate(office.ledger)
    return invoice


def november_with_20_at_7_and_10_at_19(office):
    office.spend("2025-10-10", "1")
    office.invoice("2025-10")
    write(office.ledger.db, update_customer, "acme", CustomerChange(tax_percent="7"))
    office.spend("2025-10-31", "10")
    office.spend("2025-11-10", "20")
    return office.invoice("2025-11")


def by_rate(document):
    return [(tax.percent, tax.subtotal, tax.taxable_amount, tax.tax) for tax in invoice_view(document).taxes]


def test_a_correction_takes_the_rate_of_the_invoice_that_it_corrects(office):
    october = october_at_19_is_halved_and_the_rate_falls_to_7(office)
    office.use("2025-11-10", 20_000_000)
    november = office.invoice("2025-11")
    assert [(line.amount, line.tax_percent, line.corrects) for line in invoice_view(november).lines] == [
        ("20.00", "7", None),
        ("5.00", "19", october.number),
        ("-10.00", "19", october.number),
    ]
    assert by_rate(november) == [("7", "20.00", "20.00", "1.40"), ("19", "-5.00", "-5.00", "-0.95")]
    assert [tax.note for tax in november.taxes] == [None, "Standard rate"]
    assert figures(november) == ("15.00", "0.00", "0.45", "15.45")


@sqlite_only
def test_an_invoice_of_corrections_alone_has_only_their_rate(office):
    october_at_19_is_halved_and_the_rate_falls_to_7(office)
    view = invoice_view(office.invoice("2025-11"))
    assert (view.tax_percent, view.tax_note, view.total, len(view.taxes)) == ("19", "Standard rate", "-5.95", 1)


@sqlite_only
def test_late_usage_and_its_correction_are_taxed_alike(office):
    office.spend("2025-09-10", "1")
    office.invoice("2025-09")
    write(office.ledger.db, update_customer, "acme", CustomerChange(tax_percent="7"))
    office.spend("2025-09-30", "10")
    assert by_rate(office.invoice("2025-10")) == [("19", "10.00", "10.00", "1.90")]
    office.price("m", "2025-09-20", input="0", output="0")
    rerate(office.ledger)
    assert by_rate(office.invoice("2025-11")) == [("19", "-10.00", "-10.00", "-1.90")]


@sqlite_only
def test_notes_for_the_whole_undo_each_rate(office):
    november = november_with_20_at_7_and_10_at_19(office)
    assert by_rate(office.note(november, "3")) == [("7", "-2.00", "-2.00", "-0.14"), ("19", "-1.00", "-1.00", "-0.19")]
    rest = office.note(november, "27")
    assert by_rate(rest) == [("7", "-18.00", "-18.00", "-1.26"), ("19", "-9.00", "-9.00", "-1.71")]


@sqlite_only
def test_credit_goes_back_at_the_rate_at_which_it_was_applied(office):
    office.credit("2025-11-01", "6")
    note = office.note(november_with_20_at_7_and_10_at_19(office), "27")
    assert by_rate(note) == [("7", "-18.00", "-16.00", "-1.12"), ("19", "-9.00", "-8.00", "-1.52")]


@sqlite_only
@pytest.mark.parametrize(
    ("bought_on", "bought", "expected"),
    [
        ("2025-11-01", "2", [("7", "20.00", "18.00", "1.26"), ("19", "-5.00", "-5.00", "-0.95")]),
        ("2025-10-01", "100", [("7", "20.00", "0.00", "0.00"), ("19", "-5.00", "0.00", "0.00")]),
        ("2025-10-01", "8", [("7", "20.00", "17.00", "1.19"), ("19", "-5.00", "-2.00", "-0.38")]),
    ],
)
def test_a_correction_returns_only_tax_that_was_charged(office, bought_on, bought, expected):
    office.credit(bought_on, bought)
    october_at_19_is_halved_and_the_rate_falls_to_7(office)
    office.use("2025-11-10", 20_000_000)
    assert by_rate(office.invoice("2025-11")) == expected


@sqlite_only
def test_verify_finds_tax_that_was_moved_between_rates(ledger):
    office = Office(ledger, tax_percent="19")
    october_at_19_is_halved_and_the_rate_falls_to_7(office)
    office.use("2025-11-10", 20_000_000)
    office.invoice("2025-11")
    moved = "replace(replace(taxes, '1400000000', '1450000000'), '-950000000', '-1000000000')"
    office.tamper("invoices", f"UPDATE invoices SET taxes = {moved} WHERE period = '2025-11'")
    assert [text[:26] for text in office.differences()] == ["INV-000002: the tax at 7% ", "INV-000002: the tax at 19%"]
