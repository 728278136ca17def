"""Tokens a minute without a server: what stays reserved, what counts, and a worker's own counts."""

from msgspec.structs import replace

from metering.accounts import Customer, Key
from metering.budgets.hold_requests import Estimate, HoldRequest
from metering.budgets.rate_limit import refusal
from metering.core.times import format_time, now_ms
from metering.ledger.holds import keep_for_deferred_work
from metering.ledger.records import Request
from metering.proxy.own_counts import OwnCounts
from tests.support.limits import Spender


def test_deferred_work_reserves_for_a_minute_and_only_live_usage_counts(ledger, clock):
    acme = Spender(ledger, tokens_per_minute=1000)

    def claim():
        return acme.claim(spends=False, quote=None, estimate=Estimate(600, 600))

    acme.decide(background := claim())
    with ledger.db.write() as connection:
        keep_for_deferred_work(connection, background.request.id)
    assert "400 left, after 600 reserved" in acme.decide(claim())[0].refusal.message
    clock(format_time(now_ms() + 61_000))
    for uncounted in {"usage_source": "imported"}, {"batch_id": "b"}, {"kind": "replacement"}, {"at": "2020-01-01"}:
        acme.spend("1", output_tokens=900, **uncounted)
    acme.spend("1", cache_read_tokens=300, output_tokens=100)
    admitted, refused = acme.decide(claim(), claim())
    assert admitted.refusal is None and "has 0 left, after 600 reserved" in refused.refusal.message


def test_without_the_database_a_worker_counts_a_customers_tokens_over_its_keys():
    def asking(key_id):
        key = Key(id=key_id, name="key", customer_id="acme").under(Customer(id="acme", tokens_per_minute=1000))
        request = Request("req", now_ms(), key_id, "acme", "mock", None, "", "m", True, {}, None)
        return HoldRequest(key=key, request=request, estimate=Estimate(600, 600))

    counts, first, second = OwnCounts(), asking("key_1"), asking("key_2")
    counts.opened(first)
    assert counts.refusal(second).retry_after_s == 1
    counts.ended(first, 400)
    assert counts.refusal(second) is None
    assert counts.refusal(replace(second, estimate=Estimate(601, 601))).retry_after_s > 30


def test_the_wait_allows_for_tokens_that_open_requests_are_about_to_use():
    (limits,) = Key(id="key_1", name="app", tokens_per_minute=5_000).rate_limits()
    windows = {("tokens", limits.owner): [[0, 2_000]]}
    idle, busy = (refusal([limits], windows, 30_000, 4_000, {limits.owner: reserved}) for reserved in (0, 2_000))
    assert (idle.retry_after_s, busy.retry_after_s) == (30, 60)
    assert "has 3,000 left" in idle.message and "has 1,000 left" in busy.message
