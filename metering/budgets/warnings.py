"""Sentences about the limits that leave a key or a customer nothing to spend."""

from metering.accounts import Customer
from metering.budgets.budgets import PERIOD_ADJECTIVES, Budget, period_of
from metering.core.phrases import money
from metering.core.times import now_ms, to_datetime
from metering.ledger.posting import Ledger


def describe(budget: Budget, currency: str) -> str:
    """Such as `hard daily budget "Trial" of 25.00 USD`."""
    name = f' "{budget.name}"' if budget.name else ""
    kind = f"{'hard' if budget.hard else 'soft'} {PERIOD_ADJECTIVES[budget.period]}"
    return f"{kind} budget{name} of {money(budget.limit_nanos, currency)}{coverage(budget)}"


def coverage(budget: Budget, end_user: str | None = None) -> str:
    """Such as ` for each end user with the tag "team:search"`. It is empty if the budget covers all requests."""
    tag = "" if budget.tag is None else f' the tag "{budget.tag}"'
    if budget.end_user is None:
        return tag and f" for{tag}"
    is_anyone = budget.is_for_each_end_user and end_user is None
    who = "each end user" if is_anyone else f'the end user "{end_user or budget.end_user}"'
    return f" for {who}{tag and f' with{tag}'}"


def spent_warnings(ledger: Ledger, budget: Budget, spent_nanos: int) -> list[str]:
    if not budget.hard or spent_nanos < budget.limit_nanos:
        return []
    end_ms = period_of(budget.period, now_ms(), ledger.zone)[1]
    resets = f"it resets on {to_datetime(end_ms, ledger.zone).date()} or " if end_ms and budget.limit_nanos else ""
    whom = " for at least one of them" if budget.is_for_each_end_user else ""
    request = "request" if budget.covers_all_requests else "request of theirs" if whom else "such request"
    return [
        f"The {budget.owner[0]}'s {describe(budget, ledger.currency)} has nothing left{whom}, with "
        f"{money(spent_nanos, ledger.currency)} spent. Every {request} that has a price is refused until "
        f"{resets}its limit is raised."
    ]


def credit_warnings(customer: Customer, left_nanos: int, currency: str) -> list[str]:
    """`left_nanos` is the balance before holds, which pass."""
    if not customer.prepaid or left_nanos > 0:
        return []
    more = f"over {money(-left_nanos, currency)} of " if left_nanos else ""
    return [
        f'The prepaid customer "{customer.name}" has no credit left. Every request that has a price is refused until '
        f"{more}credit is added."
    ]
