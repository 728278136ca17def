"""A connection to PostgreSQL that is used on the event loop. It spares a statement the way to a thread and back."""

from typing import TYPE_CHECKING, Any

from metering.db.engine import Database, DatabaseUnavailable

if TYPE_CHECKING:
    import psycopg


class LoopConnection:
    """It connects when it is first used, and again after a failure. One task may use it at a time."""

    def __init__(self, db: Database) -> None:
        self._engine = db.engine
        self._connection: psycopg.AsyncConnection[Any] | None = None

    async def write(self, statement: str, *parameters: object) -> Any:
        """Runs the driver's SQL as a transaction of its own, in one round trip, and gives the value that it selects.

        No observer sees it, and it must set its own `LOCK_TIMEOUT`. If it raises, it may still have committed.
        """
        import psycopg  # A server on SQLite never loads it.

        try:
            if self._connection is None:
                _, settings = self._engine.dialect.create_connect_args(self._engine.url)
                self._connection = await psycopg.AsyncConnection.connect(**settings, autocommit=True)
            cursor = await self._connection.execute(statement, parameters, prepare=False)
            return (await cursor.fetchall())[0][0]
        except psycopg.Error as error:
            await self.close()
            raise DatabaseUnavailable(str(error)) from error

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.close()
