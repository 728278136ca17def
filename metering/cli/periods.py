"""Commands to review and close months."""

from typing import Annotated

import msgspec
import typer

from metering.api import periods as endpoints
from metering.cli.generated import generate_reader
from metering.cli.interruption import resumable
from metering.cli.shell import Shell, command
from metering.operations import periods as operations
from metering.operations.month_end import shown_review
from metering.reports.flagged import Flagged

Month = Annotated[str, typer.Argument(metavar="MONTH", help="Such as 2026-11.")]


@command("periods close", previews=True)
def close_period(
    shell: Shell,
    month: Month,
    force: Annotated[
        bool, typer.Option("--force", help="Override whatever blocks the close, if the month has ended.")
    ] = False,
) -> None:
    """Close a month and every earlier one. It is idempotent, and cannot be undone."""
    advice = f"Run `metering periods close {month}` again. It completes a close that has begun."
    with resumable(advice), shell.progress(f"Closing {month}"):
        view = shell.run(operations.close_period, month, operations.PeriodClose(force))
    if shell.json:
        shell.show(view)


@command("periods show")
def show_period(shell: Shell, month: Month) -> None:
    """Show a month's control totals, whatever blocks its close, and what its documents will lack."""
    view = shown_review(shell.ledger, month)
    shell.warn(*view.warnings)
    if shell.json:
        shell.show(view)
        return
    closed = {name: getattr(view, name) for name in ("closed_at", "overridden", "entries", "digest")}
    heading = {"period": view.period, "status": view.status, "currency": view.currency}
    shell.show(heading | {name: value for name, value in closed.items() if value} | msgspec.to_builtins(view.totals))
    shell.say("")
    for flagged in view.flagged:
        _show_flagged(shell, month, flagged)
    for each in view.unpriced:
        shell.say(f"Unpriced requests of {each.model or '(no model)'}: {each.requests:,}.")
        for cause in each.causes:
            shell.say(f"  {cause.problem} {cause.remedy}")
    if view.unpriced and view.closed:
        shell.say(f"A rerate charges them in the first open month: `metering rerate --flag unpriced --period {month}`")
    for stale in view.stale_prices:
        shell.say(f"Prices have changed since. {stale.problem} {stale.remedy}")
    for booking in view.overtaken_bookings:
        shell.say(f"Overtaken booking: {booking.problem} {booking.remedy}")
    for omission in view.omissions:
        shell.say(f"The documents will lack something: {omission.problem} {omission.remedy}")
    for blocker in view.blockers:
        shell.say(f"Blocks the close: {blocker.problem} {blocker.remedy}")
    if not view.blockers:
        steps = {
            "open": f"Nothing blocks the close. Next: metering periods close {month}",
            "closing": f"The close has not finished. Complete it: metering periods close {month}",
            "closed": f"Next: metering invoices issue {month}",
            "invoiced": f"Its invoices are issued. See them: metering invoices list --period {month}",
        }
        shell.say(steps[view.status])


def _show_flagged(shell: Shell, month: str, flagged: Flagged) -> None:
    shell.say(f"Requests flagged {flagged.flag}: {flagged.requests:,}. This does not block the close.")
    for each in flagged.models:
        shell.say(f"  {each.model} ({each.requests:,}): {' '.join(cause.problem for cause in each.causes)}")
        for remedy in dict.fromkeys(cause.remedy for cause in each.causes):
            shell.say(f"    {remedy}")
    shell.say(f"  See them: metering entries list --period {month} --flag {flagged.flag}")
    shell.say("")


generate_reader("periods list", endpoints.list_periods, "period", "status", "entries", "closed_at", "invoiced_at")
