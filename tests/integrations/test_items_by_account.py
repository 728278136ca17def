"""An invoice's items keep their accounts when lines are merged, and when credit pays several tax rates."""

from collections import Counter
from decimal import Decimal

from metering.billing.documents import Buyer, Invoice, Line, Tax
from metering.core.config import AccountCodes
from metering.core.money import NANOS
from metering.integrations.invoice_items import items_by_rate


def test_a_small_fee_is_not_merged_and_grants_are_shared_among_the_rates():
    def line(amount, percent, category=None):
        figures = {"amount_nanos": amount * NANOS, "tax_percent": Decimal(percent)}
        return Line(kind="adjustment", description="Work", category=category, **figures)

    taxes = (
        Tax(percent=Decimal(7), subtotal_nanos=61 * NANOS, credit_applied_nanos=30 * NANOS),
        Tax(percent=Decimal(19), subtotal_nanos=20 * NANOS, credit_applied_nanos=10 * NANOS),
    )
    unused = dict.fromkeys(("issued_at_ms", "due_at_ms", "exact_nanos", "tax_nanos", "total_nanos"), 0)
    invoice = Invoice(
        **unused,
        **dict.fromkeys(("seller", "tax_note")),
        customer_id="acme",
        period="2025-11",
        currency="USD",
        buyer=Buyer(name="Acme"),
        lines=(line(1, 7, "plan_fee"), *[line(10, 7)] * 6, line(20, 19)),
        subtotal_nanos=81 * NANOS,
        credit_applied_nanos=40 * NANOS,
        grants_applied_nanos=8 * NANOS,
        tax_percent=Decimal(7),
        taxes=taxes,
    )
    by_rate = items_by_rate(invoice, 8, AccountCodes(fee_revenue="fee", customer_credit="bought", promotions="granted"))
    sums = [Counter(), Counter()]
    for found, (_, items) in zip(sums, by_rate, strict=True):
        for item in items:
            found[item.code] += item.amount_nanos // NANOS
    assert sum(len(items) for _, items in by_rate) == 8
    assert sums == [{"fee": 1, None: 60, "granted": -6, "bought": -24}, {None: 20, "granted": -2, "bought": -8}]
