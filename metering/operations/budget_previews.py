"""What creating, changing or deleting a budget would do to the requests under it."""

import sqlalchemy as sa

from metering.accounts import get_customer, get_key
from metering.budgets.budgets import Budget, budgets_over, ledger_totals, standings
from metering.budgets.warnings import describe, spent_warnings
from metering.core.phrases import money
from metering.ledger.posting import Ledger
from metering.operations.manager_warnings import without_budget_warnings
from metering.operations.runner import Preview
from metering.reports.key_warnings import recently_unpriced_warnings


def of_change(connection: sa.Connection, ledger: Ledger, before: Budget | None, after: Budget) -> Preview:
    """`before` is None for a new budget."""
    if before and (before.hard, before.limit_nanos, before.period) == (after.hard, after.limit_nanos, after.period):
        return Preview()
    if before and before.hard and not after.hard:
        effect = f"The {describe(before, ledger.currency)} no longer refuses requests. It only sends alerts."
        return Preview([effect, _other_limits(connection, ledger, before)], without_budget_warnings(connection, before))
    warnings = []
    if after.hard and before and before.period == after.period:
        warnings += spent_warnings(ledger, after, standings(connection, [after], ledger.zone)[0].spent_nanos)
    elif after.hard:
        totals = ledger_totals(connection, after, ledger.zone)
        warnings += spent_warnings(ledger, after, totals.get(after.counts_from_ms, 0))
    if not (before and before.hard):
        warnings += owner_warnings(connection, ledger, after)
    return Preview(warnings=warnings)


def owner_warnings(connection: sa.Connection, ledger: Ledger, budget: Budget) -> list[str]:
    if budget.key_id and (key := get_key(connection, budget.key_id)).revoked_at_ms is not None:
        return [f'The key "{key.name}" is revoked, so this budget limits nothing.']
    return recently_unpriced_warnings(connection, ledger, budget.owner) if budget.hard else []


def of_deletion(connection: sa.Connection, ledger: Ledger, budget: Budget) -> Preview:
    (kind, id), (standing,) = budget.owner, standings(connection, [budget], ledger.zone)
    owner = get_key(connection, id).name if kind == "key" else get_customer(connection, id).name
    effects = [
        f'The {describe(budget, ledger.currency)} on the {kind} "{owner}" ends at once, and so do its alerts. '
        f"{money(standing.spent_nanos, ledger.currency)} of it is spent, and those entries stay."
    ]
    warnings = without_budget_warnings(connection, budget)
    return Preview([*effects, _other_limits(connection, ledger, budget)] if budget.hard else effects, warnings)


def _other_limits(connection: sa.Connection, ledger: Ledger, budget: Budget) -> str:
    kind, id = budget.owner
    customer = get_customer(connection, get_key(connection, id).customer_id if kind == "key" else id)
    over = (standing.budget for standing in budgets_over(connection, ledger.zone, customer.id, budget.key_id))
    limits = [f"the {describe(each, ledger.currency)}" for each in over if each.hard and each.id != budget.id]
    limits += ["the prepaid credit"] if customer.prepaid else []
    if not limits:
        return f"Nothing else limits what this {kind} can spend{' as a whole' if kind == 'customer' else ''}."
    return f"This {kind} is still limited by {' and '.join(limits)}."
