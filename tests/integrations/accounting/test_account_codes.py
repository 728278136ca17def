"""Plans and credit invoices in FOCUS, Xero and QuickBooks, with and without `[accounts]`."""

from collections import Counter
from decimal import Decimal

from tests.integrations.accounting.test_exports import fetch, table
from tests.support.billing import Office
from tests.support.databases import sqlite_only
from tests.support.months import issue
from tests.support.reseller import CODES, MONTHS, SETTINGS, december, until_december

pytestmark = sqlite_only
COLUMNS = {
    "xero": ("*AccountCode", "*UnitAmount"),
    "quickbooks": ("Item(Product/Service)", "*ItemAmount"),
    "focus": ("ChargeCategory", "BilledCost"),
}


def sums(api, name, months=MONTHS, **params):
    group, amount = COLUMNS[name]
    found = Counter()
    for month in months:
        for row in table(fetch(api, name, month, **params).text):
            found[row[group]] += Decimal(row[amount])
    return dict(found)


def test_fees_and_credit_go_to_their_own_accounts_and_a_lot_counts_once(new_ledger, api_for, clock):
    ledger = new_ledger(**SETTINGS, accounts=CODES)
    api = api_for(ledger)
    until_december(ledger, api, clock)
    december(api)
    api.made("/customers/acme/credit-invoices", id="more", amount="70")
    api.made("/invoices/INV-000005/credit-notes", amount="30", reason="Too much")

    by_account = {"4000": 30 + 120, "4100": 100 + 100 - 20, "2400": 500 - 20 - 120 + 70 - 30, "6100": -10}
    assert sums(api, "xero") == by_account
    assert sums(api, "quickbooks") == by_account | {"2200": 10 + 10 - 2 + 7 - 3}
    assert "X-Metering-Warning" not in fetch(api, "xero", "2025-11").headers
    # INV-000004 cannot do without its negative line, or the liability would never be used up.
    assert [row["*InvoiceNo"] for row in table(fetch(api, "quickbooks", "2025-11", part=2).text)] == ["INV-000004"] * 2

    customer = api.reader("beta")
    assert sums(customer, "xero", ["2025-11"]) == {"200": 500}
    assert sums(customer, "quickbooks", ["2025-11"]) == {"Services": 500}
    for version in ("1.2", "1.4"):
        november = {"Adjustment": 100, "Usage": 120, "Credit": 500 - 120, "Tax": 10}
        assert sums(api, "focus", ["2025-11"], version=version) == november
        assert sums(api, "focus", ["2025-12"], version=version) == {"Credit": 70 - 20 - 30, "Tax": 2}
    rows = table(fetch(api, "focus", "2025-11", version="1.4").text)
    assert [(row["ChargeFrequency"], row["InvoiceDetailId"]) for row in rows[:2]] == [
        ("One-Time", "INV-000002.1"),
        ("Recurring", "INV-000003.1"),
    ]


def test_without_codes_a_lot_counts_once_and_the_export_warns(ledger, api, clock):
    until_december(ledger, api, clock)
    assert sums(api, "xero", ["2025-11"]) == {"200": 500 + 100 + 120 - 120}
    assert "set customer_credit under [accounts]" in fetch(api, "quickbooks", "2025-11").headers["X-Metering-Warning"]
    assert "X-Metering-Warning" not in fetch(api.reader("beta"), "xero", "2025-11").headers
    assert sums(api, "quickbooks", ["2025-10"]) == {"Services": 100, "Tax": 10}


def test_late_usage_corrects_its_months_allowance_in_focus(ledger, api, clock):
    until_december(ledger, api, clock).spend("2025-11-20", "30")
    clock("2026-01-02T09:00Z")
    issue(ledger, "2025-12")
    rows = table(fetch(api, "focus", "2025-12").text)
    assert [(row["ChargeCategory"], row["ChargeClass"], row["BilledCost"]) for row in rows] == [
        ("Usage", "Correction", "30.0"),
        ("Adjustment", "Correction", "-30.0"),
    ]


def test_an_option_comes_before_a_code(new_ledger, api_for, clock):
    clock("2025-12-05T09:00Z")
    ledger = new_ledger(accounts=CODES)
    api, office = api_for(ledger), Office(ledger)
    office.spend("2025-11-03", "10")
    office.invoice("2025-11")

    def account(**params):
        response = fetch(api, "xero", "2025-11", **params)
        return table(response.text)[0]["*AccountCode"], response.headers.get("X-Metering-Warning")

    hidden = "The option account_code is used in place of usage_revenue of [accounts]."
    assert [account(), account(account_code="200"), account()] == [("4000", None), ("200", hidden), ("200", hidden)]
    assert api.patch("/exports/xero/options", json={"account_code": None}).json()["account_code"] == "4000"
    assert account() == ("4000", None)
