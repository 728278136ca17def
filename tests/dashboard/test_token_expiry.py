"""Tokens that expire, in each front end."""

import pytest

from tests.support.business import use
from tests.support.databases import sqlite_only

pytestmark = sqlite_only


@pytest.fixture
def ledger(new_ledger, clock):
    clock("2026-03-01T09:00:00Z")
    return new_ledger(timezone="Europe/Berlin")


def test_a_token_works_until_its_day_begins_in_the_ledgers_zone(api, cli, site, clock):
    token = cli.json("tokens", "create", "--name", "audit", "--expires-at", "2026-03-10")
    assert (token["status"], token["expires_at"]) == ("active", "2026-03-09T23:00:00.000Z")
    clock("2026-03-09T22:59:00Z")
    assert api.using(token["secret"]).get("/usage").status_code == 200
    clock("2026-03-09T23:00:00Z")
    refused = api.using(token["secret"]).get("/usage")
    assert (refused.status_code, refused.json()["error"]["message"]) == (401, "This token is expired.")
    assert site().sign_in(token["secret"]).status_code == 401
    assert [each["name"] for each in api.get("/tokens?search=expired").json()["data"]] == ["audit"]
    assert site(api.secret).table("/tokens", "tokens")[0]["Status"] == "Expired"


def test_an_expiry_must_be_ahead_and_is_part_of_a_replay(api, clock):
    for wrong in "2026-03-01", "soon":
        assert (
            api.post("/tokens", json={"name": "n", "expires_at": wrong})
            .json()["error"]["message"]
            .startswith("expires_at")
        )
    new = {"id": "audit", "name": "n", "expires_at": "2026-03-10"}
    assert api.post("/tokens", json=new).status_code == 201
    clock("2026-04-01")
    repeats = new, new | {"expires_at": "2026-05-01"}, new | {"expires_at": None}
    assert [api.post("/tokens", json=each).status_code for each in repeats] == [200, 409, 409]


def test_admins_and_its_user_are_told_of_a_token_that_expires_soon(api, admin, site, clock):
    use(api, "default", api.key().key_id, "first", "2026-03-01T08:00:00Z")
    admin.done("/tokens", "create", name="deploy", expires_at="2026-03-20")
    own = site(api.made("/tokens", name="audit", expires_at="2026-03-21")["secret"])
    assert "expires soon" not in admin.words()
    clock("2026-03-10")
    assert "“deploy” expires soon" in admin.words() and "“audit” expires soon" in admin.words()
    assert "“audit” expires soon" in own.words() and "deploy" not in own.words()


def test_a_token_that_expires_does_not_stand_in_for_the_last_admin_token(api, clock):
    def warnings():
        return api.delete(f"/tokens/{own['id']}?preview=true").json()["warnings"]

    (own,) = api.get("/tokens").json()["data"]
    api.made("/tokens", name="for now", role="admin", expires_at="2026-03-10T00:00:00Z")
    assert "never expires. From 2026-03-10" in warnings()[0]
    clock("2026-03-11")
    assert "This is the last admin token. Without it" in warnings()[0]
    api.made("/tokens", name="for good", role="admin")
    assert warnings() == []
