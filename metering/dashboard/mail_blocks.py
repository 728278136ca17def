"""What a document's page, a month's page and the overview show of mail."""

from collections.abc import Iterator, Sequence

from metering.billing.tables import invoices
from metering.core.times import month_bounds
from metering.dashboard import display
from metering.dashboard.blocks import Block, Cell, Form, Item, Link, Notice, Table
from metering.dashboard.document_states import DocumentStates
from metering.dashboard.page_request import BLANK, PageRequest, idempotency_key, url
from metering.dashboard.selection import Selection
from metering.dashboard.service_attention import MOST_OF_A_KIND
from metering.integrations.mail.attempts import Attempt
from metering.integrations.mail.setup import what_is_missing
from metering.integrations.mail.standing import Standing, month_states, recent_failures, standing_of
from metering.integrations.mail.tables import mail_attempts

# In the order in which they need someone.
STATES = {
    "failed": Cell("Failed", tone="bad"),
    "unknown": Cell("Unknown", tone="bad"),
    "no address": Cell("No address", tone="warn"),
    "unsent": Cell("Not sent yet", tone="warn"),
    "sending": Cell("Sending", tone="info"),
    "sent": Cell("Sent", tone="good"),
}


def mail_states(request: PageRequest, month: str) -> DocumentStates:
    with request.ledger.db.read() as connection:
        documents = month_states(connection, month)
    return DocumentStates(request, documents, STATES)


def document_mail(request: PageRequest, number: str) -> Iterator[Block]:
    with request.ledger.db.read() as connection:
        standing = standing_of(connection, number, request.principal.customer_id)
    if standing.attempts:
        rows = [_attempt_row(request, each) for each in reversed(standing.attempts)]
        yield Table("mail", "Mail", ["When", "To", "Detail", "Result"], rows)
    if not request.principal.is_admin or request.ledger.config.email is None or standing.status == "sending":
        return
    if missing := what_is_missing(request.ledger.config):
        yield Notice(missing, "warn")
    elif standing.address_problem:
        yield Notice(
            standing.address_problem, "warn", Link("Open the customer", url("customers", standing.customer_id))
        )
    else:
        note = f"It goes to {standing.recipient}, the customer's present address."
        button = {"send": "Send again" if standing.attempts else "Send"}
        yield Form("Send by mail", [idempotency_key()], button, note, standing.status != "failed", is_final=True)


def month_mail(request: PageRequest, month: str) -> Notice | None:
    tried = mail_attempts.select().join(invoices, invoices.c.number == mail_attempts.c.number)
    with request.ledger.db.read() as connection:
        if not (request.ledger.config.email or connection.execute(tried.filter_by(period=month).limit(1)).first()):
            return None
    counts = mail_states(request, month).counts
    if not (found := [state for state in STATES if state in counts]):
        return None
    text = " ".join(f"{STATES[state].text}: {counts[state]:,}." for state in found)
    return Notice(f"Mail · {text}", STATES[found[0]].tone, Link("Open the mail", url("periods", month, "mail")))


def mail_items(request: PageRequest, selection: Selection) -> Iterator[Item]:
    if not request.principal.is_among("unbound"):
        return
    by_month: dict[str, list[Standing]] = {}
    with request.ledger.db.read() as connection:
        for each in recent_failures(connection):
            if selection.among("customer_id", [each.customer_id]):
                by_month.setdefault(each.period, []).append(each)
    for month in sorted(by_month, reverse=True)[:MOST_OF_A_KIND]:
        yield _item(request, month, by_month[month])


def detail_of(attempt: Attempt) -> Cell:
    if attempt.problem:
        return Cell(attempt.problem, note=f"Message-ID {attempt.message_id}" * (attempt.status == "unknown"))
    return Cell(", ".join(attempt.attachments), note=" ".join(attempt.remarks))


def _attempt_row(request: PageRequest, attempt: Attempt) -> list[Cell]:
    when = Cell(display.moment(attempt.started_at_ms, request.zone))
    return [when, Cell(attempt.recipient) if attempt.recipient else BLANK, detail_of(attempt), STATES[attempt.status]]


def _item(request: PageRequest, month: str, failures: Sequence[Standing]) -> Item:
    latest = max(failures, key=lambda each: each.attempts[-1].started_at_ms)
    has_unknown = any(each.status == "unknown" for each in failures)
    name = display.month(month_bounds(month, request.zone)[0], request.zone)
    title = f"{display.counted(len(failures), 'document')} of {name} not {'known to be ' * has_unknown}mailed"
    return Item(title, f"{latest.number}: {latest.problem}", "bad", Link("See them", url("periods", month, "mail")))
