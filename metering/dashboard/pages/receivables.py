"""Who owes what, and for how long."""

from collections.abc import Sequence
from functools import partial

from metering.accounts import get_customer
from metering.billing.receivables import list_receivables
from metering.billing.seller import seller_of
from metering.core.errors import Invalid
from metering.core.times import now_ms
from metering.dashboard.blocks import Cell, Facts, Field, Link, Page, Row, Rows, Search, Table
from metering.dashboard.page_request import PageRequest, url
from metering.dashboard.receivable_blocks import STATUS_HEADINGS, owed_stats, status_cells, suspension_notice
from metering.dashboard.routing import screen
from metering.receivables.aging import Aging, Status, aging_of
from metering.receivables.views import Receivable

_SHOWN: dict[str, tuple[str, list[Status]]] = {
    "": ("Unpaid", ["open", "overdue"]),
    "overdue": ("Overdue", ["overdue"]),
    "open": ("Not yet overdue", ["open"]),
    "paid": ("Paid", ["paid"]),
    "written_off": ("Written off", ["written_off"]),
    "untracked": ("Untracked", ["untracked"]),
}


@screen("/receivables", "token")
def receivables(request: PageRequest) -> Page:
    customer_id, status = request.principal.narrow(request.get("customer_id"))[0], request.get("status") or ""
    if status not in _SHOWN:
        raise Invalid(f"status must be one of {', '.join(filter(None, _SHOWN))}.")
    title, statuses = _SHOWN[status]
    with request.ledger.db.read() as connection:
        customer = get_customer(connection, customer_id) if customer_id else None
        aging = aging_of(connection, now_ms(), request.zone, [customer.id] if customer else None)
        found = list_receivables(connection, request.ledger, customer_id, statuses)
    found.sort(key=lambda each: each.due_at_ms, reverse="open" not in statuses and "overdue" not in statuses)
    fields = [Field("status", "Invoices", status, choices={name: label for name, (label, _) in _SHOWN.items()})]
    if request.principal.customer_id is None:
        choices = {"": "All customers", **request.customer_choices}
        fields.insert(0, Field("customer_id", "Customer", customer_id or "", choices=choices))
    rows = Rows(
        found,
        lambda each: f"{each.number} {each.customer_id} {request.name_of('customer_id', each.customer_id)}",
        partial(_invoice_rows, request),
    )
    note = "They went to Stripe, or were issued before payments were recorded." * (status == "untracked")
    blocks = [
        suspension_notice(request, customer, has_link=False) if customer else None,
        Search(fields),
        owed_stats(request, list(aging.values()), customer_id),
        _how_to_pay(request)
        if request.principal.customer_id and any(each.owed_nanos > 0 for each in aging.values())
        else None,
        _aging_table(request, aging),
        Table(
            "invoices", f"{title} invoices", ["Number", "Customer", "Due", "#Total", *STATUS_HEADINGS], rows, note=note
        ),
    ]
    heading = "What you owe" if request.principal.customer_id else "Receivables"
    return Page(heading, blocks, links=[Link("Payments", url("payments", customer_id=customer_id))])


def _how_to_pay(request: PageRequest) -> Facts | None:
    with request.ledger.db.read() as connection:
        seller = seller_of(request.ledger, connection)
    if seller is None or not seller.payment_details:
        return None
    return Facts(
        "How to pay", {"To": seller.payment_details, "Reference": "The invoice's number", "Questions": seller.email}
    )


def _aging_table(request: PageRequest, aging: dict[str, Aging]) -> Table:
    """The customers whose debts are oldest come first."""

    def figures(each: Aging) -> tuple[int, ...]:
        return each.current_nanos, *each.late_nanos, each.unapplied_nanos, each.owed_nanos

    rows = Rows(
        sorted(sorted(aging), key=lambda id: (*aging[id].late_nanos[::-1], aging[id].owed_nanos), reverse=True),
        lambda id: f"{id} {request.name_of('customer_id', id)}",
        lambda shown: [[request.customer(id), *map(request.amount, figures(aging[id]))] for id in shown],
    )
    sums = map(sum, zip(*map(figures, aging.values()), strict=True))
    totals = [[Cell("Total"), *map(request.amount, sums)]] if len(aging) > 1 else []
    headings = [
        "Customer",
        "#Current",
        "#1–30 days",
        "#31–60 days",
        "#61–90 days",
        "#Over 90 days",
        "#Unapplied",
        "#Owed",
    ]
    note = "Owed is what is due on invoices, less what is unapplied. Untracked invoices are left out."
    return Table("aging", "Aging, by days overdue", headings, rows, "Nothing is owed.", totals, note, most_rows=25)


def _invoice_rows(request: PageRequest, shown: Sequence[Receivable]) -> list[Row]:
    return [
        [
            Cell(each.number, url("invoices", each.number)),
            request.customer(each.customer_id),
            request.day(each.due_at_ms),
            request.amount(each.total_nanos),
            *status_cells(request, each),
        ]
        for each in shown
    ]
