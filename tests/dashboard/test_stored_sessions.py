"""Sessions as rows: what is stored, and what ends one."""

import contextlib
import hashlib

import pytest
import sqlalchemy as sa

from metering.accounts.authentication import ADMIN_TOKEN_ENV
from metering.accounts.sessions import MAX_PER_HOLDER, remove_ended, sessions
from metering.backup.copies import copy_to_postgresql
from metering.db import Database
from metering.db.changes import read_versions
from metering.ledger.posting import Ledger
from tests.support.databases import postgresql_only, sqlite_only
from tests.support.signed_in import open_session
from tests.support.sockets import wait_for


@pytest.fixture
def replica(ledger, site_for):
    """`replica(visitor)` has a copy of its cookies, at a server that shares the database and refreshes no cache."""
    db = Database(ledger.config.database)
    there = site_for(Ledger(ledger.config, db, ledger.projections))

    def copy_of(visitor):
        copy = there()
        copy.cookies = visitor.cookies
        return copy

    yield copy_of
    db.close()


def stored(ledger):
    with ledger.db.read() as connection:
        return connection.execute(sessions.select()).all()


def listed(api, **query):
    return api.get("/sessions", params=query).json()["data"]


def test_each_way_of_ending_a_session_holds_on_another_replica_at_the_next_request(ledger, api, site, replica, clock):
    clock("2026-03-01T09:00:00Z")
    soon = {"expires_at": "2026-03-01T10:00:00Z"}
    stays = site(api.secret)
    for kind, settings, end, words in [
        ("tokens", {}, lambda _, visitor: visitor.submit("/sign-out", None), "has ended"),
        ("tokens", {}, lambda *_: api.delete(f"/sessions/{listed(api)[0]['id']}"), "has ended"),
        ("keys", {}, lambda id, _: api.made("/sessions/end-all", holder=id), "has ended"),
        ("tokens", {}, lambda id, _: api.delete(f"/tokens/{id}"), "token is revoked"),
        ("keys", {}, lambda id, _: api.delete(f"/keys/{id}"), "key is revoked"),
        ("keys", {}, lambda id, _: api.made(f"/keys/{id}/rotate"), "key has a new secret"),
        ("keys", {}, lambda id, _: api.patch(f"/keys/{id}", json={"expires_at": "2020-01-01"}), "key is expired"),
        ("tokens", soon, lambda *_: clock(soon["expires_at"], keeps_sessions=False), "token is expired"),
    ]:
        made = api.made(f"/{kind}", name="ending", **settings)
        visitor = site(made["secret"])
        copy = replica(visitor)
        assert copy.is_signed_in() and len(listed(api)) == 2
        end(made["id"], visitor)
        assert len(listed(api)) == 1
        response = copy.page("/usage")
        assert response.url.path == "/dashboard/sign-in" and words in response.text
    assert stays.is_signed_in()
    clock("2026-03-01T21:01:00Z", keeps_sessions=False)
    assert "Your session has expired" in stays.page().text


@sqlite_only
def test_a_changed_admin_token_ends_its_sessions_for_good(ledger, site, monkeypatch):
    monkeypatch.setenv(ADMIN_TOKEN_ENV, "the first")
    visitor = site("the first")
    cookie = {"Cookie": f"metering_session={visitor.cookies['metering_session']}"}
    monkeypatch.setenv(ADMIN_TOKEN_ENV, "the second")
    assert "The admin token has changed" in visitor.page().text
    wait_for(lambda: not stored(ledger))
    monkeypatch.setenv(ADMIN_TOKEN_ENV, "the first")
    assert site().page(headers=cookie, follow_redirects=False).status_code == 303


@sqlite_only
def test_the_cookie_is_new_at_each_sign_in_and_the_table_gives_away_no_secret(ledger, api, site, monkeypatch):
    monkeypatch.setenv(ADMIN_TOKEN_ENV, "guessable")
    visitor = site()
    visitor.page("/sign-in")
    cookies = [visitor.cookies["metering_session"]]
    for _ in range(2):
        visitor.sign_in("guessable")
        cookies.append(visitor.cookies["metering_session"])
    assert len(set(cookies)) == 3
    (row,) = stored(ledger)  # The second sign-in took the place of the first.
    assert row.digest == hashlib.sha256(cookies[-1].encode()).digest()
    assert cookies[-1] not in str(row) + api.get("/sessions").text
    site("guessable")
    # What differs between two sessions of one secret cannot be computed from a guess at that secret alone.
    first, second = stored(ledger)
    assert [a for a, b in zip(first, second, strict=True) if a == b and isinstance(a, bytes)] == []


def test_sessions_are_listed_searched_and_ended_in_each_front_end(ledger, api, cli, site, admin, clock):
    clock("2026-03-01T09:00:00Z")
    token = api.made("/tokens", name="<b>finance", expires_at="2026-03-01T12:00:00Z")
    visitors = [site() for _ in range(4)]
    for visitor in visitors:
        visitor.sign_in(token["secret"], headers={"User-Agent": "Firefox/1 " + "x" * 5_000})
    found = listed(api, search="FINANCE")
    assert [found[0][name] for name in ("holder", "role", "method", "address")] == [
        token["id"],
        "reader",
        "token",
        "127.0.0.1",
    ]
    assert (len(found), len(found[0]["browser"]), found[0]["expires_at"]) == (4, 200, token["expires_at"])
    assert listed(api, search="finance", limit=2, cursor=found[0]["id"]) == found[1:3]
    assert len(cli.json("sessions", "list")) == 5
    assert "<b>finance" in admin.words("/sessions") and "<b>finance" not in admin.page("/sessions").text

    cli("sessions", "end", found[0]["id"])
    assert api.delete(f"/sessions/{found[0]['id']}").status_code == 404
    admin.done("/sessions", "end", session_id=found[1]["id"])
    assert [visitor.is_signed_in() for visitor in visitors] == [True, True, False, False]
    assert "Ended 2 sessions" in admin.done("/sessions", "end-all", holder=token["id"])
    assert "no open session" in cli("sessions", "end-all", token["id"]).err
    assert "tests This session" in admin.words("/sessions")


def test_the_table_stays_small(ledger, api, site, clock):
    clock("2026-03-01T09:00:00Z")
    ids = [open_session(ledger) for _ in range(MAX_PER_HOLDER + 2)]
    assert sorted(row.id for row in stored(ledger)) == ids[2:]
    clock("2026-03-01T21:01:00Z", keeps_sessions=False)
    key = api.key()
    kept, _ = site(api.secret), site(key.secret)
    api.made(f"/keys/{key.key_id}/rotate")
    remove_ended(ledger.db)
    assert len(stored(ledger)) == 1 and kept.is_signed_in()


@sqlite_only
def test_a_session_seldom_writes_and_reloads_no_cache(ledger, api, site, clock):
    def versions():
        with ledger.db.read() as connection:
            return read_versions(connection)

    clock("2026-03-01T09:00:00Z")
    before, visitor, statements = versions(), site(api.secret), []
    sa.event.listen(ledger.db.engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
    assert visitor.is_signed_in()
    clock("2026-03-01T09:06:00Z", keeps_sessions=False)
    with ledger.db.write():  # No page waits for the lock.
        assert visitor.is_signed_in() and visitor.is_signed_in()
    wait_for(lambda: listed(api)[0]["last_seen_at"] >= "2026-03-01T09:06")
    visitor.submit("/sign-out", None)
    assert sum(each.startswith("UPDATE sessions") for each in statements) == 1 and versions() == before


@postgresql_only
def test_an_outage_of_the_database_signs_nobody_out(ledger, api, admin, site, postgres):
    name = sa.make_url(ledger.config.database).database
    postgres.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    ledger.db.close()
    for response in admin.page(), admin.submit("/sign-out", None), site().sign_in(api.secret):
        assert response.status_code == 503 and "database is not available" in response.text
    postgres.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    assert admin.is_signed_in()


@sqlite_only
def test_a_session_moves_to_postgresql_with_the_ledger(ledger, admin, site_for, postgres):
    url = postgres.create_database()
    assert copy_to_postgresql(ledger, url)["sessions"] == 1
    with contextlib.closing(Database(url)) as db:
        there = site_for(Ledger(ledger.config, db, ledger.projections))()
        there.cookies = admin.cookies
        assert there.is_signed_in()
    postgres.drop_database(url)
