"""The database's side: workers, budgets, and an outage. `python -m benchmarks.ledger [NAME...]`."""

import asyncio
import time
from statistics import median

from benchmarks import gateways
from benchmarks.load import drive, request
from benchmarks.streams import run, sampled
from metering.ledger import tables
from tests.support.postgres import Cluster
from tests.support.sockets import wait_for


def databases(stack):
    """Each database's name, and a function that gives the settings of a new one. Both sync every commit to disk."""
    cluster = Cluster("fsync = on")
    stack.callback(cluster.remove)
    return {"SQLite": dict, "PostgreSQL": lambda: {"database_url": cluster.create_database()}}


async def rate(gateway, key):
    return len(await drive(gateway, request(key), 64, seconds=5)) / 5


async def workers(stack, endpoint):
    """Plain requests a second. The load, the endpoint and the database share the machine with the workers."""
    for name, new in databases(stack).items():
        for count in (1, 2):
            ours = gateways.Metering(stack, endpoint, count, **new())
            wait_for(
                lambda ours=ours, count=count: len(list(ours.server.data_dir.glob("journal/worker_*"))) == count, 60
            )
            await rate(ours, ours.key)
            print(f"  {name}, {count} at once: {await rate(ours, ours.key):,.0f}")
            ours.check_ledger()
            ours.server.kill()


async def budgets(stack, endpoint):
    """A key under a hard budget against one with no limit."""
    for name, new in databases(stack).items():
        ours = gateways.Metering(stack, endpoint, **new())
        capped = ours.server.api.made("/keys", name="capped")
        ours.server.api.made("/budgets", key_id=capped["id"], limit="1000000", period="month")
        keys, first_ms = (ours.key, capped["secret"]), []
        for key in keys:
            answers = []
            for _ in range(100):
                answers += await drive(ours, request(key, chunks=2, gap_ms=1), 1, each=1)
                await asyncio.sleep(0.02)
            first_ms.append(median(times[0] for times in answers) * 1000)
        free, held = [median([await rate(ours, key) for _ in range(3)]) for key in keys]
        print(
            f"  {name}: first token {first_ms[0]:.2f} ms and {first_ms[1]:.2f} ms; one commit {commit_ms(ours):.2f} ms"
        )
        print(f"  {name}: {free:,.0f} and {held:,.0f} requests a second ({held / free:.0%})")
        ours.check_ledger()
        ours.server.kill()


def commit_ms(ours):
    """A transaction that changes one row."""
    times = []
    for number in range(100):
        time.sleep(0.02)
        began = time.perf_counter()
        with ours.server.ledger.db.write() as connection:
            connection.execute(tables.workers.update().values(backlog_bytes=number))
        times.append((time.perf_counter() - began) * 1000)
    return median(times)


async def outage(stack, endpoint):
    """Five minutes with PostgreSQL stopped, under 100 streams at a time."""
    cluster = Cluster("fsync = on")
    stack.callback(cluster.remove)
    ours = gateways.Metering(stack, endpoint, database_url=cluster.create_database())
    stream = request(ours.key, chunks=10, gap_ms=50)
    before = len(await drive(ours, stream, 100, seconds=10, spread_s=0.5)) / 10
    cluster.stop()
    answers, samples = await sampled(ours, drive(ours, stream, 100, seconds=300, spread_s=0.5))
    print(f"  {before:.0f} requests a second before, {len(answers) / 300:.0f} meanwhile")
    print("  memory at each minute:", *(f"{samples[(len(samples) - 1) * n // 5]:.0f} MB" for n in range(6)))
    print(f"  backlog on disk: {ours.server.http.get('/readyz').json()['backlog_bytes'] / 1e6:.0f} MB")
    cluster.start()
    began = time.monotonic()
    ours.check_ledger(300)
    print(f"  drained in {time.monotonic() - began:.0f} s, ending at {ours.memory_mb():.0f} MB")


if __name__ == "__main__":
    run({benchmark.__name__: benchmark for benchmark in (workers, budgets, outage)})
