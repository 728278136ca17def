"""The export page and the Stripe page, in a browser."""

import sys

import pytest
from playwright.sync_api import expect

from metering.integrations.stripe.account import Account
from tests.support.billing import Office
from tests.support.databases import sqlite_only
from tests.support.fake_stripe import FakeStripe, stripe_account
from tests.support.months import issue
from tests.support.sockets import serving

pytestmark = sqlite_only
STRIPE = "/dashboard/periods/2025-11/stripe"


@pytest.fixture
def office(ledger, clock):
    """Invoices of 12 for Acme and 5 for Beta, which has no email address, and a credit note in the open month."""
    clock("2025-12-05T09:00Z")
    office = Office(ledger, name="Acme", email="ap@example.com", tax_percent="20")
    office.customer("beta", name="Beta")
    office.spend("2025-11-03", "10")
    office.spend("2025-11-03", "5", customer_id="beta")
    office.note(issue(ledger, "2025-11")[0], "2")
    return office


@pytest.fixture
def fake():
    with stripe_account() as fake:
        yield fake


def downloaded(tab, name):
    with tab.expect_download() as download:
        tab.locator("#files").get_by_role("link", name=name).click()
    return download.value.suggested_filename, download.value.path().read_text()


def press(tab, label):
    tab.get_by_role("button", name=label, exact=True).click()


def test_an_open_months_files_are_provisional_and_the_codes_are_remembered(office, tab, api, site):
    tab.goto("/dashboard/exports/2025-12")
    expect(tab.get_by_text("December 2025 is not closed, so its files are provisional.")).to_be_visible()
    tab.get_by_label("Xero account").fill("4711")
    press(tab, "Save for Xero")
    tab.get_by_label("QuickBooks item").fill("Model API")
    press(tab, "Save for QuickBooks")
    for program, code in [("Xero", ",4711,"), ("QuickBooks", ",Model API,")]:
        name, text = downloaded(tab, f"{program} (provisional)")
        assert name == f"{program.lower()}-2025-12-provisional.csv"
        assert code in text and "provisional export" in text

    for visitor in (site(api.reader().secret), site(api.secret)):
        assert ",9999," in visitor.page("/exports/2025-11/xero.csv?account_code=9999").text
    tab.goto("/dashboard/exports/2025-11")
    expect(tab.get_by_label("Xero account")).to_have_value("4711")
    name, text = downloaded(tab, "Xero")
    assert (name, ",4711," in text, "provisional" in text + tab.content()) == ("xero-2025-11.csv", True, False)


def test_entries_and_both_versions_of_focus_are_named_for_the_month(office, tab):
    tab.goto("/dashboard/exports/2025-11")
    name, text = downloaded(tab, "Entries")
    assert (name, len(text.splitlines())) == ("entries-2025-11.csv", 3)
    for version, file_name in [("1.2", "focus-2025-11.csv"), ("1.4", "focus-1.4-2025-11.csv")]:
        name, text = downloaded(tab, f"FOCUS {version}")
        assert (name, "ServiceProviderName" in text) == (file_name, version == "1.4")


def test_a_push_is_confirmed_and_its_failures_can_be_mended(office, fake, tab, api):
    def push():
        press(tab, "Push in test mode")
        expect(tab.locator("#confirmation")).to_contain_text("This is Stripe's test mode.")
        words = tab.locator("main").inner_text()
        press(tab, "Push in test mode")
        return words

    def row(number):
        return tab.get_by_role("row").filter(has_text=number)

    tab.goto(STRIPE)
    expect(row("INV-000001")).to_contain_text("Not sent yet")
    press(tab, "Push in test mode")
    press(tab, "Go back")
    expect(row("INV-000001")).to_contain_text("Not sent yet")
    assert fake.calls == 0

    fake.faults = lambda _, __, path: fake.all("invoices")[0].update(total=1) if path.endswith("items") else None
    asked = push()
    assert "Sends 2 invoices, for 17.00 USD with tax" in asked and "Add one for Beta." in asked
    expect(tab.get_by_role("alert")).to_contain_text("Sent 0 of 2 in test mode.")
    expect(row("INV-000001")).to_contain_text("or delete the draft, and push again")
    expect(row("INV-000002")).to_contain_text("The customer has no email.")

    fake.faults = lambda *_: None
    Account().api.invoices.delete(fake.all("invoices")[0]["id"])
    tab.get_by_text("Link a customer that Stripe already has").click()
    tab.get_by_role("combobox", name="Customer").select_option("beta")
    tab.get_by_label("Id in Stripe").fill(fake.add("customers", email="beta@example.org")["id"])
    press(tab, "Link")
    assert "Failed in the last push" in push()
    expect(tab.get_by_text("Sent 2 of 2 in test mode.")).to_be_visible()
    assert [(each["status"], each["total"]) for each in fake.all("invoices")] == [("open", 1200), ("open", 500)]
    expect(row("INV-000001")).to_contain_text(fake.all("invoices")[0]["id"])
    expect(tab.get_by_role("button", name="Push")).to_have_count(0)


def test_the_page_says_what_is_missing_and_takes_no_address(office, fake, admin, monkeypatch):
    assert "Close the month and issue them first." in admin.words("/periods/2026-01/stripe")
    with serving(other := FakeStripe()) as url:
        assert "Sent 1 of 2" in admin.submit("/periods/2025-11/stripe", "push", base_url=url).text
    assert other.calls == 0
    monkeypatch.delenv("STRIPE_API_KEY")
    monkeypatch.setitem(sys.modules, "stripe", None)
    words = admin.words(STRIPE)
    assert "Set STRIPE_API_KEY" in words and "Install the stripe extra" in words
    assert "Push in" not in words
