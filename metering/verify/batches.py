"""Reads large tables a batch at a time, so that a check's memory does not grow with the ledger."""

from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from metering.ledger.entries import Entry, entry_of
from metering.ledger.tables import entries

BATCH_ROWS = 2_000


def row_batches(connection: sa.Connection, table: sa.Table, *where: sa.ColumnElement[bool]) -> Iterator[Sequence[Any]]:
    """The rows that match, in order of id."""
    first = query = table.select().where(*where).order_by(table.c.id).limit(BATCH_ROWS)
    while batch := connection.execute(query).all():
        yield batch
        query = first.where(table.c.id > batch[-1].id)


def entry_batches(connection: sa.Connection, *where: sa.ColumnElement[bool]) -> Iterator[list[Entry]]:
    return ([entry_of(row) for row in batch] for batch in row_batches(connection, entries, *where))


def streamed(connection: sa.Connection, query: sa.Executable) -> Iterator[Any]:
    """The rows of a query that may have very many, fetched a batch at a time."""
    with connection.execute(query, execution_options={"yield_per": BATCH_ROWS}) as rows:
        yield from rows
