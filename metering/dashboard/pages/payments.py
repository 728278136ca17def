"""Payments and refunds, and what each paid."""

from metering.accounts import get_customer
from metering.core.times import month_of
from metering.dashboard import display
from metering.dashboard.blocks import Block, Cell, Facts, Field, Form, Link, Page
from metering.dashboard.page_request import PageRequest, url
from metering.dashboard.payment_blocks import allocation_table, payment_form, payment_table, received, record
from metering.dashboard.routing import screen
from metering.operations.payments import reverse_payment
from metering.receivables.allocation import Ref
from metering.receivables.store import account_of, get_payment


@screen("/payments", "token")
def payments(request: PageRequest) -> Page:
    customer_id = request.principal.narrow(request.get("customer_id"))[0]
    with request.ledger.db.read() as connection:
        name = get_customer(connection, customer_id).name if customer_id else ""
    choices = {"": "Choose one"} | request.customer_choices
    customer = Field("customer_id", "Customer", customer_id or "", choices=choices, required=True)
    blocks = [
        payment_form(request, may_refund=True, customer=customer),
        payment_table(request, "Payments and refunds", customer_id),
    ]
    links = [Link("What is due", url("receivables", customer_id=customer_id))]
    links += [Link("Import a bank's file", url("bank-import"))] if request.principal.is_admin else []
    return Page("Payments", blocks, name, links)


payments.action("pay")(record)


@screen("/payments/{id}", "token")
def payment(request: PageRequest, id: str) -> Page:
    with request.ledger.db.read() as connection:
        it = get_payment(connection, id, request.principal.customer_id)
        account = account_of(connection, it.customer_id)
    is_late = month_of(it.booked_at_ms, request.zone) != it.received_on[:7] and request.principal.customer_id is None
    facts: dict[str, Cell | str | None] = {
        "Customer": request.customer(it.customer_id),
        "Date": received(request, it),
        "Booked": f"{display.day(it.booked_at_ms, request.zone)}, since its month was closed" if is_late else None,
        "Reference": it.reference,
        "Invoice named": Cell(it.invoice, url("invoices", it.invoice)) if it.invoice else None,
        "Recorded": display.moment(it.created_at_ms, request.zone),
        "Reversed": display.moment(it.reversed_at_ms, request.zone) if it.reversed_at_ms else None,
        "Why": it.reversal_reason,
        "Id": Cell(it.id, code=True),
    }
    blocks: list[Block] = [Facts("Details", facts)]
    if it.reversed_at_ms is None:
        title = "What it paid" if it.kind == "payment" else "Where the money came from"
        reason = Field("reason", "Reason", hint="The customer sees it.", required=True)
        note = "For a chargeback or a mistake."
        blocks.append(allocation_table(request, account, Ref("payment", it.id), title))
        blocks.append(Form(f"Reverse this {it.kind}", [reason], {"reverse": "Reverse it"}, note, is_final=True))
    title = f"{display.label(it.kind)} of {request.money(it.amount_nanos)}"
    badge = Cell("Reversed", tone="warn") if it.reversed_at_ms else None
    return Page(title, blocks, parent=Link("Payments", url("payments")), badge=badge)


payment.runs("reverse", reverse_payment)
