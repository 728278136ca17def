"""In-memory copies of tables that seldom change, brought up to date when their version number changes."""

import threading
from collections.abc import Callable, Collection, Mapping
from typing import Generic, Protocol, TypeVar

import sqlalchemy as sa

from metering.db.changes import Subject, changed_between, read_versions

K = TypeVar("K")
T = TypeVar("T")

Patch = Callable[[T], T]
"""Puts changes into a value. It runs under a lock, and does no I/O."""
Update = Callable[[sa.Connection, set[Subject]], Patch[T]]
"""Reads the subjects that have changed."""


class Cached(Generic[T]):
    """`value` is read with no I/O and no lock, and its readers must not change it."""

    value: T

    def __init__(
        self, name: str, load: Callable[[sa.Connection], T], *further_names: str, update: Update[T] | None = None
    ) -> None:
        """Without `update`, each change loads the value anew."""
        self.name = name
        self.names = frozenset((name, *further_names))
        """A change to any of them makes it stale."""
        self._load, self._update = load, update
        self._versions: dict[str, int] | None = None
        self._storing = threading.Lock()

    def current(self, connection: sa.Connection, known_versions: dict[str, int] | None = None) -> T:
        """The up-to-date value. It includes this transaction's uncommitted changes, but those are never cached."""
        if not self.names.isdisjoint(connection.info.get("changed", ())):
            return self._load(connection)
        # The version is read before the rows, so a change that falls between the two is loaded again next time.
        numbers = read_versions(connection) if known_versions is None else known_versions
        while self._is_behind(held := self._versions, numbers):
            subjects = changed_between(connection, held, numbers) if held and self._update else None
            if self._update and subjects is not None:
                apply = self._update(connection, subjects)
                with self._storing:
                    # Another thread may have applied some of the same changes meanwhile, which does no harm.
                    if self._versions and self._is_behind(self._versions, numbers):
                        self._store(apply(self.value), numbers)
            else:
                value = self._load(connection)
                with self._storing:
                    if self._is_behind(self._versions, numbers):
                        self._store(value, numbers)
        return self.value

    def expire(self) -> None:
        """The value stays in use until `current` has loaded it anew."""
        with self._storing:
            self._versions = None

    def _store(self, value: T, numbers: Mapping[str, int]) -> None:
        self.value, self._versions = value, {name: numbers.get(name, 0) for name in self.names}

    @staticmethod
    def _is_behind(held: Mapping[str, int] | None, numbers: Mapping[str, int]) -> bool:
        return held is None or any(numbers.get(name, 0) > number for name, number in held.items())


class Follower(Protocol):
    """A copy of cached tables that is kept outside this process's memory."""

    names: frozenset[str]

    def follow(self, known_versions: Mapping[str, int]) -> None: ...

    def expire(self) -> None: ...


def replacing(stale: Collection[K], fresh: Mapping[K, T]) -> Patch[Mapping[K, T]]:
    """The `stale` keys go, but for those that are in `fresh`."""

    def apply(known: Mapping[K, T]) -> Mapping[K, T]:
        if all(known.get(key) == fresh.get(key) for key in stale):
            return known
        result = {**known, **fresh}
        for key in stale:
            if key not in fresh:
                result.pop(key, None)
        return result

    return apply
