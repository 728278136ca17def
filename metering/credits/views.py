"""Credit and balances as the API and the command line show them."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from metering.core.money import format_nanos
from metering.core.times import format_time
from metering.core.views import view_from
from metering.credits.balances import Balance, Roll
from metering.credits.credits import Credit
from metering.credits.lots import NEVER_MS, Lot
from metering.credits.standing import Standing

LotStatus = Literal["active", "used_up", "expired", "voided", "cancelled", "awaiting_payment", "written_off"]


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
    expires_at: str | None
    voided_at: str | None
    remaining: Annotated[str | None, Meta(description="What is left of a purchase or a grant.")]
    status: LotStatus | None
    invoice: Annotated[str | None, Meta(description="The credit invoice, or its credit note.")]


class BalanceView(msgspec.Struct, frozen=True, kw_only=True):
    """`available` is `credited - spent - expired - draft_terms + allowance - held`.

    `spent` leaves out what invoices have `billed` in money, and `credited` what is `awaiting_payment`.
    """

    customer_id: str
    prepaid: bool
    currency: str
    credited: str
    spent: str
    held: str
    available: str
    billed: str
    refundable: str
    expired: str
    awaiting_payment: str
    draft_terms: Annotated[str, Meta(description="Plans' terms that count already, and are not booked yet.")]
    allowance: Annotated[str, Meta(description="What is left of this month's.")]


class RollView(msgspec.Struct, frozen=True, kw_only=True):
    """`closing` is `opening + bought + granted - used - refunded + billed - expired`."""

    period: str
    opening: str
    bought: str
    granted: str
    used: str
    refunded: str
    billed: str
    expired: str
    closing: str


def credit_view(credit: Credit, standing: Standing, currency: str) -> CreditView:
    lot = lot_of(credit, standing)
    return view_from(
        CreditView,
        credit,
        currency=currency,
        voided_at=format_time(lot.voided_at_ms) if lot and lot.voided_at_ms != NEVER_MS else None,
        remaining=lot and format_nanos(standing.left_of(lot.id)),
        status=lot and status_of(lot, standing),
    )


def lot_of(credit: Credit, standing: Standing) -> Lot | None:
    return standing.lots_by_id.get(credit.id) if credit.kind in ("purchase", "grant") else None


def status_of(lot: Lot, standing: Standing) -> LotStatus:
    hindrance = standing.withheld.get(lot.id)
    if hindrance == "written_off":
        return hindrance
    if hindrance and standing.remaining[lot.id]:
        return "awaiting_payment"
    if standing.cancelled_nanos[lot.id] == lot.amount_nanos:
        return "cancelled"
    if lot.ends_at_ms <= standing.at_ms:
        return "voided" if lot.voided_at_ms < lot.expires_at_ms else "expired"
    return "active" if standing.remaining[lot.id] else "used_up"


def balance_view(balance: Balance, prepaid: bool, currency: str) -> BalanceView:
    return view_from(BalanceView, balance, prepaid=prepaid, currency=currency)


def roll_view(roll: Roll) -> RollView:
    return view_from(RollView, roll, roll.month)
