"""Many rows at once: written at the driver's own speed, and looked up in batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, TypeVar

import sqlalchemy as sa

T = TypeVar("T")

_LOOKUP_SIZE = 5_000


def lookup_batches(values: Sequence[T]) -> Iterator[Sequence[T]]:
    """Each is short enough for an `IN`, since both databases limit the parameters of a statement."""
    return (values[start : start + _LOOKUP_SIZE] for start in range(0, len(values), _LOOKUP_SIZE))


def insert_rows(connection: sa.Connection, table: sa.Table, rows: Iterable[Sequence[Any]]) -> None:
    """Each row has every column, in the table's order. Binding by name would double the cost of writing an entry."""
    statement, conversions = _prepared(connection.dialect, table)
    prepared = []
    for row in map(list, rows):
        for index, convert in conversions:
            row[index] = convert(row[index])
        prepared.append(tuple(row))
    connection.exec_driver_sql(statement, prepared)


@lru_cache(maxsize=8)
def _prepared(dialect: sa.Dialect, table: sa.Table) -> tuple[str, list[tuple[int, Callable[[Any], Any]]]]:
    marks = ", ".join(["?" if dialect.name == "sqlite" else "%s"] * len(table.columns))
    processors = (column.type.bind_processor(dialect) for column in table.columns)
    return (
        f"INSERT INTO {table.name} ({', '.join(table.columns.keys())}) VALUES ({marks})",
        [(index, processor) for index, processor in enumerate(processors) if processor],
    )
