"""Commands for budgets."""

from typing import Annotated, Any

import typer

from metering.budgets import budgets, operations
from metering.budgets.allowance import allowance_of
from metering.budgets.budgets import Period
from metering.budgets.views import budget_view
from metering.cli.shell import Shell, command
from metering.core.errors import Invalid

BudgetId = Annotated[str, typer.Argument(metavar="BUDGET_ID")]
KeyId = Annotated[str | None, typer.Option("--key", "--key-id", help="A key's id.")]
CustomerId = Annotated[str | None, typer.Option("--customer", "--customer-id", help="A customer's id.")]
Name = Annotated[str | None, typer.Option(help="What refusals and alerts call it.")]
Alerts = Annotated[
    list[str] | None, typer.Option("--alert", "--alert-percents", help="Percents to announce, as `50,80`.")
]

_LIMIT_HELP = "The most to spend in a period, as `25.00`."
_PERIOD_HELP = "When it starts again. Weeks begin on Monday."
_HARD_HELP = "A soft budget only alerts."


@command("budgets create")
def create(
    shell: Shell,
    limit: Annotated[str, typer.Option(help=_LIMIT_HELP)],
    period: Annotated[Period, typer.Option(help=_PERIOD_HELP)],
    key_id: KeyId = None,
    customer_id: CustomerId = None,
    hard: Annotated[bool, typer.Option("--hard/--soft", help=_HARD_HELP)] = True,
    alerts: Alerts = None,
    name: Name = None,
    budget_id: Annotated[str | None, typer.Option("--id", help="Makes the command idempotent.")] = None,
) -> None:
    """Put a budget on a key or on a customer."""
    new = operations.NewBudget(
        id=budget_id,
        name=name,
        key_id=key_id,
        customer_id=customer_id,
        limit=limit,
        period=period,
        hard=hard,
        alert_percents=_percents(alerts or []),
    )
    shell.show(budget_view(operations.create_budget(shell.ledger, new)[0], shell.ledger.currency))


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


@command("budgets update")
def update(
    shell: Shell,
    budget_id: BudgetId,
    limit: Annotated[str | None, typer.Option(help=_LIMIT_HELP)] = None,
    period: Annotated[Period | None, typer.Option(help=_PERIOD_HELP)] = None,
    hard: Annotated[bool | None, typer.Option("--hard/--soft", help=_HARD_HELP)] = None,
    alerts: Alerts = None,
    name: Name = None,
) -> None:
    """Change a budget. `--alert ""` removes its alerts."""
    settings: dict[str, Any] = {"limit": limit, "period": period, "hard": hard, "name": name}
    settings["alert_percents"] = _percents(alerts) if alerts else None
    change = operations.BudgetChange(**{field: value for field, value in settings.items() if value is not None})
    shell.show(budget_view(operations.update_budget(shell.ledger, budget_id, change), shell.ledger.currency))


@command("budgets delete")
def delete(shell: Shell, budget_id: BudgetId) -> None:
    """Delete a budget."""
    shell.show(budget_view(operations.delete_budget(shell.ledger, budget_id), shell.ledger.currency))


@command("budgets allowance")
def allowance(shell: Shell, key_id: Annotated[str, typer.Argument(metavar="KEY_ID")]) -> None:
    """Show what a key has left, under its own limits and its customer's."""
    shell.show(allowance_of(shell.ledger, key_id))


def _percents(texts: list[str]) -> tuple[int, ...]:
    try:
        return tuple(int(part.strip().removesuffix("%")) for part in ",".join(texts).split(",") if part.strip())
    except ValueError:
        raise Invalid("--alert takes whole percents, such as 50,80.") from None
