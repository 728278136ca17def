"""What a change to an account says before it is made, through the API and the command line."""

import pytest

from metering.core.times import now_ms
from metering.ledger import segments
from metering.ledger.records import Record, Request
from metering.ledger.tables import open_requests
from tests.support.databases import sqlite_only
from tests.support.entries import book


@pytest.fixture(autouse=True)
def _acme_has_used_20(clock, api):
    clock("2026-03-10T13:00:00Z")
    api.made("/customers", id="acme", name="Acme", tax_percent="19")
    api.made("/keys", id="a", name="app", customer_id="acme")
    book(api.ledger, {"customer_id": "acme", "amount": "20", "end_user": "alice"})


def foreseen(api, method, path, **body):
    """The effects and the warnings. The change is then made, and must warn of the same."""
    preview = api.request(method, f"{path}?preview=true", json=body).raise_for_status().json()
    done = api.request(method, path, json=body).raise_for_status().json()
    assert done.get("warnings", []) == preview["warnings"]
    return " ".join(preview["effects"]), " ".join(preview["warnings"])


def adjust(api, **body):
    return foreseen(api, "POST", "/adjustments", customer_id="acme", reason="Outage", **body)


def test_goodwill_credits_with_a_direction_and_without_one_still_charges_but_warns(api, cli):
    effects, warnings = adjust(api, category="goodwill", amount="5", direction="credit")
    assert '"Acme" is credited 5.00 USD, before tax' in effects and "from 20.00 USD to 15.00 USD" in effects
    assert warnings == ""
    assert 'This goodwill charges "Acme" 5.00 USD' in adjust(api, category="goodwill", amount="5")[1]
    command = ("adjustments", "create", "--customer", "acme", "--reason", "r", "--category", "goodwill", "--amount")
    assert "This goodwill charges" in cli(*command, "1").err
    assert cli.json(*command, "1", "--direction", "credit")["amount"] == "-1.000000000"
    assert "Leave out the minus sign" in cli(*command, "-1", "--direction", "credit", code=1).err
    assert api.get("/customers/acme/balance").json()["spent"] == "20.000000000"


@sqlite_only
def test_an_absurd_amount_is_called_out_but_not_the_booking_that_undoes_it(api):
    assert adjust(api, amount="999", direction="credit")[1] == adjust(api, amount="999")[1] == ""
    expected = '5,000.00 USD is unusually large for "Acme": its largest month so far was 20.00 USD'
    assert expected in adjust(api, amount="0", cost="5000")[1]
    assert expected in adjust(api, amount="5000")[1]
    assert adjust(api, amount="-5000")[1] == ""
    assert expected in foreseen(api, "POST", "/customers/acme/credits", kind="grant", amount="5000")[1]


def test_credit_shows_the_balance_and_a_preview_refuses_what_the_booking_would(api):
    effects, warnings = foreseen(api, "PATCH", "/customers/acme", prepaid=True)
    assert "is -20.00 USD" in effects and "refused until over 20.00 USD of credit is added" in warnings
    path = "/customers/acme/credits"
    effects, warnings = foreseen(api, "POST", path, kind="purchase", amount="50")
    assert ("from -20.00 USD to 30.00 USD" in effects, warnings) == (True, "")
    refused = api.post(f"{path}?preview=true", json={"kind": "refund", "amount": "31"})
    assert refused.json()["error"]["code"] == "refund_too_large"
    effects, warnings = foreseen(api, "POST", path, id="r", kind="refund", amount="30")
    assert "sends no money" in effects and "has no credit left" in warnings
    assert foreseen(api, "POST", path, id="r", kind="refund", amount="30") == ("", "")
    assert "Credit no longer limits" in foreseen(api, "PATCH", "/customers/acme", prepaid=False)[0]


@sqlite_only
def test_a_new_tax_rate_names_the_ended_months_that_take_it(api):
    assert foreseen(api, "PATCH", "/customers/acme", name="Acme AG", tax_percent="20") == ("", "")
    book(api.ledger, {"customer_id": "acme", "at": "2026-02-10"})
    effects, _ = foreseen(api, "PATCH", "/customers/acme", tax_percent="7")
    assert effects == "Its usage of 2026-02 is not invoiced yet, and so is taxed at 7% too, not at 20%."


def test_a_budget_says_that_it_is_spent_and_what_limits_remain_without_it(api):
    budget = {"customer_id": "acme", "period": "month"}
    warnings = foreseen(api, "POST", "/budgets", id="b", limit="15", **budget)[1]
    assert "of 15.00 USD has nothing left, with 20.00 USD spent" in warnings and "resets on 2026-04-01" in warnings
    assert foreseen(api, "PATCH", "/budgets/b", limit="25") == ("", "")
    assert "with 26.00 USD spent" in adjust(api, amount="6")[1]
    assert foreseen(api, "PATCH", "/budgets/b", name="Cap") == ("", "")
    assert "daily budget" in foreseen(api, "PATCH", "/budgets/b", period="day")[1]
    book(api.ledger, {"customer_id": "acme", "model": "new", "amount": None})
    warnings = foreseen(api, "POST", "/budgets", id="k", key_id="key_a", limit="99", period="total")[1]
    assert 'this key used "new" without a price' in warnings
    assert 'still limited by the hard daily budget "Cap"' in foreseen(api, "PATCH", "/budgets/k", hard=False)[0]
    assert "Nothing else limits what this customer can spend" in foreseen(api, "DELETE", "/budgets/b")[0]


def test_rotating_or_revoking_a_key_tells_of_its_use_its_open_requests_and_its_budgets(api):
    api.made("/budgets", key_id="key_a", limit="99", period="week")
    with api.ledger.db.write() as connection:
        for id, key_id in ("req_1", "key_a"), ("req_2", "key_other"):
            request = Request(id, now_ms(), key_id, "acme", "mock", None, "openai-chat", "m", True, {}, None)
            record = segments.encode(Record(request, now_ms())).decode()
            connection.execute(
                open_requests.insert().values(request_id=id, worker_id="w", started_at_ms=0, record=record)
            )
    effects, warnings = foreseen(api, "POST", "/keys/key_a/rotate")
    assert "1 request, for 20.00 USD. It was last used at 2026-03-10 12:00 UTC" in effects
    assert "Its 1 open request can finish" in effects and "in use in the last 24 hours" in warnings
    effects, _ = foreseen(api, "DELETE", "/keys/key_a")
    for part in ('"app" (Acme)', "It has 1 open request.", "weekly budget of 99.00 USD", "no other active key"):
        assert part in effects
    assert foreseen(api, "DELETE", "/keys/key_a") == ("", "")
    effects, warnings = foreseen(api, "DELETE", f"/keys/{api.key().key_id}")
    assert ("no request of it" in effects, warnings) == (True, "")


def test_revoking_the_last_admin_token_or_ones_own_warns(api, cli, monkeypatch):
    (own,) = api.get("/tokens").json()["data"]
    other = api.made("/tokens", name="other", role="admin")
    effects, warnings = foreseen(api, "DELETE", f"/tokens/{other['id']}")
    assert ('The admin token "other"' in effects, warnings) == (True, "")
    assert "metering tokens create --name Admin --role admin" in cli("tokens", "revoke", own["id"], "--preview").err
    monkeypatch.setenv("METERING_ADMIN_TOKEN", "from-the-environment")
    is_own, is_last = api.delete(f"/tokens/{own['id']}").json()["warnings"]
    assert "your own token" in is_own and "only the secret in METERING_ADMIN_TOKEN" in is_last


def test_forgetting_an_end_user_counts_the_requests_that_lose_the_name(api):
    assert "for good from 1 request of 1 customer" in foreseen(api, "DELETE", "/end-users/alice")[0]
    assert foreseen(api, "DELETE", "/end-users/alice") == ("", "")
