"""Many rows of one table, at the driver's own speed."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import sqlalchemy as sa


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
