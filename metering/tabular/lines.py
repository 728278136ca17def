"""The lines of a text file that a user hands us."""

import io
import re
from collections.abc import Iterator
from itertools import count
from typing import IO

from metering.core.errors import Invalid

MAX_LINE_CHARS = 1_000_000

_SAVE = 'Save it as "CSV UTF-8".'
# The bytes that each kind of file begins with.
_NOT_TEXT = {
    b"PK\x03\x04": f"is a workbook (.xlsx, .ods) or a zip archive. Open it in a spreadsheet. {_SAVE}",
    b"\xd0\xcf\x11\xe0": f"is an Excel workbook (.xls, or .xlsx with a password). {_SAVE}",
    b"\x1f\x8b": "is compressed with gzip. Unpack it first.",
    b"PAR1": "is a Parquet file. Give the same rows as CSV.",
    b"%PDF-": "is a PDF. Give the same figures as CSV.",
}
_BAD_BYTE = re.compile("[\0\udc80-\udcff]")


class _BorrowedText(io.TextIOWrapper):
    def close(self) -> None:
        """The stream stays open, for its owner to read again."""


def text_lines(stream: IO[bytes], name: str, advice: str = _SAVE, encoding: str = "UTF-8") -> Iterator[str]:
    """Each line with its ending. `advice` says what to do about a file in another encoding."""
    codec = "utf-8-sig" if encoding == "UTF-8" else encoding
    # Bad bytes are let through the decoder, so that the refusal can name their line.
    text = _BorrowedText(stream, encoding=codec, errors="surrogateescape", newline="")
    for number in count(1):
        if not (line := text.readline(MAX_LINE_CHARS + 1)):
            return
        if number == 1:
            _refuse_other_formats(line[:8].encode(encoding, "surrogateescape"), name)
        if ("\0" in line or not line.isascii()) and (bad := _BAD_BYTE.search(line)):
            cause = ": it holds a NUL" if bad[0] == "\0" else ""
            raise Invalid(f"{name} is not {encoding} text, at line {number}{cause}. {advice}")
        if len(line) > MAX_LINE_CHARS:
            raise Invalid(f"{name} has a line of more than {MAX_LINE_CHARS:,} characters: line {number}.")
        yield line


def _refuse_other_formats(start: bytes, name: str) -> None:
    for signature, problem in _NOT_TEXT.items():
        if start.startswith(signature):
            raise Invalid(f"{name} {problem}")
