"""A connection to PostgreSQL that is used on the event loop. It spares a statement the way to a thread and back.

It calls libpq through `psycopg.pq`, since a cursor would nearly double the CPU of a round trip.
"""

import asyncio
from typing import TYPE_CHECKING, Any

from metering.db.engine import Database, DatabaseUnavailable

if TYPE_CHECKING:
    import psycopg
    from psycopg.pq.abc import PGconn, PGresult


class LoopConnection:
    """It connects when it is first used, and again after a failure. One task may use it at a time."""

    def __init__(self, db: Database) -> None:
        self._engine = db.engine
        self._connection: psycopg.AsyncConnection[Any] | None = None
        self._prepared: dict[bytes, bytes] | None = None
        """The name of each prepared statement. None behind a pooler: see `engine._prepare_postgresql`."""

    async def write(self, statement: bytes, *parameters: bytes) -> bytes | None:
        """Runs a statement as a transaction of its own, in one round trip, and gives the value that it selects.

        All are text in UTF-8, and the parameters are `$1` and so on. No observer sees it, and it must set its own
        `LOCK_TIMEOUT`. If it raises, it may still have committed.
        """
        import psycopg  # A server on SQLite never loads it.

        try:
            if self._connection is None:
                _, settings = self._engine.dialect.create_connect_args(self._engine.url)
                self._connection = await psycopg.AsyncConnection.connect(**settings, autocommit=True)
                session = await self._connection.execute("SELECT pg_backend_pid()")
                self._prepared = {} if await session.fetchone() == (self._connection.info.backend_pid,) else None
            connection = self._connection.pgconn
            if self._prepared is None:
                connection.send_query_params(statement, parameters)
            else:
                if statement not in self._prepared:
                    name = self._prepared[statement] = b"metering_%d" % len(self._prepared)
                    connection.send_prepare(name, statement)
                    await _result(connection, psycopg.pq.ExecStatus.COMMAND_OK)
                connection.send_query_prepared(self._prepared[statement], parameters)
            return (await _result(connection, psycopg.pq.ExecStatus.TUPLES_OK)).get_value(0, 0)
        except psycopg.Error as error:
            await self.close()
            raise DatabaseUnavailable(str(error)) from error

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.close()


async def _result(connection: "PGconn", expected_status: int) -> "PGresult":
    results = await _results(connection)
    # A commit that fails adds its error after the statement's rows.
    for result in results:
        if result.status != expected_status:
            from psycopg import OperationalError

            raise OperationalError(result.get_error_message())
    return results[0]


async def _results(connection: "PGconn") -> list["PGresult"]:
    results: list[PGresult] = []
    while True:
        while (is_sending := connection.flush()) or connection.is_busy():
            await _ready(connection.socket, or_writable=bool(is_sending))
            connection.consume_input()
        if (result := connection.get_result()) is None:
            return results
        results.append(result)


async def _ready(socket: int, *, or_writable: bool) -> None:
    loop = asyncio.get_running_loop()
    ready = loop.create_future()

    def wake() -> None:
        if not ready.done():
            ready.set_result(None)

    loop.add_reader(socket, wake)
    if or_writable:
        loop.add_writer(socket, wake)
    try:
        await ready
    finally:
        loop.remove_reader(socket)
        if or_writable:
            loop.remove_writer(socket)
