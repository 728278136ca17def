"""Reads a CSV file by the names of its columns. It streams, and every refusal names the file, row and column.

It takes a binary stream:

    for row in Table(stream, "costs.csv", required=["model"], optional=["cost", "day"]):
        row.text("model"), row.number("cost", currency="USD"), row.time("day", zone)

Afterwards `Table.skipped` names each row that had text and was left out. Every caller shows that to its user.
"""

import difflib
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from datetime import UTC, tzinfo
from decimal import Decimal
from functools import cached_property
from itertools import chain, islice
from typing import IO, TypeVar

from metering.core.errors import Invalid
from metering.tabular.cells import day_comes_first, decimal_mark, needs_order, parse_count, parse_moment, parse_number
from metering.tabular.lines import text_lines
from metering.tabular.records import HEADER_WITHIN_LINES, find_header, plain_text, records

T = TypeVar("T")

_SAMPLE_ROWS = 200
_MOST_NAMED_ROWS = 20
TOTALS = ("total", "totals", "total:", "grand total", "subtotal", "sum")
REMARKS = ("note", "notes", "comment", "comments", "remark", "remarks", "description")


def column_name(heading: str) -> str:
    """`Cache Read`, `cache-read` and `cacheRead` are all `cache_read`."""
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", heading).lower()).strip("_")


def nearest_hint(name: str, known: Collection[str]) -> str:
    """A sentence that names what may be misspelt, or nothing: a wrong hint would put figures in a wrong place."""
    # Many names share the word "tokens", which would make any two of them look alike.
    by_stem = {re.sub("_tokens?$", "", each): each for each in known}
    found = difflib.get_close_matches(re.sub("_tokens?$", "", column_name(name[:60])), by_stem, n=1, cutoff=0.8)
    return f' The nearest is "{by_stem[found[0]]}".' if found else ""


class Table:
    """The rows below a header. Iterate once; `columns` is known from the start, and says which kind of file it is.

    `aliases` maps other headings to columns. A heading that is not known is refused, since it may be a misspelt
    one, unless `ignore_others` is set, as for a file that another program wrote. `column_for` recognises the
    headings that cannot be listed beforehand.

    `names` are columns that say what a row is about. A row that fills two of them is never taken for a total.
    `dates` are the columns of times. Any of their cells may settle whether the day or the month comes first.
    """

    def __init__(
        self,
        stream: IO[bytes],
        name: str,
        required: Collection[str] = (),
        optional: Collection[str] = (),
        *,
        aliases: Mapping[str, str] | None = None,
        column_for: Callable[[str], str | None] = lambda heading: None,
        ignore_others: bool = False,
        names: Collection[str] = (),
        dates: Collection[str] = (),
    ) -> None:
        self.name = name
        self._stream, self._required, self._names, self._dates = stream, required, names, dates
        self._skipped: list[str] = []
        self._skipped_unnamed = 0
        self._known = {heading_key(other): column for other, column in (aliases or {}).items()}
        self._known |= {heading_key(column): column for column in (*required, *optional)}
        lines = text_lines(stream, name)
        top = list(islice(lines, HEADER_WITHIN_LINES))
        self._above, self.separator = self._find_header(top)
        for position, line in enumerate(top[: self._above], 1):
            if (text := line.strip(f'{self.separator}" \t\r\n')) and not text.lower().startswith("sep="):
                self._skip(position, text, "is above the header")
        rows = records(chain(top[self._above :], lines), name, self.separator, self._above)
        position, self._header = next(rows)
        self.columns = self._read_header(position, column_for, ignore_others)
        used = set(self.columns.values())
        self._others = {index: heading for index, heading in enumerate(self._header) if heading and index not in used}
        self.ignored = list(self._others.values())
        self._unnamed = [index for index, heading in enumerate(self._header) if not heading]
        sample = list(islice(rows, _SAMPLE_ROWS))
        self._rows = chain(sample, rows)
        self.decimal_mark = decimal_mark((cell for _, cells in sample for cell in cells), self.separator)

    def __iter__(self) -> Iterator["Row"]:
        width, total_at = len(self._header), None
        for position, cells in self._rows:
            if not (first := next(filter(None, cells), "")):
                continue
            if cells == self._header or (first[0] == "#" and not any(cells[1:])):
                self._skip(position, first, "repeats the header" if cells == self._header else "is a comment")
                continue
            if total_at:
                raise Invalid(f"{self.name}, row {total_at} is a total with more rows below it. Delete it.")
            cells += [""] * (width - len(cells))
            if first.lower() in TOTALS and len(self._filled(cells, self._names)) < 2:
                total_at = position
                self._skip(position, first, "is a total", always_named=True)
                continue
            if any(cells[width:]) or (self._unnamed and any(cells[index] for index in self._unnamed)):
                raise Invalid(
                    f"{self.name}, row {position} has a value under no heading. "
                    f"Name its column, or put quotes round a value that holds {self.separator!r}."
                )
            yield Row(self, position, cells)

    @property
    def skipped(self) -> list[str]:
        """A sentence for each row that was left out so far. Empty rows are not counted."""
        more = f"{self.name}: {self._skipped_unnamed:,} more titles, comments or repeated headers are skipped."
        return [*self._skipped, more] if self._skipped_unnamed else list(self._skipped)

    @cached_property
    def day_first(self) -> bool | None:
        """The cell that settles it may be the last, so this reads the file once more. A pipe cannot be read twice."""
        if not (self._dates and self._stream.seekable()):
            return None
        place = self._stream.tell()
        self._stream.seek(0)
        lines = islice(text_lines(self._stream, self.name), self._above, None)
        rows = records(lines, self.name, self.separator, self._above)
        order = day_comes_first(cell for _, cells in rows for cell in self._filled(cells, self._dates))
        self._stream.seek(place)
        return order

    def heading(self, column: str) -> str:
        """A column's heading, as the file spells it."""
        return self._header[self.columns[column]]

    def _filled(self, cells: list[str], columns: Collection[str]) -> list[str]:
        indexes = (self.columns.get(column, len(cells)) for column in columns)
        return [cells[index] for index in indexes if index < len(cells) and cells[index]]

    def _skip(self, position: int, text: str, reason: str, *, always_named: bool = False) -> None:
        if always_named or len(self._skipped) < _MOST_NAMED_ROWS:
            self._skipped.append(f'{self.name}, row {position} ("{text[:40]}") {reason}, and is skipped.')
        else:
            self._skipped_unnamed += 1

    def _find_header(self, top: list[str]) -> tuple[int, str]:
        found = find_header(top, self.name, lambda cells: len(set(map(heading_key, cells)) & self._known.keys()))
        if found is None:
            wanted = ", ".join(list(dict.fromkeys((*self._required, *self._known.values())))[:8])
            raise Invalid(f"{self.name} has no header. One of its first rows must name the columns, such as: {wanted}.")
        return found

    def _read_header(
        self, position: int, column_for: Callable[[str], str | None], ignore_others: bool
    ) -> dict[str, int]:
        columns: dict[str, int] = {}
        where = f"{self.name}, row {position}"
        for index, heading in enumerate(self._header):
            try:
                column = self._known.get(heading_key(heading)) or column_for(heading)
            except Invalid as error:
                raise Invalid(f'{where}, column "{heading[:60]}": {error.message}') from None
            if column in columns:
                raise Invalid(f'{where}: the column "{column}" is there twice. Keep one.')
            if column:
                columns[column] = index
            elif heading and not ignore_others:
                hint = nearest_hint(heading, self._known.values())
                raise Invalid(f'{where}: "{heading[:60]}" is not a known column.{hint} Rename or delete it.')
        for column in self._required:
            if column not in columns:
                raise Invalid(f'{where}: the column "{column}" is missing.')
        return columns


class Row:
    """Each method gives None for an empty cell, and for a column that the file does not have."""

    __slots__ = ("cells", "position", "table")

    def __init__(self, table: Table, position: int, cells: list[str]) -> None:
        self.table = table
        self.cells = cells
        self.position = position

    def where(self, column: str | None = None) -> str:
        """The position for an error message, such as `prices.csv, row 7, column "output"`."""
        return f"{self.table.name}, row {self.position}" + (f', column "{column}"' if column else "")

    def refusal(self, column: str | None, message: str) -> Invalid:
        return Invalid(f"{self.where(column)}: {message}")

    def ignored(self) -> Iterator[tuple[str, str]]:
        """The heading and the text of each filled cell that is under no known column."""
        return ((heading, self.cells[index]) for index, heading in self.table._others.items() if self.cells[index])

    def text(self, column: str) -> str | None:
        index = self.table.columns.get(column)
        return None if index is None else plain_text(self.cells[index]) or None

    def number(self, column: str, *, currency: str | None = None, percent: bool = False) -> Decimal | None:
        """With a `currency`, the sign of another one is refused. `percent` allows a `%`, and `20%` gives 20."""
        return self.read(column, lambda text: parse_number(text, self.table.decimal_mark, currency, percent))

    def count(self, column: str) -> int | None:
        """A whole number, zero or more."""
        return self.read(column, lambda text: parse_count(text, self.table.decimal_mark))

    def time(self, column: str, zone: tzinfo = UTC, *, day_first: bool | None = None) -> int | None:
        """Epoch milliseconds. A date, or a time with no offset, is read in `zone`."""
        if day_first is None and needs_order(self.text(column) or ""):
            day_first = self.table.day_first
        return self.read(column, lambda text: parse_moment(text, zone, day_first))

    def read(self, column: str, parse: Callable[[str], T]) -> T | None:
        text = self.text(column)
        try:
            return None if text is None else parse(text)
        except Invalid as error:
            raise self.refusal(column, f'"{str(text)[:40]}" {error.message}') from None


def heading_key(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.lower())
