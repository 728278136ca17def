"""Writing a credit note."""

from typing import Annotated

import msgspec
import sqlalchemy as sa
from msgspec import Meta
from msgspec.structs import replace

from metering.billing.credit_notes import draft_credit_note, write_credit_note
from metering.billing.documents import Invoice
from metering.billing.store import find_invoice
from metering.billing.views import InvoiceView, invoice_view
from metering.billing.wording import money, what_goes_back
from metering.core.errors import Conflict
from metering.core.money import parse_amount
from metering.core.text import check_text
from metering.core.times import now_ms
from metering.credits.application import with_lots_that_end
from metering.credits.history import read_activity, settlement_of
from metering.credits.standing import standing_of
from metering.ledger.posting import Ledger
from metering.operations.inputs import IdempotencyKey
from metering.operations.runner import Context, Preview, operation


class NewCreditNote(msgspec.Struct, frozen=True):
    amount: Annotated[str, Meta(description="What the customer gets back, before tax.")]
    reason: Annotated[str, Meta(description="It is printed on the credit note.")]
    id: IdempotencyKey | None = None


@operation("invoices credit", "POST /invoices/{number}/credit-notes", creates=True)
def create_credit_note(context: Context, number: str, body: NewCreditNote) -> InvoiceView:
    """Write a credit note, which takes back part of an invoice."""
    amount_nanos = parse_amount(body.amount, "amount")
    draft = draft_credit_note(context.ledger, context.txn.connection, number, amount_nanos, body.reason)
    context.warnings += _expiry_warnings(context.connection, draft)
    return invoice_view(write_credit_note(context.txn, number, amount_nanos, body.reason, body.id))


@create_credit_note.on_preview
def _(ledger: Ledger, number: str, body: NewCreditNote) -> Preview:
    with ledger.db.read() as connection:
        if body.id is not None and _written_before(ledger, connection, number, body):
            return Preview()
        note = draft_credit_note(ledger, connection, number, parse_amount(body.amount, "amount"), body.reason)
        warnings = _expiry_warnings(connection, note)
    return Preview(
        [
            f"A credit note to {note.buyer.name} takes back {money(-note.subtotal_nanos, note.currency)} of {number}, "
            f'before tax, for the reason "{note.reason}".',
            *["The customer's credit falls by that amount."] * bool(note.credit_id),
            what_goes_back(note),
            f"It is numbered and booked in {note.period}, and can never be changed or withdrawn.",
        ],
        warnings,
    )


def _expiry_warnings(connection: sa.Connection, note: Invoice) -> list[str]:
    if not (note.credit_applied_nanos and with_lots_that_end(connection, [note.customer_id])):
        return []
    before = read_activity(connection, note.customer_id)
    after = replace(before, settlements=[*before.settlements, settlement_of(note, before.zone)])
    old, new = (sum(month.expired_nanos for month in standing_of(each, now_ms()).months) for each in (before, after))
    if new <= old:
        return []
    return [
        f"{money(new - old, note.currency)} returns to credit that has expired, so the customer cannot use it. "
        "To give it credit that it can use, book a grant."
    ]


def _written_before(ledger: Ledger, connection: sa.Connection, number: str, body: NewCreditNote) -> InvoiceView | None:
    known = find_invoice(connection, credit_note_id=check_text(body.id or "", "id"))
    wanted = number, -parse_amount(body.amount, "amount"), body.reason.strip()
    if known and (known.corrects, known.subtotal_nanos, known.reason) != wanted:
        raise Conflict(f'The id "{body.id}" belongs to {known.number}, which differs. Choose another id.')
    return invoice_view(known) if known else None


create_credit_note.on_replay(_written_before)
