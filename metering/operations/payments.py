"""Payments, refunds and their reversals. To record many in one transaction, see `metering.billing.payments`."""

import secrets
from datetime import date
from typing import Annotated

import msgspec
import sqlalchemy as sa
from msgspec import Meta

from metering.accounts import get_customer
from metering.accounts.customers import check_id
from metering.billing import payments
from metering.core.errors import Conflict, Invalid
from metering.core.money import parse_amount
from metering.core.phrases import money
from metering.core.text import check_text
from metering.core.times import now_ms, to_datetime
from metering.ledger.posting import Ledger
from metering.operations.inputs import IdempotencyKey
from metering.operations.receivable_previews import note_preview, preview_events
from metering.operations.runner import Context, Preview, operation
from metering.receivables.book import Book
from metering.receivables.events import PaymentKind
from metering.receivables.store import Payment, account_of, find_payment, find_twin, get_payment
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


class Reversal(msgspec.Struct, frozen=True):
    reason: Annotated[str, Meta(description="Such as a chargeback or a mistake. The customer sees it.")]


@operation("payments add", "POST /payments", creates=True)
def add_payment(context: Context, body: NewPayment) -> PaymentView:
    """Record a customer's payment, or a refund of unapplied money."""
    payment, book = _parsed(context.ledger, body), Book(context.txn)
    note_preview(context, _foresee(context.ledger, context.connection, payment))
    return payment_view(payments.record_payment(book, payment), context.ledger.currency)


@add_payment.on_preview
def _(ledger: Ledger, body: NewPayment) -> Preview:
    with ledger.db.read() as connection:
        if _earlier_payment(ledger, connection, body):
            return Preview()
        payment = _parsed(ledger, body)
        foreseen = _foresee(ledger, connection, payment)
        return Preview([f"Records {_described(ledger, connection, payment)}.", *foreseen.effects], foreseen.warnings)


def _foresee(ledger: Ledger, connection: sa.Connection, payment: Payment) -> Preview:
    events = payments.payment_events(ledger, connection, account_of(connection, payment.customer_id), payment)
    foreseen = preview_events(ledger, connection, events)
    if twin := find_twin(connection, payment):
        foreseen.warnings.append(
            f'"{twin}" has the same date and amount. If it is the same money, record it only once.'
        )
    return foreseen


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


@operation("payments reverse", "POST /payments/{id}/reverse")
def reverse_payment(context: Context, id: str, body: Reversal) -> PaymentView:
    """Reverse a payment or a refund, after a chargeback or a mistake. It is idempotent."""
    connection = context.txn.connection
    if event := payments.reversal_event(get_payment(connection, id), body.reason):
        note_preview(context, preview_events(context.ledger, connection, [event]))
        Book(context.txn).append(event)
    else:
        context.notes.append("It was reversed already, so nothing has changed.")
    return payment_view(get_payment(connection, id), context.ledger.currency)


@reverse_payment.on_preview
def _(ledger: Ledger, id: str, body: Reversal) -> Preview:
    with ledger.db.read() as connection:
        payment = get_payment(connection, id)
        if (event := payments.reversal_event(payment, body.reason)) is None:
            return Preview()
        foreseen = preview_events(ledger, connection, [event])
        first = f"Reverses {_described(ledger, connection, payment)}. A reversal cannot be withdrawn."
    return Preview([first, *foreseen.effects], foreseen.warnings)


def _described(ledger: Ledger, connection: sa.Connection, payment: Payment) -> str:
    way, name = "from" if payment.kind == "payment" else "to", get_customer(connection, payment.customer_id).name
    return f'a {payment.kind} of {money(payment.amount_nanos, ledger.currency)} {way} "{name}" on {payment.received_on}'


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
