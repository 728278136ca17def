"""Brings a database to the current schema. Any number of replicas may do so at once."""

import os
import subprocess
import sys
from pathlib import Path

import sqlalchemy as sa

from metering.core.errors import Invalid
from metering.db.engine import Database

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the migrations inside the package, and a checkout keeps them beside it.
SCRIPTS = _PACKAGE / "migrations" if (_PACKAGE / "migrations").is_dir() else _PACKAGE.parent / "migrations"
_ADVISORY_LOCK = 0x6D657465


def migrate(db: Database) -> None:
    if _is_current(db):
        return

    from alembic import command
    from alembic.config import Config

    with db.write() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(SCRIPTS).replace("%", "%%"))
        command.upgrade(config, "head")


def migrate_in_child(db: Database, url: str) -> None:
    """Keeps Alembic's 11 MB out of this process. Call `migrate` next: if the child failed, that says why."""
    if not _is_current(db):
        subprocess.run([sys.executable, "-P", "-m", __name__], input=os.fsencode(url), capture_output=True, check=False)


def _is_current(db: Database) -> bool:
    # Revisions are numbered as their files are, so a database that is current needs neither Alembic nor a write lock.
    revisions = sorted(script.name.partition("_")[0] for script in SCRIPTS.glob("versions/[0-9]*.py"))
    with db.read() as connection:
        found = None
        if sa.inspect(connection).has_table("alembic_version"):
            found = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
    if found is not None and found not in revisions:
        raise Invalid(f"The database has schema {found}, from a newer release. Upgrade metering to open it.")
    return found == revisions[-1]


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
    migrate(Database(os.fsdecode(sys.stdin.buffer.read())))
