import pytest

from metering.budgets.tables import budget_totals
from metering.credits.tables import balance_months
from metering.ledger.tables import holds
from tests.support.limits import Spender, differences


@pytest.fixture
def acme(ledger, clock):
    clock("2026-11-18T12:00:00Z")
    spender = Spender(ledger, prepaid=True)
    spender.credit("10")
    spender.budget("5", "day", id="cap")
    spender.spend("1", request_id="req_done")
    spender.decide(spender.claim())
    assert differences(ledger) == []
    return spender


def after(acme, statement):
    with acme.ledger.db.write() as connection:
        connection.execute(statement)
    return differences(acme.ledger)


def test_a_budget_total_that_is_off_by_a_billionth_or_missing_is_found(acme):
    assert after(acme, budget_totals.update().values(spent_nanos=1_000_000_001)) == [
        "The budget cap has spent 1.000000001 in the day from 2026-11-18T00:00:00.000Z, "
        "but its entries add up to 1.000000000."
    ]
    assert "has spent 0.000000000" in after(acme, budget_totals.delete())[0]


def test_a_balance_that_does_not_follow_from_entries_and_credits_is_found(acme):
    assert after(acme, balance_months.update().values(bought_nanos=1, used_nanos=2)) == [
        'The balance of "acme" has 0.000000001 bought in 2026-11, but the ledger has 10.000000000.',
        'The balance of "acme" has 0.000000002 used in 2026-11, but the ledger has 1.000000000.',
    ]
    assert len(after(acme, balance_months.delete())) == 2


def test_a_hold_of_a_settled_request_fails_the_command(acme, cli):
    assert after(acme, holds.update().values(request_id="req_done")) == [
        "The request req_done has an entry, but still holds 0.003000000."
    ]
    assert "req_done has an entry" in cli("verify", code=1).out
