"""Endpoints for invoices, drafts and credit notes."""

from typing import Literal

import msgspec
from starlette.responses import Response

from metering.api.routing import Call, Endpoints, Page, Paging
from metering.billing import store
from metering.billing.documents import Invoice
from metering.billing.issuing import draft_invoice
from metering.billing.pdf import render_pdf
from metering.billing.views import InvoiceView, invoice_view
from metering.core.times import month_bounds

endpoints = Endpoints()


class InvoiceQuery(Paging, frozen=True):
    period: str | None = None
    customer_id: str | None = None
    kind: Literal["invoice", "credit_note", "all"] = "invoice"


class DraftQuery(msgspec.Struct, frozen=True):
    period: str | None = None


@endpoints.get("/invoices", "token")
def list_invoices(call: Call, query: InvoiceQuery) -> Page[InvoiceView]:
    """List invoices or credit notes, in the order of issue."""
    customer_id, _ = call.principal.narrow(query.customer_id)
    if query.period is not None:
        month_bounds(query.period, call.ledger.zone)
    kind = None if query.kind == "all" else query.kind
    with call.ledger.db.read() as connection:
        found = store.list_invoices(
            connection,
            period=query.period,
            customer_id=customer_id,
            kind=kind,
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

    The header `X-Metering-Warning` names any characters that the configured fonts lack.
    """
    pdf = render_pdf(call.ledger, _visible(call, number))
    headers = {"Content-Disposition": f'inline; filename="{pdf.filename}"'}
    if pdf.warning:
        headers["X-Metering-Warning"] = pdf.warning
    return Response(pdf.content, media_type="application/pdf", headers=headers)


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
