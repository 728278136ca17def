"""Requests that are priced again, on invoices and beside credit notes."""

import pytest

from metering.billing.closing import close_period
from metering.billing.disputes import find_line, share_of
from metering.billing.issuing import draft_invoice
from metering.billing.omissions import omissions_of_months
from metering.core.errors import Conflict, NotFound
from metering.ledger.rerate import rerate
from tests.support.billing import Office, figures, rows
from tests.support.databases import sqlite_only


def shares(office, line_id):
    with office.ledger.db.read() as connection:
        found = find_line(connection, line_id)
    return [share_of(found.line, entry).quantity for entry in office.entries(found.filters.condition())]


def test_requests_that_were_priced_before_the_close_are_not_called_unpriced(office):
    close_period(office.ledger, "2025-10")
    office.use("2025-10-31", 1_000, model="new", times=2)
    office.use("2025-11-10", 3_000, model="new")
    office.price("new", input="500", output="0")
    rerate(office.ledger)
    invoice = office.invoice("2025-11")
    assert rows(invoice) == [
        ("new, input tokens", 3_000, "500", "1.50"),
        ("Late usage for 2025-10: new, input tokens", 2_000, "500", "1.00"),
    ]
    assert invoice.unpriced_requests == 0
    assert [shares(office, line.id) for line in invoice.lines] == [[3_000], [1_000, 1_000]]


@sqlite_only
def test_a_drafts_line_keeps_its_id_while_other_lines_come_and_go(office):
    close_period(office.ledger, "2025-10")
    office.use("2025-10-31", 1_000)
    (late,) = draft_invoice(office.ledger, "acme", "2025-11").lines
    office.use("2025-11-10", 5_000)
    office.use("2025-10-30", 2_000)
    assert shares(office, late.id) == [1_000, 2_000]
    with office.ledger.db.read() as connection, pytest.raises(NotFound):
        find_line(connection, late.id, "default")
    office.price("m", input="3", output="10")
    rerate(office.ledger)
    for line_id, words in ((late.id, "open the draft again"), ("draft.soon.acme.1", "names no month")):
        with pytest.raises(NotFound, match=words):
            shares(office, line_id)


@pytest.fixture
def taxed(ledger):
    office = Office(ledger, tax_percent="19")
    office.use("2025-10-10", 4_500_000)
    yield office
    assert office.differences() == []


def reprice(office, per_million):
    office.price("m", input=per_million, output="10")
    rerate(office.ledger)


@pytest.mark.parametrize("is_invoiced", [True, False])
def test_a_credit_note_returns_at_most_what_corrections_have_left(taxed, is_invoiced):
    october = taxed.invoice("2025-10")
    assert figures(october)[3] == "10.71"
    reprice(taxed, "0.888888889")
    if is_invoiced:
        assert figures(taxed.invoice("2025-11"))[3] == "-5.95"
    with pytest.raises(Conflict, match=r"Only 4\.00 USD .* corrections have taken back 5\.00 USD"):
        taxed.note(october, "9")
    assert figures(taxed.note(october, "4"))[3] == "-4.76"


@sqlite_only
def test_a_correction_upward_is_credited_on_the_invoice_that_billed_it(taxed):
    october = taxed.invoice("2025-10")
    reprice(taxed, "4")
    november = taxed.invoice("2025-11")
    with pytest.raises(Conflict, match=r"Only 9\.00 USD"):
        taxed.note(october, "9.01")
    assert [figures(taxed.note(each, "9"))[3] for each in (october, november)] == ["-10.71", "-10.71"]


def test_a_correction_of_what_was_already_credited_is_warned_of_until_it_is_charged_again(taxed):
    def warnings():
        return [
            each.problem for each in omissions_of_months(taxed.ledger, ["2025-11"]) if each.code == "credited_twice"
        ]

    taxed.note(taxed.invoice("2025-10"), "6")
    reprice(taxed, "0.888888889")
    assert [text.rpartition(", on ")[2] for text in warnings()] == ["INV-000001 (USD 2.00)."]
    taxed.adjust("2025-11-20", "2", "Already credited on INV-000001")
    assert warnings() == []
