import pytest
from msgspec.structs import replace

from metering.core.errors import Conflict, Invalid, NotFound
from metering.core.times import format_time
from metering.ledger.entries import correction
from metering.operations.budgets import BudgetChange, NewBudget, create_budget, delete_budget, update_budget
from metering.wiring.ledger import open_ledger
from tests.support.changes import run
from tests.support.databases import sqlite_only
from tests.support.limits import Spender, at_once, differences, nanos


def test_a_new_budget_starts_from_what_the_ledger_holds_for_its_period(ledger, clock):
    clock("2026-11-18T12:00:00Z")  # A Wednesday.
    acme = Spender(ledger)
    acme.spend("1000", "2026-10-31T23:59:59.999Z")
    acme.spend("100", "2026-11-15T23:59:59.999Z")
    acme.spend("10", "2026-11-16")
    acme.spend("1", "2026-11-18")
    acme.spend("0.5", key_id=acme.new_key().id)
    acme.spend(None)
    spent = {
        period: acme.standing(acme.budget("5", period)).spent_nanos for period in ("day", "week", "month", "total")
    }
    assert spent == {"day": nanos("1"), "week": nanos("11"), "month": nanos("111"), "total": nanos("1111")}
    assert acme.standing(acme.budget("5", "day", customer_id="acme")).spent_nanos == nanos("1.5")
    assert differences(ledger) == []


def test_corrections_and_adjustments_move_the_period_in_which_they_started(ledger, clock):
    clock("2026-11-30T12:00:00Z")
    acme = Spender(ledger)
    month, total = acme.budget("5", "month"), acme.budget("5", customer_id="acme")
    wrong = acme.spend("3")
    clock("2026-12-02T12:00:00Z")
    acme.close_until("2026-12-01")
    acme.post(*correction(wrong, replace(wrong, amount_nanos=nanos("2")), "A new price", wrong.settled_at_ms))
    acme.spend("0.25", kind="adjustment", request_id=None, key_id=None)
    assert (acme.standing(month).spent_nanos, acme.standing(total).spent_nanos) == (0, nanos("2.25"))
    assert differences(ledger) == []


def test_no_entry_is_missed_by_budgets_that_another_process_makes_meanwhile(ledger):
    acme, other = Spender(ledger), open_ledger(ledger.config)

    def work(number):
        if number % 4:
            return [acme.spend("1") for _ in range(5)]
        return run(other, create_budget, NewBudget(key_id=acme.key.id, limit="1", period="total")).result.id

    budget_ids = at_once(16, work)[::4]
    other.db.close()
    assert [acme.standing(each).spent_nanos for each in budget_ids] == [nanos("60")] * 4


def test_totals_outgrow_64_bits(ledger):
    acme = Spender(ledger)
    acme.spend("9000000000.000000001")
    budget = acme.budget("99000000000")
    acme.spend("9000000000.000000001")
    assert acme.standing(budget).spent_nanos == acme.balance().spent_nanos == nanos("18000000000.000000002")
    assert differences(ledger) == []


@pytest.mark.parametrize(
    ("zone", "now", "start", "end"),
    [
        ("Asia/Tokyo", "2026-11-10T14:59:00Z", "2026-11-09T15:00", "2026-11-10T15:00"),
        ("America/New_York", "2026-11-02T04:30:00Z", "2026-11-01T04:00", "2026-11-02T05:00"),
        ("America/New_York", "2026-03-08T12:00:00Z", "2026-03-08T05:00", "2026-03-09T04:00"),
        ("Asia/Kathmandu", "2026-11-10T12:00:00Z", "2026-11-09T18:15", "2026-11-10T18:15"),
    ],
)
def test_a_day_runs_from_midnight_to_midnight_in_the_ledgers_zone(new_ledger, clock, zone, now, start, end):
    clock(now)
    acme = Spender(new_ledger(timezone=zone))
    budget = acme.budget("1", "day")
    acme.spend("1", f"{start}:00Z")
    acme.spend("20", f"{end}:00Z")
    standing = acme.standing(budget)
    assert (format_time(standing.resets_at_ms), standing.spent_nanos) == (f"{end}:00.000Z", nanos("1"))
    (last,) = acme.decide(acme.claim(at=format_time(standing.resets_at_ms - 1)))
    assert f"resets at {end}" in last.refusal.message
    assert differences(acme.ledger) == []


def test_another_period_is_read_from_the_ledger_again(ledger, clock):
    clock("2026-11-18T12:00:00Z")
    acme = Spender(ledger)
    acme.spend("10", "2026-11-02")
    budget = acme.budget("5", "day")
    acme.spend("1")
    changed = run(ledger, update_budget, budget, BudgetChange(period="month", limit="20")).result
    assert (changed.spent, changed.remaining) == ("11.000000000", "9.000000000")
    assert differences(ledger) == []
    run(ledger, delete_budget, budget)
    with pytest.raises(NotFound):
        acme.standing(budget)


def test_a_budget_with_an_id_is_made_once(ledger):
    acme = Spender(ledger)
    new = NewBudget(id="cap", key_id=acme.key.id, limit="5", period="day")
    assert sorted(at_once(4, lambda _: run(ledger, create_budget, new).is_replay)) == [False, True, True, True]
    with pytest.raises(Conflict):
        run(ledger, create_budget, replace(new, limit="6"))


@sqlite_only
def test_a_budget_that_makes_no_sense_is_refused(ledger):
    acme = Spender(ledger)
    for settings, cause in [
        ({"limit": "-1"}, "negative"),
        ({"limit": "1e3"}, "not a decimal"),
        ({"limit": "1", "alert_percents": (0,)}, "alert_percents"),
        ({"limit": "1", "key_id": acme.key.id, "customer_id": "acme"}, "one of key_id and customer_id"),
        ({"limit": "1", "key_id": None}, "one of key_id and customer_id"),
        ({"limit": "1", "id": "a/b"}, "id cannot"),
    ]:
        with pytest.raises(Invalid, match=cause):
            acme.budget(**settings)
    with pytest.raises(NotFound):
        acme.budget("1", customer_id="nobody")
