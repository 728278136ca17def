"""Creating and changing customers."""

import sqlalchemy as sa

from metering.accounts import customers
from metering.accounts.customers import Customer, CustomerChange
from metering.ledger.posting import Ledger
from metering.operations.runner import Context, operation


@operation("customers create", "POST /customers", creates=True)
def create_customer(context: Context, body: Customer) -> Customer:
    """Create a customer, with an id of your choice."""
    return customers.create_customer(context.connection, body)


@create_customer.on_replay
def _(ledger: Ledger, connection: sa.Connection, body: Customer) -> Customer | None:
    return customers.earlier_customer(connection, body)


@operation("customers update", "PATCH /customers/{id}")
def update_customer(context: Context, id: str, body: CustomerChange) -> Customer:
    """Change a customer's details. Issued invoices keep the old ones."""
    return customers.update_customer(context.connection, id, body)
