"""Endpoints for payments, receivables and aging."""

from metering.accounts.customers import get_customer, list_customers
from metering.api.routing import Call, Endpoints, Only, Page, Paging
from metering.billing import receivables
from metering.core.search import Search
from metering.core.times import now_ms
from metering.receivables import store
from metering.receivables.aging import Aging, Status, aging_of
from metering.receivables.views import AgingView, PaymentView, ReceivableView, aging_view, payment_view, receivable_view

endpoints = Endpoints()


class CustomerQuery(Paging, frozen=True):
    customer_id: Only | None = None


class PaymentQuery(CustomerQuery, frozen=True):
    """`search` looks in the id, customer's id, date, reference and invoice."""

    search: Search | None = None


class ReceivableQuery(CustomerQuery, frozen=True):
    status: Status | None = None


@endpoints.get("/payments", "token")
def list_payments(call: Call, query: PaymentQuery) -> Page[PaymentView]:
    """List payments and refunds, in the order in which they were recorded."""
    customer_id, after = _customer_id(call, query), query.after_number or 0
    with call.ledger.db.read() as connection:
        found = store.list_payments(connection, customer_id, after=after, limit=query.limit + 1, search=query.search)
    page = query.page(found, lambda payment: payment.position)
    return Page([payment_view(payment, call.ledger.currency) for payment in page.data], page.next_cursor)


@endpoints.get("/payments/{id}", "token")
def get_payment(call: Call, id: str) -> PaymentView:
    """Show a payment or a refund."""
    with call.ledger.db.read() as connection:
        return payment_view(store.get_payment(connection, id, call.principal.customer_id), call.ledger.currency)


@endpoints.get("/receivables", "token")
def list_receivables(call: Call, query: ReceivableQuery) -> Page[ReceivableView]:
    """List invoices with what is due on them, in the order of issue."""
    customer_id, statuses = _customer_id(call, query), [query.status] if query.status else []
    with call.ledger.db.read() as connection:
        found = receivables.list_receivables(
            connection, call.ledger, customer_id, statuses, after=query.after_number or 0, limit=query.limit + 1
        )
    page = query.page(found, lambda receivable: receivable.position)
    return Page([receivable_view(receivable, call.ledger) for receivable in page.data], page.next_cursor)


@endpoints.get("/receivables/aging", "token")
def get_aging(call: Call, query: CustomerQuery) -> Page[AgingView]:
    """Show what each customer owes, by days overdue."""
    customer_id, ledger = _customer_id(call, query), call.ledger
    with ledger.db.read() as connection:
        found = list_customers(connection, customer_id, after=query.cursor, limit=query.limit + 1)
        page = query.page([customer.id for customer in found], str)
        aging = aging_of(connection, now_ms(), ledger.zone, page.data)
    return Page([aging_view(id, aging.get(id, Aging()), ledger.currency) for id in page.data], page.next_cursor)


def _customer_id(call: Call, query: CustomerQuery) -> str | None:
    """A mistyped id is refused, since an empty list would read as if nothing were owed."""
    customer_id, _ = call.principal.narrow(query.customer_id)
    if customer_id is not None:
        with call.ledger.db.read() as connection:
            get_customer(connection, customer_id)
    return customer_id
