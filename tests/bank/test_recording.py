"""Payments that are written together, against the same ones recorded one at a time."""

import json

import sqlalchemy as sa

from metering.billing.payments import record_checked_payments, record_payment
from metering.db import metadata
from metering.operations.credit_invoices import NewCreditInvoice, create_credit_invoice
from metering.operations.webhooks import NewWebhook, create_webhook
from metering.receivables.book import Book
from metering.receivables.events import Event
from metering.receivables.store import Payment
from tests.support.changes import run

UNIT = 10**9
# An invoice in parts and beyond its total, a closed month, no invoice, a write-off, and a credit invoice.
PAYMENTS = [
    Payment(
        id=f"p{at}", customer_id=customer, amount_nanos=amount * UNIT, received_on=day, invoice=invoice, reference="r"
    )
    for at, (customer, amount, day, invoice) in enumerate(
        [
            ("globex", 20, "2025-11-28", "INV-000002"),
            ("initech", 100, "2025-11-29", None),
            ("acme", 1000, "2025-11-30", "INV-000001"),
            ("acme", 300, "2025-12-01", "INV-000001"),
            ("acme", 5, "2025-12-02", None),
        ]
    )
]
_DIFFER = ("id", "event_id", "once_digest", "created_at", "timestamp", "created_at_ms", "next_attempt_at_ms", "version")


def every_row(connection):
    """Without what is drawn at random or read from the clock."""

    def kept(values):
        return {name: value for name, value in values.items() if name not in _DIFFER and "position" not in name}

    def row_of(row):
        body = {"body": json.loads(row["body"], object_hook=kept)} if "body" in row else {}
        if "credit_id" in row and "at_ms" in row:  # PostgreSQL does not give a sequence's number back.
            return repr((row["credit_id"], row["kind"]))
        # A write-off is undone when the payment is recorded.
        return repr(kept({**row, **body} | ({"booked_at_ms": 0} if "event_position" in row else {})))

    return {
        name: sorted(map(row_of, connection.execute(sa.select(table)).mappings()))
        for name, table in metadata.tables.items()
    }


def test_both_ways_leave_the_same_rows_in_every_table(office):
    ledger = office.ledger
    office.customer("initech")
    run(ledger, create_credit_invoice, "initech", NewCreditInvoice(amount="100"))
    run(ledger, create_webhook, NewWebhook(url="http://127.0.0.1:9/never-called"))
    with ledger.transaction() as txn:
        Book(txn).append(Event(customer_id="globex", kind="write_off", amount_nanos=70 * UNIT, number="INV-000002"))
        with txn.connection.begin_nested() as trial:
            book = Book(txn)
            for payment in PAYMENTS:
                record_payment(book, payment)
            one_by_one = every_row(txn.connection)
            trial.rollback()
        assert every_row(txn.connection) != one_by_one
        record_checked_payments(txn, PAYMENTS[::-1])
        assert every_row(txn.connection) == one_by_one
    assert len(one_by_one["webhook_events"]) == 7
