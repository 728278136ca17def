"""Connections and transactions, with the same meaning on both databases."""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from metering.core.cancellation import Cancellation, current_cancellation, set_cancellable
from metering.core.errors import Invalid, Unavailable
from metering.db.bulk import copy_rows
from metering.db.caches import Cached, Follower, Update
from metering.db.changes import Subjects, publish, read_versions
from metering.db.columns import SQLITE_FUNCTIONS
from metering.db.observers import current_observer

T = TypeVar("T")

LOCK_WAIT_S = 10
HUNG_AFTER_S = 3
_SLOWEST_POLL_S = 0.11
LOCK_TIMEOUT = f"{LOCK_WAIT_S + 5}s"

# A replica that freezes while it holds the ledger's lock would block all others, so PostgreSQL ends its session.
# The timeouts are set for each transaction, in the round trip that begins it, since a pooler shares sessions.
_TIMEOUTS = (
    f"SET LOCAL idle_in_transaction_session_timeout = '{LOCK_WAIT_S}s'; SET LOCAL lock_timeout = '{LOCK_TIMEOUT}'"
)
_BEGIN_READ = f"BEGIN ISOLATION LEVEL REPEATABLE READ; {_TIMEOUTS}"
_BEGIN_WRITE = f"BEGIN ISOLATION LEVEL READ COMMITTED; {_TIMEOUTS}"

_SQLITE_UNAVAILABLE = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_CORRUPT,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_NOTADB,
    sqlite3.SQLITE_PROTOCOL,
    sqlite3.SQLITE_READONLY,
}
# Connection lost, read-only or timed-out transaction, login refused, no such database, deadlock, no privilege,
# out of resources, lock not available, shut down, system error.
_POSTGRESQL_UNAVAILABLE = ("08", "25006", "25P03", "28", "3D", "40", "42501", "53", "55P03", "57", "58")


class DatabaseUnavailable(Unavailable):
    """The database could not be used just now. `cause` is the driver's reason, shown only to the operator."""

    code = "database_unavailable"

    def __init__(self, cause: str) -> None:
        super().__init__("The database is not available. Try again shortly.", retry_after_s=1)
        self.cause = " ".join(cause.split())


class Database:
    def __init__(self, url: str) -> None:
        self.engine = _create_engine(url)
        self.is_sqlite = self.engine.dialect.name == "sqlite"
        self.refreshed_versions: Mapping[str, int] = {}
        """Every cache is at least as new as these."""
        self._caches: dict[Callable[[sa.Connection], Any], Cached[Any]] = {}
        # SQLite waits for its lock by sleeping and retrying. Threads of one process queue on this lock instead.
        self._sqlite_lock = threading.Lock()
        self._series_waits_until_s = 0.0
        self._unanswered_since: float | None = None
        self._last_versions: dict[str, int] = {}
        self._was_away = False
        self.follower: Follower | None = None

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """A transaction that sees one snapshot and blocks no writer. It ends early if its work is cancelled."""
        cancellation = current_cancellation()
        with (
            _translating_outages(),
            self.engine.connect() as connection,
            _cancellable(connection, cancellation) if cancellation and cancellation.allowed else nullcontext(),
        ):
            connection.exec_driver_sql("BEGIN" if self.is_sqlite else _BEGIN_READ)
            yield connection

    @contextmanager
    def write(self, *, in_series: bool = False) -> Iterator[sa.Connection]:
        """A transaction that commits when the block ends. On SQLite it is the only one, so never nest two.

        Set `in_series` for each batch of a long job, so that other processes' writers get their turn between two.
        """
        set_cancellable(False)  # A change may take several transactions, and must not stop between two.
        names: dict[str, Subjects] = {}
        observer = current_observer.get()
        with _translating_outages(), self._write_lock(in_series), self.engine.connect() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self.is_sqlite else _BEGIN_WRITE)
            info = connection.info
            info["changed"] = names
            try:
                if observer:
                    observer.after_begin(connection)
                yield connection
                if observer:
                    observer.before_commit(connection)
            finally:
                info.pop("changed", None)
            publish(connection, names)
            connection.commit()
        if observer:
            observer.after_commit()
        if names and any(not copy.names.isdisjoint(names) for copy in self._copies()):
            with suppress(DatabaseUnavailable):  # The change is committed, and the next refresh finds it.
                self.refresh()

    def cached(
        self, name: str, load: Callable[[sa.Connection], T], *further_names: str, update: Update[T] | None = None
    ) -> Cached[T]:
        """This process's one cache of what `load` returns. The first call reads the database."""
        if load not in self._caches:
            cache = Cached(name, load, *further_names, update=update)
            self._fill(cache)
            self._caches.setdefault(load, cache)
        return self._caches[load]

    def refresh(self) -> None:
        """Brings the caches up to date. A server calls this several times a second."""
        self._unanswered_since = self._unanswered_since or time.monotonic()
        earlier = self._last_versions
        try:
            with self.read() as connection:
                known_versions = self._last_versions = read_versions(connection)
                self._unanswered_since = None
                # A standby or a backup may have taken over, and would give the same numbers to other changes.
                if self._was_away or any(known_versions.get(name, 0) < number for name, number in earlier.items()):
                    self._was_away = False
                    for copy in self._copies():
                        copy.expire()
                if self.follower:  # It comes first, so that a restart forgets nothing that this process has acted on.
                    self.follower.follow(known_versions)
                self._update_caches(connection, known_versions)
        except DatabaseUnavailable:
            self._was_away = True
            raise

    def _fill(self, cache: Cached[Any]) -> None:
        with self.read() as connection:
            cache.current(connection)

    def _update_caches(self, connection: sa.Connection, known_versions: dict[str, int]) -> None:
        # Keys come last, so that no key is ever known without the budget and the prices that were made with it.
        for cache in sorted(self._caches.values(), key=lambda cache: cache.name == "accounts"):
            cache.current(connection, known_versions)
        self.refreshed_versions = known_versions

    def _copies(self) -> list[Cached[Any] | Follower]:
        return [*self._caches.values(), *([self.follower] if self.follower else [])]

    @property
    def unavailable(self) -> bool:
        """Whether refreshes have failed or hung for some seconds. A caller can then fail at once, without waiting."""
        since = self._unanswered_since
        return since is not None and time.monotonic() - since > HUNG_AFTER_S

    away = unavailable  # Its released name.

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def _write_lock(self, in_series: bool) -> Iterator[None]:
        if not self.is_sqlite:
            yield
            return
        if in_series:
            time.sleep(max(self._series_waits_until_s - time.monotonic(), 0))
        if not self._sqlite_lock.acquire(timeout=LOCK_WAIT_S):
            raise DatabaseUnavailable("database is locked")
        locked_at_s = time.monotonic()
        try:
            yield
        finally:
            if in_series:
                # Another process waits for SQLite's lock by polling ever more slowly, and would miss a shorter pause.
                now_s = time.monotonic()
                self._series_waits_until_s = now_s + min(0.6 * (now_s - locked_at_s), _SLOWEST_POLL_S)
            self._sqlite_lock.release()


def upsert(connection: sa.Connection, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that has `on_conflict_do_nothing` and `on_conflict_do_update`."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


@contextmanager
def _cancellable(connection: sa.Connection, cancellation: Cancellation) -> Iterator[None]:
    driver: Any = connection.connection.driver_connection
    was_interrupted = False

    def interrupt() -> None:
        nonlocal was_interrupted
        was_interrupted = True
        with suppress(connection.dialect.loaded_dbapi.Error):
            if isinstance(driver, sqlite3.Connection):
                driver.interrupt()
            else:
                driver.cancel_safe(timeout=HUNG_AFTER_S)

    sa.event.listen(connection, "before_cursor_execute", lambda *_: cancellation.check())
    try:
        with cancellation.interrupting(interrupt):
            yield
    finally:
        # An interrupt can take effect late, and a half-read result keeps its snapshot. Neither may reach the next user.
        if was_interrupted or cancellation.is_due:
            connection.invalidate()


@contextmanager
def _translating_outages() -> Iterator[None]:
    try:
        yield
    except sa.exc.TimeoutError as error:
        raise DatabaseUnavailable("every connection is in use") from error
    except sa.exc.DBAPIError as error:
        if _is_outage(error):
            raise DatabaseUnavailable(str(error.orig)) from error
        raise


def _is_outage(error: sa.exc.DBAPIError) -> bool:
    if isinstance(error.orig, sqlite3.Error):
        return (getattr(error.orig, "sqlite_errorcode", 0) & 0xFF) in _SQLITE_UNAVAILABLE
    state = getattr(error.orig, "sqlstate", None)
    if state is None:
        return isinstance(error, sa.exc.OperationalError | sa.exc.InterfaceError)
    return bool(error.connection_invalidated or state.startswith(_POSTGRESQL_UNAVAILABLE))


def _create_engine(text: str) -> sa.Engine:
    scheme, _, path = text.partition(":///")
    # A SQLite path is a file's name, in which "?" and "%" mean nothing.
    url = sa.URL.create("sqlite", database=path) if scheme == "sqlite" and path else _postgresql_url(text)
    is_sqlite = url.drivername == "sqlite"
    engine = sa.create_engine(
        url,
        pool_size=6,
        pool_use_lifo=True,  # Each SQLite connection fills a cache of its own, so reuse the most recent ones.
        max_overflow=20,
        pool_timeout=LOCK_WAIT_S,
        hide_parameters=True,
        # Neither driver begins transactions by itself: `read` and `write` do.
        connect_args={"timeout": LOCK_WAIT_S, "isolation_level": None} if is_sqlite else {"autocommit": True},
    )
    sa.event.listen(engine, "connect", _prepare_sqlite if is_sqlite else _prepare_postgresql)
    if not is_sqlite:
        sa.event.listen(engine, "do_execute", copy_rows)
    return engine


def _postgresql_url(text: str) -> sa.URL:
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        url = None
    if url is None or url.drivername not in ("postgres", "postgresql", "postgresql+psycopg"):
        raise Invalid("database_url must look like postgresql://user@host/metering or sqlite:///path/metering.db.")
    timeouts = {"connect_timeout": "5", "keepalives_idle": "10", "tcp_user_timeout": "20000"}
    # The client's encoding overrides the role's and PGCLIENTENCODING, since no other can carry all text.
    return url.set(drivername="postgresql+psycopg", query={**timeouts, **url.query, "client_encoding": "utf8"})


def _prepare_sqlite(connection: sqlite3.Connection, _: object) -> None:
    _use_write_ahead_log(connection)
    # FULL, because a journal segment is deleted once its entries commit. Without recursive triggers, REPLACE would
    # bypass the triggers that keep entries unchanged. Secure deletion erases a forgotten name from the file too.
    for pragma in ("synchronous=FULL", "recursive_triggers=ON", "foreign_keys=ON", "secure_delete=FAST"):
        connection.execute(f"PRAGMA {pragma}")
    for name, function in SQLITE_FUNCTIONS.items():
        connection.create_function(name, 2, function, deterministic=True)


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    # SQLite does not wait for its lock here, and processes that open a new file together would fail.
    give_up_at = time.monotonic() + LOCK_WAIT_S
    while True:
        try:
            connection.execute("PRAGMA journal_mode=WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > give_up_at:
                raise
            time.sleep(0.01)


def _prepare_postgresql(connection: Any, _: object) -> None:
    encoding = connection.info.parameter_status("server_encoding")
    # A ledger that is already kept in an encoding such as LATIN1 stays open. None can exist in SQL_ASCII.
    if encoding != "UTF8" and not connection.execute("SELECT to_regclass('entries')").fetchone()[0]:
        name = connection.info.dbname
        connection.close()
        raise Invalid(
            f'The PostgreSQL database "{name}" has the encoding {encoding}, and metering needs UTF8 '
            "to store names in any language. Make a database with `createdb --encoding=UTF8 --locale=C "
            "--template=template0 NAME`, and use that. Move any data into it with pg_dump."
        )
    # A pooler makes up the process id that it announces. It may give each transaction another session, which would
    # lack our prepared statements, or have another client's under the same names.
    if connection.info.backend_pid != connection.execute("SELECT pg_backend_pid()").fetchone()[0]:
        connection.prepare_threshold = None
