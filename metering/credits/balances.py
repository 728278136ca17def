"""A customer's balance, and its roll-forward.

Every customer has one. `prepaid` only decides whether a request must fit into it, so switching moves no money.
"""

from collections.abc import Collection, Sequence

import msgspec
import sqlalchemy as sa

from metering.core.times import bounds, month_of, now_ms
from metering.credits.cache import cached_customers
from metering.credits.history import read_standings
from metering.credits.movements import Month, left_nanos, read_months
from metering.credits.standing import Standing
from metering.ledger.holds import Held
from metering.ledger.posting import Ledger


class Balance(msgspec.Struct, frozen=True, kw_only=True):
    customer_id: str
    months: Sequence[Month]
    held_nanos: int
    refundable_nanos: int
    awaiting_payment_nanos: int = 0
    """What remains of the lots whose credit invoices must be paid first. It is not part of `credited_nanos`."""
    draft_terms_nanos: int = 0
    """What plans' terms add that is not booked yet: for months that have ended, and this month's used allowance."""
    allowance_nanos: int = 0
    """What is left of this month's."""

    @property
    def credited_nanos(self) -> int:
        return sum(month.credited_nanos for month in self.months)

    @property
    def billed_nanos(self) -> int:
        return sum(month.billed_nanos for month in self.months)

    @property
    def spent_nanos(self) -> int:
        """The entries, less `billed_nanos`."""
        return sum(month.used_nanos for month in self.months) - self.billed_nanos

    @property
    def expired_nanos(self) -> int:
        return sum(month.expired_nanos for month in self.months)

    @property
    def before_holds_nanos(self) -> int:
        return left_nanos(self.months) - self.draft_terms_nanos + self.allowance_nanos

    @property
    def available_nanos(self) -> int:
        return self.before_holds_nanos - self.held_nanos


class Roll(msgspec.Struct, frozen=True):
    """One month of a roll-forward."""

    period: str
    opening_nanos: int
    month: Month
    closing_nanos: int


def balance_of(connection: sa.Connection, customer_id: str) -> Balance:
    return balances_of(connection, [customer_id])[customer_id]


def balances_of(connection: sa.Connection, customer_ids: Collection[str]) -> dict[str, Balance]:
    held, months = Held(connection), read_months(connection, customer_ids)
    standings = read_standings(connection, cached_customers(connection, customer_ids))
    return {id: _balance(id, months[id], standings.get(id), held.of_balance(id)) for id in customer_ids}


def _balance(customer_id: str, months: Sequence[Month], standing: Standing | None, held_nanos: int) -> Balance:
    """With no plan and no lot that can end, the months' totals say it all."""
    if standing is None:
        refundable = max(0, min(_purchases_left(months), left_nanos(months) - held_nanos))
        return Balance(customer_id=customer_id, months=months, held_nanos=held_nanos, refundable_nanos=refundable)
    return Balance(
        customer_id=customer_id,
        months=standing.months,
        held_nanos=held_nanos,
        refundable_nanos=standing.refundable_nanos(held_nanos, lambda lot: lot.is_refundable),
        awaiting_payment_nanos=sum(standing.remaining[id] for id, why in standing.withheld.items() if why == "unpaid"),
        draft_terms_nanos=standing.terms_nanos,
        allowance_nanos=standing.allowance_nanos,
    )


def _purchases_left(months: Sequence[Month]) -> int:
    """Each month uses up grants first, as its invoice does, so a later grant never turns into money."""
    granted = bought = paid_in = 0
    for month in months:
        granted += month.granted_nanos
        from_grants = min(granted, max(month.used_nanos, 0))
        granted -= from_grants
        paid_in += month.bought_nanos - month.refunded_nanos
        bought += month.bought_nanos - month.refunded_nanos - (month.used_nanos - from_grants) + month.billed_nanos
    return min(bought, paid_in)


def roll_forward(ledger: Ledger, customer_id: str) -> list[Roll]:
    """Every month from the customer's first movement until now."""
    with ledger.db.read() as connection:
        months = {month.start_ms: month for month in balance_of(connection, customer_id).months}
    this_month_ms = bounds("month", now_ms(), ledger.zone)[0]
    start_ms, last_ms = min([*months, this_month_ms]), max([*months, this_month_ms])
    rolls, opening = [], 0
    while start_ms <= last_ms:
        month = months.get(start_ms, Month(start_ms))
        rolls.append(Roll(month_of(start_ms, ledger.zone), opening, month, opening + month.change_nanos))
        opening += month.change_nanos
        start_ms = bounds("month", start_ms, ledger.zone)[1]
    return rolls
