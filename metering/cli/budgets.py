"""Commands for budgets."""

from typing import Annotated

import typer

from metering.budgets import budgets
from metering.budgets.allowance import allowance_of
from metering.budgets.views import budget_view
from metering.cli.generated import generate
from metering.cli.shell import Shell, command
from metering.operations import budgets as operations

BudgetId = Annotated[str, typer.Argument(metavar="BUDGET_ID")]
KeyId = Annotated[str | None, typer.Option("--key", "--key-id", help="A key's id.")]
CustomerId = Annotated[str | None, typer.Option("--customer", "--customer-id", help="A customer's id.")]

generate(operations.update_budget, arguments="BUDGET_ID")
generate(operations.delete_budget, arguments="BUDGET_ID")


@command("budgets list")
def list_budgets(shell: Shell, key_id: KeyId = None, customer_id: CustomerId = None) -> None:
    """List budgets, with what is spent, held and remaining."""
    found = budgets.list_budgets(shell.ledger, key_id=key_id, customer_id=customer_id)
    columns = ("id", "name", "key_id", "customer_id", "period", "hard", "limit", "spent", "held", "remaining")
    shell.show([budget_view(standing, shell.ledger.currency) for standing in found], *columns)


@command("budgets show")
def show(shell: Shell, budget_id: BudgetId) -> None:
    """Show a budget."""
    shell.show(budget_view(budgets.get_budget(shell.ledger, budget_id), shell.ledger.currency))


@command("budgets allowance")
def allowance(shell: Shell, key_id: Annotated[str, typer.Argument(metavar="KEY_ID")]) -> None:
    """Show what a key has left, under its own limits and its customer's."""
    shell.show(allowance_of(shell.ledger, key_id))
