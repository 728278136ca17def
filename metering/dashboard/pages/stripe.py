"""A month's invoices and credit notes, where each stands with Stripe, and the push."""

from collections.abc import Sequence

from metering.core.errors import Conflict
from metering.core.times import month_bounds
from metering.dashboard import display
from metering.dashboard.blocks import Block, Cell, Field, Form, Link, Notice, Page, Row, Rows, Stat, Stats, Table
from metering.dashboard.form_data import FormData
from metering.dashboard.page_request import BLANK, PageRequest, url
from metering.dashboard.routing import Done, screen
from metering.integrations.stripe.plan import Pushed, plan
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
    planned = sorted(plan(request.ledger, mode, month), key=lambda each: list(_STATES).index(_state(each)))
    title = display.month(month_bounds(month, request.zone)[0], request.zone)
    blocks: list[Block] = [Notice(text, "warn") for text in missing]
    if not planned:
        blocks.append(Notice(f"{title} has no invoices yet. Close the month and issue them first."))
    else:
        blocks.append(_stats(request, planned))
        if not missing and any(each.result == "would send" for each in planned):
            blocks += [_push_form(mode), _link_form(request)]
        rows = Rows(planned, lambda each: each.text, lambda shown: [_row(request, each) for each in shown])
        headings = ["Document", "Customer", "Status", "Detail", "#Total"]
        note = f"This is the state in {mode} mode. What happens to a document in Stripe afterwards is not shown."
        blocks.append(Table("documents", "Invoices and credit notes", headings, rows, note=note))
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


def _state(pushed: Pushed) -> str:
    return "failed" if pushed.problem else pushed.result


def _stats(request: PageRequest, planned: Sequence[Pushed]) -> Stats:
    stats = []
    for state in ("already sent", "would send", "failed"):
        totals = [each.document.total_nanos for each in planned if _state(each) == state]
        stats.append(Stat(_STATES[state].text, display.count(len(totals)), f"{request.money(sum(totals))} with tax"))
    return Stats(stats)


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
        _STATES[_state(pushed)],
        detail,
        request.amount(document.total_nanos),
    ]
