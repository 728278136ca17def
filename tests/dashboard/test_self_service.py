"""A customer's manager on the pages. test_access.py walks every page and form as one."""

import os
import subprocess

import pytest

from tests.support.databases import sqlite_only

pytestmark = sqlite_only
COVER = {"id": "cover", "customer_id": "acme", "limit": "50", "period": "month"}


def test_a_first_visit_leads_to_a_key_and_a_call_that_works(serve, browse):
    proxy = serve(models=["barred", "m"])
    proxy.api.made("/customers", id="acme", models=["m*"])
    tab = browse(proxy.url, proxy.api.manager("acme").secret)
    assert "Ask the operator for prepaid credit, or for a hard budget" in tab.inner_text("main")
    assert tab.get_by_role("link", name="Create a key").count() == 0

    proxy.api.made("/budgets", **COVER)
    tab.reload()
    tab.get_by_role("link", name="Create a key").click()
    tab.get_by_label("Name", exact=True).fill("search")
    tab.get_by_role("button", name="Create key").click()
    env = {"PATH": os.environ["PATH"], "METERING_KEY": tab.locator("code.secret").inner_text()}
    assert "[DONE]" in subprocess.check_output(tab.locator("pre").inner_text(), shell=True, env=env, text=True)
    assert (proxy.entry().customer_id, proxy.entry().outcome) == ("acme", "completed")
    tab.goto("/dashboard")
    assert "Get started" not in tab.inner_text("main")


@pytest.fixture
def manager(api, site):
    api.made("/customers", id="acme", name="Acme", requests_per_minute=60, max_concurrent=4)
    api.made("/budgets", **COVER)
    return site(api.manager("acme").secret)


def test_a_form_that_is_sent_twice_acts_once_and_shows_the_same_secret(api, manager):
    form = manager.form("/keys", "create") | {"name": "search"}
    secrets = {manager.parsed(manager.submit("/keys", "create", **form)).findtext(".//code") for _ in range(2)}
    (key,), (secret,) = api.get("/keys").json()["data"], secrets
    assert api.using(secret).get(f"/keys/{key['id']}").json()["customer_id"] == "acme"


def test_a_keys_page_shows_the_customers_limits_beside_its_own(api, manager):
    manager.done("/keys", "create", name="search", requests_per_minute="100", tokens_per_minute="5000")
    words = manager.words(f"/keys/{api.get('/keys').json()['data'][0]['id']}")
    assert "Requests a minute 100 The account's limit is 60, for all its keys together" in words
    assert "Tokens a minute 5,000 Requests at once 4 The account's limit, for all its keys together" in words
    assert "Created by You" in words


def test_what_it_cannot_change_has_the_reason_in_place_of_a_form(api, manager):
    adopted = api.key("acme", secret="sk-at-the-provider").key_id
    api.patch("/budgets/cover", json={"hard": False})
    for path, action, reason in [
        ("/keys", "create", "Ask the operator for prepaid credit"),
        (f"/keys/{adopted}", "rotate", "only an admin can replace"),
        ("/budgets/cover", "update", "The operator set this budget"),
    ]:
        page = manager.page(path).text
        assert (reason in page, f'value="{action}"' in page) == (True, False), path


def test_an_admin_sees_managers_keys_that_nothing_limits_until_that_is_mended(api, admin, manager):
    manager.done("/keys", "create", name="search")
    warning = "Nothing limits what Acme can spend Its managers have 1 active key"
    assert warning not in admin.words()
    api.delete("/budgets/cover")
    assert warning in admin.words()
    api.patch("/customers/acme", json={"prepaid": True})
    assert warning not in admin.words()


def test_an_admin_is_told_who_made_a_key_and_that_editing_a_budget_takes_it_over(api, admin, manager):
    theirs = api.manager("acme")
    key, budget = theirs.made("/keys", name="app")["id"], theirs.made("/budgets", limit="9", period="day")["id"]
    assert "Created by manager, a manager" in admin.words(f"/keys/{key}")
    assert "Created by A manager" in manager.words(f"/keys/{key}")
    assert "warnings" not in theirs.patch(f"/budgets/{budget}", json={"name": "ours"}).json()
    assert "It is now yours" in api.patch(f"/budgets/{budget}", json={"name": "mine"}).json()["warnings"][0]
