from tests.support.limits import Spender


def test_a_budget_is_created_changed_listed_and_deleted(api, ledger, clock):
    clock("2026-11-18T12:00:00Z")
    acme = Spender(ledger)
    acme.spend("1.5")
    body = {"id": "cap", "key_id": acme.key.id, "limit": "10", "period": "month", "alert_percents": [80]}
    assert [api.post("/budgets", json=each).status_code for each in (body, body, body | {"hard": False})] == [
        201,
        200,
        409,
    ]
    acme.decide(acme.claim())
    budget = api.patch("/budgets/cap", json={"limit": "2"}).json()
    assert [budget[name] for name in ("hard", "alert_percents", "spent", "held", "remaining", "resets_at")] == [
        True, [80], "1.500000000", "0.003000000", "0.497000000", "2026-12-01T00:00:00.000Z"
    ]  # fmt: skip
    other = api.made("/budgets", customer_id="acme", limit="5", period="total")
    first = api.get("/budgets", params={"limit": 1}).json()
    assert first["data"] == [other]
    assert api.get("/budgets", params={"cursor": first["next_cursor"]}).json() == {
        "data": [budget],
        "next_cursor": None,
    }
    assert [api.delete("/budgets/cap").status_code for _ in range(2)] == [200, 404]
    assert api.post("/budgets", json=body | {"period": "year"}).status_code == 400


def test_each_caller_sees_only_its_own_budgets(api):
    api.made("/customers", id="acme", prepaid=True)
    api.made("/customers/acme/credits", kind="grant", amount="7")
    mine, sibling, foreign, reader = api.key("acme"), api.key("acme"), api.key(), api.reader("acme")
    for name, key in ("mine", mine), ("sibling", sibling), ("foreign", foreign):
        api.made("/budgets", id=name, key_id=key.key_id, limit="10", period="day")
    api.made("/budgets", id="acme", customer_id="acme", limit="8", period="total")
    for caller, visible in (mine, ["mine"]), (reader, ["acme", "mine", "sibling"]):
        assert [budget["id"] for budget in caller.get("/budgets").json()["data"]] == visible
        assert [
            name for name in ("acme", "foreign", "mine", "sibling") if caller.get(f"/budgets/{name}").is_success
        ] == visible
        assert caller.patch("/budgets/mine", json={"limit": "99"}).status_code == 403
    left = mine.get("/allowance").json()
    assert (left["remaining"], left["credit"]) == ("7.000000000", "7.000000000")
    assert [(each["on"], each["remaining"]) for each in left["budgets"]] == [
        ("customer", "8.000000000"),
        ("key", "10.000000000"),
    ]
    assert mine.get("/allowance", params={"key_id": sibling.key_id}).status_code == 403
    assert reader.get("/allowance", params={"key_id": foreign.key_id}).status_code == 404
