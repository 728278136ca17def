"""The list of customers, and a customer's page: first its balance, plan and what it owes, and last its details."""

from collections.abc import Sequence
from functools import partial

import sqlalchemy as sa
from msgspec.structs import replace

from metering.accounts.customers import Customer, get_customer
from metering.accounts.tables import customers as customer_table
from metering.budgets.warnings import credit_warnings
from metering.core.errors import Invalid
from metering.core.lists import format_list
from metering.core.times import bounds, now_ms
from metering.credits.balances import Balance, balance_of, balances_of
from metering.dashboard import display
from metering.dashboard.blocks import Block, Cell, Facts, Field, Form, Link, Notice, Page, Row, Stats, Table
from metering.dashboard.credit_blocks import (
    awaiting_stats,
    balance_facts,
    book_credit,
    credit_blocks,
    roll_forward_table,
    sell_credit,
    void_grant,
)
from metering.dashboard.figures import amount_cell, amount_stat, balance_stat, margin_cell
from metering.dashboard.form_data import FORM_ID, FormData
from metering.dashboard.page_request import BLANK, PageRequest, idempotency_key, number, url
from metering.dashboard.pages.budgets import budget_table
from metering.dashboard.pages.invoices import invoice_table
from metering.dashboard.pages.keys import key_table
from metering.dashboard.payment_blocks import pay_customer
from metering.dashboard.plan_blocks import (
    end_plan,
    plan_facts,
    plan_forms,
    plan_stats,
    schedule_for,
    subscribe,
    subscription_table,
)
from metering.dashboard.receivable_blocks import (
    customer_receivables,
    suspension_fields,
    suspension_notice,
    suspension_terms,
)
from metering.dashboard.routing import Done, screen
from metering.dashboard.row_figures import figures_by
from metering.dashboard.stored_rows import Found, stored_rows
from metering.operations.customers import create_customer, update_customer
from metering.operations.entries import NewAdjustment, create_adjustment
from metering.plans.store import read_schedules
from metering.receivables.suspension import in_force, read_suspensions

_COUNTS = {
    "requests_per_minute": ("Requests a minute", "Of all its keys together."),
    "tokens_per_minute": ("Tokens a minute", "Input and output, of all its keys together."),
    "max_concurrent": ("Requests at once", "Of all its keys together."),
    "max_output_tokens": ("Output tokens an answer", "A key's own may be lower."),
}


@screen("/customers", "token")
def customers(request: PageRequest) -> Page:
    costs = request.principal.sees_costs
    row = customer_table.c
    found = sa.select(row.id).where(request.names.may_see_customer(customer_table))
    found = found.order_by(sa.func.lower(row.name), row.id)
    headings = ["Customer" if costs else "Account", "Id", "Billing", "#Credit left", "#Requests"]
    headings += ["#Margin", "#Revenue"] if costs else ["#Spending"]
    fields = [Field("id", "Id", hint="Short, and never changed.", required=True), *_fields(Customer(id=""))]
    new = Form("New customer", fields, {"create": "Create customer"})
    searched = found.add_columns(row.name, row.id.label(None), row.email, row.tax_id)
    rows = stored_rows(request.ledger.db, found, searched, partial(_customer_rows, request))
    return Page("Customers" if costs else "Your account", [new, Table("customers", "This month", headings, rows)])


def _customer_rows(request: PageRequest, found: Sequence[Found]) -> list[Row]:
    request.customers.fetch(each.id for each in found)
    shown = [request.customers[each.id] for each in found]
    spent = figures_by(request, "customer_id", [each.id for each in shown], bounds("month", now_ms(), request.zone))
    with request.ledger.db.read() as connection:
        credit = balances_of(connection, [each.id for each in shown if each.prepaid])
        schedules = read_schedules(connection, [each.id for each in shown])
        suspensions = read_suspensions(connection, request.zone)
    rows: list[Row] = []
    for each in shown:
        figures, href = spent[each.id], url("requests", customer_id=each.id, period=request.this_month)
        plan = schedules[each.id].plan_at(now_ms()) if each.id in schedules else None
        billing = Cell("Prepaid", tone="info") if each.prepaid else Cell("By invoice", tone="quiet")
        rows.append(
            [
                Cell(
                    each.name, url("customers", each.id), note="Suspended" if in_force(suspensions.get(each.id)) else ""
                ),
                Cell(each.id, code=True),
                replace(billing, note=plan.name if plan else ""),
                _credit_cell(request, credit[each.id]) if each.prepaid else BLANK,
                number(figures.requests, href),
                *([margin_cell(request, figures, href)] if request.principal.sees_costs else []),
                amount_cell(request, figures, href),
            ]
        )
    return rows


def _credit_cell(request: PageRequest, balance: Balance) -> Cell:
    return replace(
        request.amount(balance.available_nanos), note="with the allowance" if balance.allowance_nanos else ""
    )


@screen("/customers/{id}", "token")
def customer(request: PageRequest, id: str) -> Page:
    request.principal.narrow(id)
    is_own = request.principal.customer_id is not None
    with request.ledger.db.read() as connection:
        found = get_customer(connection, id)
        balance = balance_of(connection, id)
    schedule = schedule_for(request, id)
    figures = figures_by(request, "customer_id", [id], bounds("month", now_ms(), request.zone))[id]
    requests = url("requests", customer_id=id, period=request.this_month)
    stats = [
        balance_stat(request, balance, has_plan=bool(schedule.plans)),
        *plan_stats(request, schedule, balance),
        amount_stat(request, "This month", figures, display.counted(figures.requests, "request"), requests),
        *awaiting_stats(request, balance),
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
    credit, *credit_forms = credit_blocks(request, id)
    owed, *payments = customer_receivables(request, found)
    blocks = [
        suspension_notice(request, found),
        _no_credit_notice(request, found, balance),
        Stats(stats),
        owed,
        *_in_pairs(plan_facts(request, schedule), balance_facts(request, balance)),
        *_in_pairs(*plan_forms(request, schedule)),
        invoice_table(request, "Your invoices" if is_own else "Invoices", customer_id=id, most_rows=12),
        *payments,
        credit,
        *_in_pairs(*credit_forms, _adjustment_form(request)),
        roll_forward_table(request, id, has_plans=bool(schedule.plans)),
        subscription_table(request, id),
        key_table(request, "Your keys" if is_own else "Keys", id),
        budget_table(request, "Your budgets" if is_own else "Budgets", customer_id=id),
        _limit_facts(found, is_own),
        Facts("Your billing details" if is_own else "Details", details),
        Form("Edit details and limits", _fields(found), {"update": "Save"}, edits=True),
    ]
    links = [
        Link("Usage", url(customer_id=id)),
        Link("Bill so far" if is_own else "Draft invoice", url("customers", id, "drafts", request.this_month)),
    ]
    badge = Cell("Prepaid", tone="info") if found.prepaid else None
    return Page(found.name, blocks, found.id, links, None if is_own else Link("Customers", url("customers")), badge)


customers.runs("create", create_customer, "Created {name}.", "customers/{id}")
customer.runs("update", update_customer, "Saved. Invoices that are issued already stay as they are.")
customer.action("subscribe")(subscribe)
customer.action("end_plan")(end_plan)
customer.action("credit")(book_credit)
customer.action("sell")(sell_credit)
customer.action("void")(void_grant)
customer.action("pay")(pay_customer)


@customer.action("adjust")
def adjust(request: PageRequest, form: FormData, id: str) -> Done:
    # A script that posts a signed amount has no form's id.
    if form.text(FORM_ID) and not form.text("direction"):
        raise Invalid("direction is not chosen. Say whether the customer is charged or credited.")
    entry = request.run(create_adjustment, form.read(NewAdjustment, customer_id=id)).result
    signed = entry.amount or "0"
    verb = "Credited" if signed.startswith("-") else "Charged"
    return Done(f"{verb} the customer {request.money(signed.removeprefix('-'))}, as entry {entry.id}.")


def _in_pairs(*blocks: Block | None) -> list[Block]:
    """Side by side. One that is left over takes the whole width."""
    shown = list(filter(None, blocks))
    paired = len(shown) // 2 * 2
    return [replace(block, span="half") for block in shown[:paired]] + shown[paired:]


def _no_credit_notice(request: PageRequest, customer: Customer, balance: Balance) -> Notice | None:
    for warning in credit_warnings(customer, balance.before_holds_nanos, request.currency):
        own = "You have no credit left. Requests that have a price are refused until more is added."
        return Notice(own if request.principal.customer_id else warning, "warn")
    return None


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
        Field(
            "models", "Models", format_list(customer.models), hint="For all its keys, such as gpt-5*. Empty allows all."
        ),
        Field("upstreams", "Upstreams", format_list(customer.upstreams), hint="For all its keys. Empty allows all."),
        *(
            Field(name, label, str(getattr(customer, name) or ""), "decimal", hint=f"{hint} Empty means no limit.")
            for name, (label, hint) in _COUNTS.items()
        ),
    ]


def _limit_facts(customer: Customer, is_own: bool) -> Facts | None:
    if not customer.has_limits:
        return None
    limits = {"Models": format_list(customer.models) or "All", "Upstreams": format_list(customer.upstreams) or "All"}
    for name, (label, _) in _COUNTS.items():
        limits[label] = display.count(most) if (most := getattr(customer, name)) else "No limit"
    return Facts(f"Limits of all {'your' if is_own else 'its'} keys together", limits)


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
    return Form("Book a fee or goodwill", fields, {"adjust": "Book adjustment"})
