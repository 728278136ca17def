"""Brings a database to the current schema. Any number of replicas may do so at once."""

import logging
import os
import subprocess
import sys
import time
from pathlib import Path

import sqlalchemy as sa

from metering.core.errors import Conflict, Invalid
from metering.core.times import now_ms
from metering.db.engine import Database

log = logging.getLogger(__name__)

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the migrations inside the package, and a checkout keeps them beside it.
SCRIPTS = _PACKAGE / "migrations" if (_PACKAGE / "migrations").is_dir() else _PACKAGE.parent / "migrations"
_ADVISORY_LOCK = 0x6D657465
# A worker renews its lease every second. One that has not done so in this time was killed.
_RENEWAL_WAIT_S = 3
_SCHEMA = sa.text("SELECT version_num FROM alembic_version")
# It finds none once another replica has migrated the database, since that one's workers are not of an earlier release.
_LEASES = sa.text(
    "SELECT id, host, lease_until_ms FROM workers, alembic_version "
    "WHERE lease_until_ms > :now_ms AND version_num = :schema"
)


def migrate(db: Database) -> None:
    if prepare_to_migrate(db):
        _upgrade(db)


def migrate_in_child(db: Database, url: str) -> None:
    """Keeps Alembic's 11 MB out of this process, unless the child fails. Then this process tries, and so says why."""
    command = [sys.executable, "-P", "-m", __name__]
    if prepare_to_migrate(db):
        child = subprocess.run(command, input=os.fsencode(url), capture_output=True, check=False)
        if child.returncode:
            _upgrade(db)


def prepare_to_migrate(db: Database) -> bool:
    """Whether the schema is behind. It refuses a newer one, and an older one that a server is still writing to."""
    # Revisions are numbered as their files are, so a database that is current needs neither Alembic nor a write lock.
    revisions = sorted(script.name.partition("_")[0] for script in SCRIPTS.glob("versions/[0-9]*.py"))
    with db.read() as connection:
        found = connection.scalar(_SCHEMA) if sa.inspect(connection).has_table("alembic_version") else None
        if found is None or found == revisions[-1]:
            return found is None
        if found not in revisions:
            raise Invalid(f"The database has schema {found}, from a newer release. Upgrade metering to open it.")
    _refuse_if_renewed(db, found)
    log.warning(
        "Migrating the database from schema %s to %s, which earlier releases cannot open.", found, revisions[-1]
    )
    return True


def _leases(db: Database, schema: str) -> dict[tuple[str, str], int]:
    """When each lease that has not expired will, by its worker's id and host."""
    with db.read() as connection:
        rows = connection.execute(_LEASES, {"now_ms": now_ms(), "schema": schema})
        return {(id, host): until_ms for id, host, until_ms in rows}


def _refuse_if_renewed(db: Database, schema: str) -> None:
    """An earlier release would go on posting entries, and leave them out of the totals that it does not know."""
    leases, until_s = _leases(db, schema), time.monotonic() + _RENEWAL_WAIT_S
    while leases and time.monotonic() < until_s:
        time.sleep(0.1)
        present = _leases(db, schema)
        leases = {worker: until_ms for worker, until_ms in leases.items() if worker in present}
        if hosts := [host for (id, host), until_ms in leases.items() if present[id, host] != until_ms]:
            raise Conflict(
                f"A server of an earlier release is using this database, on {hosts[0]}, so it was not migrated. "
                "Stop every replica of that release first."
            )


def _upgrade(db: Database) -> None:
    from alembic import command
    from alembic.config import Config

    with db.write() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(SCRIPTS).replace("%", "%%"))
        command.upgrade(config, "head")


def lock_schema(connection: sa.Connection) -> None:
    """Makes other replicas wait for this transaction, however long it migrates. SQLite's write lock already does."""
    if connection.dialect.name == "postgresql":
        connection.execute(sa.text("SET LOCAL lock_timeout = 0"))
        connection.execute(sa.text("SET LOCAL idle_in_transaction_session_timeout = '5min'"))
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_ADVISORY_LOCK)))


def append_only(connection: sa.Connection, table: str) -> None:
    """For migrations: adds the triggers that refuse any change to a table's rows."""
    if connection.dialect.name == "sqlite":
        for action in ("UPDATE", "DELETE"):
            connection.exec_driver_sql(
                f"CREATE TRIGGER {table}_refuse_{action.lower()} BEFORE {action} ON {table} "
                f"BEGIN SELECT RAISE(ABORT, '{table} is append-only'); END"
            )
        return
    connection.exec_driver_sql(
        "CREATE OR REPLACE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS "
        "$$ BEGIN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ' is append-only'; END $$"
    )
    connection.exec_driver_sql(
        f"CREATE TRIGGER {table}_refuse_change BEFORE UPDATE OR DELETE OR TRUNCATE ON {table} "
        "FOR EACH STATEMENT EXECUTE FUNCTION refuse_change()"
    )


if __name__ == "__main__":
    _upgrade(Database(os.fsdecode(sys.stdin.buffer.read())))
