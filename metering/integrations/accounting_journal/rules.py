"""The posting rules: pure functions from a document or an event to a balanced transaction."""

import msgspec

from metering.billing.documents import DocumentKind
from metering.core.currency import round_minor
from metering.core.phrases import counted
from metering.credits.credits import Credit
from metering.credits.standing import Loss
from metering.integrations.accounting_journal.transactions import (
    Account,
    Transaction,
    postings_of,
    reference_of,
    transfer,
)
from metering.receivables.store import CashMovement, WriteOffChange


class Document(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """The figures of an `Invoice`. It has no lines, so a month of thousands is quick to read."""

    number: str
    kind: DocumentKind = "invoice"
    customer_id: str
    period: str
    issued_at_ms: int
    subtotal_nanos: int
    fee_nanos: int = 0
    credit_applied_nanos: int = 0
    grants_applied_nanos: int = 0
    tax_nanos: int = 0
    total_nanos: int
    credit_id: str | None = None
    corrects: str | None = None
    reason: str | None = None


class ProviderCost(msgspec.Struct, frozen=True):
    """What one upstream cost in one month."""

    month: str
    upstream: str | None
    nanos: int
    unknown_requests: int
    """Those that `nanos` leaves out. It is negative if the month prices more earlier ones than it adds."""


def of_document(document: Document, start_ms: int, end_ms: int) -> Transaction:
    """The bounds are those of its `period`. A credit note's figures are negative, so it posts the reverse."""
    amounts: dict[Account, int] = {"receivable": document.total_nanos}
    if document.credit_id:
        amounts["customer_credit"] = -document.subtotal_nanos
    else:
        amounts["customer_credit"] = document.credit_applied_nanos - document.grants_applied_nanos
        amounts["promotions"] = document.grants_applied_nanos
        amounts["usage_revenue"] = document.fee_nanos - document.subtotal_nanos
        amounts["fee_revenue"] = -document.fee_nanos
    amounts["tax_payable"] = -document.tax_nanos
    at_ms = end_ms - 1 if document.kind == "invoice" else max(document.issued_at_ms, start_ms)
    memo = {
        "invoice": f"Invoice for {document.period}",
        "credit_note": f"Credit note for {document.corrects}: {document.reason}",
        "credit_purchase": f"Credit invoice for the lot {document.credit_id}",
    }[document.kind]
    return Transaction(at_ms, document.number, document.customer_id, memo, postings_of(amounts))


def of_cash(movement: CashMovement) -> Transaction:
    """Money is credited to `receivable` whether it pays an invoice or stays unapplied."""
    words = movement.kind.capitalize()
    if movement.kind == "reversal":
        words += f" of {movement.payment_id}"
    elif movement.invoice:
        words += f" for {movement.invoice}"
    return Transaction(
        movement.booked_at_ms,
        reference_of(movement.kind, movement.payment_id),
        movement.customer_id,
        _with(words, movement.text),
        transfer(movement.nanos, debit="bank", credit="receivable"),
    )


def of_write_off(change: WriteOffChange) -> Transaction:
    """An invoice's write-off can be undone and restored several times, so the reference has the event's position."""
    if change.amount_nanos < 0:
        memo = f"Write-off of {change.number}, undone"
    else:
        restored = "" if change.cause == "write_off" else ", restored"
        memo = _with(f"Write-off of {change.number}{restored}", change.reason)
    return Transaction(
        change.booked_at_ms,
        reference_of("write-off", change.number, str(change.event_position)),
        change.customer_id,
        memo,
        transfer(change.amount_nanos, debit="bad_debt", credit="receivable"),
    )


def paid_in_by(credit: Credit) -> int:
    return credit.amount_nanos if credit.kind == "purchase" else -credit.amount_nanos


def of_credit(credit: Credit, earlier_nanos: int, currency: str) -> Transaction:
    """A purchase or a refund that is its own record of cash. `earlier_nanos` is the net of the customer's earlier ones.

    The running total is rounded, so that fractions of a minor unit do not pile up.
    """
    nanos = round_minor(earlier_nanos + paid_in_by(credit), currency) - round_minor(earlier_nanos, currency)
    return Transaction(
        credit.booked_at_ms,
        reference_of(f"credit-{credit.kind}", credit.customer_id, credit.id),
        credit.customer_id,
        _with(f"{credit.kind.capitalize()} of credit", credit.reason),
        transfer(nanos, debit="bank", credit="customer_credit"),
    )


def of_loss(loss: Loss, month: str, currency: str) -> Transaction:
    """A lot has at most one loss of each cause in a month."""
    account: Account = "expired_credit" if loss.cause == "expired" else "bad_debt"
    kind, words = ("expiry", "Expiry") if loss.cause == "expired" else ("lot-write-off", "Write-off")
    return Transaction(
        loss.at_ms,
        reference_of(kind, loss.customer_id, loss.credit_id, month),
        loss.customer_id,
        f"{words} of the lot {loss.credit_id}{', undone' if loss.nanos < 0 else ''}",
        transfer(round_minor(loss.nanos, currency), debit="customer_credit", credit=account),
    )


def of_provider_cost(cost: ProviderCost, end_ms: int, currency: str) -> Transaction:
    memo = f"Cost of {cost.upstream or 'usage with no upstream'} in {cost.month}"
    if cost.unknown_requests > 0:
        memo += f", without {counted(cost.unknown_requests, 'request')} of unknown cost"
    elif cost.unknown_requests:
        memo += f", with {counted(-cost.unknown_requests, 'earlier request')} whose cost was unknown"
    return Transaction(
        end_ms - 1,
        reference_of("cost", cost.month, *filter(None, [cost.upstream])),
        None,
        memo,
        transfer(round_minor(cost.nanos, currency), debit="provider_cost", credit="provider_payable"),
    )


def _with(words: str, text: str | None) -> str:
    return f"{words}: {text}" if text else words
