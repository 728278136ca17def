"""The database orders, pages and searches the lists of what is owed."""

from metering.billing.closing import close_period
from metering.billing.issuing import issue_invoices
from metering.operations.payments import NewPayment, add_payment
from tests.support.billing import Office
from tests.support.changes import run


def test_the_oldest_debts_come_first_and_each_list_is_searched_by_name(clock, ledger, admin):
    clock("2025-09-02")
    office = Office(ledger)
    for id in ("ahead", "large", "old", "paid", "small"):
        office.customer(id, name=f"Büro {id}")
    office.spend("2025-08-10", "1", customer_id="old")
    office.spend("2025-08-10", "2", customer_id="paid")
    close_period(ledger, "2025-08")
    issue_invoices(ledger, "2025-08")
    clock("2025-12-02")
    for id, amount in {"large": "90", "paid": "3", "small": "8"}.items():
        office.spend("2025-11-10", amount, customer_id=id)
    close_period(ledger, "2025-11")
    issue_invoices(ledger, "2025-11")
    for id in ("ahead", "paid"):
        run(ledger, add_payment, NewPayment(customer_id=id, amount="5"))

    def numbers(status):
        return [row["Number"][-1] for row in admin.table(f"/receivables?status={status}", "invoices")]

    owed = [(row["Customer"], float(row["Owed"])) for row in admin.table("/receivables", "aging")]
    assert owed == [("Büro old", 1), ("Büro large", 90), ("Büro small", 8), ("Büro ahead", -5)]
    assert [numbers(status) for status in ("", "overdue", "paid")] == [["1", "3", "5"], ["1"], ["4", "2"]]
    assert "$94.00" in admin.words("/receivables")
    assert "INV-" not in admin.words("/receivables?status=untracked")
    page = admin.words("/receivables?invoices_search=BÜRO+small&aging_search=BÜRO+large")
    assert ("INV-000005" in page, "INV-000003" in page, "$90.00" in page) == (True, False, True)
