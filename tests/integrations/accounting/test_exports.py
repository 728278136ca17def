import csv
import io
import json
import random
import re
from collections import defaultdict
from decimal import Decimal
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from metering.accounts.customers import CustomerChange, update_customer
from metering.billing.closing import close_period
from metering.billing.store import invoices_of
from metering.core.money import NANOS
from metering.core.times import parse_time
from metering.integrations.accounting import (
    QuickBooksOptions,
    XeroOptions,
    focus_export,
    quickbooks_export,
    xero_export,
)
from metering.integrations.accounting.sales import tax_shares
from metering.ledger.adjustments import Adjustment, post_adjustments
from metering.ledger.rerate import rerate
from tests.support.billing import SELLER, Office
from tests.support.changes import write
from tests.support.databases import sqlite_only
from tests.support.isolation import without_noise
from tests.support.months import FIRST, HOSTILE, SECOND, busy_months, issue

COLUMNS = {
    "focus": ("InvoiceId", ["BilledCost"]),
    "xero": ("*InvoiceNumber", ["*UnitAmount", "TaxAmount"]),
    "quickbooks": ("*InvoiceNo", ["*ItemAmount", "ItemTaxAmount"]),
}


def table(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def fetch(api, name, period, **params):
    response = api.get(f"/exports/{name}.csv", params={"period": period, **params})
    assert response.status_code == 200, response.text
    return response


def totals(name, text):
    number, amounts = COLUMNS[name]
    found = defaultdict(Fraction)
    for row in table(text):
        found[row[number]] += sum(Fraction(row.get(column, 0)) for column in amounts)
    return found


@pytest.mark.parametrize(
    ("database", "currency", "zone"),
    [("postgresql", "USD", "America/Los_Angeles"), ("sqlite", "JPY", "Asia/Tokyo"), ("sqlite", "KWD", "UTC")],
)
def test_every_export_carries_each_documents_total(new_ledger, api_for, currency, zone):
    ledger = new_ledger(currency=currency, timezone=zone, seller=SELLER)
    office, open_month = busy_months(ledger)
    api = api_for(ledger)
    for month in (FIRST, SECOND, open_month):
        documents = {each.number: Fraction(each.total_nanos, NANOS) for each in invoices_of(ledger.db, month)}
        for name, params in (("focus", {}), ("xero", {}), ("quickbooks", {}), ("quickbooks", {"tax_code": "S"})):
            expected = dict(documents)
            if (name, month) == ("focus", open_month):
                expected[""] = Fraction(office.entries()[-1].amount_nanos, NANOS)
            response = fetch(api, name, month, **params)
            assert totals(name, response.text) == expected
            assert Fraction(response.headers["X-Metering-Control-Total"]) == sum(expected.values())
            assert response.headers["X-Metering-Final"] == str(month != open_month).lower()


@sqlite_only
@pytest.mark.parametrize(("currency", "tax_percent"), [("USD", "0"), ("JPY", "7.7"), ("KWD", "19")])
def test_random_months_export_to_their_invoices_totals(new_ledger, currency, tax_percent):
    dice = random.Random(currency)
    ledger = new_ledger(currency=currency)
    office = Office(ledger, name="Müller 株式会社", tax_percent=tax_percent)
    for number in range(1, 5):
        month = f"2025-{number:02}"
        for _ in range(5):
            office.use(f"2025-{dice.randint(1, number):02}-15", dice.randrange(10**7), dice.randrange(10**6))
        office.price("m", input=f"{dice.uniform(0, 9):.7f}", output=f"{dice.uniform(0, 30):.7f}")
        if dice.random() < 0.5:
            rerate(ledger)
        office.credit(f"{month}-01", f"{dice.uniform(1, 90):.0f}")
        office.adjust(f"{month}-02", f"{dice.uniform(-60, 20):.4f}")
        invoice = office.invoice(month)
        xero, quickbooks = (
            xero_export(ledger, month, XeroOptions()),
            quickbooks_export(ledger, month, QuickBooksOptions()),
        )
        files = b"".join(focus_export(ledger, month).pieces), xero.file(xero.whole), quickbooks.file(quickbooks.whole)
        for name, content in zip(COLUMNS, files, strict=True):
            assert totals(name, content.decode()) == {invoice.number: Fraction(invoice.total_nanos, NANOS)}
            assert "Müller 株式会社" in content.decode()


@sqlite_only
def test_focus_keeps_the_rules_that_its_validator_does_not_check(new_ledger, api_for):
    ledger = new_ledger(timezone="America/Los_Angeles")
    _, open_month = busy_months(ledger)
    api = api_for(ledger)
    rows = [row for month in (FIRST, SECOND, open_month) for row in table(fetch(api, "focus", month).text)]
    assert {row["ChargeCategory"] for row in rows} == {"Usage", "Adjustment", "Credit", "Tax"}
    for row in rows:
        times = [row[f"{period}Period{end}"] for period in ("Billing", "Charge") for end in ("Start", "End")]
        assert all(re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", time) for time in times)
        assert times[2] < times[3] <= times[1]
        assert times[2] >= times[0] or row["ChargeClass"] == "Correction"
        assert re.fullmatch(r"-?\d+\.\d+", row["BilledCost"])
        assert bool(row["PricingQuantity"]) == bool(row["ConsumedQuantity"]) == (row["ChargeCategory"] == "Usage")
        if row["PricingQuantity"]:
            assert Decimal(row["ListUnitPrice"]) * Decimal(row["PricingQuantity"]) == Decimal(row["ListCost"])
        if row["ChargeDescription"] == "Rounding":
            assert abs(Decimal(row["BilledCost"])) <= Decimal("0.005")
    tagged = [
        (row["SkuId"], row["ConsumedQuantity"], row["BilledCost"], json.loads(row["Tags"]))
        for row in rows
        if row["Tags"]
    ]
    assert tagged == [
        ("m/input", "3703701.0", "8.8888824", {"team": "=search"}),
        ("m/output", "267036.0", "3.204432", {"team": "=search"}),
    ]
    assert "unknown, usage, not priced" in {row["ChargeDescription"] for row in rows}


@sqlite_only
@pytest.mark.parametrize("name", COLUMNS)
def test_a_closed_months_export_never_changes_and_keeps_text_as_text(ledger, api, name):
    office, _ = busy_months(ledger)
    before = fetch(api, name, SECOND).text
    cells = [cell for row in table(before) for cell in row.values()]
    assert f"'{HOSTILE}" in cells
    assert [cell for cell in cells if re.match(r"[=+@]|-(?![0-9.]+$)", cell)] == []
    write(ledger.db, update_customer, "acme", CustomerChange(name="Renamed", tax_percent="7"))
    office.price("m", input="9", output="9")
    office.use(f"{SECOND}-20", 1_000_000)
    assert rerate(ledger).entries
    office.note(next(each for each in invoices_of(ledger.db, FIRST) if each.customer_id == "acme"), "0.01")
    assert fetch(api, name, SECOND).text == before


@sqlite_only
@pytest.mark.parametrize("name", COLUMNS)
def test_a_bound_reader_gets_its_own_charges_and_no_cost(ledger, api, name):
    office = Office(ledger)
    office.customer("other")
    office.price("secret", input="1.777")
    office.price("secret", side="sell", input="3")
    office.use("2025-11-03", 1_000_000, model="secret")
    office.spend("2025-11-03", "5", customer_id="other")
    office.adjust("2025-11-04", "0", "True-up", cost_nanos=4_321 * NANOS)
    issue(ledger, "2025-11")
    reader = api.reader("acme")
    response = fetch(reader, name, "2025-11")
    assert response.headers["X-Metering-Control-Total"] == "3.000000000"
    assert not re.search(r"other|1\.77|1\.78|4321|True-up", without_noise(response.text))
    path = f"/exports/{name}.csv?period=2025-11"
    assert reader.get(f"{path}&customer_id=other").status_code == api.key("acme").get(path).status_code == 403


@sqlite_only
def test_an_export_before_its_time_says_what_to_do(ledger, api):
    Office(ledger).spend("2025-11-03", "1")
    assert "Close it and issue them" in api.get("/exports/xero.csv?period=2025-11").json()["error"]["message"]
    close_period(ledger, "2025-11")
    for name in COLUMNS:
        refused = api.get(f"/exports/{name}.csv?period=2025-11")
        assert (refused.status_code, refused.json()["error"]["code"]) == (409, "invoices_not_issued")
        assert api.get(f"/exports/{name}.csv", params={"period": 'x"\r\n'}).status_code == 400
        assert api.get(f"/exports/{name}.csv?period=2025-01&customer_id=nobody").status_code == 404
        assert table(fetch(api, name, "2025-01").text) == []


@sqlite_only
def test_xero_and_quickbooks_get_the_accounts_dates_and_lines_that_they_need(ledger, api, clock):
    office = Office(ledger, name="Acme Ltd", tax_percent="20", payment_days=14)
    office.credit("2025-11-01", "21")
    office.use("2025-11-03", 10_000_000, 1_000_000)
    clock("2025-12-02T09:00Z")
    office.invoice("2025-11")
    options = {"account_code": "4000", "tax_type": "{percent}% (VAT on Income)", "date_order": "dmy"}
    xero = table(fetch(api, "xero", "2025-11", **options).text)
    assert [(row["*UnitAmount"], row["TaxAmount"]) for row in xero] == [
        ("20.00", "4.00"),
        ("10.00", "2.00"),
        ("-21.00", "-4.20"),
    ]
    assert xero[0]["*Description"].endswith(": 10,000,000 at 2 USD per 1,000,000")
    assert [xero[0][f"*{name}"] for name in ("AccountCode", "TaxType", "InvoiceDate", "DueDate")] == [
        *("4000", "20% (VAT on Income)", "02/12/2025", "16/12/2025")
    ]
    netted = table(fetch(api, "quickbooks", "2025-11").text)
    assert [row["*ItemAmount"] for row in netted] == ["0.00", "9.00", "1.80"]
    assert (netted[0]["*InvoiceDate"], netted[0]["Service Date"]) == ("12/02/2025", "11/30/2025")
    kept = table(fetch(api, "quickbooks", "2025-11", negative_lines=True).text)
    assert [row["*ItemAmount"] for row in kept] == ["20.00", "10.00", "-21.00", "1.80"]
    assert api.get("/exports/xero.csv?period=2025-11&account_code=").status_code == 400


@sqlite_only
def test_files_are_split_at_the_importers_limits_and_never_inside_an_invoice(ledger, api, cli, tmp_path):
    office = Office(ledger)
    lines = {"acme": 600, **{f"c{number:03}": 3 for number in range(170)}}
    for customer_id in list(lines)[1:]:
        office.customer(customer_id)
    fee = {"amount_nanos": NANOS, "reason": "Fee", "booked_at_ms": parse_time("2025-11-03", "time")}
    with ledger.transaction() as txn:
        post_adjustments(
            txn, [Adjustment(customer_id=name, **fee) for name, count in lines.items() for _ in range(count)]
        )
    office.adjust("2025-11-03", "-10", customer_id="default")
    issue(ledger, "2025-11")
    expected = {"xero": [(1, 500), (166, 498), (5, 13)], "quickbooks": [(100, 897), (71, 213), (1, 1)]}
    for name, sizes in expected.items():
        assert "call for 3 files" in cli("export", f"{name}.csv", "--period", "2025-11", code=1).err
        files = cli.json("export", f"{name}.csv", "--period", "2025-11", "--output", tmp_path / f"{name}.csv")
        assert sum(Decimal(file["control_total"]) for file in files) == 1_100
        for number, (file, size) in enumerate(zip(files, sizes, strict=True), 1):
            text = (tmp_path / f"{name}-{number}.csv").read_bytes().decode()
            assert (len(totals(name, text)), len(table(text))) == size
            assert sum(totals(name, text).values()) == Fraction(file["control_total"])
        assert fetch(api, name, "2025-11", part=2).content == (tmp_path / f"{name}-2.csv").read_bytes()
        whole = fetch(api, name, "2025-11")
        assert (whole.headers["X-Metering-Parts"], len(totals(name, whole.text))) == ("3", 172)
        assert api.get(f"/exports/{name}.csv?period=2025-11&part=4").status_code == 404


@sqlite_only
def test_the_command_writes_focus_to_stdout_and_its_total_beside_it(ledger, cli):
    Office(ledger).spend("2025-11-03", "1.25")
    result = cli("export", "focus.csv", "--period", "2025-11")
    assert totals("focus", result.out) == {"": Fraction("1.25")}
    assert result.err == "Control total: 1.250000000 USD\nThe month is open, so this is not its final export.\n"


@given(st.lists(st.integers(-(10**6), 10**6), min_size=1, max_size=20), st.integers(0, 30))
def test_shares_of_tax_add_up_and_stay_near_the_rate(amounts, percent):
    tax = round(Fraction(sum(amounts) * percent, 100))
    shares = tax_shares(tax, amounts, 1)
    assert sum(shares) == tax
    if min(amounts) >= 0:
        assert all(
            abs(share - amount * Fraction(percent, 100)) <= 2 for share, amount in zip(shares, amounts, strict=True)
        )
