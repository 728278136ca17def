"""`metering set-aside`: journal records that could not be entered."""

from typing import Annotated

import typer

from metering.cli.shell import Shell, command
from metering.ledger import set_aside

RecordId = Annotated[str, typer.Argument(metavar="ID", help="As `set-aside list` shows it.")]


@command("set-aside list")
def list_records(shell: Shell) -> None:
    """List the records that were set aside, and why. With --json, each is shown whole."""
    shell.show(set_aside.list_set_aside(shell.ledger), "id", "set_aside_at", "request_id", "reason")


@command("set-aside retry")
def retry(shell: Shell, record_id: RecordId) -> None:
    """Enter a record, now that the cause has been put right."""
    entries = set_aside.retry_set_aside(shell.ledger, record_id)
    shell.show({"id": record_id, "entries": [entry.id for entry in entries]})


@command("set-aside drop")
def drop(shell: Shell, record_id: RecordId) -> None:
    """Give up on a record. Whatever it used is never charged."""
    set_aside.drop_set_aside(shell.ledger, record_id)
    shell.show({"id": record_id, "dropped": True})
