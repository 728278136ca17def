from tests.support.databases import sqlite_only
from tests.support.limits import Spender

pytestmark = sqlite_only


def test_budgets(cli, ledger, clock):
    clock("2026-11-18T12:00:00Z")
    acme = Spender(ledger)
    acme.spend("1")
    cli(
        "budgets", "create", "--id", "cap", "--key", acme.key.id, "--limit", "5", "--period", "day", "--alert", "80%,50"
    )
    assert cli.json("budgets", "allowance", acme.key.id)["remaining"] == "4.000000000"
    changed = cli.json("budgets", "update", "cap", "--soft", "--limit", "3")
    assert (changed["hard"], changed["alert_percents"], changed["remaining"]) == (False, [50, 80], "2.000000000")
    assert "2.000000000" in cli("budgets", "list", "--customer", "acme").out
    assert (
        "alert_percents[0]: Expected a whole number." in cli("budgets", "update", "cap", "--alert", "half", code=1).err
    )
    cli("budgets", "delete", "cap")
    assert "no budget" in cli("budgets", "show", "cap", code=1).err


def test_credits(cli, ledger):
    Spender(ledger, prepaid=True).spend("1")
    outs = [cli("credits", "add", "acme", "--amount", "10", "--id", "pay-1").out for _ in range(2)]
    assert ["already done under the same id" in out for out in outs] == [False, True]
    assert "At most 9.0" in cli("credits", "add", "acme", "--kind", "refund", "--amount", "10", code=1).err
    assert [credit["id"] for credit in cli.json("credits", "list", "acme")] == ["pay-1"]
    assert cli.json("credits", "balance", "acme")["available"] == "9.000000000"
    assert "9.000000000" in cli("credits", "roll-forward", "acme").out


def test_webhooks(cli):
    made = cli.json("webhooks", "create", "--url", "http://127.0.0.1/never-called", "--event", "balance.low")
    assert made["secret"] not in cli("webhooks", "list", "--json").out
    assert cli.json("webhooks", "rotate", made["id"])["secret"] != made["secret"]
    delivery = cli.json("webhooks", "test", made["id"])
    listed = cli("webhooks", "deliveries", made["id"], "--state", "pending").out
    assert listed.splitlines()[2].split()[2:5] == ["webhook.test", "pending", "0"]
    assert cli.json("webhooks", "retry", made["id"], delivery["id"])["state"] == "pending"
    changed = cli.json("webhooks", "update", made["id"], "--disable", "--event", "")
    assert (changed["enabled"], changed["events"]) == (False, [])
    cli("webhooks", "delete", made["id"])
    assert cli.json("webhooks", "list") == []


def test_a_key_that_names_an_unknown_upstream_is_made_with_a_warning(cli):
    assert 'no upstream "opnai"' in cli("keys", "create", "--name", "k", "--upstream", "opnai").err
    key_id = cli.json("keys", "list")[0]["id"]
    assert 'no upstream "opneai"' in cli("keys", "update", key_id, "--upstream", "opneai").err
    assert cli("keys", "update", key_id, "--upstream", "").err == ""
