"""Keeps a copy of a PostgreSQL ledger's keys in `data_dir`, from which a worker can start while the database is down.

A copy that cannot be brought up to date is removed, since it might still hold a key that has been revoked.
"""

import logging
import os
import threading
import time
from collections.abc import Mapping
from contextlib import suppress

import sqlalchemy as sa

from metering.core.config import Config
from metering.db.changes import Subjects, changed_between, read_versions
from metering.ledger.posting import Ledger
from metering.wiring.copy_file import CopyFile, Header, Row, Unusable
from metering.wiring.copy_rows import NAMES, read_rows

log = logging.getLogger(__name__)

WATCH_EVERY_S = 5


class KeyCopy:
    """A server makes the copy. Any other process only follows its own changes into one that exists."""

    names = NAMES

    def __init__(self, ledger: Ledger, *, is_server: bool) -> None:
        self._ledger, self._is_server = ledger, is_server
        self._file = CopyFile(ledger.config.data_dir)
        self._followed: Mapping[str, int] | None = None
        self._is_expired = False
        self._problem = ""
        self._writing = threading.Lock()

    def follow(self, known_versions: Mapping[str, int]) -> None:
        with self._writing:
            followed = self._followed
            if followed is not None and all(known_versions.get(name, 0) <= followed.get(name, 0) for name in NAMES):
                return
            try:
                while not self._catch_up():
                    pass
                self._problem = ""
            except Unusable as problem:
                self._give_up(problem)
            self._followed, self._is_expired = known_versions, False

    def expire(self) -> None:
        with self._writing:
            self._followed, self._is_expired = None, True

    def mark_watched(self) -> None:
        """The file's time says when a worker last looked for changes. A file that has gone is made again."""
        try:
            if self._is_server:
                os.utime(self._file.path)
        except OSError:
            self._followed = None

    def _catch_up(self) -> bool:
        # The file is read first, so a database that has lower numbers has gone back in time.
        try:
            earlier = self._file.header()
        except Unusable as problem:
            self._give_up(problem)
            earlier = None
        ledger, settings = self._ledger, _settings_of(self._ledger.config)
        own = earlier if earlier and earlier.ledger_id == ledger.id else None
        if not self._is_server:
            if own is None:
                return True
            settings = own.settings
        elif own and (self._is_expired or own.settings != settings):
            own = None
        with ledger.db.read() as connection:
            known = read_versions(connection)
            header = Header(ledger.id, settings, {name: known.get(name, 0) for name in NAMES})
            stale: dict[str, Subjects] = dict.fromkeys(NAMES)
            if own:
                stale = {name: changed_between(connection, {name: own.versions[name]}, known) for name in NAMES}
            rows = read_rows(connection, ledger, stale)
        return header == own or self._file.write(earlier, header, stale, rows)

    def _give_up(self, problem: Unusable) -> None:
        if str(problem) != self._problem:
            log.warning("The local copy of keys, %s, %s. A server makes it anew when it can.", self._file.path, problem)
        self._problem = str(problem)
        with suppress(OSError):  # Then its time cannot be set either, and it soon counts as too old.
            self._file.remove()


def read_copy(config: Config) -> tuple[str, list[Row]]:
    """The ledger's id and the rows. Raises `Unusable` unless the copy is whole, recent and for these settings."""
    file = CopyFile(config.data_dir)
    header, rows = file.read()
    for name, value in _settings_of(config).items():
        if header.settings.get(name) != value:
            raise Unusable(f"was written for another {name}")
    if time.time() - file.path.stat().st_mtime > config.key_copy_max_age_s:
        raise Unusable("has had no server for longer than key_copy_max_age_s, and may lack a revocation")
    return header.ledger_id, rows


def _settings_of(config: Config) -> dict[str, str]:
    url = sa.make_url(config.database)
    place = (url.host or url.query.get("host"), url.port or url.query.get("port"), url.database)
    address = " ".join(map(str, (*place, url.query.get("service"), url.query.get("options"))))
    return {"database_url": address, "currency": config.currency, "timezone": config.timezone}
