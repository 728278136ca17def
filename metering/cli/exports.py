"""Commands that export entries, and how every export is written."""

import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from metering.cli.filtering import Selection, with_filters
from metering.cli.interruption import resumable
from metering.cli.shell import Shell, command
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
    with exporting(shell, name, output) as write:
        report = shell.actor.on_progress
        write(
            export_entries(shell.ledger, name, selection.filters, costs=True, local_zone=local_zone, on_progress=report)
        )


@contextmanager
def exporting(shell: Shell, name: str, output: Path | None) -> Iterator[Callable[[Iterable[bytes]], None]]:
    """Yields what writes the pieces to `output`, or else to stdout. It shows progress, and what Ctrl-C has left."""
    advice = f"{output} was not written." if output and _is_file(output) else "The output is cut short."
    # Lines that scroll past are their own sign of progress.
    bar = nullcontext() if output is None and sys.stdout.isatty() else shell.progress(f"Exporting {name}")
    with resumable(f"{advice} Run the command again."), bar:
        yield sys.stdout.buffer.writelines if output is None else partial(write_whole, output)


def _is_file(path: Path) -> bool:
    """Or will be one, as against a device or a pipe."""
    return path.is_file() or not path.exists()


def write_whole(path: Path, pieces: Iterable[bytes]) -> None:
    """An export that fails leaves no file that could be taken for a complete one."""
    if not _is_file(path):
        with path.open("wb") as device:
            device.writelines(pieces)
        return
    path = path.resolve() if path.is_symlink() else path
    draft = path.with_name(f"{path.name}.partial")
    try:
        with draft.open("wb") as file, ThreadPoolExecutor(1) as thread:
            writing = thread.submit(file.write, b"")
            for piece in pieces:  # It is made while the one before is written.
                writing.result()
                writing = thread.submit(file.write, piece)
            writing.result()
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
