"""Counting refusals in memory, and adding them to the database."""

import contextlib

import pytest
import sqlalchemy as sa

from metering.db import DatabaseUnavailable
from metering.ledger import refusals
from metering.ledger.refusals import RefusalCounter, Refused
from metering.reports.filters import Filters
from metering.reports.refusals import list_refusals
from tests.support.databases import sqlite_only

UNKNOWN = Refused("", 401, "invalid_api_key", None)
BROKE = Refused("key_1", 402, "budget_exhausted", "acme")


def stored(ledger):
    return [(row.key_id, row.count) for row in list_refusals(ledger, Filters(), 100)]


@contextlib.contextmanager
def connection_lost(ledger, *, committed):
    def at_commit(connection):
        if committed:
            connection.connection.commit()
        raise DatabaseUnavailable("the connection was lost")

    sa.event.listen(ledger.db.engine, "commit", at_commit)
    with pytest.raises(DatabaseUnavailable):
        yield
    sa.event.remove(ledger.db.engine, "commit", at_commit)
    ledger.db.close()


@pytest.fixture(autouse=True)
def _within_one_hour(clock):
    clock("2026-11-30T09:10:00Z")


def test_the_counts_of_several_workers_add_up(ledger):
    first, second = RefusalCounter(ledger, "first"), RefusalCounter(ledger, "second")
    for counter in (first, second, first):
        for refused in (BROKE, UNKNOWN, BROKE):
            counter.count(refused)
        counter.store()
    assert stored(ledger) == [(None, 3), ("key_1", 6)]


@pytest.mark.parametrize("committed", [False, True])
def test_a_batch_whose_commit_goes_unanswered_is_added_once(ledger, committed):
    counter = RefusalCounter(ledger, "worker")
    counter.count(BROKE)
    with connection_lost(ledger, committed=committed):
        counter.store()
    assert stored(ledger) == [("key_1", 1)] * committed
    counter.count(BROKE)
    counter.store()
    assert stored(ledger) == [("key_1", 2)]


@sqlite_only
def test_what_waits_for_the_database_is_bounded_and_the_rest_is_logged(ledger, monkeypatch, caplog):
    monkeypatch.setattr(refusals, "MAX_WAITING_ROWS", 2)
    counter = RefusalCounter(ledger, "worker")
    for name in "abcdaa":
        counter.count(BROKE._replace(key_id=name))
    counter.store()
    assert stored(ledger) == [("a", 3), ("b", 1)] and "Reports lack 2 refusals" in caplog.text


@sqlite_only
def test_hours_are_the_ledgers_also_when_the_clock_steps_back(new_ledger, clock):
    ledger = new_ledger(timezone="Asia/Kolkata")
    counter = RefusalCounter(ledger, "worker")
    for time in ("09:29", "09:31", "09:28"):
        clock(f"2026-11-30T{time}:00Z")
        counter.count(BROKE)
    counter.store()
    rows = list_refusals(ledger, Filters(), 100)
    assert [(row.hour, row.count) for row in rows] == [("2026-11-30T08:30:00.000Z", 2), ("2026-11-30T09:30:00.000Z", 1)]
