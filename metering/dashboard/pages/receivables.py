"""Who owes what, and for how long."""

from collections.abc import Sequence
from functools import partial

import sqlalchemy as sa

from metering.accounts import get_customer
from metering.accounts.tables import customers
from metering.billing.receivables import by_due_date, receivables_of
from metering.billing.seller import seller_of
from metering.core.errors import Invalid
from metering.core.times import now_ms
from metering.dashboard.blocks import Cell, Facts, Field, Link, Page, Row, Search, Table
from metering.dashboard.page_request import PageRequest, url
from metering.dashboard.receivable_blocks import STATUS_HEADINGS, owed_stats, status_cells, suspension_notice
from metering.dashboard.routing import screen
from metering.dashboard.stored_rows import Found, Query, stored_rows
from metering.db.bulk import lookup_batches
from metering.receivables.aging import Aging, Status, aging_of, oldest_debts_first, total_aging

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
        aging = total_aging(connection, now_ms(), request.zone, customer_id or None)
    fields = [Field("status", "Invoices", status, choices={name: label for name, (label, _) in _SHOWN.items()})]
    if request.principal.customer_id is None:
        choices = {"": "All customers"} | request.customer_choices
        fields.insert(0, Field("customer_id", "Customer", customer_id or "", choices=choices))
    latest_first = "open" not in statuses and "overdue" not in statuses
    ordered = by_due_date(request.ledger, customer_id, statuses, latest_first=latest_first)
    rows = stored_rows(request.ledger.db, ordered, _with_names(ordered), partial(_invoice_rows, request))
    note = "They went to Stripe, or were issued before payments were recorded." * (status == "untracked")
    headings = ["Number", "Customer", "Due", "#Total", *STATUS_HEADINGS]
    blocks = [
        suspension_notice(request, customer, has_link=False) if customer else None,
        Search(fields),
        owed_stats(request, aging, customer_id),
        _how_to_pay(request) if request.principal.customer_id and sum(each.owed_nanos for each in aging) > 0 else None,
        _aging_table(request, aging, customer_id or None),
        Table("invoices", f"{title} invoices", headings, rows, note=note, most_rows=50),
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


def _with_names(query: Query) -> Query:
    """Adds the text to search in: the query's own columns, and the customer's name."""
    text: sa.ColumnElement[str] = customers.c.name
    for column in query.selected_columns:
        text = text + " " + column
    return query.add_columns(text).where(customers.c.id == query.selected_columns.customer_id)


def _aging_table(request: PageRequest, total: Sequence[Aging], customer_id: str | None) -> Table:
    """The customers whose debts are oldest come first."""

    def figures(each: Aging) -> tuple[int, ...]:
        return each.current_nanos, *each.late_nanos, each.unapplied_nanos, each.owed_nanos

    def make(shown: Sequence[Found]) -> list[Row]:
        ids = [row.customer_id for row in shown]
        aging: dict[str, Aging] = {}
        with request.ledger.db.read() as connection:
            for some in lookup_batches(ids):
                aging |= aging_of(connection, at_ms, request.zone, list(some))
        request.look_up("customer_id", ids)
        return [[request.customer(id), *map(request.amount, figures(aging.get(id, Aging())))] for id in ids]

    at_ms = now_ms()
    ordered = oldest_debts_first(at_ms, request.zone, customer_id)
    rows = stored_rows(request.ledger.db, ordered, _with_names(ordered), make)
    sums = map(sum, zip(*map(figures, total), strict=True))
    totals = [[Cell("Total"), *map(request.amount, sums)]] if len(rows.items) > 1 else []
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


def _invoice_rows(request: PageRequest, shown: Sequence[Found]) -> list[Row]:
    with request.ledger.db.read() as connection:
        found = receivables_of(connection, [row.number for row in shown])
    request.look_up("customer_id", (row.customer_id for row in shown))
    return [
        [
            Cell(each.number, url("invoices", each.number)),
            request.customer(each.customer_id),
            request.day(each.due_at_ms),
            request.amount(each.total_nanos),
            *status_cells(request, each),
        ]
        for each in (found[row.number] for row in shown)
    ]
