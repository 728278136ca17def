"""The command that prices past requests again."""

from typing import Annotated, Any

import typer

from metering.cli.interruption import resumable
from metering.cli.shell import Shell, command
from metering.ledger.rerate import DEFAULT_REASON
from metering.operations import prices
from metering.operations.prices import RerateRequest

Only = Annotated[list[str] | None, typer.Option(help="Only these. May be repeated.")]


@command("rerate", previews=True)
def rerate_requests(
    shell: Shell,
    start: Annotated[str | None, typer.Option("--from", help="Requests started at or after this date or time.")] = None,
    end: Annotated[str | None, typer.Option("--to", help="Requests started before this date or time.")] = None,
    period: Annotated[str | None, typer.Option(help="In place of those: a month, with its late requests.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count the changes and write nothing.")] = False,
    reason: Annotated[str, typer.Option(help="Goes on the corrections, where customers see it.")] = DEFAULT_REASON,
    customer_id: Annotated[list[str] | None, typer.Option("--customer", "--customer-id", help="Only these.")] = None,
    key_id: Annotated[list[str] | None, typer.Option("--key", "--key-id", help="Only these.")] = None,
    request_id: Only = None,
    model: Only = None,
    upstream: Only = None,
    outcome: Only = None,
    usage_source: Only = None,
    flag: Only = None,
    end_user: Only = None,
    tag: Annotated[list[str] | None, typer.Option(metavar="NAME:VALUE", help="Only with all of these.")] = None,
) -> None:
    """Price past requests again, and correct those that differ. If it is stopped, run it again to resume."""
    options = locals()
    given: dict[str, Any] = {name: options[name] for name in RerateRequest.__struct_fields__ if name in options}
    advice = "The corrections made so far stand. Run the command again for the rest."
    with resumable(advice), shell.progress("Rerating"):
        result = shell.run(prices.rerate_requests, RerateRequest(**given))
    # The rest is said in sentences.
    shell.show(
        result, "entries", "amount_change", "cost_change", "newly_unpriced", "dry_run", "examined", "still_unpriced"
    )
