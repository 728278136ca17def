"""What marks an open month's files, and which options an export remembers."""

import pytest

from tests.integrations.accounting.test_exports import fetch, table
from tests.support.billing import Office
from tests.support.databases import sqlite_only

MONTH, OPEN = "2025-11", "2025-12"


@pytest.fixture
def office(ledger, clock):
    """An invoice with tax, and a credit note for it in the open month."""
    clock("2025-12-05T09:00Z")
    office = Office(ledger, tax_percent="20")
    office.spend("2025-11-03", "10")
    office.note(office.invoice(MONTH), "2")
    return office


def account(client, **params):
    return table(fetch(client, "xero", MONTH, **params).text)[0]["*AccountCode"]


@sqlite_only
@pytest.mark.parametrize(("program", "column"), [("xero", "Reference"), ("quickbooks", "Memo")])
def test_an_open_months_file_is_provisional_in_its_name_and_its_rows(office, api, cli, tmp_path, program, column):
    cases = {
        OPEN: (f"{program}-2025-12-provisional.csv", "Credits INV-000001 (provisional export: 2025-12 is open)"),
        MONTH: (f"{program}-2025-11.csv", "2025-11 acme"),
    }
    for month, (name, words) in cases.items():
        response = fetch(api, program, month)
        assert response.headers["Content-Disposition"] == f'attachment; filename="{name}"'
        assert {row[column] for row in table(response.text)} == {words}
        for output, path in [(tmp_path, tmp_path / name), (tmp_path / "mine.csv", tmp_path / "mine.csv")]:
            said = cli("export", f"{program}.csv", "--period", month, "--output", output)
            assert path.read_bytes() == response.content
            assert ("not its final export" in said.err) == (month == OPEN)


def test_an_admins_codes_are_remembered_and_a_readers_are_not(office, api):
    reader, customer = api.reader(), api.reader("acme")
    assert [account(api), account(api, account_code="4000"), account(api), account(reader)] == ["200", *["4000"] * 3]
    assert account(reader, account_code="1") == account(customer, account_code="1") == "1"
    assert account(api, account_code="1", customer_id="acme") == "1"
    assert api.get("/exports/xero.csv?period=2025-11&account_code=1&part=2").status_code == 404
    assert reader.patch("/exports/xero/options", json={"account_code": "1"}).status_code == 403
    assert (account(api), account(customer)) == ("4000", "200")

    api.patch("/exports/xero/options", json={"tax_type": "VAT {percent}"})
    assert api.patch("/exports/xero/options", json={"tax_type": "", "account_code": "1"}).status_code == 400
    assert reader.get("/exports/xero/options").json() == {
        "date_order": None,
        "account_code": "4000",
        "tax_type": "VAT {percent}",
        "no_tax_type": "Tax Exempt",
    }
    assert api.patch("/exports/xero/options", json={"account_code": None}).json()["account_code"] == "200"


@sqlite_only
def test_the_command_remembers_its_flags_and_can_take_each_back(office, api, cli):
    def export(*flags):
        said = cli("export", "quickbooks.csv", "--period", MONTH, *flags)
        row = table(said.out)[0]
        return row["Item(Product/Service)"], row.get("ItemTaxCode"), "remembered" in said.err

    assert export("--item", "API", "--tax-code", "{percent}% S", "--negative-lines") == ("API", "20% S", True)
    assert export() == export("--item", "API") == ("API", "20% S", False)
    assert api.get("/exports/quickbooks/options").json()["negative_lines"] is True
    assert export("--tax-code", "", "--no-negative-lines") == ("API", None, True)
    options = cli.json("export", "quickbooks-options", "--item", "Models")
    assert (options["item"], options["tax_code"], options["negative_lines"]) == ("Models", None, False)
