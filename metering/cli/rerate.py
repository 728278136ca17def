"""The command that prices past requests again."""

from typing import Annotated, Any

import typer

from metering.cli.shell import Shell, command
from metering.core.times import parse_time
from metering.ledger.rerate import DEFAULT_REASON, rerate, rerate_result
from metering.reports.filters import Filters, parse_tag_filters

_STEPS = 1000

Only = Annotated[list[str] | None, typer.Option(help="Only these. May be repeated.")]


@command("rerate")
def rerate_requests(
    shell: Shell,
    start: Annotated[str | None, typer.Option("--from", help="Requests started at or after this date or time.")] = None,
    end: Annotated[str | None, typer.Option("--to", help="Requests started before this date or time.")] = None,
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
    wanted: dict[str, Any] = {name: tuple(options[name]) for name in Filters.__struct_fields__ if options.get(name)}
    condition = Filters(**wanted, tags=parse_tag_filters(tag or ())).condition()
    ledger = shell.ledger
    from_ms = None if start is None else parse_time(start, "--from", ledger.zone)
    to_ms = None if end is None else parse_time(end, "--to", ledger.zone)
    with shell.progress("Rerating", _STEPS) as advance:
        shown = 0

        def show(share: float) -> None:
            nonlocal shown
            advance(int(share * _STEPS) - shown)
            shown = int(share * _STEPS)

        done = rerate(ledger, from_ms, to_ms, condition, dry_run=dry_run, reason=reason, on_progress=show)
    shell.show(rerate_result(done, dry_run))
