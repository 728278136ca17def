"""In-memory copies of tables that seldom change, reloaded when their version number changes."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

import sqlalchemy as sa

from metering.db.columns import metadata

T = TypeVar("T")

versions = sa.Table(
    "versions",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("number", sa.BigInteger, nullable=False),
)

_VERSIONS = sa.select(versions.c.name, versions.c.number)


def changed(connection: sa.Connection, name: str) -> None:
    """Tells every worker to reload its caches of `name` once this write transaction has committed."""
    connection.info["changed"].add(name)


def read_versions(connection: sa.Connection) -> dict[str, int]:
    return {row.name: row.number for row in connection.execute(_VERSIONS)}


class Cached(Generic[T]):
    """`value` is read with no I/O and no lock. It is replaced whole, so what `load` returns must not be changed."""

    value: T

    def __init__(self, name: str, load: Callable[[sa.Connection], T], *further_names: str) -> None:
        self.name = name
        self.names = frozenset((name, *further_names))
        """A change to any of them makes it stale."""
        self._load = load
        self._version = -1
        self._storing = threading.Lock()

    def current(self, connection: sa.Connection, known_versions: dict[str, int] | None = None) -> T:
        """The up-to-date value. It includes this transaction's uncommitted changes, but those are never cached."""
        if not self.names.isdisjoint(connection.info.get("changed", ())):
            return self._load(connection)
        # The version is read before the rows, so a change that falls between the two is loaded again next time.
        numbers = read_versions(connection) if known_versions is None else known_versions
        version = sum(numbers.get(name, 0) for name in self.names)
        if version > self._version:
            value = self._load(connection)
            with self._storing:
                if version > self._version:
                    self.value, self._version = value, version
        return self.value
