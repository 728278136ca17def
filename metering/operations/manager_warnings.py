"""Warnings of self-service: to a manager about a key, and to an admin who takes away what limits managers' keys."""

from collections.abc import Iterator

import sqlalchemy as sa

from metering.accounts import Customer, Key, get_customer
from metering.accounts.keys import stored_status
from metering.budgets.budgets import Budget, budgets_over
from metering.budgets.warnings import credit_warnings, spent_warnings
from metering.core.phrases import counted
from metering.core.times import now_ms, to_datetime
from metering.credits.balances import balance_of
from metering.ledger.posting import Ledger
from metering.operations.manager_rules import covering_budgets, keys_by_managers
from metering.receivables.suspension import suspension_of
from metering.reports.limit_warnings import barred_by_customer

_COUNTS = {
    "requests_per_minute": "requests a minute",
    "tokens_per_minute": "tokens a minute",
    "max_concurrent": "requests at once",
    "max_output_tokens": "output tokens an answer",
}


def own_key_warnings(connection: sa.Connection, ledger: Ledger, key: Key) -> list[str]:
    """As `key_warnings`, for the key's customer. They tell nothing of the operator's upstreams and prices."""
    customer = get_customer(connection, key.customer_id)
    suspension = suspension_of(connection, ledger.zone, customer.id)
    over = budgets_over(connection, ledger.zone, customer.id, key.id, key.tags)
    return [
        *expiry_warnings(ledger, key),
        *([suspension.refusal().message] if suspension else []),
        *_beyond_the_customers(key, customer),
        *barred_by_customer(key, customer),
        *credit_warnings(customer, balance_of(connection, customer.id).before_holds_nanos, ledger.currency),
        *(text for each in over for text in spent_warnings(ledger, each.budget, each.spent_nanos)),
    ]


def expiry_warnings(ledger: Ledger, key: Key) -> list[str]:
    if key.expires_at_ms is None or key.expires_at_ms > now_ms():
        return []
    expired = to_datetime(key.expires_at_ms, ledger.zone)
    return [f"This key expired at {expired:%Y-%m-%d %H:%M %Z}, so it is refused whatever its secret."]


def _beyond_the_customers(key: Key, customer: Customer) -> Iterator[str]:
    for field, unit in _COUNTS.items():
        own, shared = getattr(key, field), getattr(customer, field)
        if own and shared and own > shared:
            yield f"Your account is limited to {shared:,} {unit}, so this key cannot reach its own {own:,}."


def without_budget_warnings(connection: sa.Connection, budget: Budget) -> list[str]:
    """For a budget that is about to be deleted or made soft."""
    if budget.customer_id is None or (customer := get_customer(connection, budget.customer_id)).prepaid:
        return []
    is_last = [each.id for each in covering_budgets(connection, customer.id)] == [budget.id]
    return _unlimited_keys(connection, customer) if is_last else []


def without_prepaid_warnings(connection: sa.Connection, customer: Customer) -> list[str]:
    """For a customer that is about to stop being prepaid."""
    return [] if covering_budgets(connection, customer.id) else _unlimited_keys(connection, customer)


def _unlimited_keys(connection: sa.Connection, customer: Customer) -> list[str]:
    if not (active := keys_by_managers(connection, customer.id, stored_status() == "active")):
        return []
    return [
        f'The managers of "{customer.name}" have created {counted(active, "active key")}, and no limit of yours '
        "covers all its requests any more. Give the customer a hard budget, or revoke what they created."
    ]
