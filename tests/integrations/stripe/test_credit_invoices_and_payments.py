"""What the push does with plans, credit invoices, and invoices that are being paid here."""

from tests.support.databases import sqlite_only
from tests.support.reseller import until_december


@sqlite_only
def test_stripe_bills_a_lot_once_and_never_what_is_paid_here(ledger, api, fake, clock):
    until_december(ledger, api, clock)
    api.made("/invoices/INV-000001/credit-notes", amount="5", reason="Outage")
    api.made("/customers/beta/credit-invoices", id="next", amount="70")
    foreseen = api.post("/stripe/push?preview=true", json={}).json()
    report = api.made("/stripe/push")

    assert {row["number"]: row["result"] for row in report["data"]} == {
        **dict.fromkeys(["INV-000001", "CN-000001"], "nothing to send"),
        **dict.fromkeys(["INV-000002", "INV-000003", "INV-000004", "INV-000005"], "sent"),
    }
    assert [each["total"] for each in fake.all("invoices")] == [50_000, 11_000, 0, 7_000]
    for answer in (foreseen, report):
        said = " ".join(answer["warnings"])
        assert "cannot use the credit: INV-000005." in said and "recorded here: INV-000001; CN-000001." in said
