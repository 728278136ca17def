"""Checks payments, reversals and write-offs against the issued documents, and turns them into events.

Each function that returns events only reads, and raises a `Refusal` if the change cannot be made.
"""

from collections.abc import Iterable
from datetime import date

import sqlalchemy as sa

from metering.accounts import get_customer
from metering.billing.documents import Invoice
from metering.billing.receivables import receivables_of
from metering.billing.store import get_invoice, list_invoices
from metering.core.currency import minor_digits, whole_minor
from metering.core.errors import Conflict, Invalid
from metering.core.phrases import money
from metering.core.text import MAX_REASON_CHARS, check_text
from metering.core.times import now_ms, to_datetime
from metering.ledger.posting import Ledger, LedgerTransaction
from metering.receivables.allocation import Account
from metering.receivables.book import Book
from metering.receivables.events import Event, EventKind
from metering.receivables.store import FIRST_DAY, Payment, find_payment, get_payment


def track(txn: LedgerTransaction, documents: Iterable[Invoice]) -> None:
    """For documents that have just been issued. The credit note of an untracked invoice is untracked too."""
    book = Book(txn)
    tracked = (it for it in documents if it.corrects is None or it.corrects in book.account(it.customer_id).documents)
    book.append(*(_document_event("issue", document) for document in tracked))


def record_payment(book: Book, payment: Payment) -> Payment:
    """Records a payment or a refund, and returns it as it is stored."""
    connection = book.txn.connection
    book.append(*payment_events(book.txn.ledger, connection, book.account(payment.customer_id), payment))
    return get_payment(connection, payment.id)


def record_checked_payments(txn: LedgerTransaction, payments: Iterable[Payment]) -> None:
    """Records many, oldest first. The caller has checked them within this transaction."""
    book, events, named = Book(txn), [], set()
    for payment in sorted(payments, key=lambda each: (each.received_on, each.id)):
        if payment.invoice and payment.invoice not in named:
            named.add(payment.invoice)
            events += _tracking_events(txn.connection, book.account(payment.customer_id), payment.invoice)
        events.append(_payment_event(payment))
    book.append(*events)


def payment_events(ledger: Ledger, connection: sa.Connection, account: Account, payment: Payment) -> list[Event]:
    """The payment's own event comes last, after those that track the invoice that it names."""
    _check_fields(ledger, payment)
    get_customer(connection, payment.customer_id)
    if find_payment(connection, payment.id):
        raise Conflict(f'The payment "{payment.id}" exists. Give this one an id of its own.')
    if payment.kind == "refund" and payment.amount_nanos > (most := max(account.unapplied_nanos, 0)):
        raise Conflict(
            f'At most {money(most, ledger.currency)} can be refunded: that is what "{payment.customer_id}" has '
            "unapplied. To give back what paid an invoice, write a credit note first.",
            "refund_too_large",
        )
    if payment.invoice is None:
        return [_payment_event(payment)]
    number = _payable(connection, payment.invoice, payment.customer_id).number
    return [*_tracking_events(connection, account, number), _payment_event(payment)]


def _tracking_events(connection: sa.Connection, account: Account, number: str) -> list[Event]:
    if number in account.documents:
        return []
    documents = [get_invoice(connection, number), *list_invoices(connection, corrects=number)]
    return [_document_event("tracking", document) for document in documents]


def _payment_event(payment: Payment) -> Event:
    return Event(
        customer_id=payment.customer_id,
        kind=payment.kind,
        amount_nanos=payment.amount_nanos,
        number=payment.invoice,
        payment_id=payment.id,
        received_on=payment.received_on,
        reference=payment.reference,
    )


def reversal_event(payment: Payment, reason: str) -> Event | None:
    """None if it is reversed already."""
    reason = check_text(reason.strip(), "reason", max_chars=MAX_REASON_CHARS)
    if payment.reversed_at_ms is not None:
        return None
    return Event(
        customer_id=payment.customer_id,
        kind="reversal",
        amount_nanos=payment.amount_nanos,
        reverses=payment.id,
        reason=reason,
    )


def write_off_event(connection: sa.Connection, number: str, reason: str) -> Event | None:
    """None if it is written off already."""
    reason = check_text(reason.strip(), "reason", max_chars=MAX_REASON_CHARS)
    invoice = get_invoice(connection, number)
    if invoice.corrects:
        raise Conflict(f"{number} is a credit note, on which nothing is due. Its invoice is {invoice.corrects}.")
    receivable = receivables_of(connection, [number])[number]
    if receivable.due_nanos is None:
        raise Conflict(f"{number} is untracked, so what is due on it is not known. Write it off where it is collected.")
    if receivable.standing == "paid":
        raise Conflict(f"Nothing is due on {number}. If its payment did not stand, reverse that first.")
    if receivable.standing == "written_off":
        return None
    due_nanos = receivable.due_nanos
    return Event(
        customer_id=invoice.customer_id, kind="write_off", amount_nanos=due_nanos, number=number, reason=reason
    )


def _check_fields(ledger: Ledger, payment: Payment) -> None:
    currency = ledger.currency
    check_text(payment.reference or "", "reference", max_chars=MAX_REASON_CHARS, may_be_empty=True)
    if payment.amount_nanos <= 0:
        raise Invalid('amount must be above zero. For money that went back, use the kind "refund", or a reversal.')
    if payment.amount_nanos != whole_minor(payment.amount_nanos, currency):
        raise Invalid(f"amount: a payment in {currency} has {minor_digits(currency)} decimal places. Round it first.")
    today = to_datetime(now_ms(), ledger.zone).date()
    if not FIRST_DAY <= date.fromisoformat(payment.received_on) <= today:
        raise Invalid(
            f"received_on: {payment.received_on} is not between {FIRST_DAY} and today, which is {today} in "
            f"{ledger.zone.key}. Record money once it has moved."
        )
    if payment.kind == "refund" and payment.invoice is not None:
        raise Invalid("invoice: a refund gives back money that is unapplied, so it names no invoice. Leave it out.")


def _payable(connection: sa.Connection, number: str, customer_id: str) -> Invoice:
    invoice = get_invoice(connection, number)
    if invoice.customer_id != customer_id:
        raise Conflict(
            f'invoice: {number} belongs to "{invoice.customer_id}", not to "{customer_id}". Correct one of the two.',
            "wrong_customer",
        )
    if invoice.corrects or invoice.total_nanos < 0:
        instead = f"Name its invoice, {invoice.corrects}," if invoice.corrects else "Name another invoice,"
        raise Conflict(f"invoice: {number} is a credit note, which takes no payment. {instead} or none.")
    return invoice


def _document_event(kind: EventKind, document: Invoice) -> Event:
    return Event(
        customer_id=document.customer_id,
        kind=kind,
        amount_nanos=document.total_nanos,
        number=document.number,
        due_at_ms=document.due_at_ms,
        corrects=document.corrects,
        credit_id=document.credit_id,
    )
