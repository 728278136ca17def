"""A database that was down when this process started, and so has been neither migrated nor checked."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import sqlalchemy as sa

from metering.db.caches import Cached
from metering.db.changes import read_versions
from metering.db.engine import Database, DatabaseUnavailable


class WaitingDatabase(Database):
    """It makes no connection, and so is unavailable to everyone, until a refresh finds that `prepare` succeeds."""

    def __init__(self, url: str, prepare: Callable[[], Database], cause: str) -> None:
        """`prepare` migrates and checks the database, and gives the connections of its own that it used."""
        super().__init__(url)
        self.is_waiting = True
        self._prepare, self._cause = prepare, cause
        self._preparing = threading.Lock()
        self._is_seeding = False
        self._unanswered_since = -math.inf
        sa.event.listen(self.engine, "do_connect", self._refuse_while_waiting)

    @contextmanager
    def seeding(self) -> Iterator[None]:
        """A cache that is made in this block is not loaded. The caller gives it a `value`, to use meanwhile."""
        self._is_seeding = True
        try:
            yield
        finally:
            self._is_seeding = False

    def refresh(self) -> None:
        with self._preparing:
            if self.is_waiting:
                # The caches are loaded first, so that nothing is admitted by the values that stood in for them.
                with closing(self._prepare()) as checked, checked.read() as connection:
                    self._update_caches(connection, read_versions(connection))
                self.is_waiting = False
        super().refresh()

    def _fill(self, cache: Cached[Any]) -> None:
        if not self._is_seeding:
            super()._fill(cache)

    def _refuse_while_waiting(self, *_: object) -> None:
        if self.is_waiting:
            raise DatabaseUnavailable(self._cause)
