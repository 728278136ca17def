"""On PostgreSQL, requests that fit with room to spare are admitted by one statement, as the real figures would be."""

import asyncio
import random

import pytest

from metering.budgets.admission import decide_if_ample
from metering.budgets.funds import read_funds
from metering.budgets.guarded_holds import take_holds_if_room
from metering.budgets.hold_requests import Fallback
from metering.credits.billed import Billed, book_billed
from metering.db.loop_connection import LoopConnection
from metering.ledger import owners
from metering.ledger.holds import Held, release
from metering.operations.budgets import NewBudget, create_budget
from metering.proxy.admission_queue import AdmissionQueue
from metering.wiring.ledger import open_ledger
from tests.support.changes import run
from tests.support.databases import postgresql_only
from tests.support.limits import Spender, nanos, open_holds
from tests.support.sockets import until

pytestmark = postgresql_only


@pytest.fixture(autouse=True)
def _within_one_day(clock):
    clock("2026-11-18T12:00:00Z")


async def if_ample(acme, *batch):
    connection = LoopConnection(acme.ledger.db)
    decisions = await decide_if_ample(acme.ledger, connection, "worker", batch)
    await connection.close()
    return decisions


def warm_up(acme, claim=None):
    """Loads the caches, as a server does, and holds 0.003."""
    acme.decide(claim or acme.claim())
    acme.ledger.db.refresh()


def take_back(acme, batch):
    """Releases the batch's holds, and gives them."""
    ids = [claim.request.id for claim in batch]
    taken = sorted(hold for hold in open_holds(acme.ledger) if hold.request_id in ids)
    with acme.ledger.db.write() as connection:
        release(connection, ids)
    return taken


LIMITS = {
    "key": lambda acme: acme.budget("0.1", "month"),
    "customer": lambda acme: acme.budget("0.1", customer_id="acme"),
    "tag": lambda acme: acme.budget("0.1", tag="team:a"),
    "one end user": lambda acme: acme.budget("0.1", end_user="Zoë"),
    "each end user": lambda acme: acme.budget("0.1", "day", end_user="*"),
    "credit": lambda acme: (acme.credit("0.07"), acme.credit("0.05", "grant"), acme.credit("0.02", "refund")),
    "expiring credit": lambda acme: acme.credit("0.1", "grant", expires_at="2100-01-01"),
}


@pytest.mark.parametrize("limit", LIMITS)
async def test_one_statement_decides_as_the_real_figures_do_until_the_money_is_gone(ledger, limit):
    acme, chance, tags = Spender(ledger, prepaid="credit" in limit), random.Random(limit), {"team": "a", "b": '"'}
    LIMITS[limit](acme)
    warm_up(acme, acme.claim(end_user="Zoë", tags=tags))
    with ledger.transaction() as txn:
        labels = {"end_user_id": txn.end_user_ids(["Zoë"])[0], "tag_set_id": txn.tag_set_ids([tags])[0]}
    kinds = [
        {},
        {"spare_nanos": nanos("0.01")},
        {"uncapped_nanos": nanos("0.01")},
        {"tokens": 1500, "min_tokens": 1, "fallback": Fallback(200, wanted_is_guess=True)},
    ]
    in_one = []
    for step in range(12):
        batch = [acme.claim(end_user="Zoë", tags=tags, **chance.choice(kinds)) for _ in range(chance.randint(1, 2))]
        decisions, taken = await if_ample(acme, *batch), take_back(acme, batch)
        assert (decisions, taken) == ((acme.decide(*batch), take_back(acme, batch)) if decisions else (None, []))
        in_one.append(bool(decisions))
        if step % 2:
            acme.spend("0.011", **labels)
        else:
            acme.decide(acme.claim(end_user="Zoë", tags=tags, tokens=900))
    assert in_one[0] and not in_one[-1]


@pytest.mark.parametrize("limit", LIMITS)
async def test_the_database_finds_available_what_python_does_to_the_billionth(ledger, limit):
    acme, tags = Spender(ledger, prepaid="credit" in limit), {"team": "a"}
    LIMITS[limit](acme)
    claim = acme.claim(end_user="Zoë", tags=tags)
    warm_up(acme, claim)
    with ledger.transaction() as txn:
        labels = {"end_user_id": txn.end_user_ids(["Zoë"])[0], "tag_set_id": txn.tag_set_ids([tags])[0]}
    acme.spend("0.011000007", **labels)
    if "credit" in limit:
        with ledger.transaction() as txn:
            book_billed(txn, [Billed("INV-1", "acme", nanos("0.002"), "Billed in money")])
    with ledger.db.read() as connection:
        ((fund,),) = read_funds(connection, ledger, [claim.request], Held(connection)).values()
    assert fund.held_nanos == nanos("0.003") and fund.unspent_nanos < nanos("0.1")
    connection = LoopConnection(ledger.db)
    for more, fits in (0, True), (1, False):
        assert await take_holds_if_room(connection, [], {}, [(fund, fund.available_nanos + more)], [], None) == fits
    await connection.close()


async def test_a_budget_that_another_replica_has_just_made_is_not_missed(ledger):
    acme = Spender(ledger)
    acme.budget("1")
    warm_up(acme)
    assert await if_ample(acme, acme.claim())
    other = open_ledger(ledger.config)
    run(other, create_budget, NewBudget(limit="0.007", period="total", customer_id="acme"))
    other.db.close()
    assert not await if_ample(acme, acme.claim())


async def test_credit_that_has_just_expired_admits_nothing(ledger, clock):
    acme = Spender(ledger, prepaid=True)
    acme.credit("1", "grant", expires_at="2026-11-20")
    warm_up(acme)
    assert await if_ample(acme, acme.claim())
    clock("2026-11-21T12:00:00Z")
    assert not await if_ample(acme, acme.claim())


async def test_replicas_that_wait_for_one_lock_see_each_others_holds(ledger):
    acme = Spender(ledger)
    budget = acme.budget("0.012")
    warm_up(acme)
    with ledger.db.write() as connection:
        owners.lock(connection, [("key", acme.key.id)])
        racing = asyncio.gather(*(if_ample(acme, acme.claim()) for _ in range(5)))
        await until(lambda: connection.exec_driver_sql("SELECT count(*) FROM pg_locks WHERE NOT granted").scalar() == 5)
    await racing
    # The next would fit too, but not twice.
    assert acme.standing(budget).held_nanos == nanos("0.009")


async def test_a_stricter_default_isolation_leaves_it_to_the_real_figures(ledger, postgres):
    acme = Spender(ledger)
    acme.budget("1")
    warm_up(acme)
    postgres.execute(f"ALTER DATABASE {ledger.db.engine.url.database} SET default_transaction_isolation = serializable")
    assert not await if_ample(acme, acme.claim())


async def test_a_connection_that_broke_while_idle_refuses_no_request(ledger):
    acme = Spender(ledger)
    budget = acme.budget("1")
    warm_up(acme)
    queue = AdmissionQueue(ledger, "worker")
    running = asyncio.create_task(queue.run())
    idle = "FROM pg_stat_activity WHERE datname = current_database() AND starts_with(query, 'SELECT take_holds')"
    await queue.submit(acme.claim())
    with ledger.db.write() as connection:
        assert connection.exec_driver_sql(f"SELECT pg_terminate_backend(pid) {idle}").all() == [(True,)]
    assert [(await queue.submit(acme.claim())).refusal for _ in range(2)] == [None, None]
    assert acme.standing(budget).held_nanos == nanos("0.012")
    running.cancel()
    await asyncio.wait([running])


def test_admission_sums_only_the_holds_of_its_own_customers(ledger):
    acme = Spender(ledger)
    acme.decide(acme.claim(key=acme.new_key(max_concurrent=1)))
    with ledger.db.read() as connection:
        assert [Held(connection, [id]).requests["customer", "acme"] for id in ("acme", "default")] == [1, 0]
