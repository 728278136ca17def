"""A month's files for other systems, each beside its control total."""

from typing import get_args

from starlette.responses import Response

from metering.api import accounting
from metering.api.routing import Call
from metering.core.errors import Conflict, Forbidden, NotFound
from metering.core.times import month_bounds
from metering.dashboard import display
from metering.dashboard.blocks import MOST_CHOICES, Block, Cell, Field, Form, Link, Notice, Page, Row, Search, Table
from metering.dashboard.figures import amount_cell
from metering.dashboard.page_request import BLANK, PageRequest, number, url
from metering.dashboard.routing import screen
from metering.integrations.accounting import (
    FocusVersion,
    QuickBooksOptions,
    SalesExport,
    XeroOptions,
    focus_export,
    sales_export,
)
from metering.integrations.accounting.options import Change, Chosen, QuickBooksChange, XeroChange, changed
from metering.integrations.accounting_journal.export import JournalExport, journal_export
from metering.ledger.archived import archives_in, are_archived
from metering.operations.export import account_codes, set_quickbooks_options, set_xero_options, usual_options
from metering.operations.inputs import Body, read_typed
from metering.reports.filters import Filters
from metering.reports.usage import usage_report

_DATE_ORDERS = {"": "By currency", "dmy": "Day/month/year", "mdy": "Month/day/year", "ymd": "Year-month-day"}
_SALES: dict[str, tuple[type[XeroOptions | QuickBooksOptions], type[accounting.XeroQuery | accounting.QuickBooksQuery]]]
_SALES = {
    "xero.csv": (XeroOptions, accounting.XeroQuery),
    "quickbooks.csv": (QuickBooksOptions, accounting.QuickBooksQuery),
}


@screen("/exports/{month}", "token")
def exports(request: PageRequest, month: str) -> Page:
    ledger, customer_id = request.ledger, request.principal.customer_id
    from_ms, to_ms = month_bounds(month, request.zone)
    filters, title = (
        Filters(from_ms=from_ms, to_ms=to_ms, customer_id=customer_id),
        display.month(from_ms, request.zone),
    )
    entries = Cell("Entries", url("requests", period=month, csv="entries"), note="Every request, before credit and tax")
    rows: list[Row] = [[entries, BLANK, amount_cell(request, usage_report(ledger, filters).total, None)]]
    xero, quickbooks = (
        _options(request, XeroOptions, XeroChange),
        _options(request, QuickBooksOptions, QuickBooksChange),
    )
    notices: list[str] = []
    with ledger.db.read() as connection:
        if archived := archives_in(connection, from_ms, to_ms):
            rows, notices = [], [f"{are_archived(archived)}, so only the files that come from documents are here."]
    # A control total takes reading every document, so with many customers only the format that is asked for gets one.
    has_many = len(request.customer_choices) > MOST_CHOICES

    def is_listed(name: str) -> bool:
        if has_many and request.get("files") != name:
            rows.append([Cell(name, request.here(files=name), note="List its files and control totals"), BLANK, BLANK])
            return False
        return True

    try:
        if not archived and is_listed("FOCUS"):
            focus = focus_export(ledger, month, customer_id)
            if not focus.final:
                notices.append(f"{title} is not closed, so its files are provisional.")
            rows += [_focus_row(request, version, focus.total_nanos, focus.final) for version in get_args(FocusVersion)]
        if customer_id is None and is_listed("Accounting journal"):
            journal = journal_export(ledger, month)
            rows.append(_journal_row(request, journal))
            notices += [journal.warning] if journal.warning else []
        for program, options, where in (
            ("Xero", xero, f"Usage goes to the account {xero.account_code}"),
            ("QuickBooks", quickbooks, f"Usage is the item {quickbooks.item}"),
        ):
            if is_listed(program):
                export = sales_export(ledger, month, options, customer_id, account_codes(ledger, request.principal))
                rows += _parts(request, program, export, where)
                notices += [export.warning] if export.warning else []
    except Conflict as too_early:
        notices.append(too_early.message)
    blocks: list[Block] = [Notice(" ".join(dict.fromkeys(notices)), "warn")] if notices else []
    blocks.append(Table("files", "Files", ["File", "#Documents", "#Control total"], rows))
    if request.principal.is_admin:
        blocks += _saving_forms(request)
    else:
        fields = [_dates(xero), *_xero_fields(xero), *_quickbooks_fields(quickbooks)]
        blocks.append(Search(fields, title="Names in your chart of accounts, for these downloads"))
    subtitle = f"Check each control total after importing {title}"
    if customer_id is not None:
        return Page("Export", blocks, subtitle, parent=Link("Invoices", url("invoices")))
    return Page(
        "Export",
        blocks,
        subtitle,
        [Link("Stripe", url("periods", month, "stripe"))],
        Link(title, url("periods", month)),
    )


exports.runs("xero", set_xero_options, "Saved. Every export for Xero now uses these.")
exports.runs("quickbooks", set_quickbooks_options, "Saved. Every export for QuickBooks now uses these.")


@screen("/exports/{month}/{name}", "token")
def export_file(request: PageRequest, month: str, name: str) -> Response:
    """It remembers no options, since another site could send an admin's browser to a link."""
    ledger, principal = request.ledger, request.principal
    if name == "focus.csv":
        return accounting.export_focus(Call(ledger, principal), _query(request, accounting.FocusQuery, period=month))
    if name == "journal.csv":
        if principal.customer_id is not None:
            raise Forbidden("The accounting journal covers every customer, so this sign-in cannot read it.")
        query = _query(request, accounting.JournalQuery, period=month)
        return accounting.export_journal(Call(ledger, principal), query)
    if name not in _SALES:
        raise NotFound(f"The exports are focus.csv, journal.csv, {', '.join(_SALES)}.")
    kind, asked = _SALES[name]
    wanted, options = _query(request, asked, period=month), _options(request, kind, asked, period=month)
    customer_id = principal.narrow(wanted.customer_id)[0]
    export = sales_export(ledger, month, options, customer_id, account_codes(ledger, principal))
    return accounting.sales_file(export, wanted.part)


def _query(request: PageRequest, kind: type[Body], **given: str) -> Body:
    return read_typed(kind, {**request.query, **given})


def _options(request: PageRequest, kind: type[Chosen], change: type[Change], **given: str) -> Chosen:
    """The remembered options, with any that the URL gives in their place."""
    usual = usual_options(request.ledger, request.principal, kind)
    return changed(usual, _query(request, change, **given), account_codes(request.ledger, request.principal))


def _focus_row(request: PageRequest, version: str, total_nanos: int, final: bool) -> Row:
    note = (
        "For cost tools, after credit and with tax"
        if final
        else "For cost tools. Charges so far without credit or tax, and the documents so far"
    )
    name = Cell(_marked(f"FOCUS {version}", final), f"{request.path}/focus.csv?version={version}", note=note)
    return [name, BLANK, request.amount(total_nanos)]


def _journal_row(request: PageRequest, journal: JournalExport) -> Row:
    what = "Invoices, cash, credit and provider cost" if journal.final else "All but the month's invoices, so far"
    note = f"{what}, in double entry. The total is of the debits"
    name = Cell(_marked("Accounting journal", journal.final), f"{request.path}/journal.csv", note=note)
    return [name, BLANK, request.amount(journal.total_nanos)]


def _parts(request: PageRequest, program: str, export: SalesExport, where: str) -> list[Row]:
    rows: list[Row] = []
    what = "Invoices and credit notes" if export.final else "Only the credit notes and credit invoices so far"
    note = f"{what}, with tax. {where}"
    for place, part in enumerate(export.parts, 1):
        is_split = len(export.parts) > 1
        _, mark, query = request.here(part=place if is_split else None, files=None).partition("?")
        name = _marked(f"{program}, part {place} of {len(export.parts)}" if is_split else program, export.final)
        link = Cell(name, f"{request.path}/{program.lower()}.csv{mark}{query}", note=note)
        rows.append([link, number(part.documents), request.amount(part.total_nanos)])
    return rows


def _marked(name: str, final: bool) -> str:
    return name if final else f"{name} (provisional)"


def _saving_forms(request: PageRequest) -> list[Form]:
    xero = usual_options(request.ledger, request.principal, XeroOptions)
    quickbooks = usual_options(request.ledger, request.principal, QuickBooksOptions)
    kept = Field("negative_lines", "Keep negative lines", "true" if quickbooks.negative_lines else "", "check")
    forms = {
        "Xero": [*_xero_fields(xero), _dates(xero)],
        "QuickBooks": [*_quickbooks_fields(quickbooks), _dates(quickbooks), kept],
    }
    note = "They are remembered for every month. An empty field gets its code from [accounts], or its default."
    return [
        Form(f"Names in {name}", fields, {name.lower(): f"Save for {name}"}, note, False, edits=True, span="half")
        for name, fields in forms.items()
    ]


def _dates(options: XeroOptions | QuickBooksOptions) -> Field:
    return Field("date_order", "Dates", options.date_order or "", choices=_DATE_ORDERS)


def _xero_fields(options: XeroOptions) -> list[Field]:
    return [
        Field("account_code", "Xero account", options.account_code),
        Field("tax_type", "Xero tax rate", options.tax_type, hint="{percent} stands for the line's rate."),
        Field("no_tax_type", "Xero rate for no tax", options.no_tax_type),
    ]


def _quickbooks_fields(options: QuickBooksOptions) -> list[Field]:
    return [
        Field("item", "QuickBooks item", options.item),
        Field("tax_item", "QuickBooks tax item", options.tax_item),
        Field("tax_code", "QuickBooks tax code", options.tax_code or "", hint="Without one, tax is a line."),
        Field("no_tax_code", "QuickBooks code for no tax", options.no_tax_code),
    ]
