"""The command that imports usage events."""

import io
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from metering.cli.shell import Shell, command
from metering.ingest.event_files import read_events
from metering.ingest.events import Receipt
from metering.ingest.staging import staging

T = TypeVar("T")


@command("events import")
def import_events(
    shell: Shell,
    file: Annotated[Path, typer.Argument(help="CSV with a header, or JSON Lines.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check the file, and write nothing.")] = False,
) -> None:
    """Load history or batch usage. The whole file is checked first, and the import is idempotent."""
    with file.open("rb") as stream, staging(shell.ledger) as staged:
        with shell.progress(f"Checking {file.name}", file.stat().st_size or None) as advance:
            staged.check(_with_progress(read_events(stream, file.name, shell.ledger.zone, shell.say), stream, advance))
        receipt = Receipt(staged.new if dry_run else 0, staged.duplicates)
        with shell.progress("Entering", staged.new) as advance:
            for batch in [] if dry_run else staged.post():
                receipt += batch
                advance(batch.accepted + batch.duplicates)
    if shell.json:
        shell.show(receipt)
        return
    verb = "Would enter" if dry_run else "Entered"
    shell.say(f"{verb} {receipt.accepted:,} new, and {'skip' if dry_run else 'skipped'} {receipt.duplicates:,} known.")
    if receipt.unpriced:
        shell.say(f"No price is known for {receipt.unpriced:,} of them. Add their prices, then run `metering rerate`.")


def _with_progress(items: Iterable[T], stream: io.BufferedReader, advance: Callable[[int], None]) -> Iterator[T]:
    """Advances the progress bar as the file is read."""
    done = 0
    for number, item in enumerate(items):
        if number % 200 == 0 and not stream.closed and stream.seekable():
            advance(stream.tell() - done)
            done = stream.tell()
        yield item
