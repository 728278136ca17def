"""What many end users under one `*` budget cost: `python -m benchmarks.end_users [--many 100000] [--calls 20000]`.

Two ledgers differ only in how many end users have spent something today. Admission takes turns between them, each
time for end users drawn at random. Then a server gets calls that each make up an end user and a tag, and its memory is
set against that of a server whose calls all have the same ones. It fails if either ratio is over its target.
"""

import argparse
import contextlib
import itertools
import random
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import psutil

from benchmarks import gateways
from metering.budgets.admission import decide
from metering.budgets.hold_requests import HoldRequest, Quote
from metering.core.config import Config
from metering.core.times import now_ms
from metering.ledger.entries import Entry
from metering.ledger.records import Request
from metering.wiring.ledger import open_ledger
from tests.support.limits import Spender, differences, open_holds
from tests.support.postgres import Cluster
from tests.support.sockets import wait_for
from tests.support.upstream import Upstream

FEW = 100
ROUNDS = 400
BATCH = 50
MOST_TIME_RATIO = 1.5
MOST_MEMORY_RATIO = 1.1
_numbers = itertools.count()


class Population:
    def __init__(self, ledger, size):
        self.ledger, self.names = ledger, [f"user-{number}" for number in range(size)]
        self._key, self._held, self._random = (acme := Spender(ledger)).key, [], random.Random(1)
        acme.budget("1000", "day", customer_id="acme", end_user="*")
        for start in range(0, size, 5_000):
            self.post(self.names[start : start + 5_000])

    def draw(self, count):
        return self._random.sample(self.names, count)

    def post(self, names):
        same = {"key_id": self._key.id, "customer_id": "acme", "started_at_ms": now_ms(), "settled_at_ms": now_ms()}
        with self.ledger.transaction() as txn:
            ids = txn.end_user_ids(names)
            txn.post([Entry(request_id=f"r{next(_numbers)}", end_user_id=id, amount_nanos=1_000, **same) for id in ids])

    def admit(self, names):
        """It also releases the previous holds."""
        key, quote = self._key, Quote(2_000_000, Fraction(10_000))
        requests = [
            Request(f"r{next(_numbers)}", now_ms(), key.id, "acme", "u", None, "", "m", True, {}, name)
            for name in names
        ]
        asked = {"key": key, "wanted_tokens": 100, "min_tokens": 100, "spends": True, "quote": quote}
        decisions = decide(self.ledger, "worker", [HoldRequest(request=each, **asked) for each in requests], self._held)
        assert not any(decision.refusal for decision in decisions)
        self._held = requests


def in_turn(populations, step, names_of):
    """Each one's median time, in milliseconds."""
    times = [[] for _ in populations]
    for _ in range(ROUNDS):
        for population, taken in zip(populations, times, strict=True):
            names, started = names_of(population), time.perf_counter()
            step(population, names)
            taken.append(time.perf_counter() - started)
    return [statistics.median(taken) * 1000 for taken in times]


def admission(stack, database, new_url, many):
    """Gives the highest ratio of admission."""
    populations = []
    for size in FEW, many:
        ledger = open_ledger(Config(data_dir=str(gateways.temporary_folder(stack)), **new_url()))
        stack.callback(ledger.db.close)
        populations.append(Population(ledger, size))
    print(f"\n{database + ', ms':40}{FEW:>10,}{many:>10,}{'ratio':>8}")
    ratios = []
    for name, step, names_of in (
        ("Admitting a request", Population.admit, lambda each: each.draw(1)),
        ("Admitting one of a new end user", Population.admit, lambda _: [f"new-{next(_numbers)}"]),
        (f"Admitting {BATCH} at once", Population.admit, lambda each: each.draw(BATCH)),
        (f"Posting {BATCH} entries", Population.post, lambda each: each.draw(BATCH)),
    ):
        few_ms, many_ms = in_turn(populations, step, names_of)
        print(f"{name:40}{few_ms:10.2f}{many_ms:10.2f}{many_ms / few_ms:8.2f}", flush=True)
        ratios += [many_ms / few_ms] * (step is Population.admit)
    assert not any(differences(population.ledger) for population in populations)
    return max(ratios)


def memory_mb(calls, name_of, **settings):
    """A worker's resident memory after each quarter of the calls."""
    with contextlib.ExitStack() as stack:
        upstream = stack.enter_context(contextlib.closing(Upstream()))
        server = gateways.Metering(stack, upstream, **settings).server
        server.api.made("/budgets", key_id=server.key_id, end_user="*", limit="1000000", period="day")

        def call(number):
            headers = {"x-metering-user": name_of(number).ljust(200, "x"), "x-metering-tags": f"run={name_of(number)}"}
            server.call(stream=False, max_tokens=100, headers=headers).raise_for_status()

        seen_mb, quarter = [], calls // 4
        for start in range(0, 4 * quarter, quarter):
            with ThreadPoolExecutor(8) as threads:
                list(threads.map(call, range(start, start + quarter)))
            upstream.calls.clear()
            wait_for(lambda: not open_holds(server.ledger))
            seen_mb.append(psutil.Process(server.process.pid).memory_info().rss / 1e6)
        return seen_mb


def memory(database, new_url, calls):
    """Gives the ratio at the end."""
    print(f"\n{database + ', MB after calls':40}" + "".join(f"{calls // 4 * part:10,}" for part in range(1, 5)))
    last_mb = []
    for name, name_of in ("One end user", lambda _: "same"), ("A new end user and tag for each call", str):
        seen_mb = memory_mb(calls, name_of, **new_url())
        print(f"{name:40}" + "".join(f"{each:10.1f}" for each in seen_mb), flush=True)
        last_mb.append(seen_mb[-1])
    print(f"{'Ratio':40}{last_mb[1] / last_mb[0]:40.2f}")
    return last_mb[1] / last_mb[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--many", type=int, default=100_000)
    parser.add_argument("--calls", type=int, default=20_000)
    parser.add_argument("--only", choices=["admission", "memory"])
    options, failed = parser.parse_args(), []
    with contextlib.ExitStack() as stack:
        stack.callback((cluster := Cluster()).remove)
        for database, new_url in ("SQLite", dict), ("PostgreSQL", lambda: {"database_url": cluster.create_database()}):
            if options.only != "memory" and admission(stack, database, new_url, options.many) > MOST_TIME_RATIO:
                failed.append(f"admission on {database} is over {MOST_TIME_RATIO} times as slow")
            if options.only != "admission" and memory(database, new_url, options.calls) > MOST_MEMORY_RATIO:
                failed.append(f"memory on {database} is over {MOST_MEMORY_RATIO} times as high")
    if failed:
        sys.exit(f"Failed: {'; '.join(failed)}.")


if __name__ == "__main__":
    main()
