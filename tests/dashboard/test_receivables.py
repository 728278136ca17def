import pytest

from tests.support.databases import sqlite_only
from tests.support.debts import Collector

pytestmark = sqlite_only


@pytest.fixture
def office(ledger, clock):
    """INV-000001 for 100 is 37 days overdue, and INV-000002 for 50 is not due yet."""
    clock("2026-02-01T12:00:00Z")
    office = Collector(ledger, name="Acme <Ltd>", payment_days=10, suspend_after_days=14)
    office.bill("2026-01", "100")
    clock("2026-03-20T12:00:00Z")
    office.bill("2026-02", "50")
    return office


def test_an_operator_sees_what_is_late_and_records_reverses_and_writes_off(office, admin):
    (aging,) = admin.table("/receivables", "aging")
    assert [float(aging[name]) for name in ("Current", "31–60 days", "Owed")] == [50, 100, 150]
    assert [row["Number"] for row in admin.table("/receivables?status=overdue", "invoices")] == ["INV-000001"]
    assert "Acme <Ltd> is suspended" in admin.words()
    assert "$100.00 is overdue" in admin.words()

    page = "/invoices/INV-000001"
    form = admin.form(page, "pay")
    assert (form["amount"], form["received_on"]) == ("100.00", "2026-03-20")
    assert "are served again" in admin.done(page, "pay", id="p", amount="120", reference="<b>Transfer</b>")
    paid = admin.table("/payments/p", "allocations")
    assert [(row["Document or payment"], float(row["Amount"])) for row in paid] == [
        ("INV-000001", 100),
        ("INV-000002", 20),
    ]
    listed = admin.table("/invoices", "invoices")
    assert [(row["Status"], float(row["Amount due"])) for row in listed] == [("open", 30), ("paid", 0)]
    assert "<b>Transfer</b>" in admin.words("/payments?payments_search=transfer")

    assert "refused at once" in admin.done("/payments/p", "reverse", reason="Chargeback")
    assert "Written off $100.00 Hopeless" in admin.done(page, "write_off", reason="Hopeless")
    admin.done("/customers/acme", "pay", amount="60")
    admin.done("/payments", "pay", customer_id="acme", amount="10", kind="refund")
    assert office.due() == [("written_off", "0.00"), ("paid", "0.00")]
    assert "Nothing is owed" in admin.words("/receivables")


def test_a_suspended_customer_is_told_why_and_what_to_pay_but_not_our_reasons(office, api, site):
    own, with_key = site(api.reader("acme").secret), site(api.key("acme").secret)
    for path in "", "/customers/acme", "/receivables", "/invoices/INV-000001":
        assert "refused until a payment of $100.00 is recorded. Invoice INV-000001 was due on" in own.words(path)
    api.patch("/seller", json={"name": "Seller", "payment_details": "IBAN DE00"})
    assert "How to pay To IBAN DE00" in own.words("/receivables")
    assert "Your requests are refused" in with_key.words()
    assert "$100.00 is overdue" not in with_key.words()
    api.made("/invoices/INV-000001/write-off", reason="Hopeless")
    assert "Hopeless" not in own.words("/invoices/INV-000001")
    assert "refused" not in own.words("/customers/acme")


def test_what_is_due_on_an_untracked_invoice_is_not_shown_as_zero(office, admin):
    office.forget_receivables()
    assert {(row["Status"], row["Amount due"]) for row in admin.table("/invoices", "invoices")} == {("untracked", "")}
    assert "not tracked here" in admin.words("/invoices/INV-000001")
