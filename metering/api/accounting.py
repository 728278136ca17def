"""A month as FOCUS, as an accounting journal and as imports for Xero and QuickBooks, and its state in Stripe."""

from typing import Annotated

import msgspec
from msgspec import Meta
from starlette.responses import Response

from metering.api.downloads import download, warning_header
from metering.api.routing import Call, Endpoints, Page, Paging
from metering.core.money import format_nanos
from metering.core.search import Search, matching
from metering.integrations import accounting
from metering.integrations.accounting import FocusVersion, QuickBooksOptions, SalesExport, XeroOptions
from metering.integrations.accounting.options import QuickBooksChange, XeroChange, changed
from metering.integrations.accounting_journal.export import journal_export
from metering.integrations.stripe.plan import plan
from metering.integrations.stripe.setup import Mode, mode_of_key
from metering.operations.export import account_codes, remember_from_export, usual_options
from metering.operations.runner import Actor
from metering.operations.stripe import Sent, sent_view
from metering.tabular.writer import CONTENT_TYPE

endpoints = Endpoints()

PartNumber = Annotated[int, Meta(ge=1, description="One of the files that the importer's limits call for.")]


class FocusQuery(msgspec.Struct, frozen=True):
    period: str
    customer_id: str | None = None
    version: FocusVersion = "1.2"


class JournalQuery(msgspec.Struct, frozen=True):
    period: str


class XeroQuery(XeroChange, frozen=True, kw_only=True):
    period: str
    customer_id: str | None = None
    part: PartNumber | None = None


class QuickBooksQuery(QuickBooksChange, frozen=True, kw_only=True):
    period: str
    customer_id: str | None = None
    part: PartNumber | None = None


class StripeQuery(Paging, frozen=True):
    period: str | None = None
    mode: Annotated[Mode, Meta(description="By default that of the server's key, or `live`.")] | None = None
    search: Search | None = None


@endpoints.get("/exports/focus.csv", "token", media=["text/csv"])
def export_focus(call: Call, query: FocusQuery) -> Response:
    """Export a month's charges as FOCUS."""
    customer_id = call.principal.narrow(query.customer_id)[0]
    focus = accounting.focus_export(call.ledger, query.period, customer_id, query.version)
    response = download(focus.pieces, CONTENT_TYPE)
    response.headers.update(_headers(focus.name, focus.total_nanos, focus.final))
    return response


@endpoints.get("/exports/journal.csv", "unbound", media=["text/csv"])
def export_journal(call: Call, query: JournalQuery) -> Response:
    """Export a month's accounting journal, in double entry. That of an open month is provisional."""
    journal = journal_export(call.ledger, query.period)
    response = download(journal.pieces, CONTENT_TYPE)
    response.headers.update(_headers(journal.name, journal.total_nanos, journal.final, journal.warning))
    return response


@endpoints.get("/exports/xero.csv", "token", media=["text/csv"])
def export_xero(call: Call, query: XeroQuery) -> Response:
    """Export a month's invoices and credit notes for Xero.

    An option that is left out has its remembered value. Those that an admin gives for all customers are remembered.
    """
    return _remembering(call, XeroOptions, query)


@endpoints.get("/exports/quickbooks.csv", "token", media=["text/csv"])
def export_quickbooks(call: Call, query: QuickBooksQuery) -> Response:
    """Export a month's invoices and credit notes for QuickBooks Online.

    An option that is left out has its remembered value. Those that an admin gives for all customers are remembered.
    """
    return _remembering(call, QuickBooksOptions, query)


@endpoints.get("/exports/xero/options", "unbound")
def get_xero_options(call: Call) -> XeroOptions:
    """Show the account and tax rates that exports for Xero use."""
    return usual_options(call.ledger, call.principal, XeroOptions)


@endpoints.get("/exports/quickbooks/options", "unbound")
def get_quickbooks_options(call: Call) -> QuickBooksOptions:
    """Show the items and tax codes that exports for QuickBooks use."""
    return usual_options(call.ledger, call.principal, QuickBooksOptions)


@endpoints.get("/stripe/documents", "unbound")
def list_stripe_documents(call: Call, query: StripeQuery) -> Page[Sent]:
    """List invoices and credit notes with what a push would do, and why the last one failed. Stripe is not asked.

    `search` looks in the number, the customer and Stripe's id. The word `failed` finds those with a problem.
    """
    planned, after = plan(call.ledger, query.mode or mode_of_key(), query.period), query.after_number or 0
    rest = (each for each in planned if each.document.position > after)
    found = matching(rest, lambda each: each.text, query.search, query.limit + 1)
    page = query.page(found, lambda each: each.document.position)
    return Page(list(map(sent_view, page.data)), page.next_cursor)


def sales_file(export: SalesExport, number: int | None) -> Response:
    """If no part is named, the file has all of them, so that nobody mistakes the first part for the whole."""
    part = export.whole if number is None else export.part(number)
    name = export.name if number is None else f"{export.name}-{number}"
    headers = _headers(name, part.total_nanos, export.final, export.warning)
    headers["X-Metering-Parts"] = str(len(export.parts))
    return Response(export.file(part), media_type=CONTENT_TYPE, headers=headers)


def _remembering(
    call: Call, kind: type[XeroOptions | QuickBooksOptions], query: XeroQuery | QuickBooksQuery
) -> Response:
    ledger, usual = call.ledger, usual_options(call.ledger, call.principal, kind)
    customer_id = call.principal.narrow(query.customer_id)[0]
    codes = account_codes(ledger, call.principal)
    export = accounting.sales_export(ledger, query.period, changed(usual, query, codes), customer_id, codes)
    response = sales_file(export, query.part)
    remember_from_export(ledger, Actor(call.principal, "api"), usual, query, customer_id)
    return response


def _headers(name: str, total_nanos: int, final: bool, warning: str | None = None) -> dict[str, str]:
    return {
        "Content-Disposition": f'attachment; filename="{name}.csv"',
        "X-Metering-Control-Total": format_nanos(total_nanos),
        "X-Metering-Final": str(final).lower(),
        **warning_header(warning),
    }
