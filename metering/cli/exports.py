"""Commands that export entries."""

import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from metering.cli.filtering import Selection, with_filters
from metering.cli.interruption import resumable
from metering.cli.shell import Shell, command, printable
from metering.core.errors import Invalid
from metering.reports.exports import ExportName, export_entries

Output = Annotated[Path | None, typer.Option("--output", "--out", "-o", metavar="FILE", help="By default stdout.")]


@command("export entries.csv")
@with_filters
def as_csv(
    shell: Shell,
    selection: Selection,
    output: Output = None,
    local_times: Annotated[bool, typer.Option("--local-times", help="Add columns of times in --tz.")] = False,
) -> None:
    """Entries as CSV."""
    _export(shell, "entries.csv", selection, output, local_times)


@command("export entries.jsonl")
@with_filters
def as_json_lines(shell: Shell, selection: Selection, output: Output = None) -> None:
    """Entries as JSON Lines."""
    _export(shell, "entries.jsonl", selection, output)


@command("export entries.parquet")
@with_filters
def as_parquet(shell: Shell, selection: Selection, output: Output = None) -> None:
    """Entries as Parquet, which needs the `parquet` extra."""
    if output is None and sys.stdout.isatty():
        raise Invalid("Parquet is not text. Name a file with --output.")
    _export(shell, "entries.parquet", selection, output)


def _export(
    shell: Shell, name: ExportName, selection: Selection, output: Path | None, local_times: bool = False
) -> None:
    local_zone = selection.zone if local_times else None
    advice = f"{printable(str(output))} was not written." if output and _is_file(output) else "The output is cut short."
    # Lines that scroll past are their own sign of progress.
    bar = nullcontext() if output is None and sys.stdout.isatty() else shell.progress(f"Exporting {name}")
    with resumable(f"{advice} Run the command again."), bar:
        report = shell.actor.on_progress
        pieces = export_entries(
            shell.ledger, name, selection.filters, costs=True, local_zone=local_zone, on_progress=report
        )
        if output is None:
            sys.stdout.buffer.writelines(pieces)
        else:
            write_whole(output, pieces)


def _is_file(path: Path) -> bool:
    """Or will be one, as against a device or a pipe."""
    return path.is_file() or not path.exists()


def write_whole(path: Path, pieces: Iterable[bytes]) -> None:
    """An export that fails leaves no file that could be taken for a complete one."""
    if not _is_file(path):
        with path.open("wb") as device:
            device.writelines(pieces)
        return
    partial = path.with_name(f"{path.name}.partial")
    try:
        with partial.open("wb") as file, ThreadPoolExecutor(1) as thread:
            writing = thread.submit(file.write, b"")
            for piece in pieces:  # It is made while the one before is written.
                writing.result()
                writing = thread.submit(file.write, piece)
            writing.result()
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
