"""On PostgreSQL, requests that fit with room to spare are admitted by one statement, as the real figures would be."""

import contextlib
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from msgspec.structs import replace

from metering.budgets.admission import decide
from metering.budgets.hold_requests import Fallback
from metering.ledger import owners
from metering.ledger.holds import Held, release
from metering.operations.budgets import NewBudget, create_budget
from metering.wiring.ledger import open_ledger
from tests.support.changes import run
from tests.support.limits import Spender, nanos, open_holds
from tests.support.sockets import wait_for

pytestmark = pytest.mark.parametrize("database", ["postgresql"])


@contextlib.contextmanager
def statements(ledger):
    ran = []
    sa.event.listen(ledger.db.engine, "before_cursor_execute", note := lambda *call: ran.append(call[2]))
    yield ran
    sa.event.remove(ledger.db.engine, "before_cursor_execute", note)


def claim_of(acme, end_user, tags, **fields):
    claim = acme.claim(**fields)
    return replace(claim, request=replace(claim.request, end_user=end_user, tags=tags))


def outcome(acme, batch, abandoned):
    """The decisions and the holds that they take, which are released again."""
    decisions, ids = decide(acme.ledger, "worker", batch, abandoned), [claim.request.id for claim in batch]
    taken = sorted(hold for hold in open_holds(acme.ledger) if hold.request_id in ids)
    with acme.ledger.db.write() as connection:
        release(connection, ids)
    return [replace(each, refusal=each.refusal and each.refusal.message) for each in decisions], taken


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
def test_one_statement_decides_as_the_real_figures_do_until_the_money_is_gone(ledger, limit):
    acme, chance, tags = Spender(ledger, prepaid="credit" in limit), random.Random(limit), {"team": "a", "b": '"'}
    LIMITS[limit](acme)
    acme.decide(claim_of(acme, "Zoë", tags))
    ledger.db.refresh()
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
        batch = [claim_of(acme, "Zoë", tags, **chance.choice(kinds)) for _ in range(chance.randint(1, 2))]
        with statements(ledger) as ran:
            found = outcome(acme, batch, [])
        in_one.append(not any(each.startswith("INSERT") for each in ran) and bool(found[1]))
        # A batch that also releases a hold always reads the real figures.
        assert found == outcome(acme, batch, [acme.request()])
        if step % 2:
            acme.spend("0.011", **labels)
        else:
            acme.decide(claim_of(acme, "Zoë", tags, tokens=900))
    assert in_one[0] and not in_one[-1]


def test_the_usual_admission_is_one_statement(ledger):
    acme = Spender(ledger)
    budget = acme.budget("1")
    acme.decide(acme.claim())
    ledger.db.refresh()
    with statements(ledger) as ran:
        acme.decide(acme.claim(), acme.claim())
    assert (len(ran), acme.standing(budget).held_nanos) == (1, nanos("0.009"))


def test_a_budget_that_another_replica_has_just_made_holds(ledger):
    acme = Spender(ledger)
    acme.budget("1")
    acme.decide(acme.claim())
    ledger.db.refresh()
    other = open_ledger(ledger.config)
    run(other, create_budget, NewBudget(limit="0.004", period="total", customer_id="acme"))
    other.db.close()
    assert acme.decide(acme.claim())[0].refusal.status == 402


def test_credit_that_has_just_expired_admits_nothing(ledger, clock):
    clock("2026-11-18T12:00:00Z")
    acme = Spender(ledger, prepaid=True)
    acme.credit("1", "grant", expires_at="2026-11-20")
    assert not acme.decide(acme.claim())[0].refusal
    ledger.db.refresh()
    clock("2026-11-21T12:00:00Z")
    assert acme.decide(acme.claim())[0].refusal.code == "insufficient_credit"


@pytest.mark.parametrize("isolation", ["read committed", "repeatable read"])
def test_racing_requests_stay_within_the_limit_whatever_the_default_isolation(ledger, postgres, isolation):
    acme = Spender(ledger)
    budget = acme.budget("0.012")
    postgres.execute(
        f"ALTER DATABASE {ledger.db.engine.url.database} SET default_transaction_isolation = '{isolation}'"
    )
    acme.decide(acme.claim())
    ledger.db.refresh()
    ledger.db.close()
    waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted"
    with ThreadPoolExecutor(5) as threads, ledger.db.write() as connection:
        owners.lock(connection, [("key", acme.key.id)])
        for _ in range(5):
            threads.submit(acme.decide, acme.claim())
        wait_for(lambda: connection.exec_driver_sql(waiting).scalar() == 5)
    assert acme.standing(budget).held_nanos == nanos("0.012")


def test_admission_sums_only_the_holds_of_its_own_customers(ledger):
    acme = Spender(ledger)
    acme.decide(acme.claim(key=acme.new_key(max_concurrent=1)))
    with ledger.db.read() as connection:
        assert [Held(connection, [id]).requests["customer", "acme"] for id in ("acme", "default")] == [1, 0]
