"""Drives traffic at real processes while things break, then holds the ledger against the upstream's own account.

`python -m tests.faults.simulation --requests 300000 --kills 300 [--seed N]` is the long run, `make soak`.
"""

import argparse
import asyncio
import contextlib
import itertools
import math
import random
import shutil
import signal
import tempfile
import threading
import time
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

import msgspec
import psutil
import sqlalchemy as sa

from metering.core.config import Config
from metering.core.times import format_time, now_ms
from metering.db import DatabaseUnavailable
from metering.ledger import tables
from metering.ledger.deferred_work import count_pending
from metering.ledger.entries import entry_of, is_live
from metering.ledger.leases import all_workers
from metering.verify.run import verify
from metering.wiring.ledger import open_ledger
from tests.faults.archiving import Archiving
from tests.faults.side_traffic import DeferredTraffic, MediaTraffic, SocketTraffic
from tests.faults.traffic import REPORTED_INPUT, Traffic, was_on_a_lost_disk
from tests.support.postgres import Cluster
from tests.support.service import Process
from tests.support.sockets import wait_for
from tests.support.upstream import Upstream

LEASE_S = 3
KILLS = ("kill a worker", "kill a replica", "lose a disk")
ROUND = (*KILLS, "kill a worker", "kill a replica", "stop the database", "freeze a replica")


class World:
    """One PostgreSQL, a replica of two workers and a replica of one, with plain, budgeted and prepaid keys.

    The prepaid customer has a plan and a grant that expires, and an earlier month goes to and from its archive.
    """

    def __init__(self, stack, folder, excused_s):
        self.excused_s = excused_s
        self.cluster, self.upstream = Cluster(), Upstream()
        stack.callback(self.cluster.remove)
        stack.callback(self.upstream.close)
        self.side_traffic = DeferredTraffic(stack), MediaTraffic(stack), SocketTraffic(stack)
        settings = {
            "database_url": self.cluster.create_database(),
            "lease_s": LEASE_S,
            "log_format": "off",
            "poll_s": 0.5,
            "upstreams": [
                {"name": "mock", "base_url": self.upstream.url},
                *({"name": side.name, "base_url": side.url, **side.settings} for side in self.side_traffic),
            ],
        }
        self.replicas = []
        for number, workers in enumerate([2, 1]):
            self.ledger = open_ledger(msgspec.convert({**settings, "data_dir": str(folder / str(number))}, Config))
            stack.callback(self.ledger.db.close)
            like = self.replicas[0] if self.replicas else None
            self.replicas.append(Process(self.ledger, folder, stack, workers, like).prepare())
        api = self.replicas[0].api
        api.made("/customers", id="prepaid", name="Prepaid", prepaid=True)
        api.made("/customers/prepaid/credits", id="first", kind="purchase", amount="100000", reason="Top-up")
        api.made("/plans", id="pro", fee="10", included="1", discounts=[{"above": "2", "percent": "10"}])
        self.archiving = Archiving(api, self.ledger, folder / "archives")
        soon = format_time(now_ms() + 20_000)
        api.made("/customers/prepaid/credits", kind="grant", amount="1000", expires_at=soon)
        plain, budgeted, tight = (api.made("/keys", name=name) for name in ("plain", "budgeted", "tight"))
        prepaid = api.made("/keys", name="prepaid", customer_id="prepaid", max_concurrent=1_000)
        api.made("/budgets", key_id=budgeted["id"], limit="100000", period="month")
        api.made("/budgets", key_id=tight["id"], limit="0.5", period="total")
        self.keys = [key["secret"] for key in (*[plain] * 12, *[budgeted, prepaid] * 3, tight)]
        for side in self.side_traffic:
            own = [
                api.made("/keys", name=name, customer_id=name, upstreams=[side.name]) for name in ("default", "prepaid")
            ]
            side.keys = [key["secret"] for key in own]
        self.lost_disks = []
        self.faults = Counter()

    def strike(self, fault, chance, brake):
        number = 0 if fault == "kill a worker" else chance.randrange(2)
        replica = self.replicas[number]
        self.faults[fault] += 1
        if fault == "kill a worker":
            chance.choice(wait_for(lambda: len(found := replica.workers()) == 2 and found, 90)).kill()
        elif fault == "kill a replica":
            replica.kill()
            replica.start()
        elif fault == "lose a disk":
            # A disk that goes while it holds a backlog takes the backlog with it, which is a second fault.
            with brake:
                backlogs = self.wait_until_none(partial(self._backlogs, replica), 90)
            assert not backlogs, "\n".join([f"After {dict(self.faults)}, the writers did not catch up.", *backlogs])
            replica.kill()
            self.lost_disks.append((number, time.time()))
            shutil.rmtree(replica.data_dir)
            replica.start()
        elif fault == "freeze a replica":
            replica.signal(signal.SIGSTOP)
            time.sleep(2 * LEASE_S + 1)
            replica.signal(signal.SIGCONT)
        else:
            self.cluster.stop()
            time.sleep(chance.uniform(1, LEASE_S + 1))
            if chance.random() < 0.5:
                self.faults["kill a worker"] += 1
                with contextlib.suppress(psutil.NoSuchProcess):
                    self.replicas[0].workers()[0].kill()
            self.cluster.start()

    def _backlogs(self, replica):
        """Describes each journal on its disk that may hold something older than what a lost disk is excused."""
        journals = [folder.name for folder in replica.data_dir.glob("journal/worker_*")]
        with self.ledger.db.read() as connection:
            workers = {worker.id: worker for worker in all_workers(connection)}
        found = [] if journals else [f"{replica.url} has no journal."]
        for name in journals:
            if (worker := workers.get(name)) is None:
                found.append(f"The journal {name} of {replica.url} has no worker.")
            # The last quarter of the time is left for the kill to take effect.
            elif (lag_ms := now_ms() - worker.caught_up_to_ms) > self.excused_s * 750 or worker.backlog_bytes > 20_000:
                found.append(f"{worker} of {replica.url} is {lag_ms} ms behind.")
        return found

    def unfinished(self):
        """Describes what is left that should not be, once the traffic has ended."""
        with self.ledger.db.read() as connection:
            counts = {
                table.name: connection.scalar(sa.select(sa.func.count()).select_from(table))
                for table in (tables.open_requests, tables.holds, tables.workers)
            }
            counts["pending work"] = count_pending(connection)
        found = [] if list(counts.values()) == [0, 0, 3, 0] else [f"Only 3 workers should be left, not {counts}."]
        return found + [backlog for replica in self.replicas for backlog in self._backlogs(replica)]

    def wait_until_none(self, obstacles, timeout_s):
        """Gives nothing once `obstacles()` does. If time runs out, it gives the last of them, and the logs' ends."""
        deadline = time.monotonic() + timeout_s
        while True:
            try:
                found = obstacles()
            except DatabaseUnavailable as error:
                found = [f"The database is unavailable: {error.cause}"]
            if not found:
                return []
            if time.monotonic() > deadline:
                return found + [f"The log of {replica.url} ends:\n{replica.log[-2000:]}" for replica in self.replicas]
            time.sleep(0.05)


def simulate(seed, requests, kills, excused_s=1, callers=24):
    """Returns what happened, and all that is wrong. Only the last `excused_s` of a deleted disk may be lost."""
    print(f"seed {seed}", flush=True)
    chance = random.Random(seed)
    with contextlib.ExitStack() as stack:
        world = World(stack, Path(stack.enter_context(tempfile.TemporaryDirectory())), excused_s)
        traffic = Traffic(seed, world.upstream, [replica.url for replica in world.replicas], world.keys)
        enough = threading.Event()
        calling = [threading.Thread(target=asyncio.run, args=[traffic.run(callers, lambda: not enough.is_set())])]
        for side in world.side_traffic:
            for _ in range(2):
                arguments = chance.random(), world.replicas, traffic.brake, enough
                calling.append(threading.Thread(target=side.run, args=arguments))
        calling.append(threading.Thread(target=world.archiving.run, args=[chance.random(), enough]))
        for thread in calling:
            thread.start()
        between_faults = math.ceil(requests * 5 / (kills * len(ROUND)))
        schedule = itertools.count(between_faults, between_faults)
        try:
            while traffic.forwarded < requests or sum(world.faults[kill] for kill in KILLS) < kills:
                for fault in chance.sample(ROUND, len(ROUND)):
                    # What was forwarded during the last fault counts, but some traffic always follows it.
                    due = max(next(schedule), traffic.forwarded + between_faults // 2)
                    wait_for(lambda due=due: traffic.forwarded >= due, 120)
                    world.strike(fault, chance, traffic.brake)
        finally:
            enough.set()
            for thread in calling:
                thread.join()
        time.sleep(max(1, excused_s))  # A worker that has caught up after this has entered the last request.
        wrong = world.wait_until_none(world.unfinished, 60)
        figures, differences = audit(world, traffic.plans, excused_s)
        for side in world.side_traffic:
            differences += side.audit(world, excused_s, figures)
        wrong += verify(world.ledger).examples + world.archiving.audit(figures)
        wrong += differences + verify(world.ledger).examples
        wrong += [
            f"{replica.url} logged a traceback:\n{replica.log[replica.log.find('Traceback') :][:3000]}"
            for replica in world.replicas
            if "Traceback" in replica.log
        ]
        figures["seconds to catch up"] = round(traffic.brake.total_s)
        return {"forwarded": traffic.forwarded, **world.faults, **figures}, wrong


def audit(world, plans, excused_s):
    charges, figures, wrong = defaultdict(list), Counter(), []
    live = sa.select(tables.entries, tables.end_users.c.text).join(
        tables.end_users, tables.end_users.c.id == tables.entries.c.end_user_id
    )
    with world.ledger.db.read() as connection:
        for row in connection.execute(live.where(is_live())):
            charges[int(row.text)].append(entry := entry_of(row))
            figures[entry.outcome] += 1
            figures["replaced"] += entry.kind == "replacement"
        if connection.scalar(sa.select(sa.func.count()).select_from(tables.set_aside)):
            wrong.append("Records were set aside.")
    for one in plans:
        figures["seen to finish"] += one.seen_to_finish
        if problem := judge(one, charges[one.number], world.lost_disks, excused_s):
            if problem == "excused":
                figures["excused"] += 1
            else:
                wrong.append(f"{problem}: {one} {charges[one.number]}; disks lost: {world.lost_disks}")
    return figures, wrong


def judge(one, charges, lost_disks, excused_s):
    in_a_lost_second = partial(was_on_a_lost_disk, one, lost_disks, excused_s)

    if one.forwarded > 1 or len(charges) > 1:
        return "Sent or charged twice"
    if not charges:
        return one.forwarded and ("excused" if in_a_lost_second(one.started_at) else "Never charged")
    usage = charges[0].usage
    # A plain answer that was counted here includes the end-of-message token, which the upstream's words do not.
    framing = int(charges[0].usage_source in ("counted", "mixed"))
    if usage.output_tokens > one.produced + framing or usage.input_tokens > REPORTED_INPUT * one.forwarded:
        return "Charged for more than was produced"
    if one.seen_to_finish:
        exact = 0 <= usage.output_tokens - one.words <= framing
        if one.reports_usage:
            exact = charges[0].amount_nanos == REPORTED_INPUT * 2_000 + one.words * 10_000
        if not exact:
            return "excused" if in_a_lost_second(one.ended_at) else "Seen to finish but not charged exactly"
    return None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=300_000)
    parser.add_argument("--kills", type=int, default=300)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    options = parser.parse_args()
    began = time.monotonic()
    happened, problems = simulate(options.seed, options.requests, options.kills)
    print(*(f"{name:22}{count:>9,}" for name, count in happened.items()), sep="\n")
    print(*problems[:20], f"{len(problems)} problems, in {time.monotonic() - began:.0f} s", sep="\n")
    raise SystemExit(bool(problems))
