"""What one key has left under every limit that applies to it, its customer's too."""

import msgspec

from metering.accounts import get_customer, get_key
from metering.budgets.budgets import Period, budgets_over
from metering.core.money import format_known, format_nanos
from metering.core.views import view_from
from metering.credits.balances import balance_of
from metering.ledger.posting import Ledger
from metering.receivables.suspension import SuspensionCode, suspension_of


class BudgetLeft(msgspec.Struct, frozen=True):
    id: str
    on: str
    period: Period
    hard: bool
    remaining: str
    resets_at: str | None


class Allowance(msgspec.Struct, frozen=True, kw_only=True):
    """`remaining` is the least that any hard budget or prepaid `credit` leaves, and null if there is no such limit.

    While the customer is suspended it is zero, and `suspension` has the code with which requests are refused.
    """

    key_id: str
    currency: str
    remaining: str | None
    credit: str | None
    budgets: list[BudgetLeft]
    requests_per_minute: int | None
    max_concurrent: int | None
    max_output_tokens: int | None
    suspension: SuspensionCode | None = None


def allowance_of(ledger: Ledger, key_id: str) -> Allowance:
    with ledger.db.read() as connection:
        key = get_key(connection, key_id)
        found = budgets_over(connection, ledger.zone, key.customer_id, key.id)
        prepaid = get_customer(connection, key.customer_id).prepaid
        credit = [balance_of(connection, key.customer_id).available_nanos] if prepaid else []
        suspension = suspension_of(connection, ledger.zone, key.customer_id)
    hard = [standing.remaining_nanos for standing in found if standing.budget.hard]
    return view_from(
        Allowance,
        key,
        key_id=key.id,
        currency=ledger.currency,
        remaining=format_known(0 if suspension else min([*credit, *hard], default=None)),
        suspension=suspension and suspension.code,
        credit=format_nanos(credit[0]) if credit else None,
        budgets=[view_from(BudgetLeft, each.budget, each, on=each.budget.owner[0]) for each in found],
    )
