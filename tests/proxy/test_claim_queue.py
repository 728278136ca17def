"""The gate by itself, with a database that is slow or away."""

import asyncio
import contextlib

import pytest
import sqlalchemy as sa

from metering.core.errors import TooMany, Unavailable
from metering.ledger import owners
from metering.meter import load_counter, read_call, route_for
from metering.pricing.forms import PriceForm
from metering.pricing.prices import add_price
from metering.proxy import claim_queue
from metering.proxy.limiter import Limiter
from metering.wiring.ledger import open_ledger
from tests.support.changes import write
from tests.support.limits import Spender, nanos, open_holds
from tests.support.service import CHAT
from tests.support.sockets import until

pytestmark = pytest.mark.parametrize("database", ["sqlite", "postgresql"])

COUNTER = load_counter(None)


@pytest.fixture
def acme(ledger):
    COUNTER.warm()
    write(
        ledger.db,
        add_price,
        ledger.currency,
        ledger.zone,
        PriceForm(model="m", input="0", output="10", effective_from="2020-01-01"),
    )
    return Spender(ledger)


@pytest.fixture
async def gate(acme):
    gate = Limiter(acme.ledger, "worker", flush=lambda: asyncio.sleep(0))
    running = asyncio.create_task(gate.run())
    yield gate
    await gate.close()
    running.cancel()


def admit(gate, acme, key=None, max_tokens=100):
    call = read_call(route_for(CHAT.route), CHAT.request(stream=True, max_tokens=max_tokens))
    return gate.admit(key or acme.key, acme.request(key=key), call, COUNTER)


@contextlib.contextmanager
def stalled(acme):
    """Another process holds the key's lock, so admission hangs."""
    other = open_ledger(acme.ledger.config)
    with other.db.write() as connection:
        owners.lock(connection, [("key", acme.key.id)])
        yield
    other.db.close()


def test_only_hard_limits_and_rates_need_admission(acme, gate):
    acme.budget("1", hard=False)
    assert not gate.limits(acme.key)
    assert gate.limits(acme.new_key(max_concurrent=1))
    acme.budget("1", customer_id="acme")
    assert gate.limits(acme.key)


async def test_requests_that_arrive_together_share_one_commit(acme, gate):
    budget, commits = acme.budget("1"), []
    sa.event.listen(acme.ledger.db.engine, "commit", commits.append)
    permits = await asyncio.gather(*(admit(gate, acme) for _ in range(50)))
    assert (len(commits), acme.standing(budget).held_nanos) == (1, nanos("0.05"))
    for permit in permits:
        permit.abandon()
    await gate.close()
    assert open_holds(acme.ledger) == []


@pytest.mark.parametrize("turns", [1, 2, 3, 10])
async def test_a_cancelled_admission_leaves_nothing_held(acme, gate, turns):
    acme.budget("1")
    with stalled(acme):
        admitting = asyncio.create_task(admit(gate, acme))
        for _ in range(turns):
            await asyncio.sleep(0)
        assert admitting.cancel()
        await asyncio.wait([admitting])
    await gate.close()
    assert open_holds(acme.ledger) == []


async def test_while_the_database_hangs_spending_is_refused_and_rates_hold_per_worker(acme, gate, monkeypatch):
    acme.budget("1")
    rated, single = acme.new_key(requests_per_minute=2), acme.new_key(max_concurrent=1)
    await admit(gate, acme, rated)
    with monkeypatch.context() as patch, stalled(acme):
        patch.setattr(claim_queue, "ANSWER_WITHIN_S", 0.2)
        with pytest.raises(Unavailable):
            await admit(gate, acme)
        await admit(gate, acme, rated)
        permit = await admit(gate, acme, single)
        for key in rated, single:
            with pytest.raises(TooMany):
                await admit(gate, acme, key)
        permit.settled()
        await admit(gate, acme, single)
    await gate.close()
    assert open_holds(acme.ledger) == []


async def test_a_hold_is_extended_ahead_of_need_and_the_stream_does_not_wait(acme, gate):
    budget = acme.budget("0.1")
    permit = await admit(gate, acme, max_tokens=None)
    with stalled(acme):
        assert permit.mark == 2048
        assert await permit.extend(2049)
    await until(lambda: acme.standing(budget).held_nanos == nanos("0.08192"))
    assert [await permit.extend(tokens) for tokens in (9_000, 10_001, 10_000)] == [True, False, True]
    assert budget in permit.refusal
