"""A customer's balance and its lots of credit, and the forms that add, sell and void them."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from metering.billing.documents import Invoice
from metering.core.errors import Invalid
from metering.core.times import to_datetime
from metering.credits.balances import Balance, roll_forward
from metering.credits.credits import Credit, find_credit, list_credits
from metering.credits.history import read_standing
from metering.credits.lots import NEVER_MS
from metering.credits.standing import Standing
from metering.credits.views import LotStatus, lot_of, status_of
from metering.dashboard import display
from metering.dashboard.blocks import Block, Cell, Facts, Field, Form, Row, Rows, Stat, Table
from metering.dashboard.figures import amount_cell
from metering.dashboard.form_data import FormData
from metering.dashboard.page_request import BLANK, PageRequest, idempotency_key, url
from metering.dashboard.routing import Done
from metering.ledger.rollups.figures import Figures
from metering.operations.credit_invoices import NewCreditInvoice, create_credit_invoice
from metering.operations.credits import NewCredit, add_credit, void_credit
from metering.reports.filters import Filters
from metering.reports.usage import usage_report

_STATUSES: dict[LotStatus, Cell] = {
    "active": Cell("Active", exact="active", tone="good"),
    "awaiting_payment": Cell("Awaiting payment", exact="awaiting_payment", tone="warn"),
    "used_up": Cell("Used up", exact="used_up", tone="quiet"),
    "expired": Cell("Expired", exact="expired", tone="quiet"),
    "voided": Cell("Voided", exact="voided", tone="quiet"),
    "cancelled": Cell("Cancelled", exact="cancelled", tone="quiet"),
    "written_off": Cell("Written off", exact="written_off", tone="bad"),
}
_EXPIRY = Field("expires_at", "Expires on", kind="date", hint="As that day begins. Empty means never.")


def awaiting_stats(request: PageRequest, balance: Balance) -> Iterator[Stat]:
    if nanos := balance.awaiting_payment_nanos:
        yield Stat("Credit awaiting payment", request.money(nanos), "Usable once its invoice is paid")


def credit_blocks(request: PageRequest, customer_id: str) -> list[Block | None]:
    """The table of lots and refunds, newest first, and then their forms."""
    with request.ledger.db.read() as connection:
        credits, standing = list_credits(connection, customer_id)[::-1], read_standing(connection, customer_id)

    def make(shown: Sequence[Credit]) -> list[Row]:
        return [
            [
                request.day(each.booked_at_ms),
                Cell(
                    "Credit note" if each.invoice and each.kind == "refund" else display.label(each.kind),
                    each.invoice and url("invoices", each.invoice),
                    note=each.invoice or "",
                ),
                Cell(each.reason or ""),
                _expiry(request, each, standing),
                _status(each, standing),
                request.amount(each.amount_nanos),
                _remaining(request, each, standing),
            ]
            for each in shown
        ]

    headings = ["Booked", "Kind", "Reason", "Expires", "Status", "#Amount", "#Remaining"]
    note = "Grants are used before purchases, and first the one that expires first." if len(credits) > 1 else ""
    rows = Rows(credits, Credit.searched_text, make)
    table = Table("credit", "Credit", headings, rows, "No credit yet.", note=note, most_rows=10)
    return [table, _credit_form(request), _sale_form(request), _void_form(request, credits, standing)]


def lot_facts(request: PageRequest, document: Invoice) -> Facts | None:
    """How the lot stands that a credit invoice sold, or that a credit note lowered."""
    if document.credit_id is None:
        return None
    with request.ledger.db.read() as connection:
        lot = find_credit(connection, document.customer_id, document.credit_id, from_invoice=False)
        standing = read_standing(connection, document.customer_id)
    assert lot
    rows: dict[str, Cell | str | None] = {
        "Status": _status(lot, standing),
        "Remaining": f"{_remaining(request, lot, standing).text} of {request.money(lot.amount_nanos)}",
        "Usable": "While its invoice is paid in full" if lot.credit_on == "payment" else "From the invoice's issue",
        "Expires": _expiry(request, lot, standing),
        "Account": request.customer(document.customer_id),
    }
    return Facts("The credit that was sold", rows)


def balance_facts(request: PageRequest, balance: Balance) -> Facts | None:
    """How the figure that is available comes about. None for a customer that pays in arrears and never had credit."""
    has_had_credit = any(month.bought_nanos or month.granted_nanos for month in balance.months)
    if not (has_had_credit or request.customers[balance.customer_id].prepaid):
        return None
    always = {"Credit added, less refunds": balance.credited_nanos, "Spent and not billed": -balance.spent_nanos}
    others = {
        "Expired": -balance.expired_nanos,
        "Allowance used, and other terms not yet booked": -balance.draft_terms_nanos,
        "Allowance left": balance.allowance_nanos,
        "Held for requests under way": -balance.held_nanos,
    }
    steps = always | {name: nanos for name, nanos in others.items() if nanos}
    steps |= {"Available": balance.available_nanos, "Refundable": balance.refundable_nanos}
    return Facts("Balance", {name: request.money(nanos) for name, nanos in steps.items()})


def roll_forward_table(request: PageRequest, customer_id: str, *, has_plans: bool) -> Table:
    report = usage_report(request.ledger, Filters(customer_id=customer_id), bucket="month")
    entered, rolls = {row.bucket_ms: row.figures for row in report.rows}, roll_forward(request.ledger, customer_id)
    has_expired, rows = any(roll.month.expired_nanos for roll in rolls), []
    for roll in reversed(rolls):
        month, figures = roll.month, entered.get(roll.month.start_ms, Figures())
        # A plan's fee is among the month's entries but not in the balance, so their list would not add up to this.
        is_whole = figures.amount_nanos == month.used_nanos
        href = url("requests", customer_id=customer_id, period=roll.period) if is_whole else None
        before = roll.opening_nanos, month.bought_nanos, month.granted_nanos, month.refunded_nanos
        after = month.billed_nanos, *[month.expired_nanos] * has_expired, roll.closing_nanos
        rows.append(
            [
                Cell(display.month(month.start_ms, request.zone), exact=roll.period),
                *map(request.amount, before),
                amount_cell(request, replace(figures, amount_nanos=month.used_nanos), href),
                *map(request.amount, after),
            ]
        )
    headings = ["Month", "#Opening", "#Bought", "#Granted", "#Refunded", "#Used", "#Invoiced"]
    headings += [*["#Expired"] * has_expired, "#Closing"]
    note = f"Refunds{', expiry' * has_expired} and usage lower the balance, and the rest raises it. "
    note += "Below zero, it is usage not yet invoiced."
    note += " A plan's fee is left out, and its other terms count once their month is closed." * has_plans
    return Table("balance", "Balance by month", headings, rows, note=note, most_rows=12)


def book_credit(request: PageRequest, form: FormData, id: str) -> Done:
    added = request.run(add_credit, id, form.read(NewCredit)).result
    return Done(f"Booked a {added.kind} of {request.money(added.amount)}.")


def sell_credit(request: PageRequest, form: FormData, id: str) -> Done:
    sold = request.run(create_credit_invoice, id, form.read(NewCreditInvoice)).result
    return Done(f"Issued {sold.number}.", url("invoices", sold.number or ""))


def void_grant(request: PageRequest, form: FormData, id: str) -> Done:
    if not (credit_id := form.text("credit_id")):
        raise Invalid("credit_id is not chosen.")
    return Done(
        f"Voided what was left of the grant of {request.money(request.run(void_credit, id, credit_id).result.amount)}."
    )


def _expiry(request: PageRequest, credit: Credit, standing: Standing) -> Cell:
    """With the time, since a date alone could mean the day's start or its end."""
    if credit.kind == "refund":
        return BLANK
    if (at_ms := standing.lots_by_id[credit.id].ends_at_ms) == NEVER_MS:
        return Cell("Never", exact=None)
    return replace(request.day(at_ms), note=f"at {to_datetime(at_ms, request.zone):%H:%M}")


def _remaining(request: PageRequest, credit: Credit, standing: Standing) -> Cell:
    lot = lot_of(credit, standing)
    return request.amount(standing.left_of(lot.id)) if lot else BLANK


def _status(credit: Credit, standing: Standing) -> Cell:
    lot = lot_of(credit, standing)
    return _STATUSES[status_of(lot, standing)] if lot else BLANK


def _amount_field(request: PageRequest) -> Field:
    return Field("amount", "Amount", kind="decimal", hint=f"In {request.currency}, before tax.", required=True)


def _credit_form(request: PageRequest) -> Form:
    kinds = {
        "purchase": "Purchase: the customer has paid",
        "grant": "Grant: free credit",
        "refund": "Refund: you pay credit back",
    }
    fields = [
        idempotency_key(),
        Field("kind", "Kind", choices=kinds),
        _amount_field(request),
        Field("reason", "Reason", hint="The customer sees it."),
        Field("booked_at", "Booked on", kind="date", hint="Empty means now."),
        _EXPIRY,
    ]
    return Form("Add or refund credit", fields, {"credit": "Book credit"})


def _sale_form(request: PageRequest) -> Form:
    fields = [
        idempotency_key(),
        _amount_field(request),
        Field("credit_on", "Usable", choices={"payment": "Once the invoice is paid", "issue": "At once"}),
        Field("reason", "Description", hint="It is printed on the invoice."),
        _EXPIRY,
    ]
    note = "For a commitment, such as a year's. The invoice is issued at once, with the customer's tax."
    return Form("Sell credit by invoice", fields, {"sell": "Issue invoice"}, note, is_final=True)


def _void_form(request: PageRequest, credits: Sequence[Credit], standing: Standing) -> Form | None:
    def name(grant: Credit) -> str:
        left = f"{request.money(standing.remaining[grant.id])} left of {request.money(grant.amount_nanos)}"
        return ", ".join(filter(None, (left, display.day(grant.booked_at_ms, request.zone), grant.reason)))

    grants = (each for each in credits if each.kind == "grant")
    choices = {
        each.id: name(each)
        for each in grants
        if (lot := lot_of(each, standing)) and status_of(lot, standing) == "active"
    }
    field = Field("credit_id", "Grant", choices={"": "Choose one", **choices}, required=True)
    note = "What is left of it expires now."
    return Form("Void a grant", [field], {"void": "Void it"}, note, is_final=True) if choices else None
