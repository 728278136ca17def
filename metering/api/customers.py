"""Endpoints for customers."""

from metering.accounts import customers
from metering.accounts.customers import Customer, CustomerChange
from metering.api.routing import Call, Created, Endpoints, Page, Paging

endpoints = Endpoints()


@endpoints.post("/customers")
def create_customer(call: Call, body: Customer) -> Created[Customer]:
    """Create a customer."""
    return Created(*customers.create_customer(call.ledger.db, body))


@endpoints.get("/customers", "token")
def list_customers(call: Call, query: Paging) -> Page[Customer]:
    """List customers, by id."""
    customer_id, _ = call.principal.narrow()
    with call.ledger.db.read() as connection:
        found = customers.list_customers(connection, customer_id, after=query.cursor, limit=query.limit + 1)
    return query.page(found, lambda customer: customer.id)


@endpoints.get("/customers/{id}", "token")
def get_customer(call: Call, id: str) -> Customer:
    """Show a customer."""
    call.principal.narrow(id)
    with call.ledger.db.read() as connection:
        return customers.get_customer(connection, id)


@endpoints.patch("/customers/{id}")
def update_customer(call: Call, id: str, body: CustomerChange) -> Customer:
    """Change a customer's details. Issued invoices keep the old ones."""
    return customers.update_customer(call.ledger.db, id, body)
