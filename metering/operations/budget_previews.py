"""What creating, changing or deleting a budget would do to the requests under it."""

import sqlalchemy as sa
from msgspec.structs import replace

from metering.accounts import get_customer, get_key
from metering.budgets.budgets import Budget, budgets_over, standings
from metering.budgets.ledger_totals import first_period_nanos, ledger_totals
from metering.budgets.warnings import describe, spent_warnings
from metering.core.phrases import counted, money
from metering.ledger.posting import Ledger
from metering.operations.manager_warnings import without_budget_warnings
from metering.operations.runner import Preview
from metering.reports.filters import Filters, parse_tag_filters
from metering.reports.key_activity import RECENT_DAYS
from metering.reports.key_warnings import recent, recently_unpriced_warnings
from metering.reports.usage import usage_report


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
        warnings += spent_warnings(ledger, after, first_period_nanos(after, totals))
    if not (before and before.hard):
        warnings += owner_warnings(connection, ledger, after)
    return Preview(warnings=warnings)


def owner_warnings(connection: sa.Connection, ledger: Ledger, budget: Budget) -> list[str]:
    if budget.key_id and (key := get_key(connection, budget.key_id)).revoked_at_ms is not None:
        return [f'The key "{key.name}" is revoked, so this budget limits nothing.']
    name = (budget.tag or "").partition(":")[0]
    if budget.key_id and name in key.tags and not budget.covers_tags(key.tags):
        return [f'Each request of the key "{key.name}" has {name}:{key.tags[name]}, so this budget limits nothing.']
    if not budget.hard:
        return []
    tags = parse_tag_filters([budget.tag] if budget.tag else [])
    covered = Filters(tags=tags, end_user=None if budget.is_for_each_end_user else budget.end_user)
    warnings = recently_unpriced_warnings(connection, ledger, budget.owner, covered)
    return warnings + (_anonymous_warnings(connection, ledger, budget, covered) if budget.is_for_each_end_user else [])


def _anonymous_warnings(connection: sa.Connection, ledger: Ledger, budget: Budget, covered: Filters) -> list[str]:
    anonymous = replace(recent(ledger, covered, budget.owner), lacks=("end_user",))
    if (requests := usage_report(ledger, anonymous, [], connection=connection).total.requests) <= 0:
        return []
    return [
        f"In the last {RECENT_DAYS} days this {budget.owner[0]} made {counted(requests, 'request')} with no end user. "
        "Under a hard budget for each end user, such a request is refused."
    ]


def of_deletion(connection: sa.Connection, ledger: Ledger, budget: Budget) -> Preview:
    (kind, id), (standing,) = budget.owner, standings(connection, [budget], ledger.zone)
    owner = get_key(connection, id).name if kind == "key" else get_customer(connection, id).name
    spent = money(standing.spent_nanos, ledger.currency)
    used = f"One end user has spent {spent} of it" if budget.is_for_each_end_user else f"{spent} of it is spent"
    effects = [
        f'The {describe(budget, ledger.currency)} on the {kind} "{owner}" ends at once, and so do its alerts. '
        f"{used}, and those entries stay."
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
