"""The table of payments, what each paid, and the form that records one."""

from collections.abc import Sequence
from datetime import date

from msgspec.structs import replace

from metering.billing.store import get_invoice
from metering.core.currency import format_minor
from metering.core.times import now_ms, start_of_day, to_datetime
from metering.dashboard import display
from metering.dashboard.blocks import Cell, Field, Form, Row, Table
from metering.dashboard.form_data import FormData
from metering.dashboard.page_request import BLANK, PageRequest, idempotency_key, url
from metering.dashboard.routing import Done
from metering.dashboard.stored_rows import Found, stored_rows
from metering.operations.payments import NewPayment, add_payment
from metering.receivables.allocation import Account, Ref
from metering.receivables.store import Payment, find_payments, newest_payments, with_payment_labels


def allocation_table(request: PageRequest, account: Account, own: Ref, title: str) -> Table:
    """The other end of each allocation from or to `own`, and what is left of it."""
    shares: dict[Ref, int] = {}
    for each in account.allocations:
        if own in (each.source, each.target):
            other = each.target if each.source == own else each.source
            shares[other] = shares.get(other, 0) + each.nanos
    with request.ledger.db.read() as connection:
        payments = find_payments(connection, [ref.id for ref in shares if ref.kind == "payment"])

    def named(ref: Ref) -> list[Cell]:
        if ref.kind == "document":
            return [Cell(ref.id, url("invoices", ref.id)), BLANK]
        payment = payments[ref.id]
        text = f"{display.label(payment.kind)} of {received(request, payment).text}"
        return [Cell(text, url("payments", ref.id)), Cell(payment.reference) if payment.reference else BLANK]

    rows = [[*named(ref), request.amount(nanos)] for ref, nanos in shares.items()]
    if left := account.unspent.get(own):
        rows.append([Cell("Unapplied", note="It pays the next invoice"), BLANK, request.amount(left)])
    return Table("allocations", title, ["Document or payment", "Reference", "#Amount"], rows, "Nothing.")


def payment_table(request: PageRequest, title: str, customer_id: str | None) -> Table:
    """The last recorded first. Only the payments that are shown are read."""
    has_customers = customer_id is None

    def make(shown: Sequence[Found]) -> list[Row]:
        with request.ledger.db.read() as connection:
            found = find_payments(connection, [each.payment_id for each in shown])
        request.look_up("customer_id", (each.customer_id for each in found.values()))
        return [row(found[each.payment_id]) for each in shown]

    def row(it: Payment) -> Row:
        kind = Cell(display.label(it.kind))
        return [
            replace(received(request, it), href=url("payments", it.id)),
            *([request.customer(it.customer_id)] if has_customers else []),
            Cell(f"{kind.text}, reversed", tone="warn") if it.reversed_at_ms else kind,
            Cell(it.reference) if it.reference else BLANK,
            Cell(it.invoice, url("invoices", it.invoice)) if it.invoice else BLANK,
            request.amount(it.amount_nanos if it.kind == "payment" else -it.amount_nanos),
        ]

    ordered = newest_payments(customer_id)
    rows = stored_rows(request.ledger.db, ordered, with_payment_labels(ordered), make)
    headings = ["Date", *["Customer"] * has_customers, "Kind", "Reference", "Invoice named", "#Amount"]
    return Table("payments", title, headings, rows, "No payment is recorded yet.", most_rows=50)


def received(request: PageRequest, payment: Payment) -> Cell:
    at_ms = start_of_day(date.fromisoformat(payment.received_on), request.zone)
    return Cell(display.day(at_ms, request.zone), exact=payment.received_on)


def payment_form(
    request: PageRequest, due_nanos: int | None = None, *, may_refund: bool = False, customer: Field | None = None
) -> Form:
    """Without `may_refund` it is for an invoice's page, which names the invoice."""
    amount = format_minor(due_nanos, request.currency) if due_nanos else ""
    fields = [
        idempotency_key(),
        *([customer] if customer else []),
        Field("amount", "Sum paid", amount, "decimal", hint=f"In {request.currency}, with tax.", required=True),
        Field("received_on", "Date", str(to_datetime(now_ms(), request.zone).date()), "date", required=True),
        Field("reference", "Reference", hint="As the bank statement gives it."),
    ]
    if may_refund:
        kinds = {"payment": "Payment: the customer has paid", "refund": "Refund: you paid unapplied money back"}
        fields += [
            Field("invoice", "Invoice", hint="Its number. Empty means the oldest due."),
            Field("kind", "Kind", choices=kinds),
        ]
    return Form("Record a payment or refund" if may_refund else "Record a payment", fields, {"pay": "Record it"})


def record(request: PageRequest, form: FormData, **given: str) -> Done:
    """The action of `payment_form`."""
    outcome = request.run(add_payment, form.read(NewPayment, **given))
    return Done(" ".join([f"Recorded the {outcome.result.kind}.", *outcome.notes]))


def pay_invoice(request: PageRequest, form: FormData, number: str) -> Done:
    with request.ledger.db.read() as connection:
        customer_id = get_invoice(connection, number).customer_id
    return record(request, form, customer_id=customer_id, invoice=number)


def pay_customer(request: PageRequest, form: FormData, id: str) -> Done:
    return record(request, form, customer_id=id)
