"""Customers, with their balance and credit."""

from metering.accounts.customers import Customer, get_customer
from metering.credits.balances import balance_of, roll_forward
from metering.credits.credits import list_credits
from metering.dashboard import display
from metering.dashboard.blocks import Cell, Facts, Field, Form, Link, Page, Stat, Stats, Table
from metering.dashboard.form_data import FormData
from metering.dashboard.page_request import BLANK, PageRequest, idempotency_key, number, url
from metering.dashboard.pages.budgets import budget_table
from metering.dashboard.pages.invoices import invoice_table
from metering.dashboard.pages.keys import key_table
from metering.dashboard.routing import Done, screen
from metering.ledger.rollups.figures import Figures
from metering.operations.credits import NewCredit, add_credit
from metering.operations.customers import create_customer, update_customer
from metering.operations.entries import NewAdjustment, create_adjustment


@screen("/customers", "token")
def customers(request: PageRequest) -> Page:
    month, costs = request.this_month, request.principal.sees_costs
    spent = request.this_month_by("customer_id")
    prepaid = [id for id, customer in request.customers.items() if customer.prepaid]
    with request.ledger.db.read() as connection:
        credit = {id: balance_of(connection, id) for id in prepaid}
    rows = []
    for id, name in request.customer_choices.items():
        figures, href = spent.get(id, Figures()), url("requests", customer_id=id, period=month)
        rows.append(
            [
                Cell(name, url("customers", id)),
                Cell(id, code=True),
                Cell("Prepaid", tone="info") if id in credit else Cell("In arrears", tone="quiet"),
                request.amount(credit[id].available_nanos) if id in credit else BLANK,
                number(figures.requests, href),
                *([request.amount(figures.margin_nanos, href)] if costs else []),
                request.amount(figures.amount_nanos, href),
            ]
        )
    headings = ["Customer", "Id", "Billing", "#Credit left", "#Requests"]
    headings += ["#Margin", "#Revenue"] if costs else ["#Spending"]
    fields = [Field("id", "Id", hint="Short, and never changed.", required=True), *_fields(Customer(id=""))]
    new = Form("New customer", fields, {"create": "Create customer"})
    return Page("Customers", [new, Table("customers", "This month", headings, rows)])


@screen("/customers/{id}", "token")
def customer(request: PageRequest, id: str) -> Page:
    request.principal.narrow(id)
    with request.ledger.db.read() as connection:
        found = get_customer(connection, id)
        balance, credits = balance_of(connection, id), list_credits(connection, id)
    figures = request.this_month_by("customer_id").get(id, Figures())
    requests = url("requests", customer_id=id, period=request.this_month)
    stats = [
        Stat("This month", request.money(figures.amount_nanos), display.counted(figures.requests, "request"), requests),
        request.balance(id, balance.available_nanos),
        Stat("Credited", request.money(balance.credited_nanos), "Bought and granted, less refunds"),
        Stat("Held", request.money(balance.held_nanos), "For requests under way"),
    ]
    details = {
        "Address": found.address,
        "Email": found.email,
        "Tax id": found.tax_id,
        "Tax": " · ".join(filter(None, (f"{found.tax_percent}%", found.tax_note))),
        "Payment due": f"In {display.counted(found.payment_days, 'day')}",
    }
    credit_rows = [
        [
            request.day(each.booked_at_ms),
            Cell(display.label(each.kind)),
            Cell(each.reason or ""),
            request.amount(each.amount_nanos),
        ]
        for each in reversed(credits)
    ]
    blocks = [
        Stats(stats),
        Facts("Details", details, span="half"),
        Table("credit", "Credit", ["Booked", "Kind", "Reason", "#Amount"], credit_rows, "No credit yet.", span="half"),
        Form("Edit details", _fields(found), {"update": "Save"}),
        _credit_form(request),
        _adjustment_form(request),
        _months(request, id),
        invoice_table(request, "Invoices", customer_id=id),
        key_table(request, "Keys", id),
        budget_table(request, "Budgets", customer_id=id),
    ]
    links = [
        Link("Usage", url(customer_id=id)),
        Link("Draft invoice", url("customers", id, "drafts", request.this_month)),
    ]
    badge = Cell("Prepaid", tone="info") if found.prepaid else None
    return Page(found.name, blocks, found.id, links, Link("Customers", url("customers")), badge)


customers.runs("create", create_customer, "Created {name}.", "customers/{id}")
customer.runs("update", update_customer, "Saved. Invoices that are issued already stay as they are.")


@customer.action("credit")
def credit(request: PageRequest, form: FormData, id: str) -> Done:
    added = request.run(add_credit, id, form.read(NewCredit)).result
    return Done(f"Booked a {added.kind} of {request.money(added.amount)}.")


@customer.action("adjust")
def adjust(request: PageRequest, form: FormData, id: str) -> Done:
    entry = request.run(create_adjustment, form.read(NewAdjustment, customer_id=id)).result
    return Done(f"Booked an adjustment of {request.money(entry.amount or 0)} as entry {entry.id}.")


def _fields(customer: Customer) -> list[Field]:
    return [
        Field("name", "Name", customer.name),
        Field("email", "Email", customer.email or ""),
        Field("address", "Address", customer.address or "", "area"),
        Field("tax_id", "Tax id", customer.tax_id or ""),
        Field("tax_percent", "Tax percent", customer.tax_percent, "decimal", required=True),
        Field("tax_note", "Tax note", customer.tax_note or "", hint="Such as “Reverse charge”."),
        Field("payment_days", "Days to pay", str(customer.payment_days), "decimal", required=True),
        Field("prepaid", "Prepaid", "true" * customer.prepaid, "check", hint="Requests are refused without credit."),
    ]


def _credit_form(request: PageRequest) -> Form:
    fields = [
        idempotency_key(),
        Field("kind", "Kind", choices={kind: display.label(kind) for kind in ("purchase", "grant", "refund")}),
        Field("amount", "Amount", kind="decimal", hint=f"In {request.currency}, before tax.", required=True),
        Field("reason", "Reason"),
        Field("booked_at", "Booked on", kind="date", hint="Empty means now."),
    ]
    return Form("Add or refund credit", fields, {"credit": "Book credit"}, span="half")


def _adjustment_form(request: PageRequest) -> Form:
    fields = [
        idempotency_key(),
        Field("category", "Category", choices={name: display.label(name) for name in ("fee", "goodwill", "true_up")}),
        Field("amount", "Amount", hint=f"In {request.currency}. A negative one gives back.", required=True),
        Field("reason", "Reason", hint="It is printed on the invoice.", required=True),
        Field("booked_at", "Booked on", kind="date", hint="Empty means now."),
    ]
    return Form("Book a fee or goodwill", fields, {"adjust": "Book adjustment"}, span="half")


def _months(request: PageRequest, customer_id: str) -> Table:
    rows = []
    for roll in reversed(roll_forward(request.ledger, customer_id)):
        month, href = roll.month, url("requests", customer_id=customer_id, period=roll.period)
        added = roll.opening_nanos, month.bought_nanos, month.granted_nanos, -month.refunded_nanos
        rows.append(
            [
                Cell(display.month(month.start_ms, request.zone), href, roll.period),
                *map(request.amount, added),
                request.amount(-month.used_nanos, href),
                *map(request.amount, (month.billed_nanos, roll.closing_nanos)),
            ]
        )
    headings = ["Month", "#Opening", "#Bought", "#Granted", "#Refunded", "#Used", "#Invoiced", "#Closing"]
    return Table("balance", "Balance by month", headings, rows, most_rows=12)
