import asyncio
import contextlib
import time

import pytest
import sqlalchemy as sa

from metering.accounts import authentication, sign_in_rate_limit
from metering.accounts.access import Principal
from metering.accounts.keys import NewKey, create_key
from metering.accounts.tokens import NewToken, create_token, revoke_token
from metering.core.errors import Forbidden, TooMany, Unauthorized
from metering.db import Database
from tests.support.changes import write
from tests.support.databases import sqlite_only

ADMIN = Principal(role="admin")
READER = Principal(role="reader")
BOUND = Principal(role="reader", customer_id="acme")
KEY = Principal(role="key", customer_id="acme", key_id="key_1")


def authenticate(db, secret):
    return asyncio.run(authentication.authenticate(db, secret))


def together(calls):
    """The type of each call's result or error."""

    async def gather():
        return await asyncio.gather(*calls, return_exceptions=True)

    return [type(result) for result in asyncio.run(gather())]


def test_each_audience_takes_in_one_more_kind_of_caller():
    callers = [ADMIN, READER, BOUND, KEY]
    for count, audience in enumerate(["admin", "unbound", "token", "any"], 1):
        assert [caller for caller in callers if caller.is_among(audience)] == callers[:count]
    assert [caller for caller in callers if caller.sees_costs] == [ADMIN, READER]


def test_filters_are_narrowed_to_what_the_caller_owns():
    assert READER.narrow("globex", "key_2") == ("globex", "key_2")
    assert BOUND.narrow() == ("acme", None)
    assert BOUND.narrow(key_id="key_2") == ("acme", "key_2")
    assert KEY.narrow() == KEY.narrow("acme", "key_1") == ("acme", "key_1")
    for caller, asked in [(BOUND, ("globex", None)), (BOUND, ("", None)), (KEY, (None, "key_2"))]:
        with pytest.raises(Forbidden):
            caller.narrow(*asked)
    assert [KEY.may_see("acme", key_id) for key_id in ("key_1", "key_2", None)] == [True, False, False]


def test_a_refusal_says_why_a_known_credential_no_longer_works(ledger):
    token, secret = write(ledger.db, create_token, NewToken(name="finance", customer_id="default"))
    assert authenticate(ledger.db, secret) == Principal(
        role="reader", name="finance", customer_id="default", token_id=token.id
    )
    write(ledger.db, revoke_token, token.id)
    with pytest.raises(Unauthorized, match="revoked"):
        authenticate(ledger.db, secret)
    with pytest.raises(Unauthorized, match="expired"):
        authenticate(ledger.db, write(ledger.db, create_key, NewKey(name="old", expires_at="2020-01-01"))[1])


@sqlite_only
def test_the_admin_token_may_come_from_the_environment_but_is_never_empty(ledger, monkeypatch):
    monkeypatch.setenv("METERING_ADMIN_TOKEN", "from-a-secret-file\n")
    assert authenticate(ledger.db, "from-a-secret-file").is_admin
    monkeypatch.setenv("METERING_ADMIN_TOKEN", "")
    with pytest.raises(Unauthorized):
        authenticate(ledger.db, "")


def test_a_key_that_another_process_has_just_made_works_however_soon_after_the_last(ledger):
    authenticate(ledger.db, write(ledger.db, create_token, NewToken(name="fills the caches"))[1])
    authenticate(ledger.db, write(ledger.db, create_key, NewKey(name="fills the caches"))[1])
    with contextlib.closing(Database(ledger.config.database)) as elsewhere:
        for _ in range(3):
            key, secret = write(elsewhere, create_key, NewKey(name="new"))
            assert authenticate(ledger.db, secret).key_id == key.id


@sqlite_only
def test_a_flood_of_bad_secrets_asks_the_database_at_most_ten_times_a_second(ledger):
    authenticate(ledger.db, write(ledger.db, create_key, NewKey(name="fills the caches"))[1])
    asked = []
    sa.event.listen(ledger.db.engine, "checkout", lambda *_: asked.append(1))
    start = time.monotonic()
    for _ in range(3):
        assert set(together(authentication.authenticate(ledger.db, f"guess-{n}") for n in range(500))) == {Unauthorized}
    assert 1 <= len(asked) <= 1 + 10 * (time.monotonic() - start)


@sqlite_only
@pytest.mark.parametrize(
    ("guesser", "same", "other"),
    [("192.0.2.1", "192.0.2.1", "192.0.2.2"), ("2001:db8::1", "2001:db8::2", "2001:db8:0:1::1")],
)
def test_an_address_that_keeps_failing_waits_out_the_minute(ledger, clock, guesser, same, other):
    _, secret = write(ledger.db, create_token, NewToken(name="finance"))
    form = sign_in_rate_limit.SignInRateLimit(failures_per_minute=3)
    clock("2030-01-01T00:00:00Z")
    for _ in range(3):
        asyncio.run(form.authenticate(ledger.db, secret, guesser))
        with pytest.raises(Unauthorized):
            asyncio.run(form.authenticate(ledger.db, "guess", guesser))
    with pytest.raises(TooMany) as refused:
        asyncio.run(form.authenticate(ledger.db, secret, same))
    assert 0 < refused.value.retry_after_s <= 60
    assert asyncio.run(form.authenticate(ledger.db, secret, other)).name == "finance"
    clock("2030-01-01T00:01:30Z")
    assert asyncio.run(form.authenticate(ledger.db, secret, same)).name == "finance"


@sqlite_only
def test_only_the_latest_addresses_are_remembered(ledger):
    form = sign_in_rate_limit.SignInRateLimit(failures_per_minute=1)
    for addresses in range(sign_in_rate_limit.MAX_ADDRESSES + 1), [0]:
        assert set(together(form.authenticate(ledger.db, "guess", f"client-{n}") for n in addresses)) == {Unauthorized}


@sqlite_only
def test_guesses_sent_together_count_as_they_arrive(ledger):
    form = sign_in_rate_limit.SignInRateLimit(failures_per_minute=3)
    guesses = together(form.authenticate(ledger.db, "guess", "192.0.2.1") for _ in range(5))
    assert guesses == [Unauthorized] * 3 + [TooMany] * 2
