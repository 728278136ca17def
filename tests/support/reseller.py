"""Three months of a reseller's books, made through the API, with figures that can be checked by hand."""

from tests.support.billing import SELLER, Office
from tests.support.months import issue

MONTHS = ("2025-10", "2025-11", "2025-12")
CODES = {
    "usage_revenue": "4000",
    "fee_revenue": "4100",
    "customer_credit": "2400",
    "promotions": "6100",
    "tax_payable": "2200",
}
SETTINGS = {"seller": SELLER, "timezone": "Europe/Berlin"}


def until_december(ledger, api, clock):
    """October and November are invoiced, and it is 5 December. `acme` pays 10% tax, and `beta` none.

    | Document | For | Usage | Fee | Granted credit | Bought credit | Tax | Total |
    | INV-000001 | acme, October | 80 - 50 | 100 | 10 | 20 | 10 | 110 |
    | INV-000002 | beta, a lot of 500 | | | | | 0 | 500 |
    | INV-000003 | acme, November | | 100 | | | 10 | 110 |
    | INV-000004 | beta, November | 120 | | | 120 | 0 | 0 |
    """
    clock("2025-10-01T09:00Z")
    office = Office(ledger, email="ap@example.com", tax_percent="10")
    office.customer("beta", email="ap@example.org")
    api.made("/plans", id="team", name="Team", fee="100", included="50")
    api.made("/customers/acme/subscriptions", plan_id="team", starts_on="2025-10-01")
    api.made("/customers/acme/subscriptions", plan_id=None, starts_on="2025-12-01")
    api.made("/customers/acme/credits", id="trial", kind="grant", amount="10")
    api.made("/customers/acme/credits", id="autumn", kind="purchase", amount="40", expires_at="2025-11-16")
    clock("2025-10-11T09:00Z")
    office.spend("2025-10-10", "80", upstream="openai")
    office.adjust("2025-10-11", "0", "True-up", cost_nanos=1_004_000_000, upstream="openai", category="true_up")
    clock("2025-11-02T09:00Z")
    issue(ledger, "2025-10")
    clock("2025-11-05T09:00Z")
    pay(api, "p1", "110", "2025-11-03", invoice="INV-000001")
    api.made("/customers/beta/credit-invoices", id="year", amount="500", credit_on="issue")
    clock("2025-11-21T09:00Z")
    office.spend("2025-11-10", "120", customer_id="beta", upstream="anthropic")
    api.post("/payments/p1/reverse", json={"reason": "Chargeback"}).raise_for_status()
    pay(api, "p2", "60", "2025-11-21", invoice="INV-000001")
    clock("2025-12-02T09:00Z")
    issue(ledger, "2025-11")
    clock("2025-12-05T09:00Z")
    return office


def december(api):
    """`beta` is written off with 380 of its lot left. `acme` gets 20 of a fee back, and overpays by 62."""
    api.post("/invoices/INV-000002/write-off", json={"reason": "Insolvent"}).raise_for_status()
    api.made("/invoices/INV-000003/credit-notes", amount="20", reason="Outage")
    pay(api, "p3", "200", "2025-11-28")
    pay(api, "r1", "12", "2025-12-05", kind="refund")
    api.made("/customers/acme/credits", id="winter", kind="purchase", amount="25")
    api.made("/customers/acme/credits", id="back", kind="refund", amount="5")


def pay(api, payment_id, amount, day, customer_id="acme", **fields):
    return api.made("/payments", id=payment_id, customer_id=customer_id, amount=amount, received_on=day, **fields)
