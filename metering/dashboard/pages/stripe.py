"""A month's invoices and credit notes, where each stands with Stripe, and the push."""

from collections.abc import Sequence
from functools import partial

from metering.core.errors import Conflict
from metering.core.search import matching
from metering.core.times import month_bounds
from metering.dashboard import display
from metering.dashboard.blocks import Block, Cell, Field, Form, Link, Notice, Page, Row, Rows, Stats, Table
from metering.dashboard.document_states import DOCUMENTS_ON_A_PAGE, DocumentStates
from metering.dashboard.form_data import FormData
from metering.dashboard.page_request import BLANK, PageRequest, url
from metering.dashboard.routing import Done, screen
from metering.integrations.stripe.plan import Pushed, month_states, plan, planned_at
from metering.integrations.stripe.setup import Mode, mode_of_key, what_is_missing
from metering.operations.stripe import StripePush, link_customer, push_invoices

_BADGES = {"test": Cell("Test mode", tone="info"), "live": Cell("Live mode", tone="warn")}
_STATES = {
    "failed": Cell("Failed", tone="bad"),
    "would send": Cell("Not sent yet", tone="warn"),
    "already sent": Cell("Sent", tone="good"),
    "nothing to send": Cell("Nothing to send", tone="quiet"),
}


@screen("/periods/{month}/stripe", "unbound")
def stripe(request: PageRequest, month: str) -> Page:
    mode, missing = mode_of_key(), what_is_missing()
    title = display.month(month_bounds(month, request.zone)[0], request.zone)
    with request.ledger.db.read() as connection:
        documents = month_states(connection, mode, month)
    states = DocumentStates(request, documents, _STATES)
    blocks: list[Block] = [Notice(text, "warn") for text in missing]
    if not states:
        blocks.append(Notice(f"{title} has no invoices yet. Close the month and issue them first."))
    else:
        blocks.append(
            Stats([states.stat(each, _STATES[each].text) for each in ("already sent", "would send", "failed")])
        )
        if not missing and states.counts.keys() & {"would send", "failed"}:
            blocks += [_push_form(mode), _link_form(request)]
        rows = Rows(states, None, partial(_rows, request, mode), partial(_find, request, mode, month))
        headings = ["Document", "Customer", "Status", "Detail", "#Total"]
        note = f"This is the state in {mode} mode. What happens to a document in Stripe afterwards is not shown."
        blocks.append(
            Table("documents", "Invoices and credit notes", headings, rows, note=note, most_rows=DOCUMENTS_ON_A_PAGE)
        )
    badge = None if missing else _BADGES[mode]
    return Page("Stripe", blocks, f"Hand over {title}", parent=Link(title, url("periods", month)), badge=badge)


@stripe.action("push")
def push(request: PageRequest, form: FormData, month: str) -> Done:
    report = request.run(push_invoices, form.read(StripePush, period=month)).result
    sent = f"Sent {report.sent:,} of {report.sent + report.failed:,} in {report.mode} mode."
    if report.failed:
        raise Conflict(f"{sent} The table says why the rest failed. Fix that, and push again.")
    return Done(sent if report.sent else "All were sent already.")


stripe.runs("link", link_customer, "{customer_id} is now billed as {stripe_id} in {mode} mode.")


def _find(request: PageRequest, mode: Mode, month: str, words: Sequence[str]) -> list[int]:
    found = matching(plan(request.ledger, mode, month), lambda each: each.text, " ".join(words), None)
    return [each.document.position for each in sorted(found, key=lambda each: list(_STATES).index(each.state))]


def _rows(request: PageRequest, mode: Mode, positions: Sequence[int]) -> list[Row]:
    with request.ledger.db.read() as connection:
        return [_row(request, each) for each in planned_at(connection, mode, positions)]


def _push_form(mode: Mode) -> Form:
    note = "Sends those that failed or are not sent yet. A long push goes on if you leave, and this page shows how far."
    fields = [Field("mode", value=mode, kind="hidden")]
    return Form("Push to Stripe", fields, {"push": f"Push in {mode} mode"}, note, False, is_final=mode == "live")


def _link_form(request: PageRequest) -> Form:
    fields = [
        Field("customer_id", "Customer", choices={"": ""} | request.customer_choices, required=True),
        Field("stripe_id", "Id in Stripe", hint="Such as cus_123.", required=True),
    ]
    note = "Without a link, the push creates a new customer in Stripe."
    return Form("Link a customer that Stripe already has", fields, {"link": "Link"}, note)


def _row(request: PageRequest, pushed: Pushed) -> Row:
    document = pushed.document
    if pushed.stripe_id:
        detail = Cell(pushed.stripe_id, code=True)
    elif pushed.stays_here:
        detail = Cell("It is collected here, where a payment or a write-off is recorded.")
    elif pushed.result == "nothing to send":
        detail = Cell("It returned only prepaid credit.")
    else:
        detail = Cell(pushed.problem) if pushed.problem else BLANK
    return [
        Cell(document.number, url("invoices", document.number)),
        Cell(document.buyer.name, url("customers", document.customer_id)),
        _STATES[pushed.state],
        detail,
        request.amount(document.total_nanos),
    ]
