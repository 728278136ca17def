import pytest

from metering.accounts.customers import list_customers
from metering.billing.periods import list_periods
from metering.billing.review import review
from metering.budgets.budgets import list_budgets
from metering.credits.balances import balance_of
from metering.demo.history import seed
from metering.reconciliation import reconcile_files


@pytest.mark.parametrize("database", ["sqlite"])
@pytest.mark.parametrize("now", ["2027-03-01T00:00:30Z", "2027-08-31T23:00:00Z"])
def test_on_any_day_there_is_a_month_to_close_and_a_budget_near_its_limit(ledger, clock, now):
    clock(now)
    history = seed(ledger)
    with ledger.db.read() as connection:
        assert [period.status for period in list_periods(connection, ledger.zone)] == ["invoiced", "open", "open"]
        assert balance_of(connection, "demo-labs").available_nanos > 0
        assert all(customer.email for customer in list_customers(connection)), "Stripe needs one to send an invoice"
    assert [blocker.names for blocker in review(ledger, history.ended_month).blockers] == [("example-finetune-v2",)]
    assert 0.8 < max(each.spent_nanos / each.budget.limit_nanos for each in list_budgets(ledger)) < 1
    parts = reconcile_files(ledger, [("bill.csv", history.provider_bill)], upstream="openai").total.parts
    assert parts["bypass"] == 4_200_000_000 and parts["rate"] > 0 and parts["unexplained"] == 0
