"""A month's charges as FOCUS, and its invoices as imports for Xero and QuickBooks."""

from typing import Annotated

import msgspec
from starlette.responses import Response

from metering.api.downloads import download
from metering.api.routing import Call, Endpoints
from metering.core.money import format_nanos
from metering.integrations import accounting
from metering.integrations.accounting import QuickBooksOptions, SalesExport, XeroOptions
from metering.tabular.writer import CONTENT_TYPE

endpoints = Endpoints()

PartNumber = Annotated[int, msgspec.Meta(ge=1, description="One of the files that the importer's limits call for.")]


class FocusQuery(msgspec.Struct, frozen=True):
    period: str
    customer_id: str | None = None


class XeroQuery(XeroOptions, frozen=True, kw_only=True):
    period: str
    customer_id: str | None = None
    part: PartNumber | None = None


class QuickBooksQuery(QuickBooksOptions, frozen=True, kw_only=True):
    period: str
    customer_id: str | None = None
    part: PartNumber | None = None


@endpoints.get("/exports/focus.csv", "token", media=["text/csv"])
def export_focus(call: Call, query: FocusQuery) -> Response:
    """Export a month's charges as FOCUS 1.2."""
    focus = accounting.focus_export(call.ledger, query.period, call.principal.narrow(query.customer_id)[0])
    response = download(focus.pieces, CONTENT_TYPE)
    response.headers.update(_headers(f"focus-{query.period}", focus.total_nanos, focus.final))
    return response


@endpoints.get("/exports/xero.csv", "token", media=["text/csv"])
def export_xero(call: Call, query: XeroQuery) -> Response:
    """Export a month's invoices and credit notes for Xero."""
    export = accounting.xero_export(call.ledger, query.period, query, call.principal.narrow(query.customer_id)[0])
    return _sales(export, f"xero-{query.period}", query.part)


@endpoints.get("/exports/quickbooks.csv", "token", media=["text/csv"])
def export_quickbooks(call: Call, query: QuickBooksQuery) -> Response:
    """Export a month's invoices and credit notes for QuickBooks Online."""
    export = accounting.quickbooks_export(call.ledger, query.period, query, call.principal.narrow(query.customer_id)[0])
    return _sales(export, f"quickbooks-{query.period}", query.part)


def _sales(export: SalesExport, name: str, number: int | None) -> Response:
    """If no part is named, the file has all of them, so that nobody mistakes the first part for the whole."""
    part = export.whole if number is None else export.part(number)
    headers = _headers(name if number is None else f"{name}-{number}", part.total_nanos, export.final)
    headers["X-Metering-Parts"] = str(len(export.parts))
    return Response(export.file(part), media_type=CONTENT_TYPE, headers=headers)


def _headers(name: str, total_nanos: int, final: bool) -> dict[str, str]:
    return {
        "Content-Disposition": f'attachment; filename="{name}.csv"',
        "X-Metering-Control-Total": format_nanos(total_nanos),
        "X-Metering-Final": str(final).lower(),
    }
