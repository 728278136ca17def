"""Finds the header of a CSV file, and cuts its lines into cells.

The separator is the one that splits a line into the most known headings. `csv.Sniffer` is not used, because it fails
on files that have a title, notes or a `sep=` line above the header.
"""

import csv
import re
from collections.abc import Callable, Iterable, Iterator

from metering.core.cancellation import stop_if_cancelled
from metering.core.errors import Invalid

SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 50


def find_header(top: list[str], name: str, count_known: Callable[[list[str]], int]) -> tuple[int, str] | None:
    """How many of a file's first lines lie above the header, and the separator. None if no heading is known."""
    if not "".join(top).strip():
        raise Invalid(f"{name} is empty.")
    stated = re.fullmatch(r'"?sep=([^"\r\n])"?\W*', top[0], re.IGNORECASE)
    best = 0, 0, ","
    for index, line in enumerate(top):
        for separator in stated[1] if stated else SEPARATORS:
            known = count_known(line.split(separator, 1000))
            if known > best[0]:
                best = known, index, separator
    return best[1:] if best[0] else None


def records(lines: Iterable[str], name: str, separator: str, position: int) -> Iterator[tuple[int, list[str]]]:
    """Each row's number, as a spreadsheet shows it, and its cells. `position` rows lie above `lines`."""
    try:
        for cells in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True):
            stop_if_cancelled()
            position += 1
            yield position, list(map(str.strip, cells))
    except csv.Error as error:
        raise Invalid(f"{name}, row {position + 1} is not CSV ({error}). Check its quotes.") from None


def plain_text(cell: str) -> str:
    """Some exports write ="123", to keep a spreadsheet from turning an id into a number."""
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell
