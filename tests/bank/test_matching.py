"""What becomes of each row, against a ledger that is only values."""

import random
from datetime import date

import pytest

from metering.bank.duplicates import payment_ids
from metering.bank.matching import Books, Document, match_rows
from metering.bank.options import FileOptions
from metering.bank.statement import read_statement
from metering.receivables.store import Payment

UNIT = 10**9
DOCUMENTS = {
    "INV-000001": Document("acme", 100 * UNIT, 100 * UNIT),
    "INV-000002": Document("acme", 50 * UNIT, 50 * UNIT),
    "INV-000003": Document("globex", 70 * UNIT, 70 * UNIT),
    "INV-000004": Document("acme", 30 * UNIT, 0),
    "CN-000001": Document("acme", -5 * UNIT, 0, is_payable=False),
}


def match(*rows, header="date,amount,reference,payer", payments=(), customer_id=None):
    transactions = read_statement("\n".join([header, *rows]).encode(), "bank.csv", "EUR", FileOptions()).transactions
    books = Books(
        currency="EUR",
        today=date(2025, 12, 3),
        documents=DOCUMENTS,
        series=["INV-", "CN-"],
        customer_names={"acme": "Acme GmbH", "globex": "Globex Ltd."},
        payments={each.id: each for each in payments},
    )
    return match_rows(transactions, payment_ids(transactions), books, customer_id)


def results(*rows, **options):
    return [each.result for each in match(*rows, **options)]


def new_payments(*rows, **options):
    return [payment for each in match(*rows, **options) if each.result == "new" for payment in each.payments]


def by_hand(amount, invoice, id="by-hand", received_on="2025-12-01", **fields):
    return Payment(
        id=id, customer_id="acme", amount_nanos=amount * UNIT, received_on=received_on, invoice=invoice, **fields
    )


@pytest.mark.parametrize(
    ("amount", "reference", "parts"),
    [
        (150, "INV-000002 INV-000001", [("INV-000002", 50), ("INV-000001", 100)]),
        (60, "INV-000002 INV-000001", [("INV-000002", 50), ("INV-000001", 10)]),
        (40, "INV-000002 INV-000001", [("INV-000002", 40)]),
        (200, "INV-000004 INV-000001 INV-000002", [("INV-000001", 100), ("INV-000002", 100)]),
        (95, "INV-000001 less CN-000001", [("INV-000001", 95)]),
    ],
)
def test_a_transfer_pays_its_invoices_in_the_order_named(amount, reference, parts):
    row = f"2025-12-01,{amount},{reference}"
    payments = new_payments(row)
    assert [(each.invoice, each.amount_nanos // UNIT) for each in payments] == parts
    assert results(row, payments=payments) == ["known"]
    assert results(f"{row} worded otherwise", payments=payments) == ["duplicate"]


def test_more_than_is_due_is_recorded_with_a_note():
    (found,) = match("2025-12-01,120,INV-000001")
    assert (found.result, found.note) == ("new", "It is 20.00 EUR more than is due on INV-000001.")


@pytest.mark.parametrize(
    ("row", "options", "cause"),
    [
        ("2025-12-01,1,INV-000001 INV-000003", {}, 'different customers: INV-000001 of "acme", INV-000003 of "globex"'),
        ("2025-12-01,1,INV-000001,GLOBEX LTD", {}, 'from the customer "globex", and INV-000001 belongs to another'),
        ("2025-12-01,1,INV-000001", {"customer_id": "globex"}, 'INV-000001 belongs to another, "acme"'),
        ("2025-12-01,1,INV-000001,globex", {"header": "date,amount,reference,customer"}, "belongs to another"),
        ("2025-12-01,1,INV-000001,nobody", {"header": "date,amount,reference,customer"}, "No single customer"),
        ("2025-12-04,1,INV-000001", {}, "is not between 1971-01-01 and today"),
        (",1,INV-000001", {}, "It has no date. Yet it names INV-000001"),
        ("2025-12-01,,INV-000001", {}, "It has no amount. Yet it names INV-000001"),
    ],
)
def test_a_row_is_refused_with_its_cause(row, options, cause):
    (found,) = match(row, **options)
    assert (found.result, found.payments) == ("refused", ()) and cause in found.note


def test_a_row_with_no_invoice_is_recorded_only_if_its_customer_is_stated():
    (found,) = match("2025-12-01,10,Thanks,Acme GmbH")
    assert (found.result, found.customer_id) == ("unmatched", "acme")
    (payment,) = new_payments("2025-12-01,10,Thanks,Acme GmbH", header="date,amount,reference,customer")
    assert (payment.customer_id, payment.invoice) == ("acme", None)


def test_a_balance_that_looks_like_a_credit_is_no_customers_payment():
    rows = ("2025-12-01,900,Closing balance", "2025-12-01,50,Closing balance of INV-000002")
    assert results(*rows, customer_id="acme") == ["skipped", "new"]


def test_digits_without_their_prefix_need_the_invoices_amount():
    rows = ("2025-12-01,100,Invoice 000001", "2025-12-01,99,Invoice 000001", "2025-12-01,100,Order 000001")
    assert results(*rows) == ["new", "unmatched", "unmatched"]


def test_a_debit_is_never_a_payment_and_is_listed_if_it_names_an_invoice():
    assert results("2025-12-01,-100,Chargeback INV-000001", "2025-12-01,-800,Rent") == ["returned", "skipped"]


def test_a_row_is_recorded_once_it_is_booked_and_listed_once_it_is_reverted():
    header, row = "date,amount,reference,status", "2025-12-01,100,INV-000001,"
    assert results(row + "Pending", header=header) == ["skipped"]
    payments = new_payments(row + "Completed", header=header)
    assert results(row + "Pending", row + "Completed", header=header, payments=payments) == ["skipped", "known"]
    assert results(row + "Reverted", header=header, payments=payments) == ["returned"]


def test_identical_transfers_are_two_payments_in_any_order_and_overlap():
    rows = [f"2025-12-0{day},{amount},INV-000001" for day in (1, 2) for amount in (5, 5, 5, 7)]
    chance, payments = random.Random(1), []
    for _ in range(30):
        some = chance.sample(range(len(rows)), chance.randint(1, 5))
        payments += new_payments(*(rows[at] for at in some), payments=payments)
    payments += new_payments(*rows, payments=payments)
    assert sorted((each.received_on, each.amount_nanos // UNIT) for each in payments) == [
        (f"2025-12-0{day}", amount) for day in (1, 2) for amount in (5, 5, 5, 7)
    ]


def test_an_export_that_was_saved_again_is_known():
    payments = new_payments("2025-12-01,1250.50,INV-000001 Müller,Acme")
    again = results("ACME;inv 000001  MÜLLER;1.250,5 €;1.12.25", header="Name;Text;Haben;Datum", payments=payments)
    assert again == ["known"]


def test_the_id_of_a_row_never_changes():
    assert match("2025-12-01,100,INV-000001,Acme GmbH")[0].id == "bank_ad5d90581b38febf0463e5fd"


def test_the_banks_own_id_tells_a_repeat_from_a_second_transfer():
    rows = [f"2025-12-01,5,INV-000001,{id}" for id in ("t1", "t2", "t1")]
    assert results(*rows, header="date,amount,reference,transaction id") == ["new", "new", "duplicate"]


@pytest.mark.parametrize(
    ("rows", "payments", "expected"),
    [
        (["50,INV-000001"], [by_hand(50, "INV-000001")], ["duplicate"]),
        (["50,INV-000001"], [by_hand(50, None)], ["duplicate"]),
        (["50,INV-000001"], [by_hand(50, "INV-000001", reversed_at_ms=1)], ["duplicate"]),
        (["50,INV-000001"] * 2, [by_hand(50, "INV-000001")], ["duplicate", "new"]),
        (["50,INV-000001", "50,INV-000002"], [by_hand(50, "INV-000002")], ["duplicate", "new"]),
        (["50,INV-000001"], [by_hand(40, "INV-000001")], ["new"]),
        (["50,INV-000001"], [by_hand(50, "INV-000001", received_on="2025-11-30")], ["new"]),
        (["30,INV-000004"], [by_hand(30, "INV-000004", received_on="2025-12-03")], ["duplicate"]),
        (["150,INV-000001 INV-000002"], [by_hand(50, "INV-000002")], ["duplicate"]),
        (["50,Thanks"], [by_hand(50, None, reference="THANKS")], ["duplicate"]),
        (["50,Thanks"], [by_hand(50, None)], ["unmatched"]),
    ],
)
def test_a_payment_that_was_recorded_by_hand_is_not_doubled(rows, payments, expected):
    found = match(*(f"2025-12-01,{row}" for row in rows), payments=payments)
    assert sorted(each.result for each in found) == expected
    assert all("the payment by-hand" in each.note for each in found if each.result != "new")
