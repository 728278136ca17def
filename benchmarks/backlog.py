"""Entries a second from a journal's backlog into the ledger, against an earlier commit.

    python -m benchmarks.backlog [--entries 100000] [--keys 200] [--customers 1] [--databases PostgreSQL]

Both sides post the same records, with pricing and rollups, and every commit is synced to disk. The runs
go in the order A, B, B, A. It fails unless they leave the same entries, rollups and balances.
"""

import argparse
import contextlib
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

import msgspec
import psutil
from metering.config import Config
from metering.ledger.books import open_ledger

# These are the released names, which both sides have.
from metering import pricing
from metering.ledger.journal import Journal
from metering.ledger.records import Record, Request
from metering.ledger.replay import Replay
from metering.meter import Reading, Usage

FIGURES = "uncached_input_tokens, output_tokens, cost_nanos, amount_nanos"
RESULTS = (
    f"SELECT id, request_id, key_id, model, upstream_response_id, booked_at_ms, flags, stream, {FIGURES} FROM entries",
    *(
        f"SELECT start_ms, key_id, requests, {FIGURES} FROM rollup_{tier}"
        for tier in ("key_days", "key_hours", "model_days", "tag_days")
    ),
    "SELECT customer_id, start_ms, used_nanos FROM balance_months",
)


def write_backlog(ledger, count, keys, customers, start_ms):
    journal = Journal(Path(ledger.config.data_dir), ledger.id)
    for number in range(count):
        name, at_ms = f"req_{number:011x}{hashlib.sha256(str(number).encode()).hexdigest()[:16]}", start_ms + number
        usage = Usage(1_000 + number % 997, output_tokens=100 + number % 89)
        reading = Reading(usage, "provider", model="gpt-4o-2024-08-06", response_id=f"chatcmpl-{name[-16:]}")
        owners = f"key_{number % keys}", f"customer_{number % keys % customers}"
        opened = Request(name, at_ms, *owners, "u", "openai", "openai-chat", "gpt-4o", True, {}, None)
        journal.open(Record(opened, at_ms))
        journal.settle(Record(opened, at_ms, reading, 200, 300, "completed"))
    journal.close()
    return journal.reader


def post(settings, count, *spread):
    """Runs in a process of its own, on one side's source."""
    ledger = open_ledger(msgspec.convert(settings, Config))
    pricing.warm("openai"), pricing.book_of(ledger.db)
    reader = write_backlog(ledger, count, *spread)
    with ledger.db.read() as connection:
        pid = None if ledger.db.is_sqlite else connection.exec_driver_sql("SELECT pg_backend_pid()").scalar()

    def cpu_s():
        return time.process_time() + (sum(psutil.Process(pid).cpu_times()[:2]) if pid else 0)

    began_cpu_s, moments = cpu_s(), [time.monotonic()]
    Replay(ledger, reader, lambda entries: moments.append(time.monotonic()), live=True).finish()
    figures = {
        "entries a second": count / (time.monotonic() - moments[0]),
        "CPU for each, with the database's (µs)": (cpu_s() - began_cpu_s) / count * 1e6,
        "a batch, for which other writers wait (ms)": (moments[-1] - moments[0]) / (len(moments) - 1) * 1000,
    }
    with ledger.db.read() as connection:
        rows = [sorted(map(tuple, connection.exec_driver_sql(query))) for query in RESULTS]
    assert len(rows[0]) == count
    return figures, hashlib.sha256(repr(rows).encode()).hexdigest()


def main():
    from benchmarks.ledger import databases
    from scripts.commits import RELEASE, ROOT, unpack

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--entries", type=int, default=100_000)
    parser.add_argument("--keys", type=int, default=200)
    parser.add_argument("--customers", type=int, default=1)
    parser.add_argument("--databases", default="PostgreSQL,SQLite")
    parser.add_argument("--against", default=RELEASE)
    options = parser.parse_args()
    spread = options.keys, options.customers, time.time_ns() // 1_000_000 - options.entries
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="metering-bench-")))
        sources, new = (unpack(options.against, folder / "source"), ROOT), databases(stack)
        for name in options.databases.split(","):
            runs, digests = {source: [] for source in sources}, set()
            for source in (*sources, *reversed(sources)):
                job = [{"data_dir": tempfile.mkdtemp(dir=folder), **new[name]()}, options.entries, *spread]
                command = [sys.executable, "-P", __file__, "post", json.dumps(job)]
                printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(source)})
                figures, digest = json.loads(printed)
                runs[source].append(figures)
                digests.add(digest)
            assert len(digests) == 1, "the results differ"
            print(f"{name:44}{options.against:>10}{'working tree':>14}   ratio")
            for row in figures:
                theirs, ours = (fmean(run[row] for run in runs[source]) for source in sources)
                print(f"  {row:42}{theirs:10,.0f}{ours:14,.0f}{ours / theirs:8.2f}", flush=True)


if __name__ == "__main__":
    print(json.dumps(post(*json.loads(sys.argv[2])))) if sys.argv[1:2] == ["post"] else main()
