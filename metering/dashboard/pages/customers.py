"""Customers, with their balance and credit."""

from collections.abc import Sequence
from functools import partial

from metering.accounts.customers import Customer, get_customer
from metering.budgets.warnings import credit_warnings
from metering.core.errors import Invalid
from metering.core.times import bounds, now_ms
from metering.credits.balances import Balance, balance_of, balances_of, roll_forward
from metering.credits.credits import Credit, list_credits
from metering.dashboard import display
from metering.dashboard.blocks import Cell, Facts, Field, Form, Link, Notice, Page, Row, Rows, Stat, Stats, Table
from metering.dashboard.figures import amount_cell, amount_stat, balance_stat, margin_cell
from metering.dashboard.form_data import FORM_ID, FormData
from metering.dashboard.page_request import BLANK, PageRequest, idempotency_key, number, url
from metering.dashboard.pages.budgets import budget_table
from metering.dashboard.pages.invoices import invoice_table
from metering.dashboard.pages.keys import key_table
from metering.dashboard.payment_blocks import pay_customer
from metering.dashboard.receivable_blocks import (
    customer_receivables,
    suspension_fields,
    suspension_notice,
    suspension_terms,
)
from metering.dashboard.routing import Done, screen
from metering.dashboard.row_figures import figures_by
from metering.ledger.rollups.figures import Figures
from metering.operations.credits import NewCredit, add_credit
from metering.operations.customers import create_customer, update_customer
from metering.operations.entries import NewAdjustment, create_adjustment
from metering.receivables.suspension import in_force, read_suspensions
from metering.reports.filters import Filters
from metering.reports.usage import usage_report


@screen("/customers", "token")
def customers(request: PageRequest) -> Page:
    costs = request.principal.sees_costs
    found = [request.customers[id] for id in request.customer_choices]
    headings = ["Customer" if costs else "Account", "Id", "Billing", "#Credit left", "#Requests"]
    headings += ["#Margin", "#Revenue"] if costs else ["#Spending"]
    fields = [Field("id", "Id", hint="Short, and never changed.", required=True), *_fields(Customer(id=""))]
    new = Form("New customer", fields, {"create": "Create customer"})
    rows = Rows(found, Customer.searched_text, partial(_customer_rows, request))
    return Page("Customers" if costs else "Your account", [new, Table("customers", "This month", headings, rows)])


def _customer_rows(request: PageRequest, shown: Sequence[Customer]) -> list[Row]:
    spent = figures_by(request, "customer_id", [each.id for each in shown], bounds("month", now_ms(), request.zone))
    with request.ledger.db.read() as connection:
        credit = balances_of(connection, [each.id for each in shown if each.prepaid])
        suspensions = read_suspensions(connection, request.zone)
    rows: list[Row] = []
    for each in shown:
        figures, href = spent[each.id], url("requests", customer_id=each.id, period=request.this_month)
        rows.append(
            [
                Cell(
                    each.name, url("customers", each.id), note="Suspended" if in_force(suspensions.get(each.id)) else ""
                ),
                Cell(each.id, code=True),
                Cell("Prepaid", tone="info") if each.prepaid else Cell("By invoice", tone="quiet"),
                request.amount(credit[each.id].available_nanos) if each.prepaid else BLANK,
                number(figures.requests, href),
                *([margin_cell(request, figures, href)] if request.principal.sees_costs else []),
                amount_cell(request, figures, href),
            ]
        )
    return rows


@screen("/customers/{id}", "token")
def customer(request: PageRequest, id: str) -> Page:
    request.principal.narrow(id)
    is_own = request.principal.customer_id is not None
    with request.ledger.db.read() as connection:
        found = get_customer(connection, id)
        balance, credits = balance_of(connection, id), list_credits(connection, id)
    figures = figures_by(request, "customer_id", [id], bounds("month", now_ms(), request.zone))[id]
    requests = url("requests", customer_id=id, period=request.this_month)
    stats = [
        amount_stat(request, "This month", figures, display.counted(figures.requests, "request"), requests),
        balance_stat(request, id, balance.available_nanos),
        Stat("Credit added", request.money(balance.credited_nanos), "Bought and granted, less refunds"),
        Stat("Held", request.money(balance.held_nanos), "For requests under way"),
    ]
    details = {
        "Address": found.address,
        "Country": found.country,
        "Email": found.email,
        "Tax id": found.tax_id,
        "Tax": " · ".join(filter(None, (f"{found.tax_percent}%", found.tax_note))),
        "Payment due": f"In {display.counted(found.payment_days, 'day')}",
        "Requests stop": suspension_terms(found),
    }
    credit_rows = Rows(credits[::-1], Credit.searched_text, partial(_credit_rows, request))
    blocks = [
        suspension_notice(request, found),
        _no_credit_notice(request, found, balance),
        Stats(stats),
        Facts("Your billing details" if is_own else "Details", details, span="half"),
        Table(
            "credit",
            "Credit",
            ["Booked", "Kind", "Reason", "#Amount"],
            credit_rows,
            "No credit yet.",
            most_rows=20,
            span="half",
        ),
        Form("Edit details", _fields(found), {"update": "Save"}, edits=True),
        _credit_form(request),
        _adjustment_form(request),
        _months(request, id),
        invoice_table(request, "Your invoices" if is_own else "Invoices", customer_id=id),
        *customer_receivables(request, found),
        key_table(request, "Your keys" if is_own else "Keys", id),
        budget_table(request, "Your budgets" if is_own else "Budgets", customer_id=id),
    ]
    links = [
        Link("Usage", url(customer_id=id)),
        Link("Bill so far" if is_own else "Draft invoice", url("customers", id, "drafts", request.this_month)),
    ]
    badge = Cell("Prepaid", tone="info") if found.prepaid else None
    return Page(found.name, blocks, found.id, links, None if is_own else Link("Customers", url("customers")), badge)


customers.runs("create", create_customer, "Created {name}.", "customers/{id}")
customer.runs("update", update_customer, "Saved. Invoices that are issued already stay as they are.")
customer.action("pay")(pay_customer)


@customer.action("credit")
def credit(request: PageRequest, form: FormData, id: str) -> Done:
    added = request.run(add_credit, id, form.read(NewCredit)).result
    return Done(f"Booked a {added.kind} of {request.money(added.amount)}.")


@customer.action("adjust")
def adjust(request: PageRequest, form: FormData, id: str) -> Done:
    # A script that posts a signed amount has no form's id.
    if form.text(FORM_ID) and not form.text("direction"):
        raise Invalid("direction is not chosen. Say whether the customer is charged or credited.")
    entry = request.run(create_adjustment, form.read(NewAdjustment, customer_id=id)).result
    signed = entry.amount or "0"
    verb = "Credited" if signed.startswith("-") else "Charged"
    return Done(f"{verb} the customer {request.money(signed.removeprefix('-'))}, as entry {entry.id}.")


def _no_credit_notice(request: PageRequest, customer: Customer, balance: Balance) -> Notice | None:
    for warning in credit_warnings(customer, balance.available_nanos + balance.held_nanos, request.currency):
        own = "You have no credit left. Requests that have a price are refused until more is added."
        return Notice(own if request.principal.customer_id else warning, "warn")
    return None


def _credit_rows(request: PageRequest, shown: Sequence[Credit]) -> list[Row]:
    return [
        [
            request.day(each.booked_at_ms),
            Cell(display.label(each.kind)),
            Cell(each.reason or ""),
            request.amount(each.amount_nanos),
        ]
        for each in shown
    ]


def _fields(customer: Customer) -> list[Field]:
    return [
        Field("name", "Name", customer.name),
        Field("email", "Email", customer.email or ""),
        Field("address", "Address", customer.address or "", "area"),
        Field("country", "Country", customer.country or "", hint="Two letters, such as DE. E-invoices need it."),
        Field("tax_id", "Tax id", customer.tax_id or ""),
        Field("tax_percent", "Tax percent", customer.tax_percent, "decimal", required=True),
        Field("tax_note", "Tax note", customer.tax_note or "", hint="Such as “Reverse charge”."),
        Field("payment_days", "Days to pay", str(customer.payment_days), "decimal", required=True),
        Field("prepaid", "Prepaid", "true" * customer.prepaid, "check", hint="Requests are refused without credit."),
        *suspension_fields(customer),
    ]


def _credit_form(request: PageRequest) -> Form:
    kinds = {
        "purchase": "Purchase: the customer has paid",
        "grant": "Grant: free credit",
        "refund": "Refund: you pay credit back",
    }
    fields = [
        idempotency_key(),
        Field("kind", "Kind", choices=kinds),
        Field("amount", "Amount", kind="decimal", hint=f"In {request.currency}, before tax.", required=True),
        Field("reason", "Reason", hint="The customer sees it."),
        Field("booked_at", "Booked on", kind="date", hint="Empty means now."),
    ]
    return Form("Add or refund credit", fields, {"credit": "Book credit"}, span="half")


def _adjustment_form(request: PageRequest) -> Form:
    directions = {"": "Choose one", "charge": "Charge the customer", "credit": "Credit the customer"}
    categories = {"": "Choose one", "fee": "Fee", "goodwill": "Goodwill", "true_up": "True-up"}
    fields = [
        idempotency_key(),
        Field("direction", "Direction", choices=directions, hint="A credit lowers the bill.", required=True),
        Field("category", "Category", choices=categories, required=True),
        Field("amount", "Amount", kind="decimal", hint=f"In {request.currency}, before tax.", required=True),
        Field("reason", "Reason", hint="It is printed on the invoice.", required=True),
        Field("booked_at", "Booked on", kind="date", hint="Empty means now."),
    ]
    return Form("Book a fee or goodwill", fields, {"adjust": "Book adjustment"}, span="half")


def _months(request: PageRequest, customer_id: str) -> Table:
    report = usage_report(request.ledger, Filters(customer_id=customer_id), bucket="month")
    used, rows = {row.bucket_ms: row.figures for row in report.rows}, []
    for roll in reversed(roll_forward(request.ledger, customer_id)):
        month, href = roll.month, url("requests", customer_id=customer_id, period=roll.period)
        rows.append(
            [
                Cell(display.month(month.start_ms, request.zone), exact=roll.period),
                *map(
                    request.amount, (roll.opening_nanos, month.bought_nanos, month.granted_nanos, month.refunded_nanos)
                ),
                amount_cell(request, used.get(month.start_ms, Figures()), href),
                *map(request.amount, (month.billed_nanos, roll.closing_nanos)),
            ]
        )
    headings = ["Month", "#Opening", "#Bought", "#Granted", "#Refunded", "#Used", "#Invoiced", "#Closing"]
    note = "Refunds and usage lower the balance, and the rest raises it. Below zero, it is usage not yet invoiced."
    return Table("balance", "Balance by month", headings, rows, note=note, most_rows=12)
