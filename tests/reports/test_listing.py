from concurrent.futures import ThreadPoolExecutor
from itertools import product

from benchmarks import history
from metering.core.times import month_bounds
from metering.reports.filters import Filters
from metering.reports.listing import entry_pages, list_entries
from tests.support.databases import sqlite_only
from tests.support.entries import book


def page_through(ledger, filters, limit, descending=False):
    ids, cursor = [], None
    while True:
        with ledger.db.read() as connection:
            page = list_entries(connection, filters, limit=limit, cursor=cursor, descending=descending)
        assert page.entries
        ids += [entry.id for entry in page.entries]
        if (cursor := page.next_cursor) is None:
            return ids


def test_pages_of_a_month_hold_its_late_entries_too(ledger):
    history.load(ledger, 18_000)  # 200 a day, so January ends with entry 6,200.
    book(ledger, {"at": "2026-01-20"}, {"at": "2026-03-20"}, {"at": "2026-01-31T23:59:59.999Z"})
    start_ms, end_ms = month_bounds("2026-01", ledger.zone)
    january, expected = Filters(from_ms=start_ms, to_ms=end_ms), [*range(1, 6_201), 18_001, 18_003]
    assert page_through(ledger, january, 886) == expected
    assert page_through(ledger, january, 1000, descending=True) == expected[::-1]


def test_the_benchmarks_history_is_what_the_writer_would_have_made(ledger, cli):
    history.load(ledger, 500)
    assert "FAILED" not in cli("verify").out


@sqlite_only
def test_a_page_takes_few_steps_however_deep_it_lies(ledger):
    history.load(ledger, 40_000)
    start_ms, end_ms = month_bounds("2026-03", ledger.zone)
    customer = {"customer_id": "customer-7"}
    for cursor, wanted in product((None, 36_000), ({}, customer, customer | {"key_id": "key_7"})):
        steps = []
        with ledger.db.read() as connection:
            connection.connection.driver_connection.set_progress_handler(lambda steps=steps: steps.append(1), 1000)
            page = list_entries(connection, Filters(from_ms=start_ms, to_ms=end_ms, **wanted), limit=5, cursor=cursor)
        # Reading up to March would take over 100,000 steps. At worst one block is read in vain.
        assert len(page.entries) == 5
        assert len(steps) < 30


def test_a_feed_neither_skips_nor_repeats_while_writers_race(ledger):
    followed = []
    with ThreadPoolExecutor(3) as pool:
        writes = [pool.submit(book, ledger, {"at": 10**12 - n * 10**8}, {}) for n in range(30)]
        while len(followed) < 60 and not any(write.done() and write.exception() for write in writes):
            with ledger.db.read() as connection:
                page = list_entries(connection, Filters(after=followed[-1] if followed else 0), limit=7)
            followed += [entry.id for entry in page.entries]
    assert followed == list(range(1, 61))


def test_a_long_read_ends_where_the_ledger_ended_and_holds_no_connection(ledger):
    book(ledger, {}, {}, {})
    pages = entry_pages(ledger.db, Filters(), size=2)
    assert [entry.id for entry in next(pages)] == [1, 2]
    assert ledger.db.engine.pool.checkedout() == 0
    book(ledger, {})
    assert [entry.id for page in pages for entry in page] == [3]


def test_a_requests_id_finds_its_further_entries_too(ledger):
    further = {"request_id": "req_a.2", "parent_request_id": "req_a", "region": "us"}
    book(ledger, {"request_id": "req_a"}, further, {"request_id": "req_b"})
    assert page_through(ledger, Filters(request_id="req_a"), 10) == [1, 2]
    assert page_through(ledger, Filters(request_id="req_a.2"), 10) == [2]
    assert page_through(ledger, Filters(region="us"), 10) == [2]
