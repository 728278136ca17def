"""What lists work out without reading whole documents agrees with what follows from reading them."""

import csv
import io
from decimal import Decimal

import pytest
from msgspec.structs import replace

from metering.billing.closing import close_period
from metering.billing.issuing import issue_invoices
from metering.billing.tables import invoices
from metering.core.config import AccountCodes
from metering.core.times import now_ms
from metering.integrations.accounting import QuickBooksOptions, XeroOptions, sales_export
from metering.integrations.mail import standing
from metering.integrations.mail.addresses import not_plain, plain_address
from metering.integrations.mail.attempts import Attempt, begin, finish
from metering.integrations.stripe.links import link, record_failure
from metering.integrations.stripe.plan import month_states, plan
from metering.operations.payments import NewPayment, add_payment
from tests.support.billing import Office
from tests.support.changes import run
from tests.support.databases import sqlite_only

MONTH = "2025-11"


@pytest.fixture
def office(ledger):
    return Office(ledger, tax_percent="19")


def issued(office, *customer_ids):
    """Each customer's invoice, for 10 of usage."""
    for id in customer_ids:
        office.spend(f"{MONTH}-05", "10", customer_id=id)
    close_period(office.ledger, MONTH)
    return {each.customer_id: each for each in issue_invoices(office.ledger, MONTH)}


def test_the_database_knows_where_each_document_stands_with_stripe(office, ledger):
    ids = ["unpaid", "paid", "sent", "refused", "credited", "both"]
    for id in ids:
        office.customer(id)
    own = issued(office, *ids)
    notes = [office.note(own[id], "2") for id in ("credited", "both")]
    for id in ("paid", "sent", "both"):
        run(ledger, add_payment, NewPayment(customer_id=id, amount="1"))
    link(ledger.db, "test", "document", own["sent"].number, "in_1")
    link(ledger.db, "live", "document", own["unpaid"].number, "in_2")
    record_failure(ledger.db, "test", own["refused"].number, "No")

    with ledger.db.read() as connection:
        queries = (month_states(connection, "test", month) for month in (MONTH, notes[0].period))
        states = {
            row.number: row.state for q in queries for row in connection.execute(q.add_columns(invoices.c.number))
        }
    assert states == {each.document.number: each.state for each in plan(ledger, "test")}
    here, due = "nothing to send", "would send"
    assert [states[own[id].number] for id in ids] == [due, here, "already sent", "failed", due, here]
    assert [states[note.number] for note in notes] == [due, here]


def test_the_database_knows_where_each_document_stands_with_the_mail(office, ledger):
    usable = "ap@example.com"
    cases = [
        (usable, [], "unsent"),
        (None, [], "no address"),
        ("Ap <ap@example.com>", ["failed"], "no address"),
        (usable, ["failed"], "failed"),
        (None, ["sent", "failed"], "sent"),
        (usable, ["failed", "killed"], "unknown"),
        (usable, ["sent", "sending"], "sending"),
    ]
    ids = [f"c{place}" for place in range(len(cases))]
    for id, (email, _, _) in zip(ids, cases, strict=True):
        office.customer(id, email=email)
    for invoice, (_, results, _) in zip(issued(office, *ids).values(), cases, strict=True):
        for count, result in enumerate(results, 1):
            expires_at_ms = 0 if result == "killed" else now_ms() + 600_000
            attempt = Attempt(number=invoice.number, attempt=count, started_at_ms=0, expires_at_ms=expires_at_ms)
            begin(ledger.db, attempt)
            if result in ("sent", "failed"):
                finish(ledger.db, replace(attempt, status=result))

    with ledger.db.read() as connection:
        listed = connection.scalars(standing.month_states(connection, MONTH).order_by(invoices.c.position)).all()
        read = [each.state for each in standing.month_standings(connection, MONTH)]
    assert listed == read == [state for *_, state in cases]


@sqlite_only
def test_a_part_has_as_many_rows_as_its_file(office, ledger):
    office.plan(fee="20", included="4")
    office.subscribe(f"{MONTH}-01")
    for id, kind in ("bought", "purchase"), ("granted", "grant"):
        office.customer(id, prepaid=True)
        office.credit(f"{MONTH}-01", "3", kind, id)
    office.customer("refunded")
    office.adjust(f"{MONTH}-06", "-15", customer_id="refunded")
    issued(office, "acme", "bought", "granted", "refunded")

    every = XeroOptions(), QuickBooksOptions(), QuickBooksOptions(negative_lines=True, tax_code="VAT")
    for codes in AccountCodes(), AccountCodes(customer_credit="800", promotions="400", fee_revenue="210"):
        for options in every:
            export = sales_export(ledger, MONTH, options, codes=codes)
            assert export.whole.documents == 4
            for part in export.parts:
                rows = list(csv.DictReader(io.StringIO(export.file(part).decode("utf-8-sig"))))
                amounts = (row.get(name) for row in rows for name in row if name.endswith("Amount"))
                assert (len(rows), sum(map(Decimal, amounts)) * 10**9) == (part.rows, part.total_nanos)


def test_the_quick_check_of_addresses_refuses_what_the_full_one_does():
    domains = ["example.com", "a-b.c", "-a.c", "a-.c", "ab--c.d", "xn--a.b", "a..b", "a.b.", "A.b", "ü.de", "a_b.c", ""]
    domains += [f"{'a' * 63}.b", f"{'a' * 64}.b", "a." * 125 + "bb", "a." * 125 + "bbb", "a.b\n"]
    texts = [f"{local}@{domain}" for local in ("a", "a.b+c", ".a", "a..b", "ü", "a b", "") for domain in domains]
    assert not_plain(texts) == [text for text in texts if not plain_address(text)]
