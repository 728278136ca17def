"""Budgets as the API and the command line show them."""

import msgspec

from metering.budgets.budgets import Period, Standing
from metering.core.times import format_time
from metering.core.views import view_from


class BudgetView(msgspec.Struct, frozen=True, kw_only=True):
    """`spent`, `held` and `remaining` are for the present period. `remaining` is negative once it is overspent.

    If `end_user` is `*`, each end user has the `limit`, and those three are of the end user who has the least left.
    `created_by` is null unless the budget is a manager's.
    """

    id: str
    name: str | None
    key_id: str | None
    customer_id: str | None
    tag: str | None = None
    end_user: str | None = None
    limit: str
    period: Period
    hard: bool
    alert_percents: tuple[int, ...]
    currency: str
    spent: str
    held: str
    remaining: str
    period_start: str | None
    resets_at: str | None
    created_at: str
    created_by: str | None = None


class EndUserView(msgspec.Struct, frozen=True):
    """One end user's figures in the present period of a budget."""

    end_user: str
    spent: str
    held: str
    remaining: str


def budget_view(standing: Standing, currency: str) -> BudgetView:
    start = None if standing.budget.period == "total" else format_time(standing.period_start_ms)
    return view_from(BudgetView, standing.budget, standing, currency=currency, period_start=start)
