"""A month's files for other systems, each beside its control total."""

from collections.abc import Callable

from starlette.responses import Response

from metering.api import accounting
from metering.api.routing import Call
from metering.core.errors import Conflict, NotFound
from metering.core.times import month_bounds
from metering.dashboard import display
from metering.dashboard.blocks import Block, Cell, Field, Link, Notice, Page, Search, Table
from metering.dashboard.form_data import FormData
from metering.dashboard.page_request import BLANK, PageRequest, number, url
from metering.dashboard.routing import screen
from metering.integrations.accounting import (
    QuickBooksOptions,
    SalesExport,
    XeroOptions,
    focus_export,
    quickbooks_export,
    xero_export,
)
from metering.reports.filters import Filters
from metering.reports.usage import usage_report

_DATE_ORDERS = {"": "By the currency", "dmy": "Day/month/year", "mdy": "Month/day/year", "ymd": "Year-month-day"}


@screen("/exports/{month}", "token")
def exports(request: PageRequest, month: str) -> Page:
    ledger, customer_id = request.ledger, request.principal.customer_id
    from_ms, to_ms = month_bounds(month, request.zone)
    total = usage_report(ledger, Filters(from_ms=from_ms, to_ms=to_ms, customer_id=customer_id)).total
    entries = Cell("Entries", url("requests", period=month, csv="entries"), note="Every request, before credit and tax")
    rows, chosen = [[entries, BLANK, request.amount(total.amount_nanos)]], FormData(dict(request.query))
    xero, quickbooks = chosen.read(XeroOptions), chosen.read(QuickBooksOptions)
    blocks: list[Block] = []
    try:
        focus = focus_export(ledger, month, customer_id)
        note = (
            "For cost tools, after credit and with tax"
            if focus.final
            else "For cost tools. Not final while the month is open"
        )
        rows.append(
            [Cell("FOCUS 1.2", f"{request.path}/focus.csv", note=note), BLANK, request.amount(focus.total_nanos)]
        )
        rows += _parts(request, "Xero", xero_export(ledger, month, xero, customer_id))
        rows += _parts(request, "QuickBooks", quickbooks_export(ledger, month, quickbooks, customer_id))
    except Conflict as too_early:
        blocks.append(Notice(too_early.message))
    fields = [
        Field("date_order", "Dates", xero.date_order or "", choices=_DATE_ORDERS),
        Field("account_code", "Xero account", xero.account_code),
        Field("tax_type", "Xero tax rate", xero.tax_type),
        Field("no_tax_type", "Xero rate for no tax", xero.no_tax_type),
        Field("item", "QuickBooks item", quickbooks.item),
        Field("tax_item", "QuickBooks tax item", quickbooks.tax_item),
        Field("tax_code", "QuickBooks tax code", quickbooks.tax_code or "", hint="Without one, tax is a line."),
    ]
    blocks.append(Table("files", "Files", ["File", "#Documents", "#Control total"], rows))
    blocks.append(Search(fields, title="Names in your chart of accounts"))
    title = display.month(from_ms, request.zone)
    parent = Link(title, url("periods", month)) if customer_id is None else Link("Invoices", url("invoices"))
    return Page("Export", blocks, f"Check each control total after importing {title}", parent=parent)


@screen("/exports/{month}/{name}", "token")
def export_file(request: PageRequest, month: str, name: str) -> Response:
    call, chosen = Call(request.ledger, request.principal), FormData({**request.query, "period": month})
    makers: dict[str, Callable[[], Response]] = {
        "focus.csv": lambda: accounting.export_focus(call, chosen.read(accounting.FocusQuery)),
        "xero.csv": lambda: accounting.export_xero(call, chosen.read(accounting.XeroQuery)),
        "quickbooks.csv": lambda: accounting.export_quickbooks(call, chosen.read(accounting.QuickBooksQuery)),
    }
    if name not in makers:
        raise NotFound(f"The exports are {', '.join(makers)}.")
    return makers[name]()


def _parts(request: PageRequest, program: str, export: SalesExport) -> list[list[Cell]]:
    rows = []
    for place, part in enumerate(export.parts, 1):
        href = request.here(part=place).replace("?", f"/{program.lower()}.csv?", 1)
        name = f"{program}, part {place} of {len(export.parts)}" if len(export.parts) > 1 else program
        rows.append(
            [
                Cell(name, href, note="Invoices and credit notes, with tax"),
                number(part.documents),
                request.amount(part.total_nanos),
            ]
        )
    return rows
