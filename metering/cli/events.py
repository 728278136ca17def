"""The command that imports usage events."""

from pathlib import Path
from typing import Annotated

import typer

from metering.cli.interruption import resumable
from metering.cli.shell import Shell, command
from metering.core.money import format_nanos
from metering.operations import events


@command("events import", previews=True)
def import_events(
    shell: Shell,
    file: Annotated[Path, typer.Argument(help="CSV with a header, or JSON Lines.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check and price the file, and write nothing.")] = False,
) -> None:
    """Load history or batch usage. The whole file is checked first, and the import is idempotent."""
    advice = "Nothing was entered." if dry_run else "Run the command again to enter the rest. Nothing is entered twice."
    with resumable(advice), shell.progress(f"Importing {file.name}"), file.open("rb") as stream:
        receipt = shell.run(events.import_events, stream, file.name, file.stat().st_size, dry_run)
    total = receipt.total
    if shell.json:
        counts = {"accepted": total.events, "duplicates": receipt.duplicates, "unpriced": total.unpriced}
        shell.show(counts | {"units_without_rate": sorted(total.without_rate)} if total.without_rate else counts)
        return
    verb = "Would enter" if dry_run else "Entered"
    shell.say(f"{verb} {total.events:,} new, and {'skip' if dry_run else 'skipped'} {receipt.duplicates:,} known.")
    if total.events > total.unpriced:
        shell.say(f"Their amount is {format_nanos(total.amount_nanos)} {shell.ledger.currency}.")
