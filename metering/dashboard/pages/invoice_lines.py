"""One line of an invoice, a credit note or a draft, and what each of its entries adds to it."""

from collections.abc import Iterator

from starlette.responses import Response

from metering.api.downloads import download
from metering.api.routing import Paging
from metering.billing.disputes import FoundLine, Share, find_line, share_of
from metering.core.times import format_time, month_bounds
from metering.dashboard import display
from metering.dashboard.blocks import Cell, Link, Page, Stat, Stats, Table
from metering.dashboard.page_request import BLANK, PageRequest, number, url
from metering.dashboard.routing import screen
from metering.reports.listing import entry_pages, list_entries
from metering.tabular import writer

PAGE_SIZE = 100
_FILE_PAGE_SIZE = 1000
_FILE_HEADER = ["entry_id", "request_id", "kind", "started_at", "local_time", "quantity", "amount"]


@screen("/invoice-lines/{id}", "token")
def invoice_line(request: PageRequest, id: str) -> Page | Response:
    cursor = Paging(request.get("cursor")).after_number
    with request.ledger.db.read() as connection:
        found = find_line(connection, id, request.principal.customer_id)
        page = list_entries(connection, found.filters, limit=PAGE_SIZE, cursor=cursor)
    line = found.line
    if request.get("csv"):
        name = f"line-{line.id if found.number else f'draft-{found.period}'}.csv"
        return download(writer.csv_pieces(_FILE_HEADER, _file_rows(request, found)), writer.CONTENT_TYPE, name)
    stats = [Stat("Quantity", display.count(line.quantity))] if line.unit or line.kind == "no_charge" else []
    if line.unit_price is not None:
        price = display.exact_money(line.unit_price, request.currency)
        stats.append(Stat("Unit price", price, f"For {line.per:,}" if line.per > 1 else "Each"))
    amount = "Unpriced" if line.unpriced else request.money(line.amount_nanos)
    note = "The sum of the entries, rounded once" if page.entries else ""
    stats.append(Stat("Amount", amount, "Not charged here" if line.unpriced else note))
    links = [Link("First", request.here(cursor=None))] if cursor else []
    links += [Link("Next", request.here(cursor=page.next_cursor))] if page.next_cursor else []
    table = Table(
        "shares",
        "What each entry adds to this line",
        ["Started", "Request", "Entry", "#Quantity", "#Amount"],
        [_row(request, share_of(line, entry)) for entry in page.entries],
        "No entry is behind this line.",
        note="A request is on one line for each unit that it used, so its whole amount may be more."
        if line.unit
        else "",
        links=links,
    )
    document = (
        url("invoices", found.number) if found.number else url("customers", found.customer_id, "drafts", found.period)
    )
    whole = url("requests", invoice_line=line.id, customer_id=found.customer_id, period=found.period)
    month = display.month(month_bounds(found.period, request.zone)[0], request.zone)
    return Page(
        line.description,
        [Stats(stats), table],
        f"{request.name_of('customer_id', found.customer_id)} · {month}",
        [Link("These requests in full", whole)] if line.unit else [],
        Link(found.number or "Draft", document),
    )


def _row(request: PageRequest, share: Share) -> list[Cell]:
    entry = share.entry
    return [
        Cell(display.moment(entry.started_at_ms, request.zone), url("requests", entry.id)),
        Cell(entry.request_id, code=True) if entry.request_id else BLANK,
        Cell(display.label(entry.kind)),
        BLANK if share.quantity is None else number(share.quantity),
        Cell("Unpriced", tone="bad") if share.amount is None else request.exact(share.amount),
    ]


def _file_rows(request: PageRequest, found: FoundLine) -> Iterator[list[writer.Cell]]:
    for page in entry_pages(request.ledger.db, found.filters, _FILE_PAGE_SIZE):
        for entry in page:
            share, at_ms = share_of(found.line, entry), entry.started_at_ms
            local = display.local_time(at_ms, request.zone)
            yield [entry.id, entry.request_id, entry.kind, format_time(at_ms), local, share.quantity, share.amount]
