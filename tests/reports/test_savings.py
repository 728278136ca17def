from metering.reports.filters import Filters
from metering.reports.savings import Savings, cache_savings


def test_savings_are_the_reads_discount_less_the_writes_premium(ledger, api):
    api.made(
        "/prices", model="m", input="2", output="9", cache_read="0.2", cache_write="2.5", effective_from="2020-01-01"
    )
    api.made("/prices", model="m", side="sell", markup_percent="50", effective_from="2020-01-01")
    event = {"key_id": api.key().key_id, "started_at": "2026-03-01", "cache_read_tokens": 10**6}
    events = [event | {"id": "1", "model": "m", "cache_write_tokens": 10**6}, event | {"id": "2", "model": "unpriced"}]
    api.made("/events", events=events)
    assert cache_savings(ledger, Filters()) == Savings(cost_nanos=1_300_000_000, amount_nanos=1_950_000_000)
