"""Budgets, credit and balances as the API and the command line show them."""

import msgspec

from metering.ledger.limits.balances import Balance, Roll
from metering.ledger.limits.budgets import Period, Standing
from metering.ledger.limits.credits import Credit
from metering.money import format_known, format_nanos
from metering.times import format_known_time, format_time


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


class CreditView(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    customer_id: str
    kind: str
    amount: str
    currency: str
    reason: str | None
    alert_below: str | None
    booked_at: str
    created_at: str


class BalanceView(msgspec.Struct, frozen=True, kw_only=True):
    """`available` is `credited - spent - held`. `spent` leaves out what invoices have `billed` in money."""

    customer_id: str
    prepaid: bool
    currency: str
    credited: str
    spent: str
    held: str
    available: str
    billed: str
    refundable: str


class RollView(msgspec.Struct, frozen=True, kw_only=True):
    """`closing` is `opening + bought + granted - used - refunded + billed`."""

    period: str
    opening: str
    bought: str
    granted: str
    used: str
    refunded: str
    billed: str
    closing: str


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


def credit_view(credit: Credit, currency: str) -> CreditView:
    return CreditView(
        id=credit.id,
        customer_id=credit.customer_id,
        kind=credit.kind,
        amount=format_nanos(credit.amount_nanos),
        currency=currency,
        reason=credit.reason,
        alert_below=format_known(credit.alert_below_nanos),
        booked_at=format_time(credit.booked_at_ms),
        created_at=format_time(credit.created_at_ms),
    )


def balance_view(balance: Balance, prepaid: bool, currency: str) -> BalanceView:
    return BalanceView(
        customer_id=balance.customer_id,
        prepaid=prepaid,
        currency=currency,
        credited=format_nanos(balance.credited_nanos),
        spent=format_nanos(balance.spent_nanos),
        held=format_nanos(balance.held_nanos),
        available=format_nanos(balance.available_nanos),
        billed=format_nanos(balance.billed_nanos),
        refundable=format_nanos(balance.refundable_nanos),
    )


def roll_view(roll: Roll) -> RollView:
    return RollView(
        period=roll.period,
        opening=format_nanos(roll.opening_nanos),
        bought=format_nanos(roll.month.bought_nanos),
        granted=format_nanos(roll.month.granted_nanos),
        used=format_nanos(roll.month.used_nanos),
        refunded=format_nanos(roll.month.refunded_nanos),
        billed=format_nanos(roll.month.billed_nanos),
        closing=format_nanos(roll.closing_nanos),
    )
