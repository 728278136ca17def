"""Payments and refunds. To record many in one transaction, see `metering.billing.payments`."""

import secrets
from datetime import date
from typing import Annotated

import msgspec
import sqlalchemy as sa
from msgspec import Meta

from metering.accounts.customers import check_id
from metering.billing import payments
from metering.core.errors import Conflict, Invalid
from metering.core.money import parse_amount
from metering.core.text import check_text
from metering.core.times import now_ms, to_datetime
from metering.ledger.posting import Ledger
from metering.operations.inputs import IdempotencyKey
from metering.operations.runner import Context, operation
from metering.receivables.book import Book
from metering.receivables.events import PaymentKind
from metering.receivables.store import Payment, find_payment
from metering.receivables.views import PaymentView, payment_view


class NewPayment(msgspec.Struct, frozen=True, kw_only=True):
    """The `id` is unique among all customers' payments and refunds."""

    id: IdempotencyKey | None = None
    customer_id: str
    amount: Annotated[str, Meta(description='Positive and with tax, such as "119.00".')]
    received_on: Annotated[str, Meta(description="The date on which the money moved. By default today.")] | None = None
    reference: Annotated[str, Meta(description="As the bank statement gives it.")] | None = None
    invoice: Annotated[str, Meta(description="The number of the invoice to pay first.")] | None = None
    kind: Annotated[PaymentKind, Meta(description="A refund gives back money that is unapplied.")] = "payment"


@operation("payments add", "POST /payments", creates=True)
def add_payment(context: Context, body: NewPayment) -> PaymentView:
    """Record a customer's payment, or a refund of unapplied money."""
    payment = _parsed(context.ledger, body)
    return payment_view(payments.record_payment(Book(context.txn), payment), context.ledger.currency)


def _earlier_payment(ledger: Ledger, connection: sa.Connection, body: NewPayment) -> PaymentView | None:
    new = _parsed(ledger, body)
    known = find_payment(connection, new.id)
    compared = ["customer_id", "kind", "amount_nanos", "reference", "invoice"] + ["received_on"] * bool(
        body.received_on
    )
    if known and any(getattr(known, name) != getattr(new, name) for name in compared):
        raise Conflict(f'The payment "{new.id}" exists with other content. Give this one an id of its own.')
    return payment_view(known, ledger.currency) if known else None


add_payment.on_replay(_earlier_payment)


def _parsed(ledger: Ledger, new: NewPayment) -> Payment:
    try:
        day = (
            to_datetime(now_ms(), ledger.zone).date()
            if new.received_on is None
            else date.fromisoformat(new.received_on)
        )
    except ValueError:
        raise Invalid(f'received_on: "{(new.received_on or "")[:40]}" is not a date such as 2026-11-30.') from None
    return Payment(
        id=f"pay_{secrets.token_hex(12)}" if new.id is None else check_id(new.id),
        customer_id=check_text(new.customer_id, "customer_id"),
        kind=new.kind,
        amount_nanos=parse_amount(new.amount, "amount"),
        received_on=day.isoformat(),
        reference=new.reference or None,
        invoice=None if new.invoice is None else check_text(new.invoice, "invoice"),
    )
