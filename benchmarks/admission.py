"""The latency that a hard budget adds on PostgreSQL, against an earlier commit.

    python -m benchmarks.admission [--requests 300]

Each side is a server with a key that has no limit and a key under a hard budget. The four keys take turns to send one
short stream to an otherwise idle server, and PostgreSQL syncs to disk. The figures are medians of the time to the first
token. It fails unless both budgets have spent the same.
"""

import argparse
import asyncio
import contextlib
from statistics import median

import uvloop

from benchmarks import gateways
from benchmarks.load import drive, request
from scripts.commits import RELEASE, ROOT, unpack
from tests.support.postgres import Cluster

PAUSE_S = 0.02


class Side:
    def __init__(self, stack, endpoint, name, source, database_url):
        self.server = gateways.Checkout(stack, endpoint, name, source, METERING_DATABASE_URL=database_url)
        capped = self.server.api.made("/keys", name="capped")
        self._budget = self.server.api.made("/budgets", key_id=capped["id"], limit="1000000", period="total")
        self.first_ms = {self.server.key: [], capped["secret"]: []}

    async def send(self):
        for key, times in self.first_ms.items():
            (answer,) = await drive(self.server, request(key, chunks=2, gap_ms=1), 1, each=1)
            times.append(answer[0] * 1000)
            await asyncio.sleep(PAUSE_S)

    def spent(self):
        self.server.wait_for_ledger()
        return self.server.api.get(f"/budgets/{self._budget['id']}").json()["spent"]


async def take_turns(sides, count):
    for _ in range(count):
        for side in sides:
            await side.send()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--requests", type=int, default=300, help="for each key")
    parser.add_argument("--against", default=RELEASE)
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        cluster, endpoint = Cluster("fsync = on"), gateways.endpoint(stack)
        stack.callback(cluster.remove)
        sources = {options.against: unpack(options.against, gateways.temporary_folder(stack)), "working tree": ROOT}
        sides = [Side(stack, endpoint, *source, cluster.create_database()) for source in sources.items()]
        uvloop.run(take_turns(sides, options.requests))
        assert len({side.spent() for side in sides}) == 1, "the results differ"
    added = []
    for side in sides:
        free, capped = map(median, side.first_ms.values())
        added.append(capped - free)
        print(f"{side.server.name:>12}: {free:.2f} ms with no limit, {capped:.2f} ms under a hard budget")
    print(f"Added: {added[0]:.2f} ms and {added[1]:.2f} ms, a ratio of {added[1] / added[0]:.2f}")


if __name__ == "__main__":
    main()
