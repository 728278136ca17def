"""Copies of a SQLite ledger: into a backup file, or into PostgreSQL. Each is made whole or not at all."""

import contextlib
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import psycopg
import sqlalchemy as sa

from metering.accounts import DEFAULT_CUSTOMER
from metering.accounts.tables import customers
from metering.core.errors import Conflict, Invalid
from metering.db import Database, DatabaseUnavailable, Nanos, wide_sum
from metering.db.changes import changes, versions
from metering.db.migrate import lock_schema, migrate
from metering.ledger.leases import live_workers
from metering.ledger.posting import Ledger
from metering.ledger.tables import books
from metering.verify.run import verify_within
from metering.wiring.schema import metadata

BATCH_ROWS = 5_000

# Opening a new database creates these rows, so it still counts as empty with them.
_INITIAL_ROWS: dict[sa.Table, sa.ColumnElement[bool]] = {
    books: (books.c.last_entry_id == 0) & (books.c.closed_until_ms == 0),
    customers: customers.c.id == DEFAULT_CUSTOMER,
    versions: sa.true(),
    changes: sa.true(),
}


def back_up(ledger: Ledger, path: Path) -> None:
    """Writes one snapshot to a new file, while workers go on writing."""
    if not ledger.db.is_sqlite:
        raise Invalid("This ledger is in PostgreSQL. Back it up with pg_dump, or with your provider's backups.")
    try:
        path.touch(mode=0o600, exist_ok=False)
    except FileExistsError:
        raise Conflict(f"{path} exists, and a backup never overwrites. Name a new file.") from None
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".backup-") as folder:
            draft = Path(folder, "draft").absolute()
            draft.touch(mode=0o600)
            with ledger.db.engine.connect() as connection:
                connection.exec_driver_sql("VACUUM INTO ?", (str(draft),))
            draft.replace(path)
    except BaseException as error:
        path.unlink()
        if isinstance(error, sa.exc.DBAPIError):
            raise Invalid(f"No backup was written to {path}: {error.orig}.") from None
        raise


def count_rows(connection: sa.Connection) -> dict[str, int]:
    return {
        str(table.name): connection.execute(sa.select(sa.func.count()).select_from(table)).scalar_one()
        for table in metadata.sorted_tables
    }


def copy_to_postgresql(ledger: Ledger, url: str, advance: Callable[[int], None] = lambda _: None) -> dict[str, int]:
    """Returns the number of rows in each table. `advance` is called with the size of each batch."""
    if not ledger.db.is_sqlite:
        raise Invalid("The ledger to copy must be in SQLite, but database_url already names PostgreSQL. Unset it.")
    if not url.startswith("postgres"):
        raise Invalid("The target must look like postgresql://user@host/metering.")
    # The source ledger's lock keeps out every other writer until the copy has committed.
    with contextlib.closing(Database(url)) as db, ledger.transaction() as txn:
        source = txn.connection
        if workers := live_workers(source):
            raise Conflict(
                f"A server on {workers[0].host} is using this ledger. Stop it first. If it has crashed, wait "
                f"{ledger.config.lease_s:g} seconds for its lease to run out."
            )
        migrate(db)
        with db.write() as target:
            _lock_empty_target(target)
            for table in metadata.sorted_tables:
                _copy_table(source, target, table, advance)
            copy = Ledger(msgspec.structs.replace(ledger.config, database_url=url), db, ledger.projections)
            _verify_copy(copy, source, target)
        return count_rows(source)


def _lock_empty_target(target: sa.Connection) -> None:
    lock_schema(target)
    names = ", ".join(f'"{table.name}"' for table in metadata.sorted_tables)
    target.exec_driver_sql(f"LOCK TABLE {names} IN EXCLUSIVE MODE")
    for table in metadata.sorted_tables:
        if target.execute(table.select().where(~_INITIAL_ROWS.get(table, sa.false())).limit(1)).first():
            raise Conflict(f"The target has data, in {table.name}. Copy into a new, empty database.")
    for table in _INITIAL_ROWS:
        target.execute(table.delete())


def _copy_table(source: sa.Connection, target: sa.Connection, table: sa.Table, advance: Callable[[int], None]) -> None:
    columns = ", ".join(f'"{column.name}"' for column in table.columns)
    driver: Any = target.connection.driver_connection
    # SQLite's stored values are also what COPY reads: 0 and 1, digits, JSON text and bytes.
    rows = source.exec_driver_sql(f'SELECT {columns} FROM "{table.name}"')
    try:
        with driver.cursor() as cursor, cursor.copy(f'COPY "{table.name}" ({columns}) FROM STDIN') as copy:
            for batch in rows.partitions(BATCH_ROWS):
                for row in batch:
                    copy.write_row(row)
                advance(len(batch))
    except psycopg.OperationalError as error:
        raise DatabaseUnavailable(str(error)) from error
    except psycopg.Error as error:
        raise Conflict(f"PostgreSQL refused a row of {table.name}, so nothing was copied: {error}") from error
    if (serial := table.autoincrement_column) is not None:
        sequence = sa.func.pg_get_serial_sequence(table.name, serial.name)
        target.execute(sa.select(sa.func.setval(sequence, sa.func.coalesce(sa.func.max(serial), 0) + 1, False)))
    target.exec_driver_sql(f'ANALYZE "{table.name}"')


def _verify_copy(copy: Ledger, source: sa.Connection, target: sa.Connection) -> None:
    for table in metadata.sorted_tables:
        sums = [wide_sum(column) for column in table.columns if isinstance(column.type, Nanos)]
        totals = sa.select(sa.func.count(), *sums).select_from(table)
        if source.execute(totals).one() != target.execute(totals).one():
            raise Conflict(f"The totals of {table.name} differ in the copy, so nothing was copied.")
    verdict = verify_within(copy, target)
    if verdict.differences:
        raise Conflict(f"The copy does not verify, so nothing was copied. {verdict.examples[0]} Run `metering verify`.")
