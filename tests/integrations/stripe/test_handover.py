"""An invoice is collected here or by Stripe, and never by both."""

from tests.support.databases import sqlite_only
from tests.support.debts import Collector
from tests.support.fake_stripe import KEY

pytestmark = sqlite_only


def test_only_a_live_push_makes_an_invoice_untracked_and_one_with_a_payment_stays_here(ledger, api, fake, monkeypatch):
    office = Collector(ledger, email="ap@example.com")
    partly_paid, unpaid = office.bill("2026-01", "100"), office.bill("2026-02", "50")
    office.pay("30", partly_paid)
    for invoice in partly_paid, unpaid:
        office.note(invoice, "10")
    results = ["nothing to send", "sent"] * 2
    assert [each["result"] for each in api.made("/stripe/push")["data"]] == results
    assert office.due() == [("open", "60.00"), ("open", "40.00")]

    monkeypatch.setenv("STRIPE_API_KEY", KEY.replace("test", "live"))
    pushed = api.made("/stripe/push")
    assert [each["result"] for each in pushed["data"]] == results
    assert partly_paid.number in pushed["warnings"][-1]
    office.note(unpaid, "5")
    assert office.due() == [("open", "60.00"), ("untracked", None)]

    office.pay("20", unpaid)
    assert api.made("/stripe/push")["sent"] == 1
    assert office.due() == [("open", "60.00"), ("open", "15.00")]
    assert office.differences() == []
