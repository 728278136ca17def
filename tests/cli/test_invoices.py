import pytest

from tests.support.billing import Office
from tests.support.databases import sqlite_only

pytestmark = sqlite_only


@pytest.fixture
def office(ledger, clock):
    clock("2025-12-03T09:00:00Z")
    office = Office(ledger, name="No font has \u0378")
    office.spend("2025-10-10", "1")
    office.spend("2025-11-10", "2")
    return office


def test_each_step_says_what_it_did_or_why_it_did_nothing(office, cli):
    office.use("2025-11-11", 5, model="new")
    assert "Blocks the close: Requests are unpriced (1), of new." in cli("periods", "show", "2025-11").out
    assert "Or force the close" in cli("periods", "close", "2025-11", code=1).err
    assert "Close it first" in cli("invoices", "issue", "2025-11", code=1).err
    assert [draft["total"] for draft in cli.json("invoices", "draft", "--period", "2025-11")] == ["2.00"]
    closed = cli("periods", "close", "2025-11", "--force").out.splitlines()
    assert [line[:26] for line in closed] == [
        "Closed 2025-10. Entries: 1",
        "Closed 2025-11. Entries: 2",
        "Overridden: Requests are u",
    ]
    assert "already closed" in cli("periods", "close", "2025-11").out
    assert "Issued now: 2, with 1 for earlier months." in cli("invoices", "issue", "2025-11").out
    assert "already issued" in cli("invoices", "issue", "2025-11").out
    assert [period["status"] for period in cli.json("periods", "list")] == ["invoiced", "invoiced", "open"]
    assert "INV-000002.2  " in cli("invoices", "show", "INV-000002").out


def test_credit_notes_and_pdfs(office, cli, tmp_path):
    office.invoice("2025-11")
    credit = ("invoices", "credit", "INV-000002", "--amount", "0.50", "--reason", "Outage", "--id", "7")
    assert cli.json(*credit)["total"] == "-0.50"
    assert "already done under the same id" in cli(*credit).out
    assert "\n\nUSD 0.50 goes back as money. It is set against unpaid invoices first.\n" in cli(*credit).out
    assert [each["number"] for each in cli.json("invoices", "list", "--period", "2025-12")] == ["CN-000001"]
    assert "invoices.fonts" in cli("invoices", "pdf", "--period", "2025-11", "--output", tmp_path / "november").out
    cli("invoices", "pdf", "CN-000001", "--output", tmp_path / "note.pdf")
    assert {path.name: path.read_bytes()[:4] for path in tmp_path.rglob("*.pdf")} == {
        "INV-000002.pdf": b"%PDF",
        "note.pdf": b"%PDF",
    }
    assert "Give either" in cli("invoices", "pdf", code=1).err
    assert "has no invoices" in cli("invoices", "pdf", "--period", "2025-01", code=1).err
