"""Assigns the next gapless numbers to invoices and credit notes, and stores them."""

from collections.abc import Sequence

import msgspec
import sqlalchemy as sa
from msgspec.structs import asdict, replace

from metering.billing.documents import DocumentKind, Invoice, with_line_ids
from metering.billing.payments import track
from metering.billing.tables import invoices
from metering.billing.views import invoice_view
from metering.credits.billed import Billed, book_billed
from metering.ledger.posting import Ledger, LedgerTransaction
from metering.webhooks import EventType, announce
from metering.webhooks.outbox import wanted_types_of


def number_of(series: str, sequence: int) -> str:
    return f"{series}{sequence:06d}"


def next_in_series(ledger: Ledger, connection: sa.Connection, kind: DocumentKind) -> tuple[str, int]:
    settings = ledger.config.invoices
    series = settings.credit_note_prefix if kind == "credit_note" else settings.prefix
    return series, 1 + (connection.scalar(sa.select(sa.func.max(invoices.c.sequence)).filter_by(series=series)) or 0)


def enter(txn: LedgerTransaction, draft: Invoice) -> Invoice:
    return enter_all(txn, [draft])[0]


def enter_all(txn: LedgerTransaction, drafts: Sequence[Invoice]) -> list[Invoice]:
    """Gives drafts of one kind the next numbers, stores them, moves the balances and announces them, all or nothing."""
    connection, (kind,) = txn.connection, {draft.kind for draft in drafts}
    series, sequence = next_in_series(txn.ledger, connection, kind)
    position = 1 + (connection.scalar(sa.select(sa.func.max(invoices.c.position))) or 0)
    documents, rows = [], []
    for place, draft in enumerate(drafts):
        number = number_of(series, sequence + place)
        document = replace(draft, position=position + place, number=number, lines=with_line_ids(draft.lines, number))
        documents.append(document)
        stored = {"tax_percent": str(document.tax_percent), "series": series, "sequence": sequence + place}
        rows.append(asdict(document) | stored)
    connection.execute(invoices.insert(), rows)
    book_billed(
        txn, [Billed(it.number, it.customer_id, it.settled_nanos, f"{it.title} {it.number}") for it in documents]
    )
    event: EventType = "credit_note.issued" if kind == "credit_note" else "invoice.issued"
    if event in wanted_types_of(txn.ledger.db).current(connection, txn.versions):
        for document in documents:
            # A month can have thousands of lines, and a webhook's body should stay small.
            data = msgspec.to_builtins(invoice_view(replace(document, lines=())))
            del data["lines"]
            announce(connection, event, document.number, data)
    track(txn, documents)
    return documents
