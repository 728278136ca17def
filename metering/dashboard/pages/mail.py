"""A month's invoices and credit notes, where each stands with the mail, and the sending."""

from collections.abc import Sequence

from metering.core.errors import Conflict
from metering.core.times import month_bounds
from metering.dashboard import display
from metering.dashboard.blocks import Block, Cell, Form, Link, Notice, Page, Row, Rows, Stat, Stats, Table
from metering.dashboard.form_data import FormData
from metering.dashboard.mail_blocks import STATES, detail_of, state_of
from metering.dashboard.page_request import BLANK, PageRequest, url
from metering.dashboard.pages.invoices import invoice
from metering.dashboard.routing import Done, screen
from metering.integrations.mail.setup import what_is_missing
from metering.integrations.mail.standing import Standing, month_standings
from metering.operations.mail import InvoiceSend, PeriodSend, ResultUnknown, send_invoice, send_period


@invoice.action("send")
def send_one(request: PageRequest, form: FormData, number: str) -> Done:
    try:
        return Done(f"Sent {number} to {request.run(send_invoice, number, form.read(InvoiceSend)).result.recipient}.")
    except ResultUnknown as unknown:
        # A refused form would come back with its id, under which nothing is sent again.
        request.warnings.append(unknown.message)
        return Done("")


@screen("/periods/{month}/mail", "unbound")
def mail(request: PageRequest, month: str) -> Page:
    title = display.month(month_bounds(month, request.zone)[0], request.zone)
    with request.ledger.db.read() as connection:
        standings = sorted(month_standings(connection, month), key=lambda each: list(STATES).index(state_of(each)))
    missing = what_is_missing(request.ledger.config)
    blocks: list[Block] = [Notice(missing, "warn")] if missing else []
    if not standings:
        blocks.append(Notice(f"{title} has no invoices yet. Close the month and issue them first."))
    else:
        blocks.append(_stats(request, standings))
        if not missing and any(state_of(each) in ("unsent", "failed", "unknown") for each in standings):
            note = "Sends those that failed or are not sent yet. It goes on if you leave, and this page shows how far."
            blocks.append(Form("Send the month's mail", [], {"send": "Send"}, note, folded=False, is_final=True))
        rows = Rows(standings, _text, lambda shown: [_row(request, each) for each in shown])
        note = "Sent means that the mail server accepted it. A later bounce goes to the sender's mailbox."
        headings = ["Document", "Customer", "Status", "Detail", "#Total"]
        blocks.append(Table("documents", "Invoices and credit notes", headings, rows, note=note))
    return Page("Mail", blocks, f"The documents of {title}", parent=Link(title, url("periods", month)))


@mail.action("send")
def send(request: PageRequest, form: FormData, month: str) -> Done:
    report = request.run(send_period, month, form.read(PeriodSend)).result
    sent = f"Sent {report.sent:,} of {report.sent + report.failed:,}."
    if report.failed:
        raise Conflict(f"{sent} The table says why the rest failed. Fix that, and send again.")
    return Done(sent if report.sent else "Nothing was sent.")


def _stats(request: PageRequest, standings: Sequence[Standing]) -> Stats:
    totals: dict[str, list[int]] = {"sent": [], "unsent": []}
    for each in standings:
        totals.setdefault(state_of(each), []).append(each.total_nanos)
    return Stats(
        [
            Stat(STATES[state].text, display.count(len(some)), f"{request.money(sum(some))} with tax")
            for state, some in totals.items()
        ]
    )


def _text(standing: Standing) -> str:
    names = standing.number, standing.customer_id, standing.customer_name, standing.email or ""
    return " ".join([*names, STATES[state_of(standing)].text])


def _row(request: PageRequest, standing: Standing) -> Row:
    state, last = state_of(standing), standing.attempts[-1] if standing.attempts else None
    detail = detail_of(last) if last else BLANK
    if state == "no address":
        detail = Cell(standing.address_problem or "")
    address = last.recipient if last else standing.recipient
    return [
        Cell(standing.number, url("invoices", standing.number)),
        Cell(standing.customer_name, url("customers", standing.customer_id), note=address or ""),
        STATES[state],
        detail,
        request.amount(standing.total_nanos),
    ]
