import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from msgspec.structs import replace

from metering.accounts.customers import CustomerChange, update_customer
from metering.billing.closing import close_period
from metering.billing.issuing import draft_invoice, issue_invoices
from metering.billing.store import invoices_of
from metering.billing.views import invoice_view
from metering.core.config import Invoices, Seller
from metering.core.errors import Conflict
from metering.ledger.posting import Ledger
from metering.ledger.rerate import rerate
from metering.webhooks.endpoints import NewWebhook, create_webhook
from metering.webhooks.tables import webhook_events
from tests.support.billing import SELLER, Office, figures, rows
from tests.support.changes import write


def test_an_open_month_has_a_draft_and_no_invoice(office):
    office.spend("2025-12-01", "3")
    with pytest.raises(Conflict, match="2025-12 is still open"):
        issue_invoices(office.ledger, "2025-12")
    draft = draft_invoice(office.ledger, "acme")
    assert (draft.is_draft, draft.period, figures(draft)[0]) == (True, "2025-12", "3.00")
    assert list(invoices_of(office.ledger.db)) == []


def test_racing_runs_give_each_customer_one_invoice_and_leave_no_gap(office):
    for number in range(6):
        office.customer(f"c{number}")
        office.credit("2025-10-01", "4", customer_id=f"c{number}")
        for day in ("2025-10-10", "2025-11-10"):
            office.spend(day, "3", customer_id=f"c{number}")
    close_period(office.ledger, "2025-11")
    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(lambda month: issue_invoices(office.ledger, month), ["2025-11", "2025-10"] * 2))
    assert runs[:2] == runs[2:]
    assert [invoice.number for invoice in runs[1] + runs[0]] == [f"INV-{number:06d}" for number in range(1, 13)]
    assert {figures(invoice) for invoice in runs[0]} == {("3.00", "1.00", "0.00", "2.00")}
    assert office.differences() == []


def test_an_issued_invoice_outlasts_changes_of_seller_buyer_tax_credit_and_price(new_ledger):
    office = Office(new_ledger(seller=SELLER), name="Acme Ltd", tax_percent="19", payment_days=14)
    office.spend("2025-11-10", "10")
    invoice = office.invoice("2025-11")
    assert (invoice.title, figures(invoice)) == ("Invoice", ("10.00", "0.00", "1.90", "11.90"))
    assert invoice_view(invoice).due_at.startswith("2025-12-17T09:00")

    write(office.ledger.db, update_customer, "acme", CustomerChange(name="Other", tax_percent="7"))
    office.credit("2025-12-01", "100")
    office.price("m", input="5", output="5")
    rerate(office.ledger)
    renamed = Ledger(
        replace(office.ledger.config, seller=Seller(name="Renamed")), office.ledger.db, office.ledger.projections
    )
    assert issue_invoices(renamed, "2025-11") == [invoice] == [draft_invoice(renamed, "acme", "2025-11")]
    with pytest.raises(sa.exc.IntegrityError, match="append-only"), office.ledger.db.write() as connection:
        connection.exec_driver_sql("UPDATE invoices SET tax_note = 'x'")


def test_the_title_follows_the_seller_and_the_sign(office):
    office.spend("2025-10-10", "1")
    office.adjust("2025-11-10", "-5")
    assert office.invoice("2025-10").title == "Statement"
    negative = office.invoice("2025-11")
    assert (negative.title, negative.number, figures(negative)[3]) == ("Credit note", "INV-000002", "-5.00")


def test_each_prefix_counts_from_one_and_equal_prefixes_share_a_series(office):
    for day in ("2025-10-10", "2025-11-10"):
        office.spend(day, "1")
    first = office.invoice("2025-10")
    settings = Invoices(prefix="2026-", credit_note_prefix="2026-")
    office.ledger = Ledger(
        replace(office.ledger.config, invoices=settings), office.ledger.db, office.ledger.projections
    )
    numbers = [first.number, office.note(first, "1").number, office.invoice("2025-11").number]
    assert numbers == ["INV-000001", "2026-000001", "2026-000002"]
    assert office.differences() == []


def test_a_draft_leaves_earlier_months_their_share_of_credit(office):
    office.credit("2025-10-01", "10")
    office.spend("2025-10-10", "7")
    office.spend("2025-11-10", "5")
    draft = draft_invoice(office.ledger, "acme", "2025-11")
    invoice = office.invoice("2025-11")
    assert figures(draft) == figures(invoice) == ("5.00", "3.00", "0.00", "2.00")
    assert rows(draft) == rows(invoice)


def test_each_document_is_announced_once(office):
    write(office.ledger.db, create_webhook, NewWebhook(url="https://example.com/hook"))
    office.spend("2025-11-10", "5")
    invoice = office.invoice("2025-11")
    issue_invoices(office.ledger, "2025-11")
    office.note(invoice, "2")
    with office.ledger.db.read() as connection:
        events = [json.loads(body) for body in connection.scalars(sa.select(webhook_events.c.body))]
    assert sorted((event["type"], event["data"]["number"], event["data"]["total"]) for event in events) == [
        ("credit_note.issued", "CN-000001", "-2.00"),
        ("invoice.issued", "INV-000001", "5.00"),
    ]
