"""Endpoints for invoices, drafts and credit notes."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta
from starlette.responses import Response

from metering.api.downloads import download, warning_header
from metering.api.routing import Call, Endpoints, Page, Paging
from metering.billing import store
from metering.billing.disputes import find_line, share_of
from metering.billing.documents import DocumentKind, Invoice
from metering.billing.issuing import draft_invoice
from metering.billing.pdf import archive, render_pdf
from metering.billing.views import InvoiceView, ShareView, invoice_view, share_view
from metering.core.times import month_bounds
from metering.reports.listing import list_entries

endpoints = Endpoints()

_INVOICES: tuple[DocumentKind, ...] = ("invoice", "credit_purchase")


class InvoiceQuery(Paging, frozen=True):
    period: str | None = None
    customer_id: str | None = None
    kind: (
        Annotated[
            Literal["invoice", "credit_note", "credit_purchase", "all"],
            Meta(description="By default, monthly invoices and credit invoices."),
        ]
        | None
    ) = None
    search: Annotated[str, Meta(description="Words in the number, the month, or the customer's id or name.")] | None = (
        None
    )


class DraftQuery(msgspec.Struct, frozen=True):
    period: str | None = None


@endpoints.get("/invoices", "token")
def list_invoices(call: Call, query: InvoiceQuery) -> Page[InvoiceView]:
    """List invoices or credit notes, in the order of issue."""
    customer_id, _ = call.principal.narrow(query.customer_id)
    if query.period is not None:
        month_bounds(query.period, call.ledger.zone)
    kind = None if query.kind == "all" else query.kind or _INVOICES
    with call.ledger.db.read() as connection:
        found = store.list_invoices(
            connection,
            period=query.period,
            customer_id=customer_id,
            kind=kind,
            search=query.search,
            after=query.after_number,
            limit=query.limit + 1,
        )
    return _page(query, found)


@endpoints.get("/invoices/{number}", "token")
def get_invoice(call: Call, number: str) -> InvoiceView:
    """Show an invoice or a credit note."""
    return invoice_view(_visible(call, number))


@endpoints.get("/invoices/{number}/pdf", "token", media=["application/pdf"])
def get_invoice_pdf(call: Call, number: str) -> Response:
    """Download an invoice or a credit note as a PDF.

    The header `X-Metering-Warning` names any characters that it cannot show as they should be.
    """
    pdf = render_pdf(call.ledger, _visible(call, number))
    headers = {"Content-Disposition": f'inline; filename="{pdf.filename}"', **warning_header(pdf.warning)}
    return Response(pdf.content, media_type="application/pdf", headers=headers)


@endpoints.get("/periods/{period}/invoices.zip", "token", media=[archive.CONTENT_TYPE])
def get_invoice_pdfs(call: Call, period: str) -> Response:
    """Download the PDFs of a month's invoices and credit notes as one zip file.

    If any of them has a warning, the archive also holds `warnings.txt`.
    """
    documents = archive.documents_of(call.ledger, period, call.principal.customer_id)
    return download(archive.archive_of(call.ledger, documents), archive.CONTENT_TYPE, archive.archive_name(period))


@endpoints.get("/invoice-lines/{id}/entries", "token")
def list_line_entries(call: Call, id: str, query: Paging) -> Page[ShareView]:
    """List the entries behind a line of a document or a draft, each with what it adds to that line."""
    with call.ledger.db.read() as connection:
        found = find_line(connection, id, call.principal.customer_id)
        page = list_entries(connection, found.filters, limit=query.limit, cursor=query.after_number)
    views = [share_view(share_of(found.line, entry)) for entry in page.entries]
    return Page(views, None if page.next_cursor is None else str(page.next_cursor))


@endpoints.get("/customers/{id}/draft-invoice", "token")
def get_draft_invoice(call: Call, id: str, query: DraftQuery) -> InvoiceView:
    """Show a customer's invoice as it would be issued now, by default for the present month."""
    call.principal.narrow(id)
    return invoice_view(draft_invoice(call.ledger, id, query.period))


@endpoints.get("/invoices/{number}/credit-notes", "token")
def list_credit_notes(call: Call, number: str, query: Paging) -> Page[InvoiceView]:
    """List an invoice's credit notes."""
    _visible(call, number)
    with call.ledger.db.read() as connection:
        found = store.list_invoices(connection, corrects=number, after=query.after_number, limit=query.limit + 1)
    return _page(query, found)


def _visible(call: Call, number: str) -> Invoice:
    with call.ledger.db.read() as connection:
        return store.get_invoice(connection, number, call.principal.customer_id)


def _page(query: Paging, found: list[Invoice]) -> Page[InvoiceView]:
    page = query.page(found, lambda invoice: invoice.position)
    return Page([invoice_view(invoice) for invoice in page.data], page.next_cursor)
