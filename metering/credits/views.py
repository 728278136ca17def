"""Credit and balances as the API and the command line show them."""

import msgspec

from metering.core.views import view_from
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
    return view_from(CreditView, credit, currency=currency)


def balance_view(balance: Balance, prepaid: bool, currency: str) -> BalanceView:
    return view_from(BalanceView, balance, prepaid=prepaid, currency=currency)


def roll_view(roll: Roll) -> RollView:
    return view_from(RollView, roll, roll.month)
