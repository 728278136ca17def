"""What admission reads for a customer with a plan or a lot that expires."""

import pytest
import sqlalchemy as sa

from metering.credits.expiry import announce_expiring, refresh_balances
from metering.credits.tables import cached_balances, usage_spans
from metering.operations.plans import NewPlan, create_plan
from metering.operations.subscriptions import NewSubscription, create_subscription
from metering.verify.plans import checks
from tests.support.changes import run
from tests.support.databases import sqlite_only
from tests.support.limits import Spender, nanos


@pytest.fixture
def acme(ledger, clock):
    clock("2025-11-10")
    return Spender(ledger, prepaid=True)


def room(acme):
    """What a request could spend, as the refusal of one that is too large says."""
    (decision,) = acme.decide(acme.claim(10**9))
    return decision.refusal.message.partition(" has ")[2].partition(" USD")[0].rstrip("0").rstrip(".") or "0"


def tables_read(acme):
    statements = []

    def note(connection, cursor, statement, *_):
        statements.append(statement)

    sa.event.listen(acme.ledger.db.engine, "before_cursor_execute", note)
    room(acme)
    sa.event.remove(acme.ledger.db.engine, "before_cursor_execute", note)
    names = "cached_balances", "balance_months", "credits", "subscriptions", "entries", "invoices"
    return [name for name in names for statement in statements if f"FROM {name}" in statement]


def differences(ledger):
    with ledger.db.read() as connection:
        return [line for check in checks for line in check(ledger, connection)]


def subscribe(acme, **terms):
    run(acme.ledger, create_plan, NewPlan(id="pro", **terms))
    run(acme.ledger, create_subscription, "acme", NewSubscription(plan_id="pro", starts_on="2025-11-01"))


def test_admission_reads_one_cached_figure_that_follows_usage_expiry_and_the_month(acme, clock):
    subscribe(acme, fee="99", included="5", minimum="12")
    acme.credit("10", "grant", expires_at="2025-11-16")
    acme.credit("20")
    acme.spend("9")
    assert (room(acme), tables_read(acme)) == ("26", ["cached_balances"])

    for at, left in ("2025-11-16", "20"), ("2025-12-01", "18"):
        clock(at)
        assert room(acme) == left
        refresh_balances(acme.ledger)
        assert (room(acme), tables_read(acme)) == (left, ["cached_balances"])
        # A stream that started before the expiry is paid by the grant, and counts toward the minimum.
        acme.spend("1" if left == "20" else "0", at="2025-11-15T23:59:59")
        assert (room(acme), acme.balance().available_nanos) == (left, nanos(left))
    assert differences(acme.ledger) == []


@sqlite_only
def test_usage_that_cancels_a_reduction_takes_back_what_had_expired_with_it(acme, clock):
    acme.credit("10", "grant", expires_at="2025-11-16")
    acme.credit("20")
    acme.spend("4")
    clock("2025-11-20")
    acme.spend("-3", kind="adjustment", request_id=None)
    assert room(acme) == "20"
    acme.spend("2")
    assert room(acme) == "20"
    acme.spend("2")
    assert (room(acme), differences(acme.ledger)) == ("19", [])


@sqlite_only
def test_an_expiry_is_announced_once_with_a_weeks_notice_and_the_low_balance_after_it(acme, clock):
    acme.listen("credit.expiring", "balance.low")
    acme.credit("1", "grant", expires_at="2025-11-18")
    acme.credit("10", "grant", expires_at="2025-11-20")
    acme.spend("4")
    for at, expected in ("2025-11-12", []), ("2025-11-13T00:01", ["7.000000000"]), ("2025-11-14", ["7.000000000"]):
        clock(at)
        announce_expiring(acme.ledger)
        assert [remaining for _, remaining in acme.announced("remaining")] == expected
    clock("2025-11-20")
    refresh_balances(acme.ledger)
    assert acme.announced() == ["credit.expiring", "balance.low"]


@sqlite_only
@pytest.mark.parametrize(
    ("statement", "words"),
    [
        (cached_balances.update().values(balance_nanos=7), "is 0.000000007"),
        (cached_balances.delete(), "lacks one of its"),
        (usage_spans.delete(), "entries add up to 2.0"),
    ],
)
def test_verify_finds_a_cached_figure_that_is_wrong(acme, clock, statement, words):
    acme.credit("10", "grant", expires_at="2025-11-16")
    clock("2025-11-20")
    acme.spend("2")
    with acme.ledger.db.write() as connection:
        connection.execute(statement)
    assert words in differences(acme.ledger)[0]
