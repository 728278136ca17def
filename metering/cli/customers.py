"""Commands for customers."""

from typing import Annotated

import typer

from metering.accounts import customers
from metering.cli.generated import generate
from metering.cli.shell import Shell, command
from metering.operations import customers as operations

CustomerId = Annotated[str, typer.Argument(metavar="CUSTOMER_ID")]

generate(operations.create_customer, body_argument="id")
generate(operations.update_customer, arguments="CUSTOMER_ID")


@command("customers list")
def list_customers(shell: Shell) -> None:
    """List customers."""
    with shell.ledger.db.read() as connection:
        found = customers.list_customers(connection)
    shell.show(found, "id", "name", "email", "prepaid", "tax_percent", "payment_days")


@command("customers show")
def show(shell: Shell, customer_id: CustomerId) -> None:
    """Show a customer's details."""
    with shell.ledger.db.read() as connection:
        customer = customers.get_customer(connection, customer_id)
    shell.show(customer)
