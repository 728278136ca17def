"""Uploading a bank's file."""

import pytest

from tests.support.bank import STATEMENT, invoiced, paid
from tests.support.databases import sqlite_only

pytestmark = sqlite_only


@pytest.fixture
def ledger(new_ledger, clock):
    return invoiced(new_ledger(currency="EUR"), clock).ledger


def upload(admin, content):
    return admin.submit("/bank-import", "preview", files={"file": ("bank.csv", content)})


def press(admin, page, do, **typed):
    """Sends the form that has this button, as a browser would."""
    (form,) = admin.parsed(page).xpath("//form[.//button[@value=$do]]", do=do)
    return admin.submit("/bank-import", do, **dict(form.form_values()) | typed)


def test_a_file_is_previewed_imported_and_its_unmatched_row_recorded_by_hand(ledger, admin):
    page = upload(admin, STATEMENT.encode())
    assert "New €1,280.50 From 2 rows" in admin.words_of(page) and "&lt;b&gt;Danke" in page.text
    assert paid(ledger) == []
    page = press(admin, page, "import")
    assert "Recorded €1,280.50 from 2 rows." in admin.words_of(page)
    assert "Give the invoice or the customer." in press(admin, page, "record", row="8").text
    page = press(admin, page, "record", row="8", invoice="INV-000002", confirmed="yes")
    assert "To look at 0" in admin.words_of(page) and 'value="import"' not in page.text
    assert paid(ledger)[2:] == [("globex", "INV-000002", 12.34, "2025-12-02")]


def test_a_file_that_is_not_understood_is_kept_while_options_are_given(ledger, admin):
    page = upload(admin, "Dag;Beløp;Hva\n01/12/2025;70;INV-000002\n01/12/2025;$5;x\n".encode("cp1252"))
    assert page.status_code == 400 and "is not UTF-8 text" in page.text
    columns = {"date_column": "Dag", "amount_column": "Beløp", "reference_columns": "Hva"}
    page = press(admin, page, "preview", encoding="windows-1252", **columns)
    assert "could be 2025-01-12 or 2025-12-01" in page.text
    page = press(admin, page, "preview", date_order="day-first")
    assert "Nothing was recorded." in press(admin, page, "import").text and paid(ledger) == []
    press(admin, page, "import", skip_refused="true")
    assert paid(ledger) == [("globex", "INV-000002", 70, "2025-12-01")]
