"""Writing off what is due on an invoice."""

from typing import Annotated

import msgspec
from msgspec import Meta

from metering.billing.payments import write_off_event
from metering.billing.receivables import receivables_of
from metering.ledger.posting import Ledger
from metering.operations.receivable_previews import note_preview, preview_events
from metering.operations.runner import Context, Preview, operation
from metering.receivables.book import Book
from metering.receivables.views import ReceivableView, receivable_view


class WriteOff(msgspec.Struct, frozen=True):
    reason: Annotated[str, Meta(description="For your own records. The customer does not see it.")]


@operation("invoices write-off", "POST /invoices/{number}/write-off")
def write_off(context: Context, number: str, body: WriteOff) -> ReceivableView:
    """Write off what is still due on an invoice. It is idempotent."""
    ledger, connection = context.ledger, context.txn.connection
    if event := write_off_event(connection, number, body.reason):
        note_preview(context, preview_events(ledger, connection, [event]))
        Book(context.txn).append(event)
    else:
        context.notes.append(f"{number} was written off already, so nothing has changed.")
    return receivable_view(receivables_of(connection, [number])[number], ledger)


@write_off.on_preview
def _(ledger: Ledger, number: str, body: WriteOff) -> Preview:
    with ledger.db.read() as connection:
        if (event := write_off_event(connection, number, body.reason)) is None:
            return Preview()
        foreseen = preview_events(ledger, connection, [event])
    final = (
        "The invoice and its tax stay as issued. Only a payment that names it, or a credit note, undoes a write-off."
    )
    return Preview([*foreseen.effects, final], foreseen.warnings)
