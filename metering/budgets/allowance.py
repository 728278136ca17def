"""What one key has left under every limit that applies to it, its customer's too."""

from typing import get_args

import msgspec

from metering.accounts import Key, get_customer, get_key
from metering.accounts.keys import NumericLimit
from metering.budgets.budgets import EACH_END_USER, Budget, Period, Standing, on_either, read_budgets, standings
from metering.core.money import format_known, format_nanos
from metering.core.views import view_from
from metering.credits.balances import balance_of
from metering.ledger.posting import Ledger
from metering.receivables.suspension import SuspensionCode, suspension_of


class BudgetLeft(msgspec.Struct, frozen=True):
    """`remaining` is null if `end_user` is `*`: each end user then has the `limit`."""

    id: str
    on: str
    period: Period
    hard: bool
    remaining: str | None
    resets_at: str | None
    limit: str | None = None
    tag: str | None = None
    end_user: str | None = None


class Allowance(msgspec.Struct, frozen=True, kw_only=True):
    """`remaining` is the least that any hard budget or prepaid `credit` leaves, and null if there is no such limit.

    It leaves out budgets that cover only some of the key's requests. The other limits are the lower of the key's and
    its customer's, whose keys share them.

    While the customer is suspended it is zero, and `suspension` has the code with which requests are refused.
    """

    key_id: str
    currency: str
    remaining: str | None
    credit: str | None
    budgets: list[BudgetLeft]
    requests_per_minute: int | None
    tokens_per_minute: int | None = None
    max_concurrent: int | None
    max_output_tokens: int | None
    suspension: SuspensionCode | None = None


def allowance_of(ledger: Ledger, key_id: str) -> Allowance:
    with ledger.db.read() as connection:
        key = get_key(connection, key_id)
        customer = get_customer(connection, key.customer_id)
        over = read_budgets(connection, on_either(customer.id, key.id))
        found = standings(connection, [budget for budget in over if _is_shown(budget, key)], ledger.zone)
        credit = [balance_of(connection, key.customer_id).available_nanos] if customer.prepaid else []
        suspension = suspension_of(connection, ledger.zone, key.customer_id)
    hard = [each.remaining_nanos for each in found if each.budget.hard and each.budget.covers(key.tags, None)]
    return view_from(
        Allowance,
        key_id=key.id,
        currency=ledger.currency,
        remaining=format_known(0 if suspension else min([*credit, *hard], default=None)),
        suspension=suspension and suspension.code,
        credit=format_nanos(credit[0]) if credit else None,
        budgets=list(map(_left, found)),
        **{limit: key.under(customer).lowest(limit) for limit in get_args(NumericLimit)},
    )


def _is_shown(budget: Budget, key: Key) -> bool:
    """A customer's budgets for other tags and for named end users tell of its other keys."""
    return budget.key_id is not None or (budget.covers_tags(key.tags) and budget.end_user in (None, EACH_END_USER))


def _left(standing: Standing) -> BudgetLeft:
    budget = standing.budget
    remaining = None if budget.is_for_each_end_user else format_nanos(standing.remaining_nanos)
    return view_from(BudgetLeft, budget, standing, on=budget.owner[0], remaining=remaining)
