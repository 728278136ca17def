"""Assigns the next gapless number to an invoice or a credit note, and stores it."""

import msgspec
import sqlalchemy as sa

from metering.billing.documents import DocumentKind, Invoice, with_line_ids
from metering.billing.payments import track
from metering.billing.tables import invoices
from metering.billing.views import invoice_view
from metering.credits.credits import record_billed
from metering.ledger.posting import Ledger, LedgerTransaction
from metering.webhooks import EventType, announce


def number_of(series: str, sequence: int) -> str:
    return f"{series}{sequence:06d}"


def next_in_series(ledger: Ledger, connection: sa.Connection, kind: DocumentKind) -> tuple[str, int]:
    settings = ledger.config.invoices
    series = settings.credit_note_prefix if kind == "credit_note" else settings.prefix
    return series, 1 + (connection.scalar(sa.select(sa.func.max(invoices.c.sequence)).filter_by(series=series)) or 0)


def enter(txn: LedgerTransaction, draft: Invoice) -> Invoice:
    """Gives a draft the next number of its series, stores it, moves the balance and announces it, all or nothing."""
    connection = txn.connection
    series, sequence = next_in_series(txn.ledger, connection, draft.kind)
    position = 1 + (connection.scalar(sa.select(sa.func.max(invoices.c.position))) or 0)
    number = number_of(series, sequence)
    document = msgspec.structs.replace(
        draft, position=position, number=number, lines=with_line_ids(draft.lines, number)
    )
    connection.execute(invoices.insert(), {**msgspec.to_builtins(document), "series": series, "sequence": sequence})
    record_billed(txn, number, document.customer_id, document.settled_nanos, f"{document.title} {number}")
    # A month can have thousands of lines, and a webhook's body should stay small.
    data = {name: value for name, value in msgspec.to_builtins(invoice_view(document)).items() if name != "lines"}
    event: EventType = "credit_note.issued" if document.kind == "credit_note" else "invoice.issued"
    announce(connection, event, number, data)
    track(txn, document)
    return document
