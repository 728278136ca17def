"""Writes CSV that is safe to open in a spreadsheet: text never runs as a formula, and numbers stay numbers."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import chain, islice

from metering.core.pacing import paced

CONTENT_TYPE = "text/csv; charset=utf-8"

Cell = str | int | Decimal | None
"""Give a number as an int, a Decimal or a `Verbatim`. Any other str is text, even "-1"."""

# Spreadsheets skip white space before they look for a formula, and some read the full-width signs as the plain ones.
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_NEEDS_QUOTES = re.compile(r'[",\r\n]')
_ROWS_IN_A_PIECE = 500


class Verbatim(str):
    """Text that this program made and that must stay as it is: an amount such as `-1.50`, or a prescribed header."""

    __slots__ = ()


_SAFE_TYPES = {int, type(None), Verbatim}


def neutralised(text: str) -> str:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def restorable(text: str) -> str:
    """For a file that is imported again: text that only looks neutralised gets an apostrophe for `restored` to take."""
    return text if restored(text) == text else f"'{text}"


def restored(text: str) -> str:
    """Undoes `neutralised` and `restorable`."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text.lstrip("'")) else text


def csv_cell(text: str) -> bytes:
    """One cell as `csv_lines` writes it, for a caller that puts its lines together itself."""
    text = text if type(text) is Verbatim else neutralised(text)
    return ('"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text).encode()


def csv_lines(rows: Iterable[Sequence[Cell]]) -> bytes:
    """UTF-8 with CRLF line ends. None is an empty cell."""
    text = io.StringIO()
    writer = csv.writer(text)
    paced(lambda row: writer.writerow(_cells(row)), list(rows), 100)
    return text.getvalue().encode()


def csv_pieces(header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> Iterator[bytes]:
    """A whole file, a few hundred rows at a time."""
    lines = chain([header], rows)
    while piece := csv_lines(islice(lines, _ROWS_IN_A_PIECE)):
        yield piece


def _cells(row: Sequence[Cell]) -> list[Cell]:
    # An export has millions of cells, and nearly all need no escaping, so they skip the function call.
    return [
        cell if type(cell) in _SAFE_TYPES or (type(cell) is str and cell[:1].isalnum()) else _format_cell(cell)
        for cell in row
    ]


def _format_cell(cell: Cell) -> str | int | None:
    if type(cell) is str:
        return neutralised(cell)
    if isinstance(cell, bool):
        return "true" if cell else "false"
    return f"{cell:f}" if isinstance(cell, Decimal) else cell
