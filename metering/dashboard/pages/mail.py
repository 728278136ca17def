"""A month's invoices and credit notes, where each stands with the mail, and the sending."""

from collections.abc import Sequence
from functools import partial

from metering.core.errors import Conflict
from metering.core.search import matching
from metering.core.times import month_bounds
from metering.dashboard import display
from metering.dashboard.blocks import Block, Cell, Form, Link, Notice, Page, Row, Rows, Stats, Table
from metering.dashboard.document_states import DOCUMENTS_ON_A_PAGE
from metering.dashboard.form_data import FormData
from metering.dashboard.mail_blocks import STATES, detail_of, mail_states
from metering.dashboard.page_request import BLANK, PageRequest, url
from metering.dashboard.pages.invoices import invoice
from metering.dashboard.routing import Done, screen
from metering.integrations.mail.setup import what_is_missing
from metering.integrations.mail.standing import Standing, month_standings, standings_at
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
    states, missing = mail_states(request, month), what_is_missing(request.ledger.config)
    blocks: list[Block] = [Notice(missing, "warn")] if missing else []
    if not states:
        blocks.append(Notice(f"{title} has no invoices yet. Close the month and issue them first."))
    else:
        shown = dict.fromkeys(["sent", "unsent", *(state for state in STATES if state in states.counts)])
        blocks.append(Stats([states.stat(state, STATES[state].text) for state in shown]))
        if not missing and states.counts.keys() & {"unsent", "failed", "unknown"}:
            note = "Sends those that failed or are not sent yet. It goes on if you leave, and this page shows how far."
            blocks.append(Form("Send the month's mail", [], {"send": "Send"}, note, folded=False, is_final=True))
        rows = Rows(states, None, partial(_rows, request), partial(_find, request, month))
        note = "Sent means that the mail server accepted it. A later bounce goes to the sender's mailbox."
        headings = ["Document", "Customer", "Status", "Detail", "#Total"]
        blocks.append(
            Table("documents", "Invoices and credit notes", headings, rows, note=note, most_rows=DOCUMENTS_ON_A_PAGE)
        )
    return Page("Mail", blocks, f"The documents of {title}", parent=Link(title, url("periods", month)))


@mail.action("send")
def send(request: PageRequest, form: FormData, month: str) -> Done:
    report = request.run(send_period, month, form.read(PeriodSend)).result
    sent = f"Sent {report.sent:,} of {report.sent + report.failed:,}."
    if report.failed:
        raise Conflict(f"{sent} The table says why the rest failed. Fix that, and send again.")
    return Done(sent if report.sent else "Nothing was sent.")


def _find(request: PageRequest, month: str, words: Sequence[str]) -> list[int]:
    with request.ledger.db.read() as connection:
        found = matching(month_standings(connection, month), _text, " ".join(words), None)
    return [each.position for each in sorted(found, key=lambda each: list(STATES).index(each.state))]


def _rows(request: PageRequest, positions: Sequence[int]) -> list[Row]:
    with request.ledger.db.read() as connection:
        return [_row(request, each) for each in standings_at(connection, positions)]


def _text(standing: Standing) -> str:
    names = standing.number, standing.customer_id, standing.customer_name, standing.email or ""
    return " ".join([*names, STATES[standing.state].text])


def _row(request: PageRequest, standing: Standing) -> Row:
    state, last = standing.state, standing.attempts[-1] if standing.attempts else None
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
