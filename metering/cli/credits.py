"""Commands for prepaid credit and balances."""

from typing import Annotated

import typer

from metering.accounts import get_customer
from metering.cli.generated import generate
from metering.cli.shell import Shell, command
from metering.credits import balances, credits
from metering.credits.views import balance_view, credit_view, roll_view
from metering.operations import credits as operations

CustomerId = Annotated[str, typer.Argument(metavar="CUSTOMER_ID")]

generate(operations.add_credit, arguments="CUSTOMER_ID", kind="purchase")


@command("credits list")
def list_credits(
    shell: Shell,
    customer_id: CustomerId,
    billed: Annotated[bool, typer.Option("--billed", help="Also what invoices settled in money.")] = False,
) -> None:
    """List a customer's credits, oldest first."""
    with shell.ledger.db.read() as connection:
        found = credits.list_credits(connection, get_customer(connection, customer_id).id, billed=billed)
    views = [credit_view(credit, shell.ledger.currency) for credit in found]
    shell.show(views, "id", "kind", "amount", "booked_at", "reason")


@command("credits balance")
def balance(shell: Shell, customer_id: CustomerId) -> None:
    """Show a customer's balance as it stands now."""
    with shell.ledger.db.read() as connection:
        customer = get_customer(connection, customer_id)
        found = balances.balance_of(connection, customer.id)
    shell.show(balance_view(found, customer.prepaid, shell.ledger.currency))


@command("credits roll-forward")
def roll_forward(shell: Shell, customer_id: CustomerId) -> None:
    """Show how a customer's balance moved in each month."""
    with shell.ledger.db.read() as connection:
        customer = get_customer(connection, customer_id)
    shell.show([roll_view(roll) for roll in balances.roll_forward(shell.ledger, customer.id)])
