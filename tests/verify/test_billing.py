import pytest

from metering.billing.closing import close_period
from metering.billing.issuing import issue_invoices
from tests.support.billing import Office
from tests.support.databases import sqlite_only

CENT = 10_000_000
FIRST = "WHERE number = 'INV-000001'"


@sqlite_only
@pytest.mark.parametrize(
    ("table", "statement", "found"),
    [
        ("entries", "UPDATE entries SET model = 'other' WHERE id = 1", "2025-10 has changed since it was closed"),
        ("entries", "UPDATE entries SET amount_nanos = 1 WHERE id = 1", "INV-000001 is for 10.000000000"),
        ("entries", "UPDATE entries SET amount_nanos = -1 WHERE id = 3", "CN-000001 differs from its entry"),
        ("invoices", "DELETE FROM invoices WHERE number = 'CN-000001'", "Entry 3 is on no credit note"),
        ("invoices", f"DELETE FROM invoices {FIRST}", '"acme" in 2025-10 are on no invoice'),
        ("invoices", f"DELETE FROM invoices {FIRST}", "INV-000002 is out of sequence: INV-000001 was expected"),
        ("invoices", f"UPDATE invoices SET lines = '[]' {FIRST}", "the lines should come to 10.000000000"),
        ("invoices", f"UPDATE invoices SET subtotal_nanos = {CENT} {FIRST}", "the subtotal should come to"),
        ("invoices", f"UPDATE invoices SET tax_percent = '7' {FIRST}", "the tax should come to"),
        ("invoices", f"UPDATE invoices SET total_nanos = 0 {FIRST}", "the total should come to"),
        ("invoices", f"UPDATE invoices SET credit_applied_nanos = {400 * CENT}", "4.00 more credit than it had"),
        ("credits", "DELETE FROM credits WHERE kind = 'billed'", "INV-000001 settles 6.000000000, but moved 0"),
    ],
)
def test_verify_finds_what_was_changed_behind_the_ledgers_back(ledger, table, statement, found):
    office = Office(ledger, tax_percent="19")
    office.credit("2025-10-01", "4")
    office.spend("2025-10-10", "10")
    office.spend("2025-11-10", "5")
    close_period(ledger, "2025-11")
    office.note(*issue_invoices(ledger, "2025-11"), "1")
    assert office.differences() == []
    office.tamper(table, statement)
    assert found in "\n".join(office.differences())
