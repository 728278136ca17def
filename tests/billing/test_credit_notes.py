from concurrent.futures import ThreadPoolExecutor

import pytest

from metering.accounts.customers import CustomerChange, update_customer
from metering.billing.closing import close_period
from metering.billing.issuing import draft_invoice, issue_invoices
from metering.core.errors import Conflict, Invalid, Refusal
from tests.support.billing import Office, figures
from tests.support.changes import write


@pytest.fixture
def office(ledger):
    office = Office(ledger, tax_percent="19")
    yield office
    assert office.differences() == []


def test_a_note_belongs_to_the_month_in_which_it_is_written_and_no_invoice_repeats_it(office, clock):
    office.spend("2025-10-10", "10")
    invoice = office.invoice("2025-10")
    write(office.ledger.db, update_customer, "acme", CustomerChange(tax_percent="7"))
    note = office.note(invoice, "4")
    assert (note.number, note.period, note.corrects) == ("CN-000001", "2025-12", "INV-000001")
    assert figures(note) == ("-4.00", "0.00", "-0.76", "-4.76")
    assert (office.entries()[-1].kind, office.entries()[-1].amount_nanos) == ("credit_note", -4_000_000_000)
    clock("2026-01-02")
    close_period(office.ledger, "2025-12")
    assert issue_invoices(office.ledger, "2025-12") == []
    assert office.available() == 0


def test_money_goes_back_first_and_then_credit_that_can_be_used_again(office):
    office.credit("2025-11-01", "7")
    office.spend("2025-11-10", "10")
    invoice = office.invoice("2025-11")
    assert figures(office.note(invoice, "2")) == ("-2.00", "0.00", "-0.38", "-2.38")
    assert office.available() == 0
    assert figures(office.note(invoice, "5")) == ("-5.00", "-4.00", "-0.19", "-1.19")
    assert office.available() == 4
    office.spend("2025-12-02", "6")
    assert figures(draft_invoice(office.ledger, "acme"))[:2] == ("6.00", "4.00")


def test_money_that_a_negative_month_paid_back_is_not_paid_again(office):
    office.credit("2025-10-01", "7")
    office.spend("2025-10-10", "10")
    invoice = office.invoice("2025-10")
    office.adjust("2025-11-05", "-3")
    assert figures(office.invoice("2025-11"))[:2] == ("-3.00", "0.00")
    assert figures(office.note(invoice, "3")) == ("-3.00", "-3.00", "0.00", "0.00")


def test_notes_together_return_exactly_the_tax_that_was_charged(office):
    office.spend("2025-11-10", "0.09")
    invoice = office.invoice("2025-11")
    assert figures(invoice)[2] == "0.02"
    assert [figures(office.note(invoice, "0.03"))[2] for _ in range(3)] == ["-0.01", "0.00", "-0.01"]


def test_racing_notes_never_exceed_the_subtotal(office):
    def write(_):
        try:
            return office.note(invoice, "4").number
        except Conflict as refusal:
            return refusal.message[:13]

    office.spend("2025-11-10", "10")
    invoice = office.invoice("2025-11")
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(write, range(4))) == ["CN-000001", "CN-000002", "Only 2.00 USD", "Only 2.00 USD"]


def test_a_repeat_gives_the_same_note_and_a_wrong_one_changes_nothing(office):
    office.spend("2025-11-10", "10")
    invoice = office.invoice("2025-11")
    note = office.note(invoice, "10", note_id="ticket-7")
    assert office.note(invoice, "10.00", note_id="ticket-7") == note
    for arguments, kind, message in [
        ((invoice, "9", "Outage", "ticket-7"), Conflict, "belongs to CN-000001"),
        ((invoice, "0.01"), Conflict, "Only 0.00 USD"),
        ((note, "1"), Conflict, "is a credit note"),
        ((invoice, "-1"), Invalid, "above zero"),
        ((invoice, "0.001"), Invalid, "2 decimal places"),
        ((invoice, "1", " "), Invalid, "reason is empty"),
    ]:
        with pytest.raises(Refusal, match=message) as raised:
            office.note(*arguments)
        assert raised.type is kind
    assert len(office.entries()) == 2
