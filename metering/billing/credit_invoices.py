"""Sells a lot of credit on an invoice of its own, and lowers that lot by a credit note. Neither writes an entry."""

import secrets
from collections.abc import Sequence
from decimal import Decimal

import sqlalchemy as sa
from msgspec.structs import replace

from metering.accounts import get_customer
from metering.billing.documents import Invoice, Line, buyer_of, due_at_ms
from metering.billing.numbering import enter, next_in_series, number_of
from metering.billing.periods import closed_until_ms
from metering.billing.seller import seller_of
from metering.billing.store import list_invoices
from metering.billing.taxes import tax_after
from metering.core.currency import format_minor, tax_on, whole_minor
from metering.core.errors import Conflict
from metering.core.times import month_of, now_ms, to_datetime
from metering.credits.credits import Credit, add_credit, checked_credit
from metering.credits.history import read_standing
from metering.credits.tables import balance_months, credits
from metering.ledger.holds import Held
from metering.ledger.posting import Ledger, LedgerTransaction
from metering.receivables.tables import receivables


def draft_credit_invoice(ledger: Ledger, connection: sa.Connection, lot: Credit) -> Invoice:
    lot = checked_credit(connection, ledger, closed_until_ms(connection), lot, None)
    customer, at_ms, amount = get_customer(connection, lot.customer_id), now_ms(), lot.amount_nanos
    percent = Decimal(customer.tax_percent)
    tax = tax_on(amount, percent, ledger.currency)
    description = ": ".join(filter(None, ("Prepaid credit", lot.reason)))
    if lot.expires_at_ms:
        description += f", expires {to_datetime(lot.expires_at_ms, ledger.zone):%Y-%m-%d %H:%M} ({ledger.zone})"
    return Invoice(
        kind="credit_purchase",
        customer_id=customer.id,
        period=month_of(lot.booked_at_ms, ledger.zone),
        issued_at_ms=at_ms,
        due_at_ms=due_at_ms(at_ms, customer, ledger.zone),
        currency=ledger.currency,
        seller=seller_of(ledger, connection),
        buyer=buyer_of(customer),
        lines=(Line(kind="credit_purchase", description=description, amount_nanos=amount, tax_percent=percent),),
        exact_nanos=amount,
        subtotal_nanos=amount,
        credit_applied_nanos=0,
        grants_applied_nanos=0,
        tax_percent=percent,
        tax_nanos=tax,
        tax_note=customer.tax_note,
        total_nanos=amount + tax,
        credit_id=lot.id,
    )


def issue_credit_invoice(txn: LedgerTransaction, lot: Credit) -> Invoice:
    return _enter_with(txn, draft_credit_invoice(txn.ledger, txn.connection, lot), lot)


def unpaid_beside_usage(connection: sa.Connection, start_ms: int, end_ms: int) -> Sequence[str]:
    """The credit invoices whose lots wait for payment, of the customers who have usage in these months."""
    months = balance_months.c
    using = sa.select(months.customer_id).where(months.start_ms.between(start_ms, end_ms - 1), months.used_nanos != 0)
    query = sa.select(credits.c.invoice).join(receivables, receivables.c.number == credits.c.invoice)
    query = query.where(credits.c.credit_on == "payment", credits.c.booked_at_ms < end_ms)
    return connection.scalars(query.where(receivables.c.standing == "open", credits.c.customer_id.in_(using))).all()


def creditable_nanos(connection: sa.Connection, invoice: Invoice) -> int:
    """What remains of a credit invoice's lot, and is not held for open requests."""
    standing = read_standing(connection, invoice.customer_id)
    if standing.withheld.get(invoice.credit_id or "") == "written_off":
        return 0
    held = Held(connection, [invoice.customer_id]).of_balance(invoice.customer_id)
    return whole_minor(standing.refundable_nanos(held, lambda lot: lot.id == invoice.credit_id), invoice.currency)


def draft_lot_note(
    ledger: Ledger, connection: sa.Connection, invoice: Invoice, amount_nanos: int, reason: str
) -> Invoice:
    """The parties and the tax are the invoice's, whatever they have become since."""
    currency, at_ms = invoice.currency, now_ms()
    if amount_nanos > (left := creditable_nanos(connection, invoice)):
        raise Conflict(
            f"Only {format_minor(left, currency)} {currency} of the credit that {invoice.number} sold is left to take "
            "back. The rest was used, is held for open requests, has expired, or was credited or written off.",
            "credit_too_large",
        )
    tax = tax_after(list_invoices(connection, corrects=invoice.number), -amount_nanos, invoice.tax_percent, currency)
    description = f"Credit on {invoice.number} for unused prepaid credit: {reason}"
    return replace(
        invoice,
        position=0,
        number="",
        kind="credit_note",
        period=month_of(max(at_ms, closed_until_ms(connection)), ledger.zone),
        issued_at_ms=at_ms,
        due_at_ms=at_ms,
        lines=(
            Line(
                kind="credit_note", description=description, amount_nanos=-amount_nanos, tax_percent=invoice.tax_percent
            ),
        ),
        exact_nanos=-amount_nanos,
        subtotal_nanos=-amount_nanos,
        tax_nanos=tax,
        total_nanos=tax - amount_nanos,
        corrects=invoice.number,
        reason=reason,
    )


def issue_lot_note(txn: LedgerTransaction, note: Invoice) -> Invoice:
    refund = Credit(
        id=f"crd_{secrets.token_hex(12)}",
        customer_id=note.customer_id,
        kind="refund",
        amount_nanos=-note.subtotal_nanos,
        reason=note.reason,
        booked_at_ms=0,
        created_at_ms=note.issued_at_ms,
        lot_id=note.credit_id,
    )
    return _enter_with(txn, note, refund)


def _enter_with(txn: LedgerTransaction, draft: Invoice, credit: Credit) -> Invoice:
    """The credit is booked at the document's own instant, so that the two are in one month."""
    number = number_of(*next_in_series(txn.ledger, txn.connection, draft.kind))
    booked_at_ms = draft.issued_at_ms if draft.issued_at_ms >= txn.closed_until_ms else None
    add_credit(txn, replace(credit, invoice=number), booked_at_ms)
    return enter(txn, draft)
