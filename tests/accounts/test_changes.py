"""A worker reads only what has changed, and misses nothing. `worker` has caches of its own on the ledger's database."""

import contextlib

import pytest
import sqlalchemy as sa

from benchmarks.customer_base import add_accounts, customer_id, key_id
from metering.accounts.customers import CustomerChange, update_customer
from metering.accounts.keys import KeyChange, NewKey, create_key, keyring_of, revoke_key, rotate_key, update_key
from metering.accounts.tables import ACCOUNTS, api_keys
from metering.accounts.tokens import NewToken, create_token, revoke_token, tokens_of
from metering.budgets.budgets import budgets_of
from metering.budgets.funds import prepaid_of
from metering.budgets.rate_windows import tokens_used
from metering.db import Database, changes
from metering.ledger.posting import Ledger
from metering.operations.budgets import NewBudget, create_budget, delete_budget
from metering.pricing.book import book_of
from metering.receivables.suspension import suspensions_of
from tests.support.billing import Office
from tests.support.changes import run, write
from tests.support.databases import postgresql_only, sqlite_only

CUSTOMER, KEY = customer_id(0), key_id(0)


@pytest.fixture
def worker(ledger):
    add_accounts(ledger, 50)
    with contextlib.closing(Database(ledger.config.database)) as db:
        other = Ledger(ledger.config, db, ledger.projections)
        keyring_of(db), tokens_of(db), prepaid_of(db), budgets_of(db), book_of(db), suspensions_of(other)
        with other.transaction() as txn:
            tokens_used(txn, [])
        yield other


def rows_read(worker):
    """By one refresh, apart from the version numbers and the list of what changed."""
    counts = []

    def count(connection, cursor, statement, parameters, *_):
        if statement.startswith("SELECT") and not any(f"FROM {name}" in statement for name in ("versions", "changes")):
            again = connection.connection.cursor()
            again.execute(statement, parameters)
            counts.append(len(again.fetchall()))

    sa.event.listen(worker.db.engine, "before_cursor_execute", count)
    worker.db.refresh()
    sa.event.remove(worker.db.engine, "before_cursor_execute", count)
    return sum(counts)


def keyring(worker):
    return keyring_of(worker.db).value


def test_each_change_of_a_key_or_a_token_reads_one_row(ledger, worker):
    key, secret = write(ledger.db, create_key, NewKey(name="new"))
    assert (rows_read(worker), keyring(worker).find(secret)) == (1, key)
    write(ledger.db, update_key, key.id, KeyChange(name="renamed"))
    assert (rows_read(worker), keyring(worker).find(secret).name) == (1, "renamed")
    rotated, new_secret = write(ledger.db, rotate_key, key.id)
    assert (rows_read(worker), keyring(worker).find(secret), keyring(worker).find(new_secret)) == (1, None, rotated)
    revoked = write(ledger.db, revoke_key, key.id)
    assert (rows_read(worker), keyring(worker).find(new_secret), keyring(worker).get(key.id)) == (1, revoked, revoked)
    token, _ = write(ledger.db, create_token, NewToken(name="finance"))
    assert (rows_read(worker), list(tokens_of(worker.db).value.values())) == (1, [token])
    token = write(ledger.db, revoke_token, token.id)
    assert (rows_read(worker), list(tokens_of(worker.db).value.values())) == (1, [token])
    assert rows_read(worker) == 0


def test_a_customers_change_reaches_all_its_keys_and_reads_none(ledger, worker):
    def state():
        limited = {key.id for key in keyring(worker).by_id.values() if key.lowest("tokens_per_minute")}
        return limited, prepaid_of(worker.db).value[CUSTOMER], list(suspensions_of(worker).value)

    write(ledger.db, update_customer, CUSTOMER, CustomerChange(tokens_per_minute=9, prepaid=True, suspended=True))
    assert rows_read(worker) == 4  # The customer's row, once for each cache that it is in.
    assert state() == ({key_id(n) for n in (0, 50, 100, 150)}, True, [CUSTOMER])
    write(ledger.db, update_customer, CUSTOMER, CustomerChange(tokens_per_minute=None, prepaid=False, suspended=False))
    assert (rows_read(worker), state()) == (1, (set(), False, []))


@sqlite_only
def test_a_budget_and_a_subscription_read_only_their_owners_rows(ledger, worker):
    office = Office(ledger)
    office.plan(), office.plan("free"), office.price("m", side="sell", plan_id="free", input="0", output="0")
    for number in range(1, 4):
        run(ledger, create_budget, NewBudget(key_id=key_id(number), limit="5", period="month"))
        office.subscribe(None, customer_id=customer_id(number))
    worker.db.refresh()
    budget = run(ledger, create_budget, NewBudget(key_id=KEY, limit="5", period="month")).result
    assert (rows_read(worker), len(budgets_of(worker.db).value.hard)) == (1, 4)
    run(ledger, delete_budget, budget.id)
    assert (rows_read(worker), len(budgets_of(worker.db).value.hard)) == (0, 3)
    office.subscribe(None, "free", customer_id=CUSTOMER)
    assert rows_read(worker) == 2  # The subscription and its plan.
    book = book_of(worker.db).value
    assert (book.plans_held(CUSTOMER), len(book.schedules), book.with_free_prices) == ({"free"}, 4, {CUSTOMER})


@sqlite_only
@pytest.mark.parametrize("ids", [("a", "b"), ("b", "a")])
def test_a_secret_that_passes_to_another_key_is_found_under_that(ledger, worker, ids):
    first, second = (write(ledger.db, create_key, NewKey(id=id, name=id, secret=id * 12))[0] for id in ids)
    worker.db.refresh()
    write(ledger.db, rotate_key, first.id)
    write(ledger.db, rotate_key, second.id, ids[0] * 12)
    worker.db.refresh()
    assert (keyring(worker).find(ids[0] * 12).id, keyring(worker).find(ids[1] * 12)) == (second.id, None)


@postgresql_only
def test_a_change_that_begins_first_and_commits_last_is_not_missed(ledger, worker):
    with ledger.db.write() as slow:
        revoke_key(slow, KEY)
        write(ledger.db, revoke_key, key_id(1))
        assert (rows_read(worker), keyring(worker).get(KEY).revoked_at_ms) == (1, None)
    assert rows_read(worker) == 1 and keyring(worker).get(KEY).revoked_at_ms


def test_a_change_by_an_earlier_release_is_not_missed_between_two_of_ours(ledger, worker):
    write(ledger.db, revoke_key, key_id(1))
    with ledger.db.write() as connection:  # It raises the version, and lists nothing.
        connection.execute(api_keys.update().filter_by(id=KEY).values(revoked_at_ms=1))
        raised = changes.versions.update().filter_by(name=ACCOUNTS).values(number=changes.versions.c.number + 1)
        connection.execute(raised)
    write(ledger.db, revoke_key, key_id(2))
    worker.db.refresh()
    assert all(keyring(worker).get(key_id(number)).revoked_at_ms for number in range(3))


@sqlite_only
def test_old_lists_are_dropped_and_a_worker_that_is_further_behind_reads_everything(ledger, worker, monkeypatch):
    monkeypatch.setattr(changes, "KEPT_CHANGES", 10)
    for number in range(15):
        write(ledger.db, revoke_key, key_id(number))
    with ledger.db.read() as connection:
        assert len(connection.execute(changes.changes.select()).all()) == 10
    worker.db.refresh()
    assert sum(bool(key.revoked_at_ms) for key in keyring(worker).by_id.values()) == 15


@sqlite_only
def test_a_database_that_has_gone_back_in_time_is_read_anew(ledger, worker):
    write(ledger.db, revoke_key, KEY)
    worker.db.refresh()
    with ledger.db.write() as connection:
        connection.execute(api_keys.update().values(revoked_at_ms=None))
        connection.execute(changes.changes.delete())
        connection.execute(changes.versions.update().values(number=changes.versions.c.number - 1))
    worker.db.refresh()
    write(ledger.db, revoke_key, key_id(1))
    worker.db.refresh()
    assert [key.id for key in keyring(worker).by_id.values() if key.revoked_at_ms] == [key_id(1)]
