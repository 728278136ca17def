import hashlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from metering.billing.closing import close_period
from metering.billing.period_views import review_view
from metering.billing.periods import get_period, list_periods
from metering.billing.review import review
from metering.core.errors import Conflict, Invalid
from metering.core.times import parse_time
from metering.ledger.leases import renew_lease
from metering.ledger.rerate import rerate
from metering.ledger.tables import set_aside
from metering.operations.entries import delete_end_user
from tests.support.changes import run
from tests.support.databases import sqlite_only


def statuses(ledger):
    with ledger.db.read() as connection:
        return {period.month: period.status for period in list_periods(connection, ledger.zone)}


def test_the_review_splits_revenue_by_where_its_counts_came_from(office):
    office.price("m", side="sell", markup_percent="50")
    office.spend("2025-11-01", "8")
    office.spend("2025-11-02", "4", usage_source="counted", outcome="client_disconnected")
    office.spend("2025-11-03", "2", usage_source="imported")
    office.use("2025-11-04", 10, model="new")
    office.adjust("2025-11-05", "-1")
    office.spend("2025-12-01", "100")
    totals = review_view(review(office.ledger, "2025-11"), "USD").totals
    assert totals.requests_by_outcome == {"client_disconnected": 1, "completed": 3}
    parts = (totals.provider_amount, totals.estimated_amount, totals.imported_amount, totals.adjustments)
    assert parts == ("12.000000000", "6.000000000", "3.000000000", "-1.000000000")
    assert (totals.amount, totals.cost, totals.margin) == ("20.000000000", "14.000000000", "6.000000000")
    assert totals.unpriced_requests == 1


def test_closing_takes_earlier_months_with_it_and_a_repeat_changes_nothing(office):
    office.spend("2025-09-10", "1")
    period = close_period(office.ledger, "2025-11")
    assert statuses(office.ledger) == {"2025-09": "closed", "2025-10": "closed", "2025-11": "closed", "2025-12": "open"}
    assert (period.entries, period.digest) == (0, hashlib.sha256().hexdigest())
    assert close_period(office.ledger, "2025-11") == period
    assert close_period(office.ledger, "2025-09").entries == 1
    assert close_period(office.ledger, "2019-01").status == "closed"


def test_not_even_force_closes_a_month_that_has_not_ended(office):
    with pytest.raises(Conflict, match=r"has not ended\. Wait until 2026-01-01T00:00:00"):
        close_period(office.ledger, "2025-12", force=True)
    with pytest.raises(Invalid, match="not a month such as"):
        close_period(office.ledger, "November")
    assert statuses(office.ledger) == {"2025-12": "open"}


def test_an_unpriced_request_blocks_the_close_until_it_has_been_rerated(office):
    office.use("2025-10-10", 1_000, model="new", times=2)
    with pytest.raises(Conflict, match=r"unpriced \(2\), of new.*metering rerate"):
        close_period(office.ledger, "2025-11")
    assert set(statuses(office.ledger).values()) == {"open"}
    office.price("new", input="1", output="1")
    rerate(office.ledger)
    assert review(office.ledger, "2025-11").blockers == ()
    assert close_period(office.ledger, "2025-11").overridden == ()


def test_what_was_forced_is_kept_and_blocks_no_later_month(office):
    office.use("2025-10-10", 1_000, model="new")
    assert close_period(office.ledger, "2025-10", force=True).overridden == ("Requests are unpriced (1), of new.",)
    assert close_period(office.ledger, "2025-11").overridden == ()


def test_a_silent_replica_and_a_record_set_aside_block_only_months_that_they_may_add_to(office):
    at_ms = parse_time("2025-11-20", "")
    with office.ledger.db.write() as connection:
        renew_lease(connection, "wrk_1", 30, at_ms, 0)
        record = {"id": "1", "set_aside_at_ms": at_ms, "started_at_ms": at_ms, "reason": "rejected", "record": b""}
        connection.execute(set_aside.insert(), record)
    close_period(office.ledger, "2025-10")
    assert [blocker.code for blocker in review(office.ledger, "2025-11").blockers] == ["silent_replicas", "set_aside"]
    with pytest.raises(Conflict, match=r"wrk_1 on .*metering set-aside list"):
        close_period(office.ledger, "2025-11")


def test_a_month_closed_amid_writes_never_changes_afterwards(office):
    def write():
        while office.spend("2025-11-30", "1", times=5)[0].booked_at_ms < parse_time("2025-12-01", ""):
            pass

    office.spend("2025-11-30", "1")
    with ThreadPoolExecutor(4) as pool:
        writers = [pool.submit(write) for _ in range(2)]
        first, second = pool.map(lambda _: close_period(office.ledger, "2025-11"), range(2))
    assert [writer.exception() for writer in writers] == [None, None]
    assert first == second
    assert first.entries == review(office.ledger, "2025-11").total.requests == len(office.entries()) - 10
    assert office.differences() == []


def test_a_close_cut_short_before_its_digest_is_completed_by_a_repeat(office):
    office.spend("2025-11-10", "1")
    period = close_period(office.ledger, "2025-11")
    office.tamper("period_digests", "DELETE FROM period_digests")
    with office.ledger.db.read() as connection:
        assert get_period(connection, "2025-11", office.ledger.zone).status == "closing"
    assert close_period(office.ledger, "2025-11") == period


def test_the_digest_is_of_a_stated_form_and_outlasts_a_forgotten_name(office):
    with office.ledger.transaction() as txn:
        (ada,) = txn.end_user_ids(["ada"])
    office.use("2025-11-01", 1_000, 100, end_user_id=ada)
    line = (
        '[1,"usage","req_1",0,null,null,"acme",null,null,null,null,"m",null,null,null,false,1761955200000,1761955200000,'
        '1761955200000,null,"completed","provider","",1000,0,0,100,0,null,3000000,3000000,null,1,1,null,1,null,null,null]\n'
    )
    assert close_period(office.ledger, "2025-11").digest == hashlib.sha256(line.encode()).hexdigest()
    run(office.ledger, delete_end_user, "ada")
    assert office.differences() == []


@pytest.mark.parametrize(
    "change",
    ["""units = '{"images":"3"}'""", "region = 'us'", "parent_request_id = 'r'", "unread = '[]'", "steps = '{}'"],
)
@sqlite_only
def test_the_digest_covers_units_regions_and_steps(office, change):
    office.use("2025-11-01", 1_000, units={"images": "2"})
    close_period(office.ledger, "2025-11")
    office.tamper("entries", f"UPDATE entries SET {change}")
    assert "2025-11 has changed since it was closed" in " ".join(office.differences())
