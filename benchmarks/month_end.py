"""Closing and issuing a month, against the pinned release: `python -m benchmarks.month_end [--entries 100,1000]`.

The release fills a ledger with the month of `month_end_ledger.py`. Each side gets a copy, and runs `metering periods
close` and `metering invoices issue` on it. The digests and the invoices must be the same. "Work" leaves out the start
of the two processes, which is timed as `periods list` and `invoices list` with no invoice yet. Meanwhile this
process takes the ledger's lock every 20 ms, as a writer does.
"""

import argparse
import contextlib
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.lock_waits import waits_for_the_lock
from metering.db import Database
from scripts.commits import RELEASE, ROOT, unpack
from tests.support.postgres import Cluster

MONTH = "2026-01"
COMMANDS = (("periods", "close", MONTH), ("invoices", "issue", MONTH))
SETTINGS = '[seller]\nname = "Example GmbH"\naddress = "1 Example Street"\ntax_id = "DE0"\npayment_details = "IBAN"\n'


def python(source, folder, url, *arguments):
    """The seconds that it took, and its own seconds of CPU."""
    env = os.environ | {"PYTHONPATH": str(source), "METERING_DATA_DIR": str(folder), "METERING_DATABASE_URL": url}
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    started, before = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([sys.executable, "-P", *arguments], cwd=folder, env=env, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def results(db):
    with db.read() as connection:
        digests = connection.exec_driver_sql("SELECT * FROM period_digests").all()
        invoices = connection.exec_driver_sql("SELECT * FROM invoices ORDER BY position").mappings().all()
    varying = {"issued_at_ms": None, "due_at_ms": None}
    parts = ("seller", "buyer", "lines")
    return [
        list(map(list, digests)),
        [{**row, **varying, **{n: json.loads(row[n]) for n in parts}} for row in invoices],
    ]


def includes(ours, theirs):
    """Documents have gained fields since the release, so those that it had are compared."""
    if isinstance(theirs, dict):
        return all(name in ours and includes(ours[name], value) for name, value in theirs.items())
    if isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(includes, ours, theirs))
    return ours == theirs


def bill(name, source, folder, url):
    """Prints a line, and gives the seconds in all, the seconds of work, and the results."""

    def metering(*words):
        return python(source, folder, url, "-m", "metering", *words)

    metering("periods", "list")  # It migrates the copy.
    metering("invoices", "list")
    start_s = sum(min(metering(group, "list")[0] for _ in range(2)) for group, *_ in COMMANDS)
    with contextlib.closing(Database(url)) as db:
        with waits_for_the_lock(db) as waits_s:
            (close_s, issue_s), cpu_s = zip(*(metering(*words) for words in COMMANDS), strict=True)
        whole_s = close_s + issue_s
        figures = close_s, issue_s, whole_s, whole_s - start_s, sum(cpu_s)
        print(f"  {name:14}{''.join(f'{each:9.2f}' for each in figures)}{max(waits_s) * 1000:16.0f}", flush=True)
        return whole_s, whole_s - start_s, results(db)


def measure(release, filled, cluster, customers, each):
    def url_in(folder, template=None):
        return cluster.create_database(template) if cluster else f"sqlite:///{folder}/metering.db"

    template = url_in(filled)
    if cluster or not (filled / "is-whole").exists():
        shutil.rmtree(filled, ignore_errors=True)
        filled.mkdir(parents=True)
        (filled / "metering.toml").write_text(SETTINGS)
        python(release, filled, template, ROOT / "benchmarks/month_end_ledger.py", str(customers), str(each))
        (filled / "is-whole").touch()
    if cluster:
        with contextlib.closing(Database(template)) as db, db.engine.connect() as connection:
            connection.execution_options(isolation_level="AUTOCOMMIT").exec_driver_sql("VACUUM ANALYZE")
    print(f"  {'seconds':14}{'close':>9}{'issue':>9}{'both':>9}{'work':>9}{'CPU':>9}{'longest wait, ms':>17}")
    sides = []
    for name, source in (RELEASE, release), ("working tree", ROOT):
        with tempfile.TemporaryDirectory(prefix="metering-month-end-") as folder:
            shutil.copytree(filled, folder, dirs_exist_ok=True)
            url = url_in(folder, template)
            os.sync()
            sides.append(bill(name, source, folder, url))
    (their_s, their_work_s, theirs), (our_s, our_work_s, ours) = sides
    if not (theirs[1] and includes(ours, theirs)):
        sys.exit("The digests or the invoices differ.")
    print(f"  {'times as fast':32}{their_s / our_s:9.1f}{their_work_s / our_work_s:9.1f}   with the same results")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--customers", type=int, default=1_000)
    parser.add_argument("--entries", default="100,1000", help="for each customer, on average")
    parser.add_argument("--databases", default="sqlite,postgresql")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the SQLite ledgers between runs")
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="metering-month-end-")))
        release = unpack(RELEASE, scratch / "release")
        for database in options.databases.split(","):
            if cluster := Cluster("fsync = on") if database == "postgresql" else None:
                stack.callback(cluster.remove)
            for each in map(int, options.entries.split(",")):
                print(f"{database}, {options.customers:,} customers with {each:,} entries each", flush=True)
                filled = (options.keep or scratch).absolute() / f"{database}-{options.customers}-{each}"
                measure(release, filled, cluster, options.customers, each)


if __name__ == "__main__":
    main()
