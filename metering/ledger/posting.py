"""The only way to write entries: lock the ledger, post them, update the projections, commit."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
import sqlalchemy as sa
from msgspec.structs import astuple, replace

from metering.core.config import Config
from metering.db import Database, intern
from metering.db.bulk import Meanwhile, insert_rows
from metering.db.changes import read_versions
from metering.ledger import tables
from metering.ledger.entries import Entry

_LOCK = sa.select(tables.books.c.last_entry_id, tables.books.c.closed_until_ms).with_for_update()
_ADVANCE = tables.books.update().values(last_entry_id=sa.bindparam("last"))

Projection = Callable[["LedgerTransaction", Sequence[Entry]], None]
"""Updates something that is derived from entries, in the transaction that posts them."""


class Summed(msgspec.Struct, frozen=True):
    """A projection whose statements follow from the entries alone, so they are made while PostgreSQL stores those."""

    statements_of: Callable[["Ledger", Sequence[Entry]], list[tuple[str, Any]]]
    """Each is the driver's SQL and its parameters."""

    def __call__(self, books: "LedgerTransaction", posted: Sequence[Entry]) -> None:
        books.execute_all(self.statements_of(books.ledger, posted))


class Ledger:
    """A database and the settings that give its figures their meaning. Every part of the program works from one."""

    def __init__(self, config: Config, db: Database, projections: Sequence[Projection]) -> None:
        self.config = config
        self.db = db
        self.projections = projections
        self.currency = config.currency
        self.zone = ZoneInfo(config.timezone)

    @cached_property
    def id(self) -> str:
        """Distinguishes this ledger, and its copies and backups, from any other."""
        with self.db.read() as connection:
            return str(connection.scalar(sa.select(tables.books.c.ledger_id)))

    @contextmanager
    def transaction(self, *, in_series: bool = False) -> Iterator["LedgerTransaction"]:
        """Locks the ledger. Every other writer waits meanwhile, so keep the block short. See `Database.write`."""
        with self.db.write(in_series=in_series) as connection:
            yield self.lock(connection)

    def lock(self, connection: sa.Connection) -> "LedgerTransaction":
        """Locks the ledger until the end of a write transaction that has already begun."""
        return LedgerTransaction(self, connection, *connection.execute(_LOCK).one())


class LedgerTransaction:
    """A database transaction that holds the ledger's lock, which is the single row of the table `books`."""

    def __init__(self, ledger: Ledger, connection: sa.Connection, last_entry_id: int, closed_until_ms: int) -> None:
        self.ledger = ledger
        self.connection = connection
        self.last_entry_id = last_entry_id
        self.closed_until_ms = closed_until_ms

    @cached_property
    def versions(self) -> dict[str, int]:
        """The versions of the cached tables, read once for all projections."""
        return read_versions(self.connection)

    def post(self, entries: Sequence[Entry], meanwhile: Meanwhile = None) -> list[Entry]:
        """Numbers and books the entries, and updates every projection.

        Call it once in a transaction: a second call could lock keys and customers out of order.
        """
        posted: list[Entry] = []

        def rows() -> Iterator[tuple[object, ...]]:
            for number, entry in enumerate(entries, self.last_entry_id + 1):
                booked = replace(entry, id=number, booked_at_ms=max(entry.started_at_ms, self.closed_until_ms))
                posted.append(booked)
                yield astuple(booked)

        made_ahead: dict[Projection, list[tuple[str, Any]]] = {}

        def work_ahead() -> None:
            for project in self.ledger.projections:
                if isinstance(project, Summed):
                    made_ahead[project] = project.statements_of(self.ledger, posted)
            if meanwhile:
                meanwhile()

        insert_rows(self.connection, tables.entries, rows(), work_ahead)
        if posted:
            self.last_entry_id = posted[-1].id
            self.connection.execute(_ADVANCE, {"last": self.last_entry_id})
            for project in self.ledger.projections:
                if project in made_ahead:
                    self.execute_all(made_ahead[project])
                else:
                    project(self, posted)
        return posted

    def execute_all(self, statements: Iterable[tuple[str, Any]]) -> None:
        for statement, parameters in statements:
            self.connection.exec_driver_sql(statement, parameters)

    def close_until(self, at_ms: int) -> None:
        """Closes the ledger up to `at_ms`. A late entry that started earlier gets `at_ms` as its booking time."""
        assert at_ms >= self.closed_until_ms
        self.connection.execute(tables.books.update().values(closed_until_ms=at_ms))
        self.closed_until_ms = at_ms

    def tag_set_ids(self, tag_sets: Iterable[Mapping[str, str]]) -> list[int | None]:
        """The id of each set of tags, in order. An empty set has none."""
        texts = [msgspec.json.encode(tags, order="sorted").decode() if tags else "" for tags in tag_sets]
        ids = intern(self.connection, tables.tag_sets, filter(None, texts), self._add_tag_values)
        return [ids.get(text) for text in texts]

    def end_user_ids(self, names: Sequence[str | None]) -> list[int | None]:
        ids = intern(self.connection, tables.end_users, filter(None, names))
        return [ids[name] if name else None for name in names]

    def _add_tag_values(self, new: dict[str, int]) -> None:
        rows = [
            (number, name, value) for text, number in new.items() for name, value in msgspec.json.decode(text).items()
        ]
        insert_rows(self.connection, tables.tag_values, rows)
