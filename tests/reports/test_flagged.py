"""Unread usage and missing rates in the month's review, and on an entry."""

import pytest
import sqlalchemy as sa

from metering.ledger.steps import divide_by_model
from metering.reports.flagged import MAX_ENTRIES_READ
from metering.usage.readings import Step
from tests.support.databases import sqlite_only
from tests.support.pricing import STANDARD, add, request, settle


@pytest.fixture(autouse=True)
def december(clock):
    clock("2026-12-02T09:00:00Z")


def unread(*fields, **others):
    return request(flags="unread_usage", unread=list(fields), **others)


def flagged(api):
    return {each["flag"]: each for each in api.get("/periods/2026-11").json()["flagged"]}


def test_unread_usage_is_listed_by_model_and_does_not_block_the_close(ledger, api, cli):
    add(ledger, "*", input="2", output="10")
    settle(ledger, request(), unread("late", when="2026-12-01"))
    assert flagged(api) == {}
    settle(ledger, unread("usage.a"), unread("usage.b", "usage.a", when="2026-11-02"), unread("tool", model="n"))
    found = flagged(api)["unread_usage"]
    assert found["requests"] == 3
    assert [(each["model"], each["requests"], each["causes"][0]["names"]) for each in found["models"]] == [
        ("m", 2, ["usage.a", "usage.b"]),
        ("n", 1, ["tool"]),
    ]
    shown = cli("periods", "show", "2026-11").out
    assert "m (2): The meter has no rule for usage.a, usage.b." in shown and "Nothing blocks the close" in shown
    assert "Unread: tool" in cli("entries", "show", "5").out
    assert api.made("/periods/2026-11/close")["flagged"] == [found]


def test_many_flagged_requests_are_all_counted_and_leave_once_they_are_priced(ledger, api):
    add(ledger, input="2", output="10")
    settle(ledger, *(request(units={"pages": "2"}) for _ in range(MAX_ENTRIES_READ + 3)))
    found = flagged(api)["partly_priced"]
    assert found["requests"] == found["models"][0]["requests"] == MAX_ENTRIES_READ + 3
    assert [cause["problem"] for cause in found["models"][0]["causes"]] == ["Cost price 1 has no rate for pages."]
    add(ledger, input="2", output="10", units={"pages": "0.1"})
    api.made("/rerate")
    assert flagged(api) == {}


@sqlite_only
def test_a_request_counts_once_whichever_of_its_entries_are_flagged(ledger, api, cli):
    add(ledger, input="2", output="10")
    add(ledger, "*", input="2")
    steps = [Step(STANDARD), Step(STANDARD, "big", "big"), Step(STANDARD, "bigger", "bigger", waived=True)]
    settle(ledger, *divide_by_model(request(request_id="req_1"), steps))
    found = flagged(api)["partly_priced"]
    assert (found["requests"], [each["model"] for each in found["models"]]) == (1, ["big"])
    shown = cli("entries", "show", "req_1.2").out
    assert shown == cli("entries", "show", "req_1").out
    for said in "Entry 1:", "req_1.2, the part of this request on big", "no rate for output", "does not bill this":
        assert said in shown


@sqlite_only
def test_the_review_reads_flagged_entries_through_their_index(ledger, api):
    settle(ledger, unread("usage.a"))
    asked = []
    sa.event.listen(ledger.db.engine, "before_cursor_execute", lambda *call: asked.append(call[2:4]))
    flagged(api)
    ((statement, values),) = (each for each in asked if "entries.unread" in each[0] and "entries.flags =" in each[0])
    with ledger.db.read() as connection:
        assert "ix_entries_flagged" in str(connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {statement}", values).all())
