"""What a mail says, and whom it goes to."""

from datetime import UTC

import pytest
from msgspec.structs import replace

from metering.accounts.customers import CustomerChange, update_customer
from metering.billing.documents import Buyer, Invoice
from metering.billing.pdf import render_pdf
from metering.billing.ubl import render_xml
from metering.core.config import Seller
from metering.core.times import parse_time
from metering.integrations.mail.addresses import plain_address
from metering.integrations.mail.wording import text_of
from metering.operations.mail import InvoiceSend, send_invoice
from tests.support.billing import SELLER, Office
from tests.support.changes import run, write
from tests.support.databases import sqlite_only
from tests.support.mail_server import EMAIL

BREAKS = ["\r", "\n", "\r\n", "\x0b", "\x0c", "\x1c", "\x85", "\u2028", "\u2029"]
ENCODED = "=?utf-8?q?x=0D=0ABcc=3A_eve=40example=2Ecom?="
ONE = 10**9
INVOICE = Invoice(
    **dict.fromkeys(["issued_at_ms", "credit_applied_nanos", "grants_applied_nanos", "tax_percent", "tax_nanos"], 0),
    **dict.fromkeys(["exact_nanos", "subtotal_nanos", "total_nanos"], 10 * ONE),
    number="INV-000001",
    customer_id="acme",
    period="2025-03",
    due_at_ms=parse_time("2025-05-01", "due"),
    currency="EUR",
    seller=Seller(name="Example GmbH", payment_details="IBAN DE00"),
    buyer=Buyer(name="Acme AG"),
    lines=(),
    tax_note=None,
)


@pytest.mark.parametrize(
    "text",
    [
        *(f"ap@example.com{each}Bcc: eve@example.com" for each in BREAKS),
        *(f"ap@example.com{each}" for each in BREAKS),
        *("ap@example.com, eve@example.com", "ap@example.com;eve@example.com", "ap@example.com eve@example.com"),
        *("Ap <ap@example.com>", "all: ap@example.com;", '"a,b"@example.com', "ap@example.com> NOTIFY=NEVER"),
        *(f"{ENCODED}@example.com", f"ap@{ENCODED}", "ap@example.com，eve", "ap@b@example.com", "ap@[127.0.0.1]"),
        *("", "ap", "ap@", "@example.com", "a..p@example.com", "jörg@example.com", "a" * 250 + "@example.com"),
    ],
)
def test_only_one_plain_address_is_a_recipient(text):
    assert plain_address(text) is None


def test_ordinary_and_international_addresses_are_recipients():
    assert plain_address(" O'Neil+ap@Example.com ") == "O'Neil+ap@example.com"
    assert plain_address("ap@straße.example") == "ap@xn--strae-oqa.example"


@pytest.mark.parametrize(
    ("changes", "due", "words"),
    [
        (
            {},
            10,
            "It covers March 2025.\n\nTotal: EUR 10.00\n\nPlease pay EUR 10.00 by 1 May 2025, quoting INV-000001.",
        ),
        ({}, 4, "EUR 6.00 is already settled. Please pay EUR 4.00 by"),
        ({}, 0, "It is settled, so there is nothing to pay."),
        ({"kind": "credit_purchase"}, 10, "It is for prepaid credit."),
        ({"total_nanos": 0, "credit_applied_nanos": 10 * ONE}, 0, "Total: EUR 0.00\n\nThere is nothing to pay on it."),
        (
            {"kind": "credit_note", "corrects": "INV-000000", "reason": "Outage", "total_nanos": -2 * ONE},
            0,
            "Credit note INV-000001 is attached. It corrects INV-000000.\nReason: Outage\n\nTotal: EUR -2.00",
        ),
        ({"total_nanos": -2 * ONE}, 0, "EUR 2.00 counts in your favour."),
        ({"total_nanos": 0, "subtotal_nanos": -ONE, "credit_applied_nanos": -ONE}, 0, "1.00 goes back to your credit"),
        ({"seller": None}, 0, "It is not a tax invoice."),
        ({"seller": None, "kind": "credit_purchase", "credit_id": "year"}, 0, "This is a record of prepaid credit."),
    ],
)
def test_the_text_asks_only_for_what_is_due(changes, due, words):
    text = text_of(replace(INVOICE, **changes), due * ONE, UTC)
    assert words in text
    assert ("IBAN DE00" in text, "Please pay" in text) == (due > 0, due > 0)


@sqlite_only
def test_a_mail_has_the_documents_own_pdf_and_xml(new_ledger, serve):
    mailbox, ledger = serve(), new_ledger(seller=SELLER | {"country": "DE"}, email=EMAIL)
    office = Office(ledger, name="Acme AG", email="ap@example.com", address="Graz", country="AT", tax_percent="19")
    office.spend("2025-03-10", "10")
    invoice = office.invoice("2025-03")
    outcome = run(ledger, send_invoice, invoice.number, InvoiceSend())
    (mail,) = mailbox.received
    pdf, xml = render_pdf(ledger, invoice).content, render_xml(invoice, ledger.zone)
    assert (mail.files, outcome.warnings) == ({"INV-000001.pdf": pdf, "INV-000001.xml": xml}, [])
    assert [mail.message[name] for name in ("From", "To", "Subject", "Message-ID")] == [
        "Example GmbH <billing@example.com>",
        "ap@example.com",
        "Invoice INV-000001 from Example GmbH",
        outcome.result.message_id,
    ]
    assert "Please pay USD 11.90 by" in mail.text and SELLER["payment_details"] in mail.text


@sqlite_only
def test_without_a_country_the_pdf_goes_alone_and_the_result_says_why(invoiced, serve):
    mailbox, outcome = serve(), run(invoiced().ledger, send_invoice, "INV-000001", InvoiceSend())
    assert list(mailbox.received[0].files) == list(outcome.result.attachments) == ["INV-000001.pdf"]
    (remark,) = outcome.result.remarks
    assert "without the XML" in remark and "country" in remark and outcome.warnings == [remark]


@sqlite_only
def test_nobodys_text_adds_a_header_or_a_recipient(new_ledger, serve):
    hostile = f"Ö, {ENCODED}" + "".join(f"{each}Bcc: e@example.com" for each in BREAKS)
    mailbox, ledger = serve(), new_ledger(seller=SELLER | {"name": hostile}, email=EMAIL)
    office = Office(ledger, name=hostile, email="old@example.com\r\nBcc: eve@example.com")
    office.spend("2025-03-10", "10")
    note = office.note(office.invoice("2025-03"), "1", f"{hostile}\r\n.\r\nRCPT TO:<eve@example.com>")
    write(ledger.db, update_customer, "acme", CustomerChange(email="ap@example.com"))
    run(ledger, send_invoice, note.number, InvoiceSend())
    (mail,) = mailbox.received
    assert mail.recipients == ["ap@example.com"]
    assert sorted(mail.message) == sorted(
        ["From", "To", "Subject", "Date", "Message-ID", "Auto-Submitted", "MIME-Version", "Content-Type"]
    )
    assert len(mail.message["Subject"].splitlines()) == 1 and "RCPT TO:<eve@example.com>" in mail.text
