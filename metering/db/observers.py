"""Lets a caller add to each write transaction of the code that it calls, such as a row of the audit log."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

import sqlalchemy as sa

_WRITES = ("INSERT", "UPDATE", "DELETE", "COPY")


class Observer(Protocol):
    def after_begin(self, connection: sa.Connection) -> None: ...

    def before_commit(self, connection: sa.Connection) -> None: ...

    def after_commit(self) -> None: ...


current_observer: ContextVar[Observer | None] = ContextVar("observer", default=None)


@contextmanager
def observed_by(observer: Observer | None) -> Iterator[None]:
    """With None, the block's transactions are hidden from the present observer."""
    token = current_observer.set(observer)
    try:
        yield
    finally:
        current_observer.reset(token)


class Writes:
    """Notes whether a transaction inserts, updates or deletes a row from now on."""

    def __init__(self, connection: sa.Connection) -> None:
        self.any = False
        sa.event.listen(connection, "after_cursor_execute", self._note)

    def _note(self, connection: sa.Connection, cursor: Any, statement: str, *_: object) -> None:
        # SQLite counts the rows of a statement with RETURNING only as they are fetched.
        is_uncounted = connection.dialect.name == "sqlite" and cursor.description is not None
        self.any |= statement.startswith(_WRITES) and (is_uncounted or cursor.rowcount != 0)
