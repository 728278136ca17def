"""Credit and balances as the API and the command line show them."""

import msgspec

from metering.core.money import format_known, format_nanos
from metering.core.times import format_time
from metering.credits.balances import Balance, Roll
from metering.credits.credits import Credit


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
