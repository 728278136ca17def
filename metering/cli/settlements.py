"""`metering settlements`: what a server could store nowhere but in its log."""

from pathlib import Path
from typing import Annotated

import typer

from metering.cli.shell import Shell, command
from metering.core.errors import Invalid
from metering.operations import recovery

_MOST_NAMED = 10


@command("settlements import")
def import_log(shell: Shell, file: Annotated[Path, typer.Argument(help="The server's log.")]) -> None:
    """Enter the settlements that a server logged because it could not store them. It is idempotent."""
    shell.require_ledger()
    with file.open("rb") as log:
        imported = shell.run(recovery.import_log, log)
    shell.show(imported, "found", "entered")
    if numbers := imported.unreadable_lines:
        named = ", ".join(map(str, numbers[:_MOST_NAMED])) + (" and more" if len(numbers) > _MOST_NAMED else "")
        raise Invalid(
            f"{file}: these lines name a settlement and cannot be read: {named}. Each must be whole, as the server "
            "wrote it, with no prefix from a log collector."
        )
