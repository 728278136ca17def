"""The audit log as a file, oldest first."""

from collections.abc import Iterator
from itertools import chain

import msgspec

from metering.audit.log import AuditFilters, AuditRow, list_rows
from metering.db import Database
from metering.tabular.writer import Cell, csv_pieces

_BATCH_ROWS = 200


def as_csv(db: Database, filters: AuditFilters) -> Iterator[bytes]:
    """`parameters`, `before` and `after` are JSON in their cells."""
    rows = chain.from_iterable(_batches(db, filters))
    return csv_pieces(AuditRow.__struct_fields__, (list(map(_cell, msgspec.structs.astuple(row))) for row in rows))


def as_json_lines(db: Database, filters: AuditFilters) -> Iterator[bytes]:
    return map(msgspec.json.Encoder().encode_lines, _batches(db, filters))


def _batches(db: Database, filters: AuditFilters) -> Iterator[list[AuditRow]]:
    """The first is read at once, so that a bad filter is refused before the file begins."""

    def read(cursor: int | None) -> list[AuditRow]:
        with db.read() as connection:
            return list_rows(connection, filters, _BATCH_ROWS, cursor)

    def starting_with(batch: list[AuditRow]) -> Iterator[list[AuditRow]]:
        while batch:
            yield batch
            batch = read(batch[-1].id)

    return starting_with(read(None))


def _cell(value: Cell | dict[str, object]) -> Cell:
    return msgspec.json.encode(value).decode() if isinstance(value, dict) else value
