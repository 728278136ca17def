"""Budgets as the API and the command line show them."""

import msgspec

from metering.budgets.budgets import Period, Standing
from metering.core.money import format_nanos
from metering.core.times import format_known_time, format_time


class BudgetView(msgspec.Struct, frozen=True, kw_only=True):
    """`spent`, `held` and `remaining` are for the present period. `remaining` is negative once it is overspent."""

    id: str
    name: str | None
    key_id: str | None
    customer_id: str | None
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


def budget_view(standing: Standing, currency: str) -> BudgetView:
    budget = standing.budget
    return BudgetView(
        id=budget.id,
        name=budget.name,
        key_id=budget.key_id,
        customer_id=budget.customer_id,
        limit=format_nanos(budget.limit_nanos),
        period=budget.period,
        hard=budget.hard,
        alert_percents=budget.alert_percents,
        currency=currency,
        spent=format_nanos(standing.spent_nanos),
        held=format_nanos(standing.held_nanos),
        remaining=format_nanos(standing.remaining_nanos),
        period_start=None if budget.period == "total" else format_time(standing.period_start_ms),
        resets_at=format_known_time(standing.resets_at_ms),
        created_at=format_time(budget.created_at_ms),
    )
