"""A key that can reach no model is saved with a warning that names the cause, and a sound one with none."""

import pytest

from tests.support.databases import sqlite_only

OPENAI = {"name": "openai", "base_url": "http://127.0.0.1:9/v1", "provider": "openai"}
LOCAL = {"name": "local", "base_url": "http://127.0.0.1:9/v1", "models": ["llama-*"]}
THEIRS = {"name": "theirs", "base_url": "http://127.0.0.1:9/v1", "models": ["own"], "forward_key": True}


@pytest.fixture
def ledger(new_ledger):
    return new_ledger(upstreams=[LOCAL, THEIRS | {"api_key_env": "UNUSED"}, OPENAI])


def warnings_of(api, **settings):
    """A preview, a creation and a change to the same settings must all say the same."""
    body = {"name": "k", **settings}
    foreseen = api.made("/keys?preview=true", **body)["warnings"]
    assert api.made("/keys", **body).get("warnings", []) == foreseen
    plain = api.made("/keys", name="k", customer_id=body.pop("customer_id", "default"))
    assert api.patch(f"/keys/{plain['id']}", json=body).json().get("warnings", []) == foreseen
    return " ".join(foreseen)


@sqlite_only
def test_each_cause_in_a_keys_own_settings_is_named(api):
    for settings, expected in [
        ({"expires_at": "2020-01-01"}, "no model: it expired at 2020-01-01 00:00 UTC"),
        ({"upstreams": ["opnai"]}, "no model: none of its upstreams is in the settings"),
        ({"upstreams": ["local"], "models": ["gpt-*"]}, 'no model: no upstream that the key may use serves "gpt-*"'),
        ({"upstreams": ["local"], "models": ["llama-3", "Llama-4"]}, "Some models are out of reach"),
        ({"models": ["GPT-4o"]}, '"GPT-4o" does not allow "gpt-4o"'),
        ({"upstreams": ["openai"], "models": ["claude-*", "gtp-4o"]}, 'a model like "claude-*", "gtp-4o"'),
    ]:
        assert expected in warnings_of(api, **settings)
    for models in ([], ["*"], ["gpt-4o-2024-08-06", "ft:gpt-4o:acme:*"], ["*-70b"], ["llama-[34]*", "own"]):
        assert warnings_of(api, models=models) == ""


def test_a_limit_that_leaves_nothing_to_call_is_named(api):
    api.made("/customers", id="acme", prepaid=True)
    assert 'prepaid customer "acme" has no credit left' in warnings_of(api, customer_id="acme")
    api.made("/customers/acme/credits", kind="purchase", amount="5")
    assert warnings_of(api, customer_id="acme", models=["gpt-4o", "tts-1", "gpt-5*"]) == ""
    assert '"llama-3" has no price in USD' in warnings_of(api, customer_id="acme", models=["llama-3"])
    assert "no model has a price" in warnings_of(api, customer_id="acme", upstreams=["local"])
    api.made("/prices", model="llama-3", input="1", output="1")
    assert warnings_of(api, customer_id="acme", upstreams=["local"]) == ""
    api.made("/budgets", customer_id="acme", limit="0", period="day")
    assert "customer's hard daily budget of 0.00 USD has nothing left" in warnings_of(api, customer_id="acme")


@sqlite_only
def test_list_prices_without_an_exchange_rate_leave_a_prepaid_key_nothing(new_ledger, api_for):
    api = api_for(new_ledger(currency="EUR", upstreams=[OPENAI]))
    api.made("/customers", id="acme", prepaid=True)
    api.made("/customers/acme/credits", kind="grant", amount="5")
    assert "no model has a price in EUR" in warnings_of(api, customer_id="acme")
    api.made("/exchange-rates", currency="USD", rate="0.9")
    assert warnings_of(api, customer_id="acme") == ""


@sqlite_only
def test_a_secret_that_an_upstream_will_not_get_is_named_and_a_rename_is_not_questioned(new_ledger, api_for):
    api = api_for(new_ledger(upstreams=[THEIRS]))
    assert 'Requests to "theirs" would carry no provider\'s key' in warnings_of(api)
    adopted = api.made("/keys", name="k", secret="the-providers-own-key")
    assert "warnings" not in adopted
    path = f"/keys/{adopted['id']}"
    assert "would carry no provider's key" in api.made(f"{path}/rotate?preview=true")["warnings"][0]
    api.made(f"{path}/rotate")
    assert api.patch(f"{path}?preview=true", json={"name": "other"}).json()["warnings"] == []
    api.delete(path)
    assert "it is revoked" in api.patch(path, json={"name": "other"}).json()["warnings"][0]
