"""The limiter and its queue by themselves, with a database that is slow or unavailable."""

import asyncio
import contextlib

import pytest
import sqlalchemy as sa

from metering.core.errors import TooMany, Unavailable
from metering.ledger import owners
from metering.meter import load_counter, read_call, route_for
from metering.pricing.forms import PriceForm
from metering.pricing.prices import add_price
from metering.proxy import admission_queue
from metering.proxy.limiter import Limiter
from metering.proxy.offload import Offloader
from metering.wiring.ledger import open_ledger
from tests.support.changes import write
from tests.support.databases import both_databases
from tests.support.limits import Spender, nanos, open_holds
from tests.support.service import CHAT
from tests.support.sockets import until

pytestmark = both_databases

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
async def limiter(acme):
    limiter = Limiter(acme.ledger, "worker", flush=lambda: asyncio.sleep(0), offloader=Offloader())
    running = asyncio.create_task(limiter.run())
    yield limiter
    await limiter.close()
    running.cancel()


async def admit(limiter, acme, key=None, max_tokens=100):
    call = read_call(route_for(CHAT.route), CHAT.request(stream=True, max_tokens=max_tokens))
    hold, _ = await limiter.admit(key or acme.key, acme.request(key=key), call, COUNTER, None, None)
    return hold


@contextlib.contextmanager
def stalled(acme):
    """Another process holds the key's lock, so admission hangs."""
    other = open_ledger(acme.ledger.config)
    with other.db.write() as connection:
        owners.lock(connection, [("key", acme.key.id)])
        yield
    other.db.close()


def test_only_hard_limits_and_rates_need_admission(acme, limiter):
    acme.budget("1", hard=False)
    assert not limiter.is_limited(acme.key)
    assert limiter.is_limited(acme.new_key(max_concurrent=1))
    acme.budget("1", customer_id="acme")
    assert limiter.is_limited(acme.key)


async def test_requests_that_arrive_together_share_one_commit(acme, limiter):
    budget, commits = acme.budget("1"), []
    sa.event.listen(acme.ledger.db.engine, "commit", commits.append)
    holds = await asyncio.gather(*(admit(limiter, acme) for _ in range(50)))
    assert (len(commits), acme.standing(budget).held_nanos) == (1, nanos("0.05"))
    for hold in holds:
        hold.abandon()
    await limiter.close()
    assert open_holds(acme.ledger) == []


@pytest.mark.parametrize("turns", [1, 2, 3, 10])
async def test_a_cancelled_admission_leaves_nothing_held(acme, limiter, turns):
    acme.budget("1")
    with stalled(acme):
        admitting = asyncio.create_task(admit(limiter, acme))
        for _ in range(turns):
            await asyncio.sleep(0)
        assert admitting.cancel()
        await asyncio.wait([admitting])
    await limiter.close()
    assert open_holds(acme.ledger) == []


async def test_while_the_database_hangs_spending_is_refused_and_rates_hold_per_worker(acme, limiter, monkeypatch):
    acme.budget("1")
    rated, single = acme.new_key(requests_per_minute=2), acme.new_key(max_concurrent=1)
    await admit(limiter, acme, rated)
    with monkeypatch.context() as patch, stalled(acme):
        patch.setattr(admission_queue, "TIMEOUT_S", 0.2)
        with pytest.raises(Unavailable):
            await admit(limiter, acme)
        await admit(limiter, acme, rated)
        hold = await admit(limiter, acme, single)
        for key in rated, single:
            with pytest.raises(TooMany):
                await admit(limiter, acme, key)
        hold.settled()
        await admit(limiter, acme, single)
    await limiter.close()
    assert open_holds(acme.ledger) == []


async def test_a_hold_is_extended_ahead_of_need_and_the_stream_does_not_wait(acme, limiter):
    budget = acme.budget("0.1")
    hold = await admit(limiter, acme, max_tokens=None)
    with stalled(acme):
        assert hold.extend_at == 2048
        assert await hold.extend(2049)
    await until(lambda: acme.standing(budget).held_nanos == nanos("0.08192"))
    assert [await hold.extend(tokens) for tokens in (9_000, 10_001, 10_000)] == [True, False, True]
    assert budget in hold.refusal
