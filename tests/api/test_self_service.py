"""What a customer's manager can do, and where that ends. test_access.py walks every route as one."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack

import pytest
import sqlalchemy as sa

from metering.accounts import change_rate
from metering.accounts.access import OPERATOR, Principal
from metering.api.pools import CHANGING, pools
from metering.operations import manager_rules
from tests.support.databases import sqlite_only
from tests.support.isolation import UPSTREAMS

MONTHLY = {"limit": "50", "period": "month"}


@pytest.fixture
def ledger(new_ledger):
    return new_ledger(upstreams=UPSTREAMS)


@pytest.fixture
def manager(api):
    """Of acme, which is under the admin's budget `cover`."""
    api.made("/customers", id="acme", name="Acme")
    api.made("/budgets", id="cover", customer_id="acme", **MONTHLY)
    return api.manager("acme")


def refusal(response):
    return response.status_code, response.json()["error"]["code"]


@sqlite_only
def test_a_managers_key_works_until_it_is_rotated_or_revoked(proxy):
    proxy.api.made("/customers", id="acme")
    proxy.api.made("/budgets", customer_id="acme", **MONTHLY)
    manager = proxy.api.manager("acme")
    key = manager.made("/keys", name="app")
    assert (key["customer_id"], key["created_by"]) == ("acme", proxy.api.get("/tokens").json()["data"][-1]["id"])
    assert proxy.call(key=key["secret"]).status_code == 200
    assert proxy.entry().customer_id == "acme"
    secret = manager.made(f"/keys/{key['id']}/rotate")["secret"]
    assert [proxy.call(key=each).status_code for each in (key["secret"], secret)] == [401, 200]
    manager.made("/budgets", key_id=key["id"], limit="0", period="day")
    assert proxy.call(key=secret).status_code == 402
    assert manager.delete(f"/keys/{key['id']}").json()["status"] == "revoked"
    assert proxy.call(key=secret).status_code == 401


@sqlite_only
def test_only_prepaid_credit_or_an_admins_hard_budget_over_everything_lets_it_create_a_key(api, manager):
    api.delete("/budgets/cover")
    for partial in ({"hard": False}, {"tag": "team:search"}, {"end_user": "*"}, {"end_user": "ann"}):
        api.made("/budgets", customer_id="acme", **MONTHLY, **partial)
    api.made("/budgets", key_id=api.key("acme").key_id, **MONTHLY)
    api.made("/budgets", customer_id="default", **MONTHLY)
    assert manager.made("/budgets", **MONTHLY)["customer_id"] == "acme"
    for path in ("/keys", "/keys?preview=true"):
        refused = manager.post(path, json={"name": "app"})
        assert refusal(refused) == (403, "no_spending_limit")
        assert "Ask the operator for prepaid credit, or for a hard budget" in refused.text
    api.patch("/customers/acme", json={"prepaid": True})
    assert "has no credit left" in manager.made("/keys", name="app")["warnings"][0]


@sqlite_only
def test_it_adopts_no_secret_and_replaces_no_adopted_one(api, manager):
    ours, adopted = api.key("acme").key_id, api.key("acme", secret="sk-at-the-provider").key_id
    for path, body in [
        ("/keys", {"name": "app", "secret": "a-secret-of-my-own"}),
        ("/keys", {"name": "app", "customer_id": "default"}),
        (f"/keys/{ours}/rotate", {"secret": "a-secret-of-my-own"}),
        (f"/keys/{adopted}/rotate", {}),
    ]:
        assert refusal(manager.post(path, json=body)) == (403, "forbidden"), (path, body)
    assert manager.delete(f"/keys/{adopted}").is_success


@sqlite_only
def test_it_is_told_which_limits_bind_a_key_and_nothing_of_the_upstreams(api, manager):
    api.patch("/customers/acme", json={"models": ["gpt-*"], "requests_per_minute": 60, "max_concurrent": 5})
    body = {"name": "app", "models": ["gpt-5*", "o3"], "requests_per_minute": 61, "max_concurrent": 5}
    expected = [
        "Your account is limited to 60 requests a minute, so this key cannot reach its own 61.",
        'The key\'s customer may use only "gpt-*", so "o3" is refused.',
    ]
    assert (
        manager.made("/keys?preview=true", **body)["warnings"] == manager.made("/keys", **body)["warnings"] == expected
    )
    assert "wholesale-*" in str(api.made("/keys", customer_id="acme", **body)["warnings"])
    rotated = manager.made(f"/keys/{api.key('acme', expires_at='2020-01-01').key_id}/rotate")
    assert (rotated["status"], "refused whatever its secret" in rotated["warnings"][0]) == ("expired", True)


@sqlite_only
def test_it_changes_only_the_budgets_that_it_made_and_that_no_admin_has_changed(api, manager):
    kept, taken = (manager.made("/budgets", **MONTHLY)["id"] for _ in range(2))
    api.patch(f"/budgets/{taken}", json={"limit": "10"})
    for client, id, words in [
        (manager, "cover", "operator set"),
        (manager, taken, "changed it"),
        (api.manager("acme"), kept, "Another manager"),
    ]:
        for refused in (client.patch(f"/budgets/{id}", json={"limit": "99"}), client.delete(f"/budgets/{id}")):
            assert (refused.status_code, words in refused.text) == (403, True)
    assert manager.patch(f"/budgets/{kept}", json={"limit": "99", "period": "day"}).json()["limit"] == "99.000000000"
    assert manager.delete(f"/budgets/{kept}").is_success


@sqlite_only
@pytest.mark.parametrize(("path", "body"), [("/keys", {"name": "app"}), ("/budgets", MONTHLY)])
def test_a_chosen_id_is_the_customers_own_and_is_replayed_whatever_the_limits(api, manager, monkeypatch, path, body):
    api.made("/customers", id="globex", prepaid=True)
    ids = [client.made(path, id="one", **body)["id"] for client in (manager, api.manager("globex"))]
    operators = api.post(path, json={"id": "one", "customer_id": "acme", **body})
    assert (operators.status_code, len({*ids, operators.json()["id"]})) == (201, 3)
    assert manager.post(path, json={"id": "x" * 101, **body}).status_code == 400
    monkeypatch.setattr(change_rate, "CHANGES_PER_MINUTE", 1)
    for id in ("one", ids[0]):
        again = manager.post(path, json={"id": id, **body})
        assert (again.status_code, again.json()["id"], again.json().get("secret")) == (200, ids[0], None)
    assert manager.post(path, json={"id": "one", **body, "name": "other"}).status_code == 409


@sqlite_only
def test_an_admin_who_removes_the_last_limit_over_managers_keys_is_warned(api, manager):
    def warned(method, path, **body):
        """Whether the preview warns, which must agree with the change itself."""
        told = [api.request(method, path + query, json=body).text for query in ("?preview=true", "")]
        (is_warned,) = {"have created 1 active key, and no limit of yours" in text for text in told}
        return is_warned

    manager.made("/keys", name="active"), manager.made("/keys", name="expired", expires_at="2020-01-01")
    manager.delete(f"/keys/{manager.made('/keys', name='revoked')['id']}"), api.key("acme")
    api.made("/budgets", id="second", customer_id="acme", **MONTHLY)
    assert not warned("DELETE", "/budgets/second")
    assert warned("PATCH", "/budgets/cover", hard=False)
    api.patch("/customers/acme", json={"prepaid": True})
    assert warned("PATCH", "/customers/acme", prepaid=False)
    assert not warned("PATCH", "/budgets/cover", hard=True)
    assert warned("DELETE", "/budgets/cover")


def test_an_admins_change_just_after_the_first_check_still_counts(api, manager):
    key = manager.made("/keys", name="app")["id"]
    first, second, third = (f"/budgets/{manager.made('/budgets', hard=False, **MONTHLY)['id']}" for _ in range(3))
    meanwhile = []

    @sa.event.listens_for(api.ledger.db.engine, "after_cursor_execute")
    def _(connection, cursor, statement, *_):
        if "FROM manager_changes" in statement and meanwhile:  # The last thing that the first check reads.
            method, path, body = meanwhile.pop()
            api.request(method, path, json=body).raise_for_status()

    for admins, (method, path, body) in [
        (("DELETE", "/budgets/cover", {}), ("POST", "/keys", {"name": "late"})),
        (("POST", f"/keys/{key}/rotate", {"secret": "sk-at-the-provider"}), ("POST", f"/keys/{key}/rotate", {})),
        (("PATCH", first, {"limit": "1"}), ("PATCH", first, {"limit": "99"})),
        (("PATCH", second, {"limit": "1"}), ("PATCH", second, {"period": "day"})),
        (("PATCH", third, {"limit": "1"}), ("DELETE", third, {})),
    ]:
        meanwhile.append(admins)
        assert (manager.request(method, path, json=body).status_code, meanwhile) == (403, []), (method, path)


@pytest.mark.parametrize(
    ("limit", "path", "status"), [("MAX_KEYS", "/keys", 409), ("MAX_BUDGETS", "/budgets", 409), (None, "/keys", 429)]
)
def test_changes_that_race_on_several_replicas_pass_no_limit(api, api_for, manager, monkeypatch, limit, path, status):
    monkeypatch.setattr(*((manager_rules, limit) if limit else (change_rate, "CHANGES_PER_MINUTE")), 3)
    replicas = [manager, *(api_for(api.ledger).using(manager.secret) for _ in range(2))]
    body = {"name": "app"} | (MONTHLY if path == "/budgets" else {})
    with ThreadPoolExecutor(3) as threads:
        statuses = threads.map(lambda client: client.post(path, json=body).status_code, replicas * 3)
    assert sorted(statuses) == [201] * 3 + [status] * 6
    assert api.post(path, json={"customer_id": "acme", **body}).status_code == 201


@sqlite_only
def test_its_budgets_cannot_flood_the_operators_webhooks(api, manager):
    made = [manager.post("/budgets", json={"end_user": "*", **MONTHLY}) for _ in range(6)]
    assert [each.status_code for each in made] == [201] * 5 + [409]
    six = {"alert_percents": [10, 20, 30, 40, 50, 60]}
    assert manager.post("/budgets", json=MONTHLY | six).status_code == 400
    assert manager.patch(f"/budgets/{made[0].json()['id']}", json=six).status_code == 400
    api.made("/budgets", customer_id="acme", end_user="*", **MONTHLY, **six)


@sqlite_only
def test_revoked_keys_count_and_revoking_is_never_rate_limited(api, manager, monkeypatch, clock):
    monkeypatch.setattr(change_rate, "CHANGES_PER_MINUTE", 2)
    monkeypatch.setattr(manager_rules, "MAX_KEYS", 3)
    clock("2031-01-01T00:00:00Z")
    first = manager.made("/keys", name="first")["id"]
    clock("2031-01-01T00:00:30Z")
    api.manager("acme").made("/keys", name="second")
    refused = manager.post(f"/keys/{first}/rotate")
    assert (refused.status_code, 20 <= int(refused.headers["Retry-After"]) <= 40) == (429, True)
    assert manager.delete(f"/keys/{first}").is_success
    clock("2031-01-01T00:01:10Z")
    manager.made("/keys", name="third")
    assert refusal(manager.post("/keys", json={"name": "fourth"})) == (409, "too_many_keys")


async def test_managers_who_fill_their_threads_leave_the_admins_all_of_theirs():
    managers = [Principal(role="manager", customer_id=name, token_id=name) for name in ("acme", "globex")]
    admins = [OPERATOR, Principal(role="admin", token_id="other")] * (CHANGING.total // 2)
    async with asyncio.timeout(10), AsyncExitStack() as running:
        for principal in [*managers, *admins]:
            await running.enter_async_context(pools().for_changes_by(principal).slot(principal))
