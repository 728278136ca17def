import pytest
from msgspec.structs import replace

from metering.ledger.entries import correction
from metering.operations.budgets import BudgetChange, update_budget
from metering.webhooks import announce
from tests.support.changes import run
from tests.support.limits import Spender

THRESHOLD, EXHAUSTED = "budget.threshold_reached", "budget.exhausted"


@pytest.fixture
def acme(ledger, clock):
    clock("2026-11-18T12:00:00Z")
    spender = Spender(ledger, prepaid=True)
    spender.listen()
    return spender


def test_each_threshold_is_announced_once_in_each_period(acme):
    acme.budget("10", "day", hard=False, alert_percents=(80, 50))
    acme.spend("4.999999999")
    assert acme.announced() == []
    entry = acme.spend("0.000000001")
    acme.post(*correction(entry, replace(entry, amount_nanos=0), "A new price", entry.settled_at_ms))
    acme.spend("6")
    acme.spend("1")
    acme.spend("5", "2026-11-19")
    assert acme.announced("percent") == [(THRESHOLD, 50), (THRESHOLD, 80), (EXHAUSTED, None), (THRESHOLD, 50)]


def test_a_changed_limit_announces_only_what_is_newly_reached(acme):
    acme.spend("6")
    budget = acme.budget("10", alert_percents=(50, 80))
    run(acme.ledger, update_budget, budget, BudgetChange(limit="7"))
    run(acme.ledger, update_budget, budget, BudgetChange(limit="20"))
    acme.spend("4")
    assert acme.announced("percent") == [(THRESHOLD, 50), (THRESHOLD, 80), (THRESHOLD, 50)]


def test_a_hard_budget_is_exhausted_when_its_spending_first_causes_a_refusal(acme):
    acme.credit("100")
    acme.budget("0.01")
    acme.decide(acme.claim(10_000))
    acme.spend("0.006")
    acme.decide(acme.claim(), acme.claim())
    assert acme.announced() == []
    acme.spend("0.003")
    for _ in range(2):
        acme.decide(acme.claim())
    acme.spend("0.003")
    assert acme.announced("spent") == [(EXHAUSTED, "0.009000000")]


def test_a_low_balance_is_announced_once_after_each_credit(acme):
    acme.credit("10")
    for amount in "7", "1", "1":
        acme.spend(amount)
    acme.credit("9", alert_below="5")
    for amount in "4", "2", "2":
        acme.spend(amount)
    assert acme.announced("balance") == [("balance.low", "2.000000000"), ("balance.low", "4.000000000")]


def test_an_unpriced_model_is_announced_once_a_month(acme):
    for model, at in ("new", None), ("new", None), ("newer", None), ("new", "2026-12-01"):
        acme.spend(None, at, model=model, flags="unpriced")
    acme.decide(acme.claim(quote=None, announces_unpriced=True))
    assert [model for _, model in acme.announced("model")] == ["new", "newer", "new", "m"]


def test_an_event_stands_or_falls_with_its_transaction_and_reaches_only_those_who_want_it(ledger):
    acme = Spender(ledger)
    acme.listen("invoice.issued")
    with pytest.raises(ZeroDivisionError), ledger.db.write() as connection:
        announce(connection, "invoice.issued", "1", {"number": "lost"})
        raise ZeroDivisionError
    with ledger.db.write() as connection:
        announce(connection, "invoice.issued", "1", {"number": "kept"})
        announce(connection, "balance.low", "1", {})
    assert acme.announced("number") == [("invoice.issued", "kept")]
