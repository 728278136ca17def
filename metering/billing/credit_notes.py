"""Takes back part of an issued invoice, on a document of its own."""

import secrets

import sqlalchemy as sa
from msgspec.structs import replace

from metering.billing.credit_invoices import draft_lot_note, issue_lot_note
from metering.billing.documents import Invoice, Line, Tax, check_document_amount
from metering.billing.numbering import enter
from metering.billing.periods import closed_until_ms
from metering.billing.remainders import Remainder, remainder_of
from metering.billing.store import get_invoice, position_of
from metering.billing.taxes import shared, sums_by_rate, tax_after, within_tax_charged
from metering.core.currency import format_minor
from metering.core.errors import Conflict, Invalid
from metering.core.money import format_decimal
from metering.core.text import MAX_REASON_CHARS, check_text
from metering.core.times import month_bounds, month_of, now_ms
from metering.credits.application import applied_to_credit_note
from metering.ledger import owners
from metering.ledger.entries import Entry
from metering.ledger.posting import Ledger, LedgerTransaction


def draft_credit_note(
    ledger: Ledger, connection: sa.Connection, number: str, amount_nanos: int, reason: str
) -> Invoice:
    """The note as it would be written now. The amount is positive and before tax."""
    reason = check_text(reason.strip(), "reason", max_chars=MAX_REASON_CHARS)
    currency = ledger.currency
    if amount_nanos <= 0:
        raise Invalid("amount must be above zero: it is what the customer gets back, before tax.")
    check_document_amount(amount_nanos, currency)
    invoice = get_invoice(connection, number)
    if invoice.kind == "credit_note":
        raise Conflict(f"{number} is a credit note. To charge its amount again, post an adjustment.")
    if invoice.kind == "credit_purchase":
        return draft_lot_note(ledger, connection, invoice, amount_nanos, reason)
    left = remainder_of(ledger, connection, invoice)
    if amount_nanos > left.nanos:
        raise Conflict(
            f"Only {format_minor(left.nanos, currency)} {currency} of the subtotal of {number} is left to "
            f"credit{_why_less(left, currency)}. To give more, post an adjustment.",
            "credit_too_large",
        )
    return _compose(ledger, connection, left, amount_nanos, reason)


def write_credit_note(
    txn: LedgerTransaction, number: str, amount_nanos: int, reason: str, note_id: str | None = None
) -> Invoice:
    """Posts the note's entry, and issues the note."""
    note_id = f"cn_{secrets.token_hex(12)}" if note_id is None else check_text(note_id, "id")
    if (invoice := get_invoice(txn.connection, number)).kind == "credit_purchase":
        # No request may take a hold on the lot while we decide how much of it is left.
        owners.lock(txn.connection, [("customer", invoice.customer_id)])
    note = replace(draft_credit_note(txn.ledger, txn.connection, number, amount_nanos, reason), credit_note_id=note_id)
    if note.credit_id:
        return issue_lot_note(txn, note)
    # A plan's fee has an entry of its own, since balances and budgets leave it out.
    amounts = {None: note.subtotal_nanos - note.fee_nanos, "plan_fee": note.fee_nanos}
    entry = Entry(
        kind="credit_note",
        customer_id=note.customer_id,
        started_at_ms=note.issued_at_ms,
        settled_at_ms=note.issued_at_ms,
        cost_nanos=0,
        reason=f"Credit on {number}: {note.reason}",
    )
    posted = txn.post([replace(entry, category=name, amount_nanos=nanos) for name, nanos in amounts.items() if nanos])
    ids = {entry.category: entry.id for entry in posted}
    return enter(txn, replace(note, lines=tuple(replace(line, entry_id=ids[line.category]) for line in note.lines)))


def _why_less(left: Remainder, currency: str) -> str:
    if left.nanos < left.of_invoice_nanos:
        return ", since the customer has got the rest back on other documents"
    if left.corrected_nanos:
        return f", since corrections have taken back {format_minor(left.corrected_nanos, currency)} {currency}"
    return ""


def _taxes(left: Remainder, amount_nanos: int, currency: str) -> tuple[Tax, ...]:
    """Money goes back first and then credit, each in proportion to what is left of it at each rate.

    Of the money, a plan's fee goes back last.
    """
    paid_by_credit = sums_by_rate(left.documents, "credit_applied_nanos")
    billed, limits = sums_by_rate(left.history, "net_nanos"), left.nanos_by_rate
    fees, billed_for_usage = (
        sums_by_rate(left.documents, "fee_nanos"),
        sums_by_rate(left.history, "net_without_fees_nanos"),
    )
    for_usage, in_money = {}, []
    for part, limit in zip(left.parts, limits, strict=True):
        at = part.tax.percent
        # Another document may already have paid back some of the money that this invoice billed.
        for_usage[at] = max(min(part.left_nanos - fees[at] - paid_by_credit[at], billed_for_usage[at]), 0)
        in_money.append(max(min(limit, for_usage[at] + fees[at], billed[at]), 0))
    nets = shared(max(min(amount_nanos, sum(in_money), billed.total()), 0), in_money, currency)
    rests = [limit - net for limit, net in zip(limits, nets, strict=True)]
    credits = shared(amount_nanos - sum(nets), rests, currency)
    return tuple(
        replace(
            rate,
            subtotal_nanos=-net - credit,
            credit_applied_nanos=-credit,
            fee_nanos=-max(net - for_usage[rate.percent], 0),
            tax_nanos=within_tax_charged(
                tax_after(left.documents[1:], -net, rate.percent, currency), rate.percent, left.history
            ),
        )
        for rate, net, credit in zip((part.tax for part in left.parts), nets, credits, strict=True)
        if net or credit
    )


def _compose(ledger: Ledger, connection: sa.Connection, left: Remainder, amount_nanos: int, reason: str) -> Invoice:
    """The parties and the tax are the invoice's, whatever they have become since."""
    invoice, at_ms = left.documents[0], now_ms()
    month = month_of(max(at_ms, closed_until_ms(connection)), ledger.zone)
    position = position_of(connection, invoice.customer_id, month, month_bounds(month, ledger.zone)[1])
    taxes = _taxes(left, amount_nanos, ledger.currency)
    net = sum(each.net_nanos for each in taxes)
    applied = applied_to_credit_note(position, left.documents, amount_nanos + net)
    tax = sum(each.tax_nanos for each in taxes)
    description = f"Credit on {invoice.number} for {invoice.period}: {reason}"
    return replace(
        invoice,
        position=0,
        number="",
        kind="credit_note",
        period=month,
        issued_at_ms=at_ms,
        due_at_ms=at_ms,
        lines=tuple(
            Line(
                kind="credit_note",
                description=words + f" (the part taxed at {format_decimal(each.percent)}%)" * (len(taxes) > 1),
                amount_nanos=nanos,
                tax_percent=each.percent,
                category=category,
            )
            for each in taxes
            for category, words, nanos in (
                (None, description, each.subtotal_nanos - each.fee_nanos),
                ("plan_fee", f"{description} (plan fee)", each.fee_nanos),
            )
            if nanos
        ),
        exact_nanos=-amount_nanos,
        estimated_nanos=0,
        unpriced_requests=0,
        subtotal_nanos=-amount_nanos,
        credit_applied_nanos=applied.credit_nanos,
        grants_applied_nanos=applied.grants_nanos,
        tax_percent=taxes[0].percent,
        tax_nanos=tax,
        tax_note=taxes[0].note,
        taxes=taxes if len(taxes) > 1 else None,
        total_nanos=net + tax,
        corrects=invoice.number,
        reason=reason,
        fee_nanos=sum(each.fee_nanos for each in taxes),
    )
