"""The accounting journal on a month's Export page."""

from tests.support.billing import Office
from tests.support.databases import sqlite_only


@sqlite_only
def test_the_page_offers_the_journal_to_all_but_customers(ledger, api, admin, site):
    office = Office(ledger)
    office.spend("2025-11-03", "10")
    office.invoice("2025-11")
    assert "Accounting journal (provisional)" in admin.words("/exports/2025-12")
    assert 'href="/dashboard/exports/2025-11/journal.csv"' in admin.page("/exports/2025-11").text
    assert admin.page("/exports/2025-11/journal.csv").content == api.get("/exports/journal.csv?period=2025-11").content
    customer = site(api.reader("acme").secret)
    assert "journal" not in customer.words("/exports/2025-11")
    assert customer.page("/exports/2025-11/journal.csv").status_code == 403
