"""Archiving and restoring a month: `python -m benchmarks.archives [--size 3000000] [--kills 10]`.

The ledger holds three months, and the first is archived and restored by the commands. Each is set against closing that
month, which reads it once. Meanwhile a thread takes the ledger's lock, as the writer does, and times it.
With `--kills`, each command is then killed that often at random moments and run again, and the ledger must verify.
That takes far longer than the rest, so use it with a small ledger.
"""

import argparse
import contextlib
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import sqlalchemy as sa

from benchmarks import history
from benchmarks.installations import cluster_for
from benchmarks.lock_waits import waits_for_the_lock
from metering.core.config import Config
from metering.ledger.archived import archives_in
from metering.verify.run import verify
from metering.wiring.ledger import open_ledger

MONTH = history.MONTHS[0]
_USED_BYTES = {
    "sqlite": "SELECT SUM(pgsize) FROM dbstat WHERE aggregate = TRUE",
    "postgresql": "SELECT pg_database_size(current_database())",
}


def start(ledger, *words):
    env = {"METERING_DATA_DIR": ledger.config.data_dir, "METERING_DATABASE_URL": ledger.config.database}
    command = [sys.executable, "-m", "metering", *words, MONTH]
    return psutil.Popen(command, env=psutil.Process().environ() | env, stdout=subprocess.DEVNULL)


def timed(ledger, *words):
    """The command's seconds, its peak memory in MB, and a writer's longest wait in ms."""
    with waits_for_the_lock(ledger.db) as waits_s:
        started, process, peak = time.perf_counter(), start(ledger, *words), 0
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.05)
    if process.returncode:
        sys.exit(f"metering {' '.join(words)} failed.")
    return time.perf_counter() - started, peak / 1e6, max(waits_s) * 1000


def used_mb(ledger):
    with ledger.db.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        if not ledger.db.is_sqlite:
            connection.exec_driver_sql("VACUUM FULL entries")
        return connection.scalar(sa.text(_USED_BYTES[connection.dialect.name])) / 1e6


def archived(ledger):
    with ledger.db.read() as connection:
        return archives_in(connection)


def measure(ledger, folder, kills):
    commands = {"archive": ("periods", "archive", "--to", str(folder)), "restore": ("periods", "restore")}
    close_s = timed(ledger, "periods", "close")[0]
    timed(ledger, "invoices", "issue")
    print(f"  close    {close_s:7.1f} s; the database uses {used_mb(ledger):,.0f} MB")
    took_s = {}
    for name, words in commands.items():
        took_s[name], peak_mb, wait_ms = timed(ledger, *words)
        print(
            f"  {name:8} {took_s[name]:7.1f} s, {took_s[name] / close_s:.1f} x the close; {peak_mb:.0f} MB of memory; "
            f"a writer waited at most {wait_ms:.0f} ms",
            flush=True,
        )
        if name == "archive":
            print(f"  the database then uses {used_mb(ledger):,.0f} MB")
    (file,) = folder.iterdir()
    print(f"  the file has {file.stat().st_size / 1e6:,.1f} MB")
    if not kills:
        return
    file.unlink()
    seen, draw = [], random.Random(0)
    for name, words in commands.items():
        for number in range(kills):
            process, before = start(ledger, *words), archived(ledger)
            # The first kill comes while the file is handled, and the others while entries are moving.
            while number and process.poll() is None and archived(ledger) == before:
                time.sleep(0.01)
            with contextlib.suppress(psutil.TimeoutExpired):
                process.wait(draw.uniform(0, 0.2 / kills if number else 0.3) * took_s[name])
                break
            process.kill()
            process.wait()
            seen += [each.status for each in archived(ledger)] or ["none"]
        if name == "archive" or archived(ledger):
            timed(ledger, *words)
        if differences := verify(ledger).examples:
            sys.exit(differences[0])
    print(f"  killed {len(seen)} times, in the statuses {', '.join(sorted(set(seen)))}; the ledger verifies")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=3_000_000, help="entries in all three months")
    parser.add_argument("--kills", type=int, default=0)
    parser.add_argument("--databases", default="sqlite,postgresql")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that being terminated, too, removes the data.
    for database in options.databases.split(","):
        with contextlib.ExitStack() as stack:
            cluster = cluster_for(stack, database)
            url = cluster and cluster.create_database()
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="metering-archives-")))
            ledger = open_ledger(Config(data_dir=str(folder), database_url=url))
            stack.callback(ledger.db.close)
            started = time.monotonic()
            history.load(ledger, options.size)
            in_month, load_s = options.size * 31 // history.DAYS, time.monotonic() - started
            print(f"{database}, {in_month:,} entries in the month; loaded in {load_s:.0f} s", flush=True)
            measure(ledger, folder / "archives", options.kills)


if __name__ == "__main__":
    main()
