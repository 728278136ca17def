"""Two invoiced months that hold every kind of charge, and an open month after them."""

from metering.accounts.keys import NewKey, create_key
from metering.billing.closing import close_period
from metering.billing.issuing import issue_invoices
from metering.core.times import month_bounds, month_of, now_ms
from metering.ledger.rerate import rerate
from tests.support.billing import Office
from tests.support.changes import write

FIRST, SECOND = "2025-10", "2025-11"
HOSTILE = '=HYPERLINK("x"), "Co"'


def issue(ledger, month):
    close_period(ledger, month, force=True)
    return issue_invoices(ledger, month)


def busy_months(ledger):
    """Gives the office and the open month. `acme` pays tax and has credit; `@beta` has awkward text everywhere."""
    office = Office(ledger, name="Acme Ltd", email="ap@example.com", address="1 High Street\nLondon", tax_percent="19")
    office.customer("@beta", name=HOSTILE, email="ap@example.org", address="+1\n-2\n@3\n=4\n5")
    office.price("*", side="sell", markup_percent="20")
    office.price("-m2", input="0.15", output="0.6", cache_read="0.015", output_audio="80", web_search="0.01")
    key_id = write(ledger.db, create_key, NewKey(name="app", customer_id="acme"))[0].id
    with ledger.transaction() as txn:
        (tags,) = txn.tag_set_ids([{"team": "=search"}])
    office.credit(f"{FIRST}-01", "1.50")
    office.use(f"{FIRST}-03", 1_234_567, 89_012, times=3, key_id=key_id, tag_set_id=tags)
    office.use(f"{FIRST}-31T23:59:59", 7, 1, usage_source="counted", key_id=key_id)
    office.use(f"{FIRST}-05", 400_001, model="-m2", customer_id="@beta")
    first = issue(ledger, FIRST)

    office.use(f"{FIRST}-30", 500_000, key_id=key_id)
    office.price("-m2", effective_from=f"{FIRST}-01", input="0.1", output="0.6", output_audio="80", web_search="0.01")
    rerate(ledger, *month_bounds(FIRST, ledger.zone))
    details = {"output_audio_tokens": 300, "web_searches": 2}
    office.use(f"{SECOND}-02", 333, 777, model="-m2", cache_read_tokens=11, details=details, times=2, key_id=key_id)
    office.use(f"{SECOND}-03", 10, 10, model="unknown", key_id=key_id)
    office.use(f"{SECOND}-03", 10, 10, model="routed", reported_cost="0.012345", key_id=key_id)
    office.use(f"{SECOND}-04", status=500, usage_source="none", outcome="upstream_error")
    office.adjust(f"{SECOND}-10", "25", "Support plan")
    office.adjust(f"{SECOND}-11", "-3", "=goodwill", customer_id="@beta")
    office.adjust(f"{SECOND}-12", "0", "True-up", cost_nanos=987_654_321_000)
    issue(ledger, SECOND)

    office.note(next(invoice for invoice in first if invoice.customer_id == "acme"), "1.00")
    month = month_of(now_ms(), ledger.zone)
    office.use(f"{month}-01", 1_000_001, 3, key_id=key_id)
    return office, month
