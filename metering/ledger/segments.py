"""The journal on disk: one locked folder for each worker, holding numbered segments of JSON lines.

A segment's first line names the format. Every other line is a `Record`, a `StoredObject`, or blank. A last line with
no line feed was cut short by a crash, and is ignored: its request was not forwarded, or not answered to its end.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from operator import methodcaller
from pathlib import Path

import msgspec

from metering.ledger.records import Record, StoredObject

FORMAT_LINE = b'{"journal_format":1}\n'
BATCH_BYTES = 256 * 1024

Position = tuple[int, int]
"""A segment's number, and an offset in it."""

encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder(Record).decode
decode_object = msgspec.json.Decoder(StoredObject).decode


class UnknownFormat(Exception):
    """A segment that a later release wrote."""


def is_object(line: bytes) -> bool:
    return line.startswith(b'{"kind":')


def segment_path(folder: Path, number: int) -> Path:
    return folder / f"{number:010d}.jsonl"


def lock(folder: Path) -> int | None:
    """A descriptor that locks the folder until it is closed or the process dies, or None if another has it."""
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except FileNotFoundError:
        return None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


class Reader:
    """Follows one locked folder from its oldest record. The same code reads a live journal and a dead worker's."""

    def __init__(self, folder: Path, descriptor: int) -> None:
        self.folder = folder
        self.worker_id = folder.name
        self._descriptor = descriptor
        self._position = (0, 0)
        """Of the first record that the database may not have."""

    def peek(self, size: int = BATCH_BYTES, after: Position | None = None) -> tuple[list[bytes], Position]:
        """The next whole lines, if there are any, and the position to `advance` to once they are safe."""
        position = after or self._position
        # List the segments before reading any. Each is complete before the next exists, so no record is skipped.
        for path, offset in list(self._unread(position)):
            with path.open("rb") as file:
                first = file.readline(1024)
                if first == FORMAT_LINE:
                    offset = offset or len(first)
                elif first.startswith(b'{"journal_format":') and first.endswith(b"\n"):
                    raise UnknownFormat(f"{path} is from a newer release of metering, and is left as it is.")
                file.seek(offset)
                lines = list(takewhile(methodcaller("endswith", b"\n"), file.readlines(size)))
            position = (int(path.stem), offset + sum(map(len, lines)))
            if lines:
                return lines, position
        return [], position

    def advance(self, position: Position) -> None:
        self._position = position

    def delete_read_segments(self) -> None:
        for path in self._segments():
            if int(path.stem) < self._position[0]:
                path.unlink()

    def backlog_bytes(self) -> int:
        total = 0
        for path, offset in self._unread(self._position):
            with suppress(FileNotFoundError):
                total += max(0, path.stat().st_size - (offset or len(FORMAT_LINE)))
        return total

    def oldest_at_ms(self) -> int | None:
        with suppress(FileNotFoundError, msgspec.DecodeError, UnknownFormat):
            for line in self.peek(1)[0]:
                return (decode_object(line) if is_object(line) else decode(line)).at_ms
        return None

    def remove(self) -> None:
        # Oldest first: if this is cut short, no request's opening is left without its settlement.
        for path in [*self._segments(), self.folder / "next"]:
            path.unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            self.folder.rmdir()
        self.release()

    def release(self) -> None:
        os.close(self._descriptor)

    def _segments(self) -> list[Path]:
        return sorted(self.folder.glob("[0-9]*.jsonl"))

    def _unread(self, position: Position) -> Iterator[tuple[Path, int]]:
        number, offset = position
        for path in self._segments():
            if int(path.stem) >= number:
                yield path, offset if int(path.stem) == number else 0


def folders(root: Path, ledger_id: str) -> list[Path]:
    """A journal is named for its ledger, so that a start on the wrong database cannot replay it there."""
    return sorted(root.glob(f"worker_{ledger_id}_*"))


def abandoned(root: Path, ledger_id: str) -> Iterator[Reader]:
    """Takes over each of a ledger's journals whose worker has died."""
    for folder in folders(root, ledger_id):
        if (descriptor := lock(folder)) is not None:
            yield Reader(folder, descriptor)
