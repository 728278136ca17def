"""A hold on PostgreSQL need not wait for the disk, and a crash that loses it still lets no hard limit be passed."""

import asyncio
import contextlib
from functools import partial

import psutil
import pytest

from metering.budgets.unsynced_holds import UnsyncedHolds
from metering.ledger import leases, recovery, settled_records
from metering.ledger.deferred_records import Deferred
from metering.ledger.records import Record
from metering.proxy.admission_queue import AdmissionQueue
from tests.support.databases import postgresql_only
from tests.support.limits import Spender, nanos, open_holds
from tests.support.sockets import until

pytestmark = postgresql_only


@contextlib.asynccontextmanager
async def worker_of(acme):
    """It has admitted two requests of 0.003 with a sync each, and has stored a bound of 0.012."""
    acme.decide()
    acme.ledger.db.refresh()
    with acme.ledger.db.write() as connection:
        leases.renew_lease(connection, "worker", 30, 0, 0)
    queue = AdmissionQueue(acme.ledger, "worker")
    running = asyncio.create_task(queue.run())
    unsynced = UnsyncedHolds(acme.ledger, "worker", queue.abandon)
    admit = partial(unsynced.decide, submit=queue.submit)
    for _ in range(2):
        await admit(acme.claim())
        await unsynced.sync()
    yield unsynced, admit
    running.cancel()
    await asyncio.wait([running])


@contextlib.contextmanager
def ending_in_a_crash(ledger, postgres):
    """In the block, only a commit that waits for the disk reaches it."""
    postgres.execute("CHECKPOINT")
    with ledger.db.read() as connection:
        flushing = "SELECT pid FROM pg_stat_activity WHERE backend_type IN ('walwriter', 'background writer')"
        processes = list(map(psutil.Process, connection.exec_driver_sql(flushing).scalars()))
    for process in processes:
        process.suspend()
    try:
        yield
    finally:
        # Killing one makes the server end all the others, as in any crash.
        for process in processes:
            process.kill()
        postgres.stop()
        postgres.start()
        ledger.db.close()


def admitted_elsewhere(acme):
    return sum(not each.refusal for each in acme.decide(*(acme.claim() for _ in range(30)), worker_id="other"))


def held(ledger, claims):
    found = {hold.request_id: hold for hold in open_holds(ledger)}
    return [found.get(claim.request.id) for claim in claims]


@pytest.mark.parametrize("limit", ["budget", "credit"])
async def test_lost_holds_keep_their_money_from_other_replicas_and_are_restored(ledger, postgres, limit):
    acme = Spender(ledger, prepaid=limit == "credit")
    getattr(acme, limit)("0.06")
    async with worker_of(acme) as (unsynced, admit):
        claims = [acme.claim() for _ in range(3)]
        with ending_in_a_crash(ledger, postgres):
            for claim in claims:
                await admit(claim)
            taken = held(ledger, claims)
        assert all(taken) and held(ledger, claims) == [None] * 3
        # Of 20 holds that fit, two were synced, and the bound stands for four.
        assert admitted_elsewhere(acme) == 14
        assert (await admit(acme.claim())).refusal
        await unsynced.sync()
        assert held(ledger, claims) == taken
        assert admitted_elsewhere(acme) == 1


async def test_a_hold_past_the_bound_is_synced_and_a_retired_worker_holds_nothing(ledger, postgres):
    acme = Spender(ledger)
    acme.budget("0.06")
    async with worker_of(acme) as (_, admit):
        claims = [acme.claim() for _ in range(5)]
        with ending_in_a_crash(ledger, postgres):
            for claim in claims:
                await admit(claim)
        assert all(held(ledger, claims))
    recovery.retire(ledger, "worker")
    assert admitted_elsewhere(acme) == 20


async def test_a_batch_keeps_its_hold_if_its_worker_does_not_survive_the_crash(ledger, postgres):
    acme = Spender(ledger)
    acme.budget("0.06")
    async with worker_of(acme) as (_, admit):
        batch = acme.claim(outlasts_worker=True)
        with ending_in_a_crash(ledger, postgres):
            await admit(batch)
    submitted = Record(batch.request, 0, outcome="completed", deferred=Deferred("batch", "b", "/b", "/c"))
    settled_records.enter(ledger, [submitted], [])
    recovery.retire(ledger, "worker")
    assert admitted_elsewhere(acme) == 19


async def test_a_lost_hold_is_not_restored_for_a_request_that_has_ended_and_stays_with_deferred_work(ledger, postgres):
    acme = Spender(ledger)
    budget = acme.budget("0.06")
    async with worker_of(acme) as (unsynced, admit):
        entered, abandoned, deferred = claims = [acme.claim() for _ in range(3)]
        with ending_in_a_crash(ledger, postgres):
            for claim in claims:
                await admit(claim)
        acme.spend("0.001", request_id=entered.request.id)
        unsynced.abandon(abandoned.request)
        settled_records.enter(
            ledger, [Record(deferred.request, 0, outcome="completed", deferred=Deferred("batch", "b", "/b", "/c"))], []
        )
        await unsynced.sync()
        await until(lambda: acme.standing(budget).held_nanos == nanos("0.009"))
    recovery.retire(ledger, "worker")
    assert [hold.request_id for hold in open_holds(ledger)] == [deferred.request.id]
