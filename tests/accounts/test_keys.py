from concurrent.futures import ThreadPoolExecutor

import pytest

from metering.accounts import keys
from metering.accounts.first_run import create_first_credentials
from metering.accounts.keys import Key, KeyChange, NewKey, create_key, keyring_of
from metering.accounts.tables import access_tokens, api_keys
from metering.accounts.tokens import NewToken, create_token
from metering.core.errors import Conflict, Invalid, NotFound
from metering.core.times import parse_time
from metering.wiring.ledger import open_ledger
from tests.support.changes import write
from tests.support.databases import sqlite_only

ADOPTED = "sk-from-the-old-gateway"


def find(ledger, secret):
    return keyring_of(ledger.db).value.find(secret)


def test_a_key_is_found_by_its_secret_which_is_stored_nowhere(ledger):
    key, secret = write(ledger.db, create_key, NewKey(name="app", tags={"team": "search"}, models=("gpt-*",)))
    _, token_secret = write(ledger.db, create_token, NewToken(name="finance"))
    assert find(ledger, secret) == key
    assert (key.customer_id, key.hint, key.adopted) == ("default", f"...{secret[-4:]}", False)
    assert find(ledger, secret[:-1]) is find(ledger, token_secret) is find(ledger, "\ud800") is None
    with ledger.db.read() as connection:
        stored = str([connection.execute(table.select()).all() for table in (api_keys, access_tokens)])
    assert secret[3:-4] not in stored
    assert token_secret[3:-4] not in stored


def test_rotation_keeps_the_id_and_ends_the_old_secret(ledger):
    key, old = write(ledger.db, create_key, NewKey(name="app", secret=ADOPTED))
    assert (old, find(ledger, old).adopted) == (ADOPTED, True)
    _, new = write(ledger.db, keys.rotate_key, key.id)
    assert find(ledger, old) is None
    assert (find(ledger, new).id, find(ledger, new).adopted) == (key.id, False)


def test_a_revoked_key_is_still_found_and_cannot_come_back(ledger):
    key, secret = write(ledger.db, create_key, NewKey(name="app", secret=ADOPTED))
    revoked = write(ledger.db, keys.revoke_key, key.id)
    assert find(ledger, secret) == write(ledger.db, keys.revoke_key, key.id) == revoked
    assert revoked.status(0) == "revoked"
    with pytest.raises(Conflict, match="revoked"):
        write(ledger.db, keys.rotate_key, key.id)
    with pytest.raises(Conflict, match="in use"):
        write(ledger.db, create_key, NewKey(name="again", secret=ADOPTED))


def test_a_key_expires_at_midnight_in_the_given_zone(new_ledger):
    ledger = new_ledger(timezone="Asia/Tokyo")
    key, _ = write(ledger.db, create_key, NewKey(name="trial", expires_at="2030-01-02"), ledger.zone)
    midnight = parse_time("2030-01-01T15:00:00Z", "at")
    assert (key.status(midnight - 1), key.status(midnight)) == ("active", "expired")


def test_a_secret_belongs_to_one_credential_though_adopters_race(ledger):
    def adopt(secret):
        try:
            return write(ledger.db, create_key, NewKey(name="app", secret=secret))
        except Conflict:
            return None

    with ThreadPoolExecutor(4) as pool:
        assert len(list(filter(None, pool.map(adopt, [ADOPTED] * 4)))) == 1
    assert adopt(write(ledger.db, create_token, NewToken(name="root", role="admin"))[1]) is None
    other, secret = write(ledger.db, create_key, NewKey(name="other"))
    with pytest.raises(Conflict):
        write(ledger.db, keys.rotate_key, other.id, ADOPTED)
    assert find(ledger, secret) == other


@sqlite_only
@pytest.mark.parametrize("secret", ["", "too-short", "has a space in it", "ends-with-a-line\n", "é" * 20, "x" * 4097])
def test_a_secret_that_is_weak_or_cannot_travel_in_a_header_is_not_adopted(ledger, secret):
    with pytest.raises(Invalid, match="secret must"):
        write(ledger.db, create_key, NewKey(name="app", secret=secret))


def test_a_change_touches_only_what_it_names(ledger):
    key, secret = write(
        ledger.db, create_key, NewKey(name="app", models=("a",), max_concurrent=2, expires_at="2030-01-01")
    )
    changed = write(ledger.db, keys.update_key, key.id, KeyChange(name="new", expires_at=None, models=None))
    assert (changed.name, changed.expires_at_ms, changed.models, changed.max_concurrent) == ("new", None, (), 2)
    assert find(ledger, secret) == write(ledger.db, keys.update_key, key.id, KeyChange()) == changed


def test_a_key_needs_a_customer_that_exists(ledger):
    with pytest.raises(NotFound, match='no customer "acme"'):
        write(ledger.db, create_key, NewKey(name="app", customer_id="acme"))


def test_model_patterns_match_whole_names_in_their_own_case():
    key = Key(id="k", name="k", models=("gpt-*", "o[0-9]", "claude[1m]"))
    names = ["gpt-4o", "GPT-4o", "my-gpt-4o", "o3", "o3-mini", "claude[1m]"]
    assert list(filter(key.allows_model, names)) == ["gpt-4o", "o3", "claude[1m]"]
    assert Key(id="k", name="k").allows_model("anything")


def test_replicas_that_start_together_make_the_first_credentials_once(ledger):
    def start(_):
        db = open_ledger(ledger.config).db
        try:
            return create_first_credentials(db, admin_token_is_set=False)
        finally:
            db.close()

    with ThreadPoolExecutor(4) as pool:
        ((admin_secret, key_secret),) = [made for made in pool.map(start, range(4)) if made != (None, None)]
    assert admin_secret
    write(ledger.db, keys.revoke_key, find(ledger, key_secret).id)
    assert start(0) == (None, None)


def test_the_first_start_makes_only_what_the_operator_has_not(new_ledger):
    admin_secret, key_secret = create_first_credentials(new_ledger().db, admin_token_is_set=True)
    assert (admin_secret, bool(key_secret)) == (None, True)
    db = new_ledger().db
    write(db, create_key, NewKey(name="mine"))
    admin_secret, key_secret = create_first_credentials(db, admin_token_is_set=False)
    assert (bool(admin_secret), key_secret) == (True, None)
