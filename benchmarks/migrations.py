"""How long each migration since the pinned release takes: `python -m benchmarks.migrations [--size 10000000]`.

That release fills a ledger with made-up entries, and each migration then runs in a transaction of its own.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from alembic import command
from alembic.config import Config as AlembicConfig

from metering.db import Database
from metering.db.migrate import SCRIPTS
from scripts.commits import RELEASE, unpack
from tests.support.postgres import Cluster

_LOAD = """
import sys
from benchmarks import history
from metering.config import Config
from metering.ledger.books import open_ledger
history.load(open_ledger(Config(data_dir=sys.argv[1], database_url=sys.argv[2])), int(sys.argv[3]))
"""
_NOTICEABLE_S = 0.5


def seconds_by_migration(db):
    with db.read() as connection:
        released = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar_one()
    for name in sorted(script.stem for script in SCRIPTS.glob("versions/[0-9]*.py")):
        if (revision := name.partition("_")[0]) > released:
            started = time.perf_counter()
            with db.write() as connection:
                config = AlembicConfig(attributes={"connection": connection})
                config.set_main_option("script_location", str(SCRIPTS))
                command.upgrade(config, revision)
            yield name, time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=10_000_000)
    parser.add_argument("--databases", default="sqlite,postgresql")
    options = parser.parse_args()
    for database in options.databases.split(","):
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="metering-migrations-")))
            source, url = unpack(RELEASE, folder / "source"), f"sqlite:///{folder / 'metering.db'}"
            if database == "postgresql":
                stack.callback((cluster := Cluster()).remove)
                url = cluster.create_database()
            load = [sys.executable, "-c", _LOAD, folder, url, str(options.size)]
            subprocess.run(load, cwd=source, env=os.environ | {"PYTHONPATH": str(source)}, check=True)
            took_s = dict(seconds_by_migration(stack.enter_context(contextlib.closing(Database(url)))))
        slow = {name: seconds for name, seconds in took_s.items() if seconds >= _NOTICEABLE_S}
        print(f"{database}, {options.size:,} entries: {sum(took_s.values()):.1f} s for {len(took_s)} migrations")
        for name, seconds in slow.items():
            print(f"  {name:28} {seconds:7.1f} s")
        print(
            f"  {'each of the others, at most':28} {max(took_s[name] for name in took_s.keys() - slow):7.2f} s",
            flush=True,
        )


if __name__ == "__main__":
    main()
