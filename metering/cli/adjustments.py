"""The command that books an adjustment."""

from typing import Annotated

import typer

from metering.cli.shell import Shell, command
from metering.ledger.adjustments import Category, NewAdjustment, post_new_adjustment
from metering.reports.views import entry_views


@command("adjustments create")
def create(
    shell: Shell,
    customer_id: Annotated[str, typer.Option("--customer", "--customer-id", help="Whose account it is booked to.")],
    amount: Annotated[str, typer.Option(help="Positive to charge, negative to give back.")],
    reason: Annotated[str, typer.Option(help="The customer sees it on the invoice.")],
    adjustment_id: Annotated[str | None, typer.Option("--id", help="Makes the command idempotent.")] = None,
    category: Annotated[Category | None, typer.Option(help="What kind it is.")] = None,
    key_id: Annotated[str | None, typer.Option("--key", "--key-id", help="The key that reports show it under.")] = None,
    cost: Annotated[str | None, typer.Option(help="What it costs us.")] = None,
    booked_at: Annotated[str | None, typer.Option(help="A date or a time in an open month. By default now.")] = None,
) -> None:
    """Book a fee, goodwill or a true-up."""
    new = NewAdjustment(
        id=adjustment_id,
        customer_id=customer_id,
        amount=amount,
        reason=reason,
        category=category,
        key_id=key_id,
        cost=cost,
        booked_at=booked_at,
    )
    with shell.ledger.transaction() as txn:
        entry, is_new = post_new_adjustment(txn, new)
        (view,) = entry_views(txn.connection, [entry], shell.ledger.currency, costs=True)
    shell.show(view, "id", "customer_id", "booked_at", "amount", "cost", "category", "reason")
    if not is_new:
        shell.say("It was booked already, so nothing was added.")
