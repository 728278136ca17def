"""The month end: review, close and issue."""

from collections.abc import Iterator

from msgspec.structs import replace

from metering.billing.periods import Period, get_period, list_periods
from metering.billing.review import Review, month_totals, review, unpriced_of
from metering.core.times import format_time, month_bounds, now_ms
from metering.dashboard import display, remedies
from metering.dashboard.archive_blocks import archive_notice
from metering.dashboard.blocks import Block, Cell, Facts, Field, Form, Link, Page, Stat, Stats, Steps, Table
from metering.dashboard.figures import amount_cell, amount_stat, cost_cell, cost_stat, margin_cell, margin_stat
from metering.dashboard.form_data import FormData
from metering.dashboard.mail_blocks import month_mail
from metering.dashboard.page_request import BLANK, PageRequest, Parameter, number, url
from metering.dashboard.pages.invoices import draft_table, invoice_table, omission_items
from metering.dashboard.pages.prices import rerate_month, run_rerate
from metering.dashboard.routing import Done, screen
from metering.ledger.rollups.figures import ESTIMATED_SOURCES, Figures
from metering.operations.deferred import abandon_deferred, poll_deferred
from metering.operations.periods import PeriodClose, close_period, issue_invoices
from metering.operations.prices import RerateRequest
from metering.operations.recovery import drop_set_aside, retry_set_aside

_DRAFTS_SHOWN = 25
"""Each takes several queries."""


@screen("/periods", "unbound")
def periods(request: PageRequest) -> Page:
    with request.ledger.db.read() as connection:
        found = list_periods(connection, request.zone)
    totals, rows = month_totals(request.ledger, [each.month for each in found]), []
    for each in reversed(found):
        figures, href = totals[each.month], url("requests", period=each.month)
        name = Cell(display.month(each.start_ms, request.zone), url("periods", each.month), each.month)
        amounts = (cell(request, figures, href) for cell in (cost_cell, margin_cell, amount_cell))
        rows.append([name, _status(each), request.day(each.closed_at_ms), number(figures.requests, href), *amounts])
    table = Table("periods", "Months", ["Month", "Status", "Closed", "#Requests", "#Cost", "#Margin", "#Revenue"], rows)
    return Page("Month end", [table], "Review, reconcile, close, invoice and hand over")


@screen("/periods/{month}", "unbound")
def period(request: PageRequest, month: str) -> Page:
    found = review(request.ledger, month)
    it, total, requests = found.period, found.total, url("requests", period=month)
    is_invoiced = it.status == "invoiced"
    steps = [("Ended", it.end_ms <= now_ms()), ("Ready", not found.blockers)]
    stats = [
        amount_stat(request, "Revenue", total, "Before credit and tax", requests),
        cost_stat(request, total, requests),
        margin_stat(request, total, requests),
        Stat("Requests", display.count(total.requests), f"{total.unpriced_requests:,} unpriced", requests),
    ]
    blocks = [
        Steps([*steps, ("Closed", it.is_closed), ("Invoiced", is_invoiced)]),
        archive_notice(request, it),
        Stats(stats),
        *remedies.blocks(request, found),
        omission_items(request, "What the documents will lack", found.omissions),
        *_next_step(found),
        month_mail(request, month),
        _revenue(request, found),
        _outcomes(found),
        None if is_invoiced else replace(draft_table(request, month), most_rows=_DRAFTS_SHOWN),
        invoice_table(request, "Invoices and credit notes", period=month) if is_invoiced else None,
        _seal(request, it) if it.closed_at_ms else None,
    ]
    links = [Link("Reconcile", url("periods", month, "reconcile")), Link("Export", url("exports", month))]
    if is_invoiced:
        links.append(Link("Mail", url("periods", month, "mail")))
        links.append(Link("Stripe", url("periods", month, "stripe")))
    parent = Link("Month end", url("periods"))
    return Page(display.month(it.start_ms, request.zone), blocks, "", links, parent, _status(it))


@period.action("rerate")
def price_again(request: PageRequest, _: FormData, month: str) -> Done:
    return Done(f"Corrected {rerate_month(request, month)}")


@period.action("rerate-unpriced")
def price_unpriced(request: PageRequest, _: FormData, month: str) -> Done:
    with request.ledger.db.read() as connection:
        it = get_period(connection, month, request.zone)
        since_ms = unpriced_of(request.ledger, connection, it).since_ms
    if since_ms is None:
        return Done("No request is unpriced any more.")
    body = RerateRequest(format_time(since_ms), format_time(it.end_ms), flag="unpriced")
    return Done(f"Corrected {run_rerate(request, body)}")


@period.action("poll")
def poll(request: PageRequest, form: FormData, month: str) -> Done:
    work = request.run(poll_deferred, form.text("work")).result
    return Done(f"The upstream is being asked about {work.id}. Reload this page in a moment.")


@period.action("abandon")
def abandon(request: PageRequest, form: FormData, month: str) -> Done:
    outcome = request.run(abandon_deferred, form.text("work"))
    return Done(" ".join([f"Gave up {outcome.result.id}.", *outcome.notes]))


@period.action("retry")
def retry(request: PageRequest, form: FormData, month: str) -> Done:
    return Done(f"Entered record {request.run(retry_set_aside, form.text('record')).result.id}.")


@period.action("drop")
def drop(request: PageRequest, form: FormData, month: str) -> Done:
    return Done(f"Dropped record {request.run(drop_set_aside, form.text('record')).result.id}.")


@period.action("close")
def close(request: PageRequest, form: FormData, month: str) -> Done:
    request.run(close_period, month, form.read(PeriodClose))
    return Done(f"{display.month(month_bounds(month, request.zone)[0], request.zone)} is closed.")


@period.action("issue")
def issue(request: PageRequest, _: FormData, month: str) -> Done:
    issued = request.run(issue_invoices, month).result
    return Done(f"The month has {display.counted(len(issued.data), 'invoice')}.")


def _status(period: Period) -> Cell:
    if period.is_closed:
        return Cell(display.label(period.status), tone="good" if period.status == "invoiced" else "warn")
    return Cell("To close", tone="warn") if period.end_ms <= now_ms() else Cell("Open", tone="info")


def _next_step(found: Review) -> Iterator[Block]:
    it, codes = found.period, {blocker.code for blocker in found.blockers}
    if not it.is_closed and "not_ended" not in codes:
        force = Field(
            "force",
            "Close in spite of what blocks it",
            kind="check",
            hint="Later charges fall in the next month.",
            required=True,
        )
        note = (
            "This month and every earlier one then never change. Late usage and corrections fall in the next open one."
        )
        yield Form("Close the month", [force] if codes else [], {"close": "Close the month"}, note, bool(codes), True)
    if it.is_closed and it.status != "invoiced":
        note = "Each draft below gets its number, and its seller, buyer, tax and credit are frozen."
        yield Form("Issue the invoices", [], {"issue": "Issue invoices"}, note, folded=False, is_final=True)


def _revenue(request: PageRequest, found: Review) -> Table:
    parts: list[tuple[str, Figures, dict[str, Parameter]]] = [
        ("Counts from the provider", found.provider, {"usage_source": "provider"}),
        ("Counts estimated here", found.estimated, {"usage_source": list(ESTIMATED_SOURCES)}),
        ("Imported usage", found.imported, {"usage_source": "imported"}),
        ("Adjustments", found.adjustments, {"kind": "adjustment"}),
        ("Credit notes", found.credit_notes, {"kind": "credit_note"}),
    ]
    rows = [
        [Cell(name, href := url("requests", period=found.period.month, **query)), amount_cell(request, figures, href)]
        for name, figures, query in parts
    ]
    total = [Cell("Total"), amount_cell(request, found.total, None)]
    return Table("revenue", "Revenue by source", ["Source", "#Amount"], rows, totals=[total], span="half")


def _outcomes(found: Review) -> Table:
    month, total = found.period.month, found.total.requests
    rows = [
        [
            Cell(display.label(name), href := url("requests", period=month, outcome=name)),
            Cell(display.percent(count, total)),
            number(count, href),
        ]
        for name, count in sorted(found.requests_by_outcome.items(), key=lambda item: -item[1])
    ]
    headings, totals = ["Outcome", "#Share", "#Requests"], [[Cell("Total"), BLANK, number(total)]]
    return Table("outcomes", "Requests by outcome", headings, rows, "No requests.", totals, span="half")


def _seal(request: PageRequest, period: Period) -> Facts:
    return Facts(
        "The close",
        {
            "Closed": display.moment(period.closed_at_ms or 0, request.zone),
            "Entries": None if period.entries is None else display.count(period.entries),
            "SHA-256 of the entries": Cell(period.digest, code=True) if period.digest else None,
            "Forced in spite of": "\n".join(period.overridden),
        },
    )
