"""How long each migration since the pinned release takes: `python -m benchmarks.migrations [--size 10000000]`.

That release fills a ledger with made-up entries. The migrations then run in one transaction, as they do at a start.
"""

import argparse
import contextlib
import signal
import time

from alembic import command
from alembic.config import Config as AlembicConfig

from benchmarks.gateways import temporary_folder
from benchmarks.installations import Installation, cluster_for
from metering.db import Database
from metering.db.migrate import SCRIPTS
from scripts.commits import RELEASE, unpack


def show(name, started):
    print(f"  {name:30}{time.monotonic() - started:8.2f} s", flush=True)


def migrate(db):
    began = time.monotonic()
    with db.write() as connection:
        released = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar_one()
        config = AlembicConfig(attributes={"connection": connection})
        config.set_main_option("script_location", str(SCRIPTS))
        for name in sorted(script.stem for script in SCRIPTS.glob("versions/[0-9]*.py")):
            if (revision := name.partition("_")[0]) > released:
                started = time.monotonic()
                command.upgrade(config, revision)
                show(name, started)
    show("all, with the commit", began)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=10_000_000)
    parser.add_argument("--databases", default="sqlite,postgresql")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that being terminated, too, removes the data.
    for database in options.databases.split(","):
        with contextlib.ExitStack() as stack:
            cluster = cluster_for(stack, database)
            release = Installation(
                stack, unpack(RELEASE, temporary_folder(stack)), cluster and cluster.create_database()
            )
            release.load(options.size)
            print(f"{database}, {options.size:,} entries", flush=True)
            migrate(stack.enter_context(contextlib.closing(Database(release.database_url))))


if __name__ == "__main__":
    main()
