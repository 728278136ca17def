"""Payments and receivables as the API, the command line and webhooks show them."""

from typing import Annotated

import msgspec
from msgspec import Meta

from metering.core.currency import format_minor
from metering.core.times import now_ms
from metering.core.views import view_from
from metering.ledger.posting import Ledger
from metering.receivables.aging import Aging, Status, days_overdue, status_of
from metering.receivables.allocation import Standing
from metering.receivables.events import PaymentKind
from metering.receivables.store import Payment


class PaymentView(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    customer_id: str
    kind: PaymentKind
    amount: str
    currency: str
    received_on: str
    reference: str | None
    invoice: Annotated[str, Meta(description="The invoice that it names.")] | None
    booked_at: Annotated[str, Meta(description="`received_on`, or the first open day if that month was closed.")]
    created_at: str
    reversed_at: str | None
    reversal_reason: str | None


class Receivable(msgspec.Struct, frozen=True, kw_only=True):
    """An invoice, and where it stands. What is unknown about an untracked one is None."""

    position: int = 0
    number: str
    customer_id: str
    total_nanos: int
    due_at_ms: int
    standing: Standing | None
    due_nanos: int | None
    written_off_nanos: int | None

    def days_overdue(self, ledger: Ledger) -> int:
        return days_overdue(self.due_at_ms, now_ms(), ledger.zone) if self.standing == "open" else 0

    def status(self, ledger: Ledger) -> Status:
        return status_of(self.standing, self.days_overdue(ledger))


class ReceivableView(msgspec.Struct, frozen=True, kw_only=True):
    number: str
    customer_id: str
    currency: str
    total: str
    amount_due: Annotated[str, Meta(description="Null if the invoice is untracked.")] | None
    written_off: str | None
    due_at: str
    days_overdue: int
    status: Status


class AgingView(msgspec.Struct, frozen=True, kw_only=True):
    """The first five figures are what is due on invoices. The customer owes their sum, less `unapplied`."""

    customer_id: str
    currency: str
    current: str
    days_1_30: str
    days_31_60: str
    days_61_90: str
    over_90: str
    unapplied: Annotated[str, Meta(description="Negative if money was refunded from a payment that was reversed.")]
    unapplied_due_at: Annotated[str, Meta(description="Since when a negative `unapplied` has been due.")] | None


def aging_view(customer_id: str, aging: Aging, currency: str) -> AgingView:
    amounts = {
        name.removesuffix("_nanos"): format_minor(nanos, currency)
        for name, nanos in msgspec.structs.asdict(aging).items()
        if name.endswith("_nanos")
    }
    return view_from(AgingView, aging, customer_id=customer_id, currency=currency, **amounts)


def payment_view(payment: Payment, currency: str) -> PaymentView:
    return view_from(PaymentView, payment, amount=format_minor(payment.amount_nanos, currency), currency=currency)


def receivable_view(receivable: Receivable, ledger: Ledger) -> ReceivableView:
    def known(nanos: int | None) -> str | None:
        return None if nanos is None else format_minor(nanos, ledger.currency)

    days = receivable.days_overdue(ledger)
    return view_from(
        ReceivableView,
        receivable,
        currency=ledger.currency,
        total=known(receivable.total_nanos),
        amount_due=known(receivable.due_nanos),
        written_off=known(receivable.written_off_nanos),
        days_overdue=days,
        status=status_of(receivable.standing, days),
    )
