"""Commands for customers."""

from typing import Annotated, Any

import typer

from metering.accounts import customers
from metering.cli.shell import Shell, command

CustomerId = Annotated[str, typer.Argument(metavar="CUSTOMER_ID")]
Name = Annotated[str | None, typer.Option(help="As invoices show it. By default the id.")]
Address = Annotated[str | None, typer.Option(help="As invoices show it.")]
Email = Annotated[str | None, typer.Option(help="Where invoices go.")]
Prepaid = Annotated[bool | None, typer.Option("--prepaid/--postpaid", help="Whether requests need credit.")]
TaxId = Annotated[str | None, typer.Option(help="Such as a VAT number.")]
TaxPercent = Annotated[str | None, typer.Option(help="From 0 to 100. By default 0.")]
TaxNote = Annotated[str | None, typer.Option(help='Such as "Reverse charge".')]
PaymentDays = Annotated[int | None, typer.Option(help="From an invoice's date until it is due. By default 30.")]

_MAY_BE_CLEARED = ("address", "email", "tax_id", "tax_note")


@command("customers create")
def create(
    shell: Shell,
    customer_id: CustomerId,
    name: Name = None,
    address: Address = None,
    email: Email = None,
    prepaid: Prepaid = None,
    tax_id: TaxId = None,
    tax_percent: TaxPercent = None,
    tax_note: TaxNote = None,
    payment_days: PaymentDays = None,
) -> None:
    """Create a customer, with an id of your choice."""
    details = _details(name, address, email, prepaid, tax_id, tax_percent, tax_note, payment_days)
    customer, _ = customers.create_customer(shell.ledger.db, customers.Customer(id=customer_id, **details))
    shell.show(customer)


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


@command("customers update")
def update(
    shell: Shell,
    customer_id: CustomerId,
    name: Name = None,
    address: Address = None,
    email: Email = None,
    prepaid: Prepaid = None,
    tax_id: TaxId = None,
    tax_percent: TaxPercent = None,
    tax_note: TaxNote = None,
    payment_days: PaymentDays = None,
) -> None:
    """Change a customer's details. An empty value clears one."""
    details = _details(name, address, email, prepaid, tax_id, tax_percent, tax_note, payment_days)
    shell.show(customers.update_customer(shell.ledger.db, customer_id, customers.CustomerChange(**details)))


def _details(*options: object) -> dict[str, Any]:
    """Those that were given, of options in the order of a customer's fields."""
    return {
        field: None if value == "" and field in _MAY_BE_CLEARED else value
        for field, value in zip(customers.CustomerChange.__struct_fields__, options, strict=True)
        if value is not None
    }
