from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
import sqlalchemy as sa

from metering.core.errors import Invalid
from metering.db import exact_add, exact_sum
from metering.ledger.entries import Entry, correction, has_flag, is_live
from metering.ledger.tables import entries
from metering.wiring.ledger import open_ledger
from tests.support.pricing import all_entries


def entry(**fields):
    return Entry(**{"customer_id": "acme", "started_at_ms": 5_000, "settled_at_ms": 6_000, **fields})


def post(ledger, *new):
    with ledger.transaction() as txn:
        return txn.post(new)


def test_an_entry_comes_back_as_it_was_posted(ledger):
    posted = post(ledger, entry(request_id="r", amount_nanos=3, details={"web_searches": 2}, flags="partly_priced"))
    assert all_entries(ledger) == all_entries(ledger, has_flag("partly_priced")) == posted
    assert all_entries(ledger, has_flag("priced")) == []


def test_ids_have_no_gaps_though_writers_race_and_some_fail(ledger):
    def write(number):
        try:
            post(ledger, entry(request_id=f"r{number % 30}"))
        except sa.exc.IntegrityError:
            return False
        return True

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(write, range(60))) == 30
    assert [found.id for found in all_entries(ledger)] == list(range(1, 31))


@pytest.mark.parametrize("statement", ["UPDATE entries SET output_tokens = 1", "DELETE FROM entries"])
def test_the_database_refuses_to_change_an_entry(ledger, statement):
    post(ledger, entry())
    with pytest.raises(sa.exc.IntegrityError, match="append-only"), ledger.db.write() as connection:
        connection.exec_driver_sql(statement)


def test_replace_and_truncate_are_refused_too(ledger):
    post(ledger, entry())
    statement = "REPLACE INTO entries SELECT * FROM entries" if ledger.db.is_sqlite else "TRUNCATE entries"
    with pytest.raises(sa.exc.IntegrityError, match="append-only"), ledger.db.write() as connection:
        connection.exec_driver_sql(statement)


def test_totals_stay_exact_beyond_64_bits(ledger):
    amounts = [2**63 - 1, 2**63 - 1, 10**25 + 7, -(10**24) - 999_999_999, -3, None]
    post(ledger, *(entry(amount_nanos=amount) for amount in amounts))
    amount = entries.c.amount_nanos
    with ledger.db.read() as connection:
        assert connection.scalar(sa.select(exact_sum(amount))) == sum(filter(None, amounts))
        assert connection.scalar(sa.select(exact_sum(sa.case((entries.c.id > 3, amount))))) == -(10**24) - 1_000_000_002
        assert connection.scalar(sa.select(exact_add(amount, amount)).where(entries.c.id == 1)) == 2**64 - 2


def test_a_correction_leaves_one_live_charge(ledger):
    (wrong,) = post(ledger, entry(request_id="r", output_tokens=9, amount_nanos=90, reported_cost="0.5"))
    reversal, right = post(ledger, *correction(wrong, entry(request_id="r", amount_nanos=70), "why", 7_000))
    assert (reversal.output_tokens, reversal.amount_nanos, reversal.reported_cost) == (-9, -90, "-0.5")
    assert all_entries(ledger, is_live()) == [right]


def test_an_entry_of_a_closed_month_is_booked_in_the_first_open_one(ledger):
    with ledger.transaction() as txn:
        txn.close_until(9_000)
    assert [found.booked_at_ms for found in post(ledger, entry(), entry(started_at_ms=9_001))] == [9_000, 9_001]


def test_the_currency_is_fixed_by_the_first_entry(ledger):
    in_euros = open_ledger(msgspec.structs.replace(ledger.config, currency="EUR"))
    post(in_euros, entry())
    in_euros.db.close()
    with pytest.raises(Invalid, match='kept in "EUR"'):
        open_ledger(ledger.config)
