"""What is owed, as the pages of invoices and customers show it."""

from collections.abc import Sequence

from msgspec.structs import replace

from metering.accounts import Customer
from metering.billing.documents import Invoice
from metering.billing.receivables import receivables_of
from metering.core.times import now_ms
from metering.dashboard import display
from metering.dashboard.blocks import Block, Cell, Field, Form, Link, Notice, Stat, Stats
from metering.dashboard.page_request import BLANK, PageRequest, url
from metering.dashboard.payment_blocks import allocation_table, payment_form, payment_table
from metering.receivables.aging import Aging, aging_of
from metering.receivables.allocation import Ref
from metering.receivables.store import account_of, write_off_reasons
from metering.receivables.suspension import in_force, nanos_to_resume, read_suspensions
from metering.receivables.views import Receivable

STATUS_HEADINGS = ["Status", "#Amount due"]
_STATUSES = {
    "open": Cell("Open", exact="open", tone="info"),
    "overdue": Cell("Overdue", exact="overdue", tone="bad"),
    "paid": Cell("Paid", exact="paid", tone="good"),
    "written_off": Cell("Written off", exact="written_off", tone="warn"),
    "untracked": Cell("Untracked", exact="untracked", tone="quiet"),
}
_UNTRACKED = "Payments of this invoice are not tracked here."


def status_cells(request: PageRequest, receivable: Receivable | None) -> list[Cell]:
    """Under `STATUS_HEADINGS`. Nothing is ever due on a document that gives money back."""
    if receivable is None or receivable.total_nanos < 0:
        return [BLANK, BLANK]
    status, days = _STATUSES[receivable.status(request.ledger)], receivable.days_overdue(request.ledger)
    due = BLANK if receivable.due_nanos is None else request.amount(receivable.due_nanos)
    return [replace(status, note=display.counted(days, "day")) if days else status, due]


def invoice_standing(request: PageRequest, invoice: Invoice) -> list[Block | None]:
    """For the top of an issued document's page."""
    with request.ledger.db.read() as connection:
        it = receivables_of(connection, [invoice.number]).get(invoice.number)
        reasons = write_off_reasons(connection, invoice.customer_id, invoice.number)
    if it is None or it.total_nanos <= 0:
        return []
    if it.due_nanos is None or it.written_off_nanos is None:
        why = " It went to Stripe, or was issued before payments were recorded. A payment that names it changes that."
        return [Notice(_UNTRACKED + why * (request.principal.customer_id is None))]
    days, status = it.days_overdue(request.ledger), it.status(request.ledger)
    when = f"{display.counted(days, 'day')} overdue" if days else f"By {display.day(it.due_at_ms, request.zone)}"
    paid_nanos = it.total_nanos - it.due_nanos - it.written_off_nanos
    stats = [
        Stat("Amount due", request.money(it.due_nanos), when if it.due_nanos else _STATUSES[status].text),
        Stat("Paid", request.money(paid_nanos), "By payments and credit notes"),
    ]
    if it.written_off_nanos:
        reason = "; ".join(reasons) if request.principal.customer_id is None else ""
        stats.append(Stat("Written off", request.money(it.written_off_nanos), reason))
    own = request.principal.customer_id
    return [suspension_notice(request, request.customers[own]) if own else None, Stats(stats)]


def invoice_payments(request: PageRequest, invoice: Invoice) -> list[Block | None]:
    """What paid an issued document, or what it paid, and the forms that change that."""
    with request.ledger.db.read() as connection:
        account = account_of(connection, invoice.customer_id)
    own, debt = Ref("document", invoice.number), account.invoice(invoice.number)
    if invoice.total_nanos < 0 and invoice.number in account.documents:
        return [allocation_table(request, account, own, "What it paid")]
    if invoice.total_nanos <= 0:
        return []
    blocks: list[Block | None] = []
    if debt and debt.paid_nanos:
        blocks.append(allocation_table(request, account, own, "Paid by"))
    if debt is None or debt.standing != "paid":
        blocks.append(payment_form(request, debt.due_nanos or debt.written_off_nanos if debt else None))
    if debt and debt.due_nanos:
        reason = Field("reason", "Why", hint="The customer does not see it.", required=True)
        note = f"Gives up the {request.money(debt.due_nanos)} that is still due, as bad debt."
        blocks.append(Form("Write off", [reason], {"write_off": "Write it off"}, note, is_final=True))
    return blocks


def customer_receivables(request: PageRequest, customer: Customer) -> list[Block | None]:
    """For a customer's page."""
    with request.ledger.db.read() as connection:
        aging = aging_of(connection, now_ms(), request.zone, [customer.id]).get(customer.id)
    title = "Your payments" if request.principal.customer_id else "Payments"
    return [
        owed_stats(request, [aging], customer.id) if aging else None,
        replace(payment_table(request, title, customer.id), most_rows=10),
        payment_form(request, may_refund=True),
    ]


def owed_stats(request: PageRequest, agings: Sequence[Aging], customer_id: str | None) -> Stats:
    late = sum(sum(each.late_nanos) for each in agings)
    due = late + sum(each.current_nanos for each in agings)
    unapplied = sum(max(each.unapplied_nanos, 0) for each in agings)
    stats = [
        Stat("Unpaid invoices", request.money(due), "With tax", url("receivables", customer_id=customer_id)),
        Stat(
            "Overdue",
            request.money(late),
            "Past the due date",
            url("receivables", customer_id=customer_id, status="overdue"),
        ),
        Stat("Unapplied", request.money(unapplied), "Paid ahead, for the next invoice"),
    ]
    if short := sum(max(-each.unapplied_nanos, 0) for each in agings):
        stats.append(Stat("Also due", request.money(short), "Refunded from a payment that was reversed"))
    return Stats(stats)


def suspension_notice(request: PageRequest, customer: Customer, *, has_link: bool = True) -> Notice | None:
    """Why requests are refused and what to pay, or from when they will be if something is late already."""
    whose = "Your" if request.principal.customer_id else "This customer's"
    with request.ledger.db.read() as connection:
        if (suspension := read_suspensions(connection, request.zone, customer.id).get(customer.id)) is None:
            return None
        account = account_of(connection, customer.id)
    if suspension.code == "customer_suspended":
        way_out = (
            "Ask us to restore it." if request.principal.customer_id else "Lift that under “Edit details and limits”."
        )
        return Notice(f"{whose} requests are refused, since the account is suspended. {way_out}", "bad")
    link = Link("See what is due", url("receivables", customer_id=customer.id)) if has_link else None
    if in_force(suspension):
        owed = request.money(nanos_to_resume(account, customer.suspend_after_days or 0, request.zone))
        text = f"{whose} requests are refused until a payment of {owed} is recorded. {suspension.cause}"
        return Notice(text, "bad", link)
    if (oldest := account.oldest_due()) and account.debts[oldest].due_at_ms <= now_ms():
        day = display.day(suspension.from_ms, request.zone)
        return Notice(f"{suspension.cause} {whose} requests are refused from {day}, unless it is paid.", "warn", link)
    return None


def suspension_terms(customer: Customer) -> str | None:
    if (days := customer.suspend_after_days) is None:
        return None
    return f"While an invoice is {display.counted(days, 'day')} overdue" if days else "While an invoice is due"


def suspension_fields(customer: Customer) -> list[Field]:
    days = "" if customer.suspend_after_days is None else str(customer.suspend_after_days)
    hint = "Requests are refused while an invoice is this many days overdue. Empty means never."
    return [
        Field("suspend_after_days", "Suspend after days", days, "decimal", hint=hint),
        Field("suspended", "Suspended", "true" * customer.suspended, "check", hint="All its requests are refused."),
    ]
