"""The file of the local copy of keys. It is a SQLite database, so that a change is atomic and writes only its rows."""

import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec

from metering.db.changes import Subjects

FORMAT = 1
_LOCK_WAIT_S = 2
_TABLES = (
    "CREATE TABLE IF NOT EXISTS header (json BLOB NOT NULL)",
    "CREATE TABLE IF NOT EXISTS rows (name TEXT, kind TEXT, id TEXT, json BLOB NOT NULL, checksum INTEGER NOT NULL, "
    "PRIMARY KEY (name, kind, id)) WITHOUT ROWID",
)

Row = tuple[str, str, str, bytes]
"""The name of a cache, the kind and the id of a subject, and what is kept of that as JSON."""


class Unusable(Exception):
    """Its text continues a sentence that begins with the file's name."""


class Header(msgspec.Struct, frozen=True):
    ledger_id: str
    settings: dict[str, str]
    """Those of the server that wrote it."""
    versions: dict[str, int]


class CopyFile:
    """Every worker and command that has this `data_dir` shares it."""

    def __init__(self, data_dir: str) -> None:
        self.path = Path(data_dir, "keys.db").absolute()

    def header(self) -> Header | None:
        """None if there is no copy."""
        if not self.path.exists():
            return None
        with self._transaction("BEGIN") as file:
            return _header_of(file)

    def read(self) -> tuple[Header, list[Row]]:
        if not self.path.exists():
            raise Unusable("does not exist")
        with self._transaction("BEGIN") as file:
            if (header := _header_of(file)) is None or file.execute("PRAGMA quick_check").fetchone() != ("ok",):
                raise Unusable("is damaged")
            rows = file.execute("SELECT name, kind, id, CAST(json AS BLOB), checksum FROM rows").fetchall()
        if any(_checksum(row[:-1]) != row[-1] for row in rows):
            raise Unusable("is damaged")
        return header, [row[:-1] for row in rows]

    def write(self, earlier: Header | None, header: Header, stale: Mapping[str, Subjects], rows: Iterable[Row]) -> bool:
        """Replaces the rows of each name's `stale` subjects. False if another process has written since `earlier`."""
        with self._transaction("BEGIN IMMEDIATE", creates=True) as file:
            if _header_of(file) != earlier:
                return False
            for table in _TABLES:
                file.execute(table)
            for name, subjects in stale.items():
                if subjects is None:
                    file.execute("DELETE FROM rows WHERE name = ?", (name,))
                else:
                    keys = [(name, *subject) for subject in subjects]
                    file.executemany("DELETE FROM rows WHERE name = ? AND kind = ? AND id = ?", keys)
            file.executemany("INSERT INTO rows VALUES (?, ?, ?, ?, ?)", ((*row, _checksum(row)) for row in rows))
            file.execute("DELETE FROM header")
            file.execute("INSERT INTO header VALUES (?)", (msgspec.json.encode(header),))
            file.execute(f"PRAGMA user_version = {FORMAT}")
            file.commit()
        return True

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)

    @contextmanager
    def _transaction(self, begin: str, *, creates: bool = False) -> Iterator[sqlite3.Connection]:
        try:
            # Closing a file's descriptor ends all of the process's locks on it, so one that exists is not opened here.
            if creates and not self.path.exists():
                os.close(os.open(self.path, os.O_CREAT | os.O_WRONLY, 0o600))
            address = f"{self.path.as_uri()}?mode=rw"
            with closing(sqlite3.connect(address, timeout=_LOCK_WAIT_S, isolation_level=None, uri=True)) as file:
                file.execute("PRAGMA secure_delete = ON")
                file.execute(begin)
                yield file
        except (sqlite3.OperationalError, OSError) as error:
            raise Unusable(f"cannot be used ({error})") from None
        except (sqlite3.DatabaseError, msgspec.DecodeError, UnicodeError) as error:
            raise Unusable(f"is damaged ({error})") from None


def _header_of(file: sqlite3.Connection) -> Header | None:
    (found,) = file.execute("PRAGMA user_version").fetchone()
    if found == 0:
        return None
    if found != FORMAT:
        raise Unusable(f"is in format {found}, from another release")
    (text,) = file.execute("SELECT CAST(json AS BLOB) FROM header").fetchone() or (b"",)
    return msgspec.json.decode(text, type=Header)


def _checksum(row: Row) -> int:
    """SQLite checks a file's structure, but would not notice that a revocation had become something else."""
    return zlib.crc32(repr(row).encode())
