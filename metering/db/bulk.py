"""Inserts and looks up many rows at once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from typing import Any, TypeVar

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql

from metering.db.columns import Nanos, all_for_sqlite

T = TypeVar("T")
Meanwhile = Callable[[], object] | None
"""Work for the time in which PostgreSQL stores rows. It must not use the connection, and SQLite never calls it."""
_Processors = dict[int, Callable[[Any], Any]]
"""What prepares a column's value for the driver, by the column's place."""

_LOOKUP_SIZE = 5_000
_ROWS_IN_A_STATEMENT = 20
# Rows are turned into columns and back, which is quicker while they fit the processor's cache.
_ROWS_IN_THE_CACHE = 1_000


def lookup_batches(values: Sequence[T]) -> Iterator[Sequence[T]]:
    """Splits values into batches that fit an `IN`, since both databases limit the parameters of a statement."""
    return (values[start : start + _LOOKUP_SIZE] for start in range(0, len(values), _LOOKUP_SIZE))


def is_among(connection: sa.Connection, column: sa.ColumnElement[Any], texts: Iterable[str]) -> sa.ColumnElement[bool]:
    """An `IN` for any number of texts, where a query cannot be split. They go as one JSON array."""
    array = sa.literal(msgspec.json.encode(list(texts)).decode(), sa.Text)
    return column.in_(texts_in(connection.dialect.name, array))


def texts_in(dialect: str, array: sa.ColumnElement[str]) -> sa.Select[Any]:
    """The query for the items of a JSON array of texts."""
    if dialect == "sqlite":
        return sa.select(sa.func.json_each(array).table_valued("value").c.value)
    return sa.select(sa.func.json_array_elements_text(sa.cast(array, sa.JSON)))


def insert_rows(
    connection: sa.Connection, table: sa.Table, rows: Iterable[Sequence[Any]], meanwhile: Meanwhile = None
) -> None:
    """Each row has every column, in the table's order. Binding by name would double the cost of writing an entry."""
    if (first := next(rows := iter(rows), None)) is None:
        return
    rows = chain([first], rows)
    if connection.dialect.name == "postgresql":
        # PostgreSQL stores the first rows while the later ones are still being made.
        copied = _converted(rows, _processors(connection.dialect, table)), meanwhile
        names = ", ".join(column.name for column in table.columns)
        connection.exec_driver_sql(f"COPY {table.name} ({names}) FROM STDIN", execution_options={"copied": copied})
    else:
        while some := list(islice(rows, _ROWS_IN_THE_CACHE)):
            _insert_into_sqlite(connection, table, some)


def copy_rows(cursor: Any, statement: str, _: object, context: Any) -> bool:
    """Handles SQLAlchemy's `do_execute`, so that a COPY has the errors and the events of any other statement."""
    if (copied := context.execution_options.get("copied")) is None:
        return False
    rows, meanwhile = copied
    with cursor.copy(statement) as copy:
        for row in rows:
            copy.write_row(row)
        if meanwhile:
            meanwhile()
    return True


def insert_from_json(table: sa.Table) -> postgresql.Insert:
    """Inserts any number of whole rows into PostgreSQL by one statement. Its parameter `rows` is from `as_json`."""
    each = sa.func.jsonb_array_elements(sa.cast(sa.bindparam("rows", type_=sa.Text), postgresql.JSONB)).alias("each")
    values = (sa.cast(sa.literal_column(f"each ->> {at}"), column.type) for at, column in enumerate(table.columns))
    return postgresql.insert(table).from_select(list(table.columns), sa.select(*values).select_from(each))


def as_json(rows: Iterable[Sequence[Any]]) -> str:
    """PostgreSQL reads a JSON number as a decimal, so none is rounded."""
    return msgspec.json.encode(list(rows)).decode()


def _converted(rows: Iterable[Sequence[Any]], processors: _Processors) -> Iterator[Sequence[Any]]:
    for row in rows:
        for at, convert in processors.items():
            if row[at] is not None:
                row = [*row[:at], convert(row[at]), *row[at + 1 :]]
        yield row


def _insert_into_sqlite(connection: sa.Connection, table: sa.Table, rows: Iterable[Sequence[Any]]) -> None:
    processors, columns = _processors(connection.dialect, table), dict[str, Iterable[Any]]()
    for at, (column, values) in enumerate(zip(table.columns, zip(*rows, strict=True), strict=False)):
        # A null is slow to bind, so a column that has nothing else is left out.
        if values[0] is None and values.count(None) == len(values):
            continue
        if isinstance(column.type, Nanos):
            columns[column.name] = all_for_sqlite(values)
        else:
            columns[column.name] = map(processors[at], values) if at in processors else values
    _insert_in_groups(connection, f"{table.name} ({', '.join(columns)})", list(zip(*columns.values(), strict=True)))


def _insert_in_groups(connection: sa.Connection, target: str, rows: Sequence[Sequence[Any]]) -> None:
    """SQLite's driver releases the GIL at each statement, which costs a busy server a thread switch."""
    marks = "(" + ", ".join("?" * len(rows[0])) + ")"
    # Any error ends the whole transaction here. With FAIL, SQLite keeps no journal to undo just this statement.
    statement, size = f"INSERT OR FAIL INTO {target} VALUES {marks}", _ROWS_IN_A_STATEMENT
    if grouped := len(rows) // size * size:
        groups = [tuple(chain.from_iterable(rows[at : at + size])) for at in range(0, grouped, size)]
        connection.exec_driver_sql(statement + f", {marks}" * (size - 1), groups)
    if rest := rows[grouped:]:
        connection.exec_driver_sql(statement, rest)


@lru_cache(maxsize=8)
def _processors(dialect: sa.Dialect, table: sa.Table) -> _Processors:
    assert not any(column.server_default for column in table.columns), "a column that is left out must be null"
    # Both drivers take a boolean as it is.
    kinds = ((at, column.type) for at, column in enumerate(table.columns) if not isinstance(column.type, sa.Boolean))
    return {at: convert for at, kind in kinds if (convert := kind.bind_processor(dialect))}
