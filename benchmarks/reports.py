"""Reports, paging and exports on a large ledger: `python -m benchmarks.reports [--sizes 1000000,10000000]`.

Each time is the median of several runs with warm caches. The databases are loaded side by side, and timed in turn.
"""

import argparse
import asyncio
import contextlib
import gc
import json
import re
import signal
import statistics
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import sqlalchemy as sa

from benchmarks import history
from metering.core.config import Config, Upstream
from metering.core.times import month_bounds
from metering.reports.filters import Filters
from metering.reports.listing import list_entries
from metering.reports.usage import usage_report
from metering.wiring.ledger import open_ledger
from tests.support import upstream as mock
from tests.support.postgres import Cluster
from tests.support.service import Process

MONTH = "2026-03"
STREAMS = 20
EVENT_GAP_S = 0.02
POSTGRESQL = (
    *("fsync = off", "wal_level = minimal", "max_wal_senders = 0", "max_wal_size = 16GB", "autovacuum = off"),
    *("shared_buffers = 2GB", "work_mem = 64MB", "maintenance_work_mem = 1GB"),
)

# The same figures as the report, with the database's plain SUM.
GROUP_BY = f"""
SELECT booked_at_ms / {history.DAY_MS}, key_id, SUM(requests), SUM(uncached_input_tokens), SUM(cache_read_tokens),
    SUM(cache_write_tokens), SUM(output_tokens), SUM(reasoning_tokens),
    SUM(CASE WHEN amount_nanos IS NULL THEN requests ELSE 0 END), SUM(cost_nanos), SUM(amount_nanos),
    SUM(CASE WHEN usage_source IN ('counted', 'mixed') THEN amount_nanos ELSE 0 END)
FROM (
    SELECT *, CASE WHEN kind IN ('usage', 'replacement') THEN 1 WHEN kind = 'reversal' THEN -1 ELSE 0 END AS requests
    FROM entries WHERE booked_at_ms >= :start AND booked_at_ms < :end
) AS month
GROUP BY 1, 2
"""


def timed(work, runs):
    """The median time in milliseconds, and the last result."""
    times = []
    for _ in range(runs):
        started = time.perf_counter()
        result = work()
        times.append((time.perf_counter() - started) * 1000)
    return statistics.median(times), result


def side_by_side(work, calls):
    with ThreadPoolExecutor() as pool:
        for call in [pool.submit(work, *arguments) for arguments in calls]:
            call.result()


def show(name, figure, target=""):
    print(f"  {name:58} {figure:>24}  {target}", flush=True)


def measure_reports(ledger):
    """Gives the time of a month by day and key."""
    start_ms, end_ms = month_bounds(MONTH, ledger.zone)
    month = Filters(from_ms=start_ms, to_ms=end_ms)

    def plain():
        with ledger.db.read() as connection:
            return connection.execute(sa.text(GROUP_BY), {"start": start_ms, "end": end_ms}).all()

    report_ms, report = timed(lambda: usage_report(ledger, month, ["key_id"], "day"), 21)
    plain_ms, rows = timed(plain, 3)
    ours = {(row.bucket_ms // history.DAY_MS, *row.group): row.figures.amount_nanos for row in report.rows}
    assert ours == {row[:2]: row[-2] for row in rows}, "the report and the GROUP BY disagree"
    show(f"a month by day and key ({len(rows):,} rows)", f"{report_ms:.1f} ms")
    show("the same by GROUP BY over entries", f"{plain_ms:.0f} ms")
    show("GROUP BY / report", f"{plain_ms / report_ms:.1f}", "at least 50 at 10 million")
    for group in ("model", "tag:team"):
        other_ms, _ = timed(lambda group=group: usage_report(ledger, month, [group], "day"), 3)
        show(f"a month by day and {group}", f"{other_ms:.0f} ms")
    return report_ms


def measure_pages(ledger, size):
    start_ms, end_ms = month_bounds(MONTH, ledger.zone)
    cases = {
        "all": Filters(),
        "a month": Filters(from_ms=start_ms, to_ms=end_ms),
        "a customer's month": Filters(from_ms=start_ms, to_ms=end_ms, customer_id="customer-7"),
    }
    for name, filters in cases.items():
        with ledger.db.read() as connection:

            def page(cursor, filters=filters, connection=connection):
                return timed(lambda: list_entries(connection, filters, cursor=cursor), 51)[0]

            first_ms, deep_ms = page(None), page(size * 9 // 10)
        show(f"deep page / first page of 100, {name}", f"{deep_ms:.1f} / {first_ms:.1f} ms = {deep_ms / first_ms:.2f}")


def measure_export(database, server, name):
    """The whole ledger, read as fast as it comes. Memory is that of the server and any children."""
    process = psutil.Process(server.process.pid)

    def memory_mb():
        total = 0
        for member in (process, *process.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                total += member.memory_info().rss
        return total / 1e6

    idle_mb = peak_mb = memory_mb()
    started, size, look_at = time.monotonic(), 0, 0
    with server.api.stream("GET", f"/exports/{name}") as response:
        response.raise_for_status()
        for piece in response.iter_raw():
            size += len(piece)
            if time.monotonic() > look_at:
                peak_mb, look_at = max(peak_mb, memory_mb()), time.monotonic() + 0.1
    work = f"{size / 1e6:,.0f} MB in {time.monotonic() - started:.0f} s"
    show(f"{database}, {name} ({work})", f"{peak_mb - idle_mb:.0f} MB", "at most 50 MB")


def stamped_stream(seconds):
    """A script for the mock upstream, in which each event says when it was sent."""

    async def script(call):
        await call.begin()
        for _ in range(int(seconds / EVENT_GAP_S)):
            await asyncio.sleep(EVENT_GAP_S)
            delta = {"choices": [{"index": 0, "delta": {"content": f"<{time.monotonic()}>"}}]}
            await call.write(b"data: %b\n\n" % json.dumps(delta).encode())
        await call.write(b'data: {"choices":[],"usage":{"prompt_tokens":1,"completion_tokens":1}}\n\ndata: [DONE]\n\n')
        await call.end()

    return script


def measure_streams(server, upstream, seconds, name, paths):
    """How long events take from the upstream to the client, while each of `paths` is fetched again and again."""
    upstream.script = stamped_stream(seconds)
    done = threading.Event()

    def listen():
        caller, delays = server.open(), []
        with caller.socket, caller.socket.makefile("rb") as lines:
            while b"[DONE]" not in (line := lines.readline()):
                assert line, "a stream broke"
                if stamp := re.search(rb"<([0-9.]+)>", line):
                    delays.append((time.monotonic() - float(stamp[1])) * 1000)
        return delays

    def fetch(client, path):
        while not done.is_set():
            with client.stream("GET", path) as response:
                response.raise_for_status()
                any(done.is_set() for _ in response.iter_raw())

    with ThreadPoolExecutor(STREAMS + len(paths)) as pool:
        listeners = [pool.submit(listen) for _ in range(STREAMS)]
        fetchers = [pool.submit(fetch, server.api, path) for path in paths]
        try:
            delays = sorted(delay for listener in listeners for delay in listener.result())
        finally:
            done.set()
        for fetcher in fetchers:
            fetcher.result()
    figure = f"{delays[len(delays) * 99 // 100]:.1f} / {delays[-1]:.1f} ms"
    show(f"p99 / worst delay of {STREAMS} streams, {name}", figure, "at most 50 ms" if paths else "")


def measure_exports(database, ledger, names):
    """Each on a new server, so that none finds memory that an earlier one has left."""
    for name in names:
        with contextlib.ExitStack() as stack:
            measure_export(database, Process(ledger, Path(ledger.config.data_dir), stack), name)


def measure_server(ledger, upstream, seconds):
    with contextlib.ExitStack() as stack:
        server = Process(ledger, Path(ledger.config.data_dir), stack).prepare()
        by_day_and_key = f"/usage?period={MONTH}&bucket=day&group_by=key_id"
        api_ms, _ = timed(lambda: server.api.get(by_day_and_key).raise_for_status(), 5)
        show("a month by day and key, as JSON over HTTP", f"{api_ms:.0f} ms")
        measure_streams(server, upstream, seconds / 2, "alone", [])
        beside = [by_day_and_key, "/entries?limit=1000", "/exports/entries.csv", "/exports/entries.parquet"]
        measure_streams(server, upstream, seconds, "beside reports and exports", beside)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", default="1000000,10000000", help="numbers of entries, smallest first")
    parser.add_argument("--databases", default="sqlite,postgresql")
    parser.add_argument("--exports", default="entries.csv", help="which to read whole, at the smallest size")
    parser.add_argument("--seconds", type=float, default=10, help="how long streams run beside reports")
    options = parser.parse_args()
    sizes, databases = [int(size) for size in options.sizes.split(",")], options.databases.split(",")
    first_ms = {}
    gc.freeze()  # As the server does.
    # So that being terminated, too, removes the servers and gigabytes of files.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for size in sizes:
        with contextlib.ExitStack() as stack:
            upstream = mock.Upstream()
            stack.callback(upstream.close)
            ledgers = {database: _empty_ledger(database, upstream, stack) for database in databases}
            started = time.monotonic()
            side_by_side(history.load, [(ledger, size) for ledger in ledgers.values()])
            print(f"Loaded {size:,} entries in {time.monotonic() - started:.0f} s.")
            if size == sizes[0] and options.exports:
                print("Memory over idle during a full export")
                side_by_side(measure_exports, [(*pair, options.exports.split(",")) for pair in ledgers.items()])
            for database, ledger in ledgers.items():
                print(f"{database}, {size:,} entries")
                report_ms = measure_reports(ledger)
                if size != sizes[0]:
                    show(f"report / report at {sizes[0]:,}", f"{report_ms / first_ms[database]:.2f}", "at most 2")
                first_ms.setdefault(database, report_ms)
                measure_pages(ledger, size)
                measure_server(ledger, upstream, options.seconds)


def _empty_ledger(database, upstream, stack):
    url = None
    if database == "postgresql":
        cluster = Cluster(*POSTGRESQL)
        stack.callback(cluster.remove)
        url = cluster.create_database()
    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="metering-reports-"))
    upstreams = (Upstream(name="mock", base_url=f"{upstream.url}/v1"),)
    ledger = open_ledger(Config(data_dir=folder, database_url=url, upstreams=upstreams, log_format="off"))
    stack.callback(ledger.db.close)
    return ledger


if __name__ == "__main__":
    main()
