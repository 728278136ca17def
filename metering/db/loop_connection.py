"""A connection to PostgreSQL that is used on the event loop. It spares a statement the way to a thread and back."""

from typing import TYPE_CHECKING, Any

from metering.db.engine import Database, DatabaseUnavailable

if TYPE_CHECKING:
    import psycopg


class LoopConnection:
    """It connects when it is first used, and again after a failure. One task may use it at a time."""

    def __init__(self, db: Database) -> None:
        self._engine = db.engine
        self._cursor: psycopg.AsyncCursor[Any] | None = None
        """It is kept, since a new one would work out again how to send the statement and read its result."""

    async def write(self, statement: str, *parameters: object) -> Any:
        """Runs the driver's SQL as a transaction of its own, in one round trip, and gives the value that it selects.

        No observer sees it, and it must set its own `LOCK_TIMEOUT`. If it raises, it may still have committed.
        """
        import psycopg  # A server on SQLite never loads it.

        try:
            if self._cursor is None:
                _, settings = self._engine.dialect.create_connect_args(self._engine.url)
                self._cursor = (await psycopg.AsyncConnection.connect(**settings, autocommit=True)).cursor()
            cursor = await self._cursor.execute(statement, parameters, prepare=False)
            return (await cursor.fetchall())[0][0]
        except psycopg.Error as error:
            await self.close()
            raise DatabaseUnavailable(str(error)) from error

    async def close(self) -> None:
        cursor, self._cursor = self._cursor, None
        if cursor:
            await cursor.connection.close()
