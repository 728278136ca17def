"""Reads a large file in batches, and still refuses it at its first fault.

A column's cells are converted by a few calls that loop in C, which is several times quicker than a call for each cell.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime, tzinfo
from itertools import islice
from typing import TypeVar

from metering.core.errors import Invalid
from metering.core.times import format_time
from metering.tabular.cells import PLAIN_COUNT_CHARS, is_digits
from metering.tabular.reader import Row
from metering.tabular.records import plain_text

T = TypeVar("T")
Result = TypeVar("Result")

_BATCH_SIZE = 100
_FORMATTED_TIME = re.compile(r"2\d{3}-\d\d-\d\dT(?:[01]\d|2[0-3]):\d\d:\d\d\.\d{3}Z", re.ASCII)


def in_batches(convert: Callable[[Sequence[T]], Iterable[Result]], items: Iterator[T]) -> Iterator[Result]:
    """What `convert` makes of each batch. Everything above a fault is yielded before the fault is raised."""
    while True:
        batch: list[T] = []
        try:
            batch.extend(islice(items, _BATCH_SIZE))
        except Invalid:
            yield from _converted(convert, batch) if batch else ()
            raise
        if not batch:
            return
        yield from _converted(convert, batch)


def _converted(convert: Callable[[Sequence[T]], Iterable[Result]], batch: Sequence[T]) -> Iterable[Result]:
    try:
        return list(convert(batch))
    except Invalid:  # It may have met a later row's fault in an earlier column.
        return (result for item in batch for result in convert([item]))


class Columns:
    """Rows of a table, by column. A column that the file does not have is read as empty cells."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows = rows
        self._places = rows[0].table.columns
        # A row may end in empty cells beyond the header.
        self._cells = list(zip(*[row.cells for row in rows], strict=False))

    def texts(self, column: str) -> Sequence[str]:
        if column not in self._places:
            return [""] * len(self.rows)
        cells = self._cells[self._places[column]]
        return list(map(plain_text, cells)) if '="' in "".join(cells) else cells

    def counts(self, column: str) -> Sequence[int]:
        """An empty cell is zero."""
        texts = self.texts(column)
        if not any(texts):
            return [0] * len(texts)
        if is_digits("".join(texts)) and max(map(len, texts)) <= PLAIN_COUNT_CHARS:
            return [int(text or 0) for text in texts]
        return [row.count(column) or 0 for row in self.rows]

    def formatted_times(self, column: str, zone: tzinfo) -> Sequence[str]:
        """As `format_time` writes them. No cell may be empty."""
        if all(map(_FORMATTED_TIME.fullmatch, texts := self.texts(column))) and _are_real(texts):
            return texts
        return [format_time(row.time(column, zone) or 0) for row in self.rows]


def _are_real(times: Iterable[str]) -> bool:
    try:
        return all(map(datetime.fromisoformat, times))
    except ValueError:
        return False
