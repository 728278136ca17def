"""A lot that is sold by invoice, from its issue to its payment, credit note or write-off."""

import pytest

from metering.accounts.access import OPERATOR
from metering.api.credits import CreditQuery, list_credits
from metering.api.routing import Call
from metering.billing.issuing import draft_invoice
from metering.core.errors import Conflict, Invalid
from metering.credits.history import lot_losses
from metering.operations.month_end import close_preview
from metering.operations.payments import NewPayment, Reversal, add_payment, reverse_payment
from metering.operations.receivables import WriteOff, write_off
from tests.support.billing import Office, figures
from tests.support.changes import ACTOR, run
from tests.support.databases import sqlite_only


@pytest.fixture
def office(ledger, clock):
    clock("2025-11-03")
    office = Office(ledger, tax_percent="19")
    yield office
    assert office.differences() == []


def pay(office, invoice, amount, day=None):
    new = NewPayment(customer_id="acme", amount=amount, invoice=invoice.number, received_on=day)
    return run(office.ledger, add_payment, new).result


def losses(office, month):
    with office.ledger.db.read() as connection:
        found = lot_losses(connection, office.ledger.zone, month)
    return [(loss.cause, loss.nanos // 10**9) for loss in found]


def test_the_lot_is_usable_only_while_money_has_paid_its_invoice_in_full(office, clock):
    office.credit(None, "5", "grant")
    sold = office.sell("1000")
    assert (sold.number, sold.kind, figures(sold)) == (
        "INV-000001",
        "credit_purchase",
        ("1000.00", "0.00", "190.00", "1190.00"),
    )
    assert office.entries() == []
    pay(office, sold, "1000")
    assert office.balance("available", "credited", "awaiting_payment", "billed") == (5, 5, 1000, 0)
    rest = pay(office, sold, "190")
    assert office.balance("available", "refundable") == (1005, 0)

    office.spend("2025-11-04", "305")
    clock("2025-11-10")
    run(office.ledger, reverse_payment, rest.id, Reversal(reason="Chargeback"))
    assert (office.balance("available", "awaiting_payment"), office.remaining()) == ((0, 700), [0, 700])
    office.spend("2025-11-20", "20")
    clock("2025-12-02")
    assert figures(office.invoice("2025-11")) == ("325.00", "305.00", "3.80", "23.80")
    pay(office, sold, "190")
    assert office.balance("available") == (700,)


@sqlite_only
def test_a_credit_note_takes_back_at_most_what_remains_and_lowers_the_lot(office):
    sold = office.sell("100", credit_on="issue")
    office.spend("2025-11-03", "30.004")
    with pytest.raises(Conflict, match=r"At most 0\.0"):
        office.credit(None, "1", "refund")
    with pytest.raises(Conflict, match=r"Only 69\.99"):
        office.note(sold, "70")
    assert figures(office.note(sold, "60")) == ("-60.00", "0.00", "-11.40", "-71.40")
    assert len(office.entries()) == 1
    office.spend("2025-11-03", "19.996")
    assert figures(draft_invoice(office.ledger, "acme"))[:2] == ("50.00", "40.00")


@sqlite_only
def test_a_write_off_removes_what_remains_until_it_is_paid_after_all(office, clock):
    sold = office.sell("100", credit_on="issue", expires_at="2026-01-15")
    office.spend("2025-11-04", "30")
    clock("2025-11-10")
    run(office.ledger, write_off, sold.number, WriteOff(reason="Insolvent"))
    assert (office.balance("available", "expired"), office.remaining()) == ((0, 0), [0])
    clock("2025-12-02")
    office.invoice("2025-11")
    pay(office, sold, "119")
    assert office.balance("available") == (70,)
    clock("2026-01-15")
    expected = [[("written_off", 70)], [("written_off", -70)], [("expired", 70)]]
    assert [losses(office, month) for month in ("2025-11", "2025-12", "2026-01")] == expected


@sqlite_only
def test_money_that_a_lot_was_sold_for_is_never_returned_by_a_reduction_of_usage(office, clock):
    pay(office, office.sell("100"), "119")
    office.spend("2025-11-04", "30")
    clock("2025-12-02")
    assert figures(office.note(office.invoice("2025-11"), "10")) == ("-10.00", "-10.00", "0.00", "0.00")
    office.adjust("2025-12-02", "-5")
    assert figures(draft_invoice(office.ledger, "acme")) == ("-5.00", "-5.00", "0.00", "0.00")


@sqlite_only
def test_a_credit_invoice_is_idempotent_and_a_refused_one_takes_no_number(office):
    office.credit(None, "1", id="cash")
    for amount, fields, error, words in [
        ("0", {}, Invalid, "above zero"),
        ("1.001", {}, Invalid, "2 decimal places"),
        ("1", {"expires_at": "2025-11-01"}, Invalid, "must be after"),
        ("1", {"id": "cash"}, Conflict, "other content"),
    ]:
        with pytest.raises(error, match=words):
            office.sell(amount, **fields)
    assert {office.sell("100", id="year").number for _ in range(2)} == {"INV-000001"}
    with pytest.raises(Conflict, match="other content"):
        office.credit(None, "100", id="year")


@sqlite_only
@pytest.mark.parametrize(
    ("last_day", "credit", "expired"), [("2025-11-20", "900.00", 100), ("2025-12-01", "0.00", 1000)]
)
def test_a_payment_that_is_recorded_before_the_close_counts_from_the_day_that_completed_it(
    office, clock, last_day, credit, expired
):
    sold = office.sell("1000", expires_at="2025-12-01")
    office.spend("2025-11-22", "900")
    clock("2025-12-02")
    assert "INV-000001" in close_preview(office.ledger, "2025-11", force=False).warnings[0]
    pay(office, sold, "190", last_day)
    pay(office, sold, "1000", "2025-11-10")
    assert close_preview(office.ledger, "2025-11", force=False).warnings == []
    assert (figures(office.invoice("2025-11"))[1], office.balance("expired")) == (credit, (expired,))


@sqlite_only
def test_a_lot_that_was_never_paid_for_is_no_income_and_can_be_cancelled_after_its_expiry(office, clock):
    sold = office.sell("1000", expires_at="2025-11-20")
    clock("2025-12-02")
    assert (losses(office, "2025-11"), office.balance("credited", "expired")) == ([], (0, 0))
    late = NewPayment(customer_id="acme", amount="1190")
    assert "expired on 2025-11-20" in add_payment.preview(office.ledger, ACTOR, late).warnings[0]
    assert figures(office.note(sold, "1000"))[3] == "-1190.00"
    assert list_credits(Call(office.ledger, OPERATOR), "acme", CreditQuery()).data[0].status == "cancelled"
