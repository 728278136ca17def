"""A correction keeps the tax rate of the invoice that it corrects, so one document can have several."""

import random
from fractions import Fraction

import pytest

from metering.accounts.customers import CustomerChange, update_customer
from metering.billing.store import invoices_of
from metering.core.money import NANOS
from metering.integrations.invoice_items import items_by_rate
from metering.ledger.rerate import rerate
from tests.integrations.accounting.test_exports import fetch, table, totals
from tests.support.billing import Office
from tests.support.changes import write
from tests.support.databases import sqlite_only
from tests.support.fake_stripe import stripe_account

pytestmark = sqlite_only
EXPORTS = [
    *(("focus", {"version": version}) for version in ("1.2", "1.4")),
    ("xero", {}),
    *(("quickbooks", {"tax_code": code}) for code in ("", "S")),
]


def set_tax(ledger, percent):
    write(ledger.db, update_customer, "acme", CustomerChange(tax_percent=percent))


def assert_every_total_agrees(ledger, api):
    documents = list(invoices_of(ledger.db))
    for month in {each.period for each in documents}:
        expected = {each.number: Fraction(each.total_nanos, NANOS) for each in documents if each.period == month}
        for name, params in EXPORTS:
            assert totals(name, fetch(api, name, month, **params).text) == expected, (name, params)
    with stripe_account() as fake:
        assert api.made("/stripe/push")["failed"] == 0
    theirs = {each["number"]: each["total"] for each in fake.all("invoices")}
    theirs |= {each["metadata"]["metering_number"]: -each["amount"] for each in fake.all("credit_notes")}
    assert theirs == {each.number: each.total_nanos // 10**7 for each in documents}
    return fake


def test_each_line_is_handed_over_at_its_own_rate(ledger, api, cli):
    """October is corrected from 20 to 10 at 19%, and November has 50 at 7%."""
    office = Office(ledger, email="ap@example.com", tax_percent="19")
    office.use("2025-10-03", 10_000_000)
    office.invoice("2025-10")
    set_tax(ledger, "7")
    office.price("m", input="1", output="10")
    rerate(ledger)
    office.use("2025-11-03", 50_000_000)
    invoice = office.invoice("2025-11")
    office.note(invoice, "4")
    assert invoice.total_nanos == 41_600_000_000

    warning = fetch(api, "xero", "2025-11").headers["X-Metering-Warning"]
    assert warning.startswith("The Xero tax rate is the same for tax at 7%, 19%. Put {percent} in it")
    assert warning in cli("export", "xero.csv", "--period", "2025-11").err
    response = fetch(api, "xero", "2025-11", tax_type="{percent}%")
    assert "X-Metering-Warning" not in response.headers
    xero = table(response.text)
    assert [(row["*UnitAmount"], row["*TaxType"], row["TaxAmount"]) for row in xero] == [
        *(("50.00", "7%", "3.50"), ("10.00", "19%", "1.90"), ("-20.00", "19%", "-3.80"))
    ]
    quickbooks = table(fetch(api, "quickbooks", "2025-11").text)
    assert [row["*ItemAmount"] for row in quickbooks] == ["50.00", "3.50", "10.00", "-20.00", "-1.90"]
    focus = table(fetch(api, "focus", "2025-11").text)
    taxes = [(row["ChargeDescription"], row["BilledCost"]) for row in focus if row["ChargeCategory"] == "Tax"]
    assert taxes == [("Tax at 7%", "3.5"), ("Tax at 19%", "-1.9")]
    items = assert_every_total_agrees(ledger, api).all("invoiceitems")
    assert [(item["description"], item["amount"]) for item in items[-2:]] == [("Tax at 7%", 350), ("Tax at 19%", -190)]
    merged = [(tax.percent, [item.amount_nanos // NANOS for item in some]) for tax, some in items_by_rate(invoice, 2)]
    assert merged == [(7, [50]), (19, [-10])]


def test_an_adjustment_that_charges_an_invoice_again_is_handed_over_at_its_rate(ledger, api):
    office = Office(ledger, email="ap@example.com", tax_percent="19")
    office.use("2025-10-03", 10_000_000)
    office.note(office.invoice("2025-10"), "20")
    set_tax(ledger, "7")
    office.price("m", input="1", output="10")
    rerate(ledger)
    office.adjust("2025-11-20", "10", "Credited twice on INV-000001")
    office.use("2025-11-03", 50_000_000)
    assert office.invoice("2025-11").total_nanos == 53_500_000_000
    assert table(fetch(api, "xero", "2025-11", tax_type="{percent}%").text)[-1]["*TaxType"] == "19%"
    assert_every_total_agrees(ledger, api)


@pytest.mark.parametrize("seed", range(2))
def test_random_months_with_changing_rates_keep_their_totals(ledger, api, seed):
    dice, office = random.Random(seed), Office(ledger, email="ap@example.com")
    for number, percent in enumerate(["19", "0", "7.7", "25"], 1):
        month = f"2025-{number:02}"
        set_tax(ledger, percent)
        for at in (month, f"2025-{dice.randint(1, number):02}"):
            office.use(f"{at}-15", dice.randrange(10**7), dice.randrange(10**6))
        office.price("m", input=f"{dice.uniform(0, 9):.7f}", output=f"{dice.uniform(0, 30):.7f}")
        rerate(ledger)
        office.credit(f"{month}-01", f"{dice.uniform(1, 9):.0f}")
        invoice = office.invoice(month)
    assert len(invoice.tax_breakdown) == 4
    assert_every_total_agrees(ledger, api)
