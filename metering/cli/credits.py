"""Commands for prepaid credit and balances."""

from typing import Annotated

import typer

from metering.accounts import get_customer
from metering.cli.shell import Shell, command
from metering.credits import balances, credits
from metering.credits.credits import CreditKind
from metering.credits.views import balance_view, credit_view, roll_view

CustomerId = Annotated[str, typer.Argument(metavar="CUSTOMER_ID")]


@command("credits add")
def add(
    shell: Shell,
    customer_id: CustomerId,
    amount: Annotated[str, typer.Option(help="Positive and before tax, as `100.00`.")],
    kind: Annotated[CreditKind, typer.Option(help="A grant is free, and cannot be refunded.")] = "purchase",
    credit_id: Annotated[str | None, typer.Option("--id", help="Makes the command idempotent.")] = None,
    reason: Annotated[str | None, typer.Option(help="Such as the payment's reference.")] = None,
    booked_at: Annotated[str | None, typer.Option(help="A date or a time in an open month. By default now.")] = None,
    alert_below: Annotated[str | None, typer.Option(help="The balance to announce as low.")] = None,
) -> None:
    """Record a purchase, a grant or a refund of credit."""
    new = credits.NewCredit(
        id=credit_id, kind=kind, amount=amount, reason=reason, booked_at=booked_at, alert_below=alert_below
    )
    credit, is_new = credits.add_credit(shell.ledger, customer_id, new)
    shell.show(credit_view(credit, shell.ledger.currency))
    if not is_new:
        shell.say("This credit was already recorded, so nothing was added.")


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
