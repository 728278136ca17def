"""The command that lists entries."""

from typing import Annotated, Literal

import typer

from metering.cli.filtering import Selection, with_filters
from metering.cli.shell import Shell, command
from metering.reports import listing
from metering.reports.views import entry_views

_COLUMNS = (
    *("id", "booked_at", "kind", "customer_id", "model", "outcome", "status"),
    *("output_tokens", "units", "amount", "flags"),
)


@command("entries list")
@with_filters
def list_entries(
    shell: Shell,
    selection: Selection,
    limit: Annotated[int, typer.Option(min=1, max=1_000, help="For more, use `metering export`.")] = 100,
    order: Annotated[Literal["asc", "desc"], typer.Option(help="Oldest or newest first.")] = "asc",
    cursor: Annotated[int | None, typer.Option(min=0, max=2**62, help="Go on from this entry.")] = None,
) -> None:
    """List entries."""
    with shell.ledger.db.read() as connection:
        shell.warn(*listing.check_archives(connection, selection.filters))
        page = listing.list_entries(
            connection, selection.filters, limit=limit, cursor=cursor, descending=order == "desc"
        )
        views = entry_views(connection, page.entries, shell.ledger.currency, costs=True)
    shell.show(views, *(name for name in _COLUMNS if name != "units" or any(view.units for view in views)))
    if not shell.json and any(entry.kind == "reversal" for entry in page.entries):
        shell.say("A corrected request is listed with its history. Add --current to see each request as it stands.")
    if page.next_cursor is not None:
        shell.say(f"There are more. Add --cursor {page.next_cursor}.")
