"""A customer's limits and a budget's end users in the dashboard."""

from metering.core.times import format_time, now_ms
from metering.dashboard.pages import budgets
from tests.support.databases import sqlite_only

pytestmark = sqlite_only


def test_a_customers_limits_are_set_shown_and_cleared(admin, api):
    limits = {"models": "gpt-5*, o3", "tokens_per_minute": "20000"}
    shown = admin.done("/customers/default", "update", **admin.form("/customers/default", "update") | limits)
    assert "Limits of all its keys together" in shown and "20,000" in shown
    assert api.get("/customers/default").json()["models"] == ["gpt-5*", "o3"]
    cleared = admin.form("/customers/default", "update") | dict.fromkeys(limits, "")
    assert "Limits of all its keys together" not in admin.done("/customers/default", "update", **cleared)


def test_a_budgets_page_lists_the_end_users_with_least_left_and_finds_the_others(admin, api, monkeypatch):
    monkeypatch.setattr(budgets, "_MOST_END_USERS", 2)
    api.made("/prices", model="m", input="1", output="1000000", effective_from="2020-01-01")
    same = {"key_id": api.key().key_id, "model": "m", "started_at": format_time(now_ms())}
    used = {"ann": 1, "<b>bob</b>": 4, "eve": 2}
    api.made("/events", events=[same | {"id": name, "end_user": name, "output_tokens": used[name]} for name in used])
    shown = admin.done("/budgets", "create", owner="customer_id:default", end_user="*", limit="5", period="total")
    assert "for each end user" in shown and "<b>bob</b>" in shown and "These are the first 2" in shown
    assert admin.table("/budgets", "budgets")[0]["Covers"] == "Each end user"
    path = f"/budgets/{api.get('/budgets').json()['data'][0]['id']}"
    rows = admin.table(path, "end_users")
    assert [(row["End user"], float(row["Remaining"])) for row in rows] == [("<b>bob</b>", 1), ("eve", 3)]
    assert [row["End user"] for row in admin.table(f"{path}?end_users_search=AN", "end_users")] == ["ann"]
