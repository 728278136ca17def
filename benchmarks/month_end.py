"""Closing and invoicing a large month: `python -m benchmarks.month_end [--size 3000000]`.

The ledger holds three months, and the first is closed and invoiced for 40 customers. Each step is set against one plain
GROUP BY over the same entries. Meanwhile a thread takes the ledger's lock, as the writer does, and times it.
"""

import argparse
import contextlib
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import sqlalchemy as sa

from benchmarks import history
from metering.billing.closing import close_period
from metering.billing.issuing import issue_invoices
from metering.core.config import Config
from metering.core.times import month_bounds
from metering.wiring.ledger import open_ledger
from tests.support.postgres import Cluster

MONTH = "2026-01"
GROUP_BY = sa.text("""
SELECT customer_id, model, sell_rates_id, SUM(uncached_input_tokens), SUM(cache_read_tokens), SUM(output_tokens),
    SUM(amount_nanos)
FROM entries WHERE booked_at_ms >= :start AND booked_at_ms < :end GROUP BY 1, 2, 3
""")


def plain_sum(ledger, month):
    start, end = month_bounds(month, ledger.zone)
    with ledger.db.read() as connection:
        connection.execute(GROUP_BY, {"start": start, "end": end}).all()


def watch(ledger, done):
    """The longest wait for the ledger's lock in seconds, and the growth of memory in bytes."""
    process = psutil.Process()
    longest_s, before = 0, process.memory_info().rss
    most = before
    while not done.wait(0.01):
        asked = time.perf_counter()
        with ledger.transaction():
            longest_s = max(longest_s, time.perf_counter() - asked)
        most = max(most, process.memory_info().rss)
    return longest_s, most - before


def measure(ledger):
    plain_sum(ledger, MONTH)
    plain_s = None
    for step in (plain_sum, close_period, issue_invoices):
        done = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            watching, started = pool.submit(watch, ledger, done), time.perf_counter()
            try:
                step(ledger, MONTH)
            finally:
                done.set()
            took_s = time.perf_counter() - started
        plain_s = plain_s or took_s
        wait_s, growth = watching.result()
        print(
            f"  {step.__name__:16} {took_s:7.2f} s, {took_s / plain_s:5.1f} x the plain sum;"
            f" a writer waited at most {wait_s * 1000:.0f} ms; memory grew {growth / 2**20:.0f} MiB"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=3_000_000, help="entries in all three months")
    parser.add_argument("--databases", default="sqlite,postgresql")
    options = parser.parse_args()
    for database in options.databases.split(","):
        with contextlib.ExitStack() as stack:
            url = None
            if database == "postgresql":
                cluster = Cluster()
                stack.callback(cluster.remove)
                url = cluster.create_database()
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="metering-month-end-"))
            ledger = open_ledger(Config(data_dir=folder, database_url=url))
            stack.callback(ledger.db.close)
            history.load(ledger, options.size)
            print(f"{database}, {options.size:,} entries")
            measure(ledger)


if __name__ == "__main__":
    main()
