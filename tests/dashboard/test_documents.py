"""Invoices, drafts and credit notes, as a controller uses them."""

import io
import zipfile
from decimal import Decimal

import pypdf
import pytest
from playwright.sync_api import expect

from metering.billing.closing import close_period
from metering.billing.issuing import issue_invoices
from metering.ledger.rerate import rerate
from tests.support.billing import Office
from tests.support.databases import sqlite_only

pytestmark = sqlite_only


@pytest.fixture
def office(ledger, clock):
    clock("2025-12-03T09:00:00Z")
    return Office(ledger, name="Zakład Łódź", tax_percent="19")


def issue(office, month):
    close_period(office.ledger, month)
    return issue_invoices(office.ledger, month)


def amounts(cells):
    return [Decimal(text.replace("$", "").replace("−", "-")) for text in cells.all_inner_texts()]


def test_each_line_opens_the_entries_that_add_up_to_it(office, tab):
    office.use("2025-10-10", 1_000_000, 100_000)
    issue(office, "2025-10")
    office.price("m", input="3", output="10")
    rerate(office.ledger)
    office.use("2025-10-31", 2_000_000, 300_000, times=2)
    office.use("2025-11-10", 4_000_000, 500_000)
    expected = [["12"], ["5"], ["-2"], ["3"], ["6", "6"], ["3", "3"]]
    for path in ("/dashboard/customers/acme/drafts/2025-11", "/dashboard/invoices/INV-000002"):
        tab.goto(path)
        lines = amounts(tab.locator("#lines tbody td:last-child"))
        assert lines == [sum(map(Decimal, shares)) for shares in expected]
        for place, shares in enumerate(expected):
            tab.locator("#lines tbody a").nth(place).click()
            expect(tab.locator("#shares")).to_be_visible()
            assert amounts(tab.locator("#shares tbody td:last-child")) == list(map(Decimal, shares))
            tab.go_back()
        issue(office, "2025-11")


def test_the_api_the_command_and_the_file_give_the_same_shares(office, api, admin, cli):
    office.use("2025-11-10", 7, 1_000, times=3)
    line = api.get("/customers/acme/draft-invoice?period=2025-11").json()["lines"][0]
    first = api.get(f"/invoice-lines/{line['id']}/entries?limit=2").json()
    rest = api.get(f"/invoice-lines/{line['id']}/entries?cursor={first['next_cursor']}").json()
    shares = first["data"] + rest["data"]
    assert [(share["quantity"], share["amount"]) for share in shares] == [(7, "0.000014")] * 3
    assert cli.json("invoices", "line", line["id"]) == shares
    assert [row["amount"] for row in admin.table(f"/invoice-lines/{line['id']}", "shares")] == ["0.000014"] * 3
    assert len(api.get("/entries", params={"invoice_line": line["id"]}).json()["data"]) == 3


def test_a_credit_note_of_a_prepaid_invoice_is_confirmed_and_says_what_went_back(office, tab, api):
    office.credit("2025-11-01", "7")
    office.spend("2025-11-10", "10")
    issue(office, "2025-11")
    tab.goto("/dashboard/invoices/INV-000001")
    tab.get_by_text("Write a credit note").click()
    tab.locator("#form-credit").get_by_label("Amount").fill("5")
    tab.locator("#form-credit").get_by_label("Reason").fill("Outage")
    tab.get_by_role("button", name="Issue credit note").click()
    words = (
        "USD 2.00 goes back to the customer's credit balance, to pay for later usage. "
        "USD 3.57 goes back as money, including USD 0.57 of tax. It is set against unpaid invoices first."
    )
    expect(tab.locator("#confirmation")).to_contain_text(words)
    assert api.get("/invoices?kind=credit_note").json()["data"] == []
    tab.get_by_role("button", name="Issue credit note").click()
    expect(tab.get_by_role("heading", name="Credit note CN-000001")).to_be_visible()
    expect(tab.get_by_text(words)).to_be_visible()
    pdf = pypdf.PdfReader(io.BytesIO(api.get("/invoices/CN-000001/pdf").content))
    assert words in " ".join(pdf.pages[0].extract_text().split())


def test_the_form_offers_only_what_corrections_have_left(office, admin):
    office.spend("2025-10-10", "10")
    issue(office, "2025-10")
    office.price("m", input="0.8", output="10")
    rerate(office.ledger)
    assert "at most $4.00. Later corrections have taken back $6.00." in admin.words("/invoices/INV-000001")
    admin.done("/invoices/INV-000001", "credit", amount="4", reason="Outage")
    assert "Nothing is left to credit." in admin.words("/invoices/INV-000001")


def test_a_months_pdfs_come_as_one_zip(office, tab, api, cli, tmp_path):
    office.customer("other", name="No font has \u0378")
    for customer_id in ("acme", "other"):
        office.spend("2025-11-10", "1", customer_id=customer_id)
    assert "has no invoices" in api.get("/periods/2025-11/invoices.zip").text
    issue(office, "2025-11")
    tab.goto("/dashboard/invoices?period=2025-11")
    with tab.expect_download() as download:
        tab.get_by_role("link", name="All PDFs (zip)").click()
    assert download.value.suggested_filename == "invoices-2025-11.zip"
    content = download.value.path().read_bytes()
    archive = zipfile.ZipFile(io.BytesIO(content))
    assert archive.namelist() == ["INV-000001.pdf", "INV-000002.pdf", "warnings.txt"]
    assert archive.read("INV-000001.pdf") == api.get("/invoices/INV-000001/pdf").content
    assert archive.read("warnings.txt").startswith(b"INV-000002.pdf: No font has U+0378")
    assert "U+0378" in cli("invoices", "pdf", "--period", "2025-11", "--output", tmp_path / "all.zip").err
    assert api.get("/periods/2025-11/invoices.zip").content == (tmp_path / "all.zip").read_bytes() == content
    own = api.reader("acme").get("/periods/2025-11/invoices.zip").content
    assert zipfile.ZipFile(io.BytesIO(own)).namelist() == ["INV-000001.pdf"]


def test_a_draft_lists_what_it_will_lack_but_not_to_its_customer(office, admin, api, site, cli):
    office.spend("2025-11-10", "1")
    path, problem = "/customers/acme/drafts/2025-11", "No seller is set"
    assert problem in admin.words(path)
    assert problem in cli("invoices", "draft", "--period", "2025-11").err
    assert problem not in site(api.reader("acme").secret).words(path)
    api.patch("/seller", json={"name": "Seller Ltd"})
    assert problem not in admin.words(path)


def test_lists_of_invoices_are_paged_and_searched(office, admin, api, cli):
    office.spend("2025-11-10", "1")
    for place in range(101):
        office.customer(f"c{place:03}")
        office.adjust("2025-11-10", "1", customer_id=f"c{place:03}")
    issue(office, "2025-11")
    assert "1–100 of 102" in admin.words("/invoices")
    for query in ("invoices_page=2", "invoices_search=ŁÓDŹ"):
        words = admin.words(f"/invoices?{query}")
        assert ("INV-000001" in words, "INV-000003" in words) == (True, False)
    first = api.get("/invoices?search=C09+2025-11&limit=6").json()
    rest = api.get(f"/invoices?search=C09+2025-11&cursor={first['next_cursor']}").json()
    assert [each["customer_id"] for each in first["data"] + rest["data"]] == [f"c09{digit}" for digit in range(10)]
    assert [each["number"] for each in cli.json("invoices", "list", "--search", "łódź")] == ["INV-000001"]
