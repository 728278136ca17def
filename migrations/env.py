"""Runs the migrations in one transaction: for `metering serve`, or for `alembic` on the configured database."""

from pathlib import Path

import sqlalchemy as sa
from alembic import context

from metering.core.config import load_config
from metering.db import Database
from metering.db.migrate import lock_schema, prepare_to_migrate


def run(connection: sa.Connection, metadata: sa.MetaData | None = None) -> None:
    lock_schema(connection)
    context.configure(connection=connection, target_metadata=metadata, transactional_ddl=True)
    context.run_migrations()


if "connection" in context.config.attributes:
    run(context.config.attributes["connection"])
else:
    from metering.wiring.schema import metadata

    settings = load_config()
    Path(settings.data_dir).mkdir(mode=0o700, parents=True, exist_ok=True)
    db = Database(settings.database)
    prepare_to_migrate(db)
    with db.write() as own_connection:
        run(own_connection, metadata)
