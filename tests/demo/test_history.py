import pytest

from metering.accounts.access import OPERATOR
from metering.accounts.customers import list_customers
from metering.api.credits import CreditQuery, list_credits
from metering.api.receivables import ReceivableQuery, list_receivables
from metering.api.routing import Call
from metering.billing.periods import list_periods
from metering.billing.review import review
from metering.budgets.budgets import list_budgets
from metering.core.times import DAY_MS, now_ms, parse_time
from metering.credits.balances import balance_of
from metering.demo.history import seed
from metering.plans.store import read_schedules
from metering.reconciliation import reconcile_files
from tests.support.databases import sqlite_only


@sqlite_only
@pytest.mark.parametrize("now", ["2027-03-01T00:00:30Z", "2027-08-31T23:00:00Z"])
def test_on_any_day_there_is_a_month_to_close_and_something_of_every_kind_to_see(ledger, clock, now):
    clock(now)
    history = seed(ledger)
    with ledger.db.read() as connection:
        assert [period.status for period in list_periods(connection, ledger.zone)] == ["invoiced", "open", "open"]
        assert balance_of(connection, "demo-labs").available_nanos > 0
        assert all(customer.email for customer in list_customers(connection)), "Stripe needs one to send an invoice"
        assert read_schedules(connection)["example-corp"].plan_at(now_ms()).id == "growth"
    admin = Call(ledger, OPERATOR)
    voucher = list_credits(admin, "demo-labs", CreditQuery()).data[-1]
    assert voucher.status == "active" and 0 < parse_time(voucher.expires_at, "expiry") - now_ms() < 7 * DAY_MS
    assert [each.status for each in list_receivables(admin, ReceivableQuery()).data if each.status != "paid"] == [
        "overdue"
    ]
    assert [blocker.names for blocker in review(ledger, history.ended_month).blockers] == [("example-finetune-v2",)]
    assert 0.8 < max(each.spent_nanos / each.budget.limit_nanos for each in list_budgets(ledger)) < 1
    parts = reconcile_files(ledger, [("bill.csv", history.provider_bill)], upstream="openai").total.parts
    assert parts["bypass"] == 4_200_000_000 and parts["rate"] > 0 and parts["unexplained"] == 0
