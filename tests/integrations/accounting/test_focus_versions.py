"""FOCUS 1.4, by the rules of its Cost and Usage dataset. The validator has rules for 1.2 alone."""

from collections import defaultdict
from decimal import Decimal

from metering.billing.store import invoices_of
from metering.core.money import NANOS
from metering.ledger.rerate import rerate
from metering.operations.seller import SellerChange, set_seller
from tests.integrations.accounting.test_exports import fetch, table, totals
from tests.support.billing import Office
from tests.support.changes import run
from tests.support.databases import sqlite_only
from tests.support.months import FIRST, SECOND, busy_months

NEVER_NULL = """
    BilledCost BillingAccountId BillingCurrency BillingPeriodEnd BillingPeriodStart ChargeCategory ChargeFrequency
    ChargePeriodEnd ChargePeriodStart ContractedCost EffectiveCost HostProviderName InvoiceIssuerName ListCost
    PricingCurrency PricingCurrencyEffectiveCost ServiceCategory ServiceName ServiceProviderName ServiceSubcategory
"""
NULL_WITHOUT_A_PRICE = """
    ConsumedQuantity ConsumedUnit ContractedUnitPrice ListUnitPrice PricingCategory PricingQuantity PricingUnit
    PricingCurrencyContractedUnitPrice PricingCurrencyListUnitPrice SkuId SkuMeter SkuPriceId
"""
NULLABLE = """
    BillingAccountName ChargeClass ChargeDescription CommitmentDiscountStatus InvoiceDetailId InvoiceId RegionId
    RegionName SkuPriceDetails SubAccountId SubAccountName Tags
"""


def beside_the_lines(ledger, month, rows):
    """Checks that the rows of each line add up to it, and sums the others by the end of their id."""
    sums = defaultdict(Decimal)
    for row in rows:
        sums[row["InvoiceDetailId"]] += Decimal(row["BilledCost"])
    for line in (line for document in invoices_of(ledger.db, month) for line in document.lines):
        if line.kind not in ("rounding", "no_charge"):
            assert abs(sums.pop(line.id) - Decimal(line.amount_nanos) / NANOS) <= Decimal("0.005"), line
    return {line_id.rpartition(".")[2]: amount for line_id, amount in sums.items()}


def test_version_1_4_has_its_columns_and_each_charge_names_its_invoices_line(new_ledger, api_for):
    ledger = new_ledger(timezone="America/Los_Angeles")
    _, open_month = busy_months(ledger)
    api, parts = api_for(ledger), set()
    for month in (FIRST, SECOND, open_month):
        text = fetch(api, "focus", month, version="1.4").text
        rows = table(text)
        assert totals("focus", text) == totals("focus", fetch(api, "focus", month).text)
        *columns, model, estimated, provisional = rows[0]
        assert sorted(columns) == sorted(f"{NEVER_NULL} {NULL_WITHOUT_A_PRICE} {NULLABLE}".split())
        assert (model, estimated, provisional) == ("x_Model", "x_Estimated", "x_Provisional")
        for row in rows:
            assert all(row[name] for name in NEVER_NULL.split())
            assert {bool(row[name]) for name in NULL_WITHOUT_A_PRICE.split()} == {row["ChargeCategory"] == "Usage"}
            assert row["InvoiceDetailId"].rpartition(".")[0] == row["InvoiceId"]
            assert row["x_Provisional"] == str(month == open_month).lower()
            if row["SkuPriceId"]:  # Since 1.3, this holds for corrections too.
                assert Decimal(row["ListUnitPrice"]) * Decimal(row["PricingQuantity"]) == Decimal(row["ListCost"])
        parts |= beside_the_lines(ledger, month, rows).keys()
    assert parts == {"", "rounding", "credit", "tax"}


def test_late_usage_corrections_and_cancelled_charges_of_one_day_keep_to_their_lines(new_ledger, api_for):
    """In Berlin, the last UTC day of September ends in October."""
    ledger = new_ledger(timezone="Europe/Berlin")
    office, times = Office(ledger), ("2025-09-30T21:00:00Z", "2025-09-30T23:00:00Z")
    for month, at in zip(("2025-09", "2025-10"), times, strict=True):
        office.use(at, 1_000_000)
        office.invoice(month)
    for at in (*times, "2025-11-05"):
        office.use(at, 3_000_000)
    office.price("m", input="7", output="10")
    rerate(ledger)
    assert {line.kind for line in office.invoice("2025-11").lines} == {"usage", "late_usage", "correction"}
    rows = table(fetch(api_for(ledger), "focus", "2025-11", version="1.4").text)
    assert not any(beside_the_lines(ledger, "2025-11", rows).values())


@sqlite_only
def test_version_1_2_stays_the_default_and_both_name_the_stored_seller(ledger, api, cli, tmp_path):
    Office(ledger).spend("2025-11-03", "1.25")
    run(ledger, set_seller, SellerChange(name="Example GmbH"))
    old, new = fetch(api, "focus", "2025-11"), fetch(api, "focus", "2025-11", version="1.4")
    assert old.content == fetch(api, "focus", "2025-11", version="1.2").content
    assert table(old.text)[0]["ProviderName"] == table(new.text)[0]["ServiceProviderName"] == "Example GmbH"
    for flags in ([], ["--version", "1.4"]):
        cli("export", "focus.csv", "--period", "2025-11", "--output", tmp_path, *flags)
    assert (tmp_path / "focus-2025-11-provisional.csv").read_bytes() == old.content
    assert (tmp_path / "focus-1.4-2025-11-provisional.csv").read_bytes() == new.content
    assert api.get("/exports/focus.csv?period=2025-11&version=1.3").status_code == 400
