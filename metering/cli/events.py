"""The command that imports usage events."""

from pathlib import Path
from typing import Annotated

import typer

from metering.cli.shell import Shell, command
from metering.operations import events


@command("events import")
def import_events(
    shell: Shell,
    file: Annotated[Path, typer.Argument(help="CSV with a header, or JSON Lines.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check the file, and write nothing.")] = False,
) -> None:
    """Load history or batch usage. The whole file is checked first, and the import is idempotent."""
    with shell.progress(f"Importing {file.name}"):
        receipt = shell.run(events.import_events, file, dry_run)
    if shell.json:
        shell.show(receipt)
        return
    verb = "Would enter" if dry_run else "Entered"
    shell.say(f"{verb} {receipt.accepted:,} new, and {'skip' if dry_run else 'skipped'} {receipt.duplicates:,} known.")
    if receipt.unpriced:
        shell.say(f"No price is known for {receipt.unpriced:,} of them. Add their prices, then run `metering rerate`.")
