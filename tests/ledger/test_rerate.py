from concurrent.futures import ThreadPoolExecutor

import pytest

from metering.ledger.entries import correction
from metering.ledger.rerate import BATCH_IDS, Rerated, rerate
from metering.ledger.tables import entries
from metering.pricing.prices import withdraw_price
from tests.support.changes import write
from tests.support.pricing import RATES, add, all_entries, at, request, settle


def total(ledger):
    return sum(entry.amount_nanos or 0 for entry in all_entries(ledger))


def test_unpriced_requests_are_priced_later_by_reversal_and_replacement(ledger):
    add(ledger, "free", input="0", output="0")
    unpriced, *_ = settle(ledger, request(record_id="r1"), request(model="free"), request(status=500))
    add(ledger, **RATES)
    assert rerate(ledger, dry_run=True) == Rerated(1, 3_000_000, 3_000_000)
    assert len(all_entries(ledger)) == 3
    assert rerate(ledger) == Rerated(1, 3_000_000, 3_000_000)
    reversal, replacement = all_entries(ledger)[3:]
    assert (reversal.kind, reversal.corrects, reversal.amount_nanos) == ("reversal", unpriced.id, None)
    assert (replacement.request_id, replacement.amount_nanos, replacement.flags) == (unpriced.request_id, 3_000_000, "")
    assert rerate(ledger) == Rerated()


def test_a_replacement_can_be_corrected_in_its_turn(ledger):
    right = add(ledger, **RATES)
    wrong = add(ledger, input="20", output="100")
    settle(ledger, request())
    write(ledger.db, withdraw_price, wrong.id)
    assert rerate(ledger) == Rerated(1, -27_000_000, -27_000_000)
    write(ledger.db, withdraw_price, right.id)
    assert rerate(ledger) == Rerated(1, -3_000_000, -3_000_000, unpriced=1)
    assert total(ledger) == 0


def test_the_range_is_of_starts_even_where_entries_are_booked_in_a_later_month(ledger):
    settle(ledger, *map(request, ("2026-09-30T23:59:59.999Z", "2026-10-01", "2026-11-01")))
    with ledger.transaction() as txn:
        txn.close_until(at("2026-12-01"))
    settle(ledger, request("2026-10-31"), request("2026-10-31", customer_id="other"), request("2026-12-01"))
    add(ledger, **RATES)
    assert rerate(ledger, at("2026-10-01"), at("2026-11-01"), entries.c.customer_id == "default").entries == 2
    assert [(entry.corrects, entry.booked_at_ms) for entry in all_entries(ledger)[6::2]] == [
        (2, at("2026-12-01")),
        (4, at("2026-12-01")),
    ]


def test_a_run_that_was_stopped_is_resumed_by_running_it_again(ledger):
    settle(ledger, *(request() for _ in range(BATCH_IDS + 7)))
    add(ledger, **RATES)

    def stop(share):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rerate(ledger, on_progress=stop)
    shares = []
    assert rerate(ledger, on_progress=shares.append).entries == 7
    assert (total(ledger), shares[-1]) == ((BATCH_IDS + 7) * 3_000_000, 1)


def test_runs_at_the_same_time_correct_each_request_once(ledger):
    settle(ledger, *(request() for _ in range(600)))
    add(ledger, **RATES)
    with ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(lambda _: rerate(ledger).entries, range(3))) == 600
    assert (len(all_entries(ledger)), total(ledger)) == (1800, 1_800_000_000)


def test_an_entry_that_was_replaced_during_the_run_is_left_alone(ledger):
    *_, last = settle(ledger, *(request() for _ in range(BATCH_IDS + 1)))
    add(ledger, **RATES)

    def replace_the_last(share):
        if share < 1:
            with ledger.transaction() as txn:
                txn.post(correction(last, last, "Settled late", last.settled_at_ms))

    assert rerate(ledger, on_progress=replace_the_last).entries == BATCH_IDS


def test_an_upstream_that_was_given_a_provider_since_takes_its_list_prices(new_ledger):
    ledger = new_ledger(upstreams=[{"name": "u", "base_url": "http://127.0.0.1:1", "provider": "openai"}])
    settle(ledger, request(upstream="u", model="gpt-4o"))
    assert rerate(ledger).amount_change_nanos == 3_500_000
