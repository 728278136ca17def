import json
import subprocess
import sys

from metering.accounts.keys import keyring_of
from tests.support.databases import sqlite_only
from tests.support.shells import Cli
from tests.support.sockets import free_port

pytestmark = sqlite_only


def test_a_customer_and_its_key_are_managed_from_start_to_end(cli, ledger):
    cli("customers", "create", "acme", "--email", "a@example.com", "--prepaid", "--tax-percent", "19")
    changed = cli.json("customers", "update", "acme", "--email", "", "--payment-days", "0")
    assert [changed[field] for field in ("email", "prepaid", "tax_percent", "payment_days")] == [None, True, "19", 0]
    assert cli.json("customers", "show", "acme") == cli.json("customers", "list")[0] == changed

    options = ["--customer", "acme", "--tag", "a=1,b=2", "--tag", "c=3", "--model", "gpt-*,o3", "--max-concurrent", 4]
    key = cli.json("keys", "create", "--name", "app", *options, "--secret", "-", stdin="sk-already-handed-out\n")
    assert (key["tags"], key["models"]) == ({"a": "1", "b": "2", "c": "3"}, ["gpt-*", "o3"])
    assert keyring_of(ledger.db).value.find("sk-already-handed-out").id == key["id"]
    cli("keys", "update", key["id"], "--model", "", "--max-concurrent", "0")
    shown = cli.json("keys", "show", key["id"])
    assert (shown["models"], shown["max_concurrent"], shown["tags"]) == ([], None, key["tags"])
    assert "mk_" in cli("keys", "rotate", key["id"]).out
    cli("keys", "revoke", key["id"])
    assert [each["status"] for each in cli.json("keys", "list", "--customer", "acme")] == ["revoked"]


def test_a_cap_on_output_tokens_is_set_kept_changed_and_cleared(cli, api, ledger):
    key = cli.json("keys", "create", "--name", "agent", "--max-output-tokens", 8_000)
    path = f"/keys/{key['id']}"
    secret = cli.json("keys", "rotate", key["id"])["secret"]
    ledger.db.refresh()
    assert keyring_of(ledger.db).value.find(secret).max_output_tokens == 8_000
    assert api.patch(path, json={"max_output_tokens": 500}).json()["max_output_tokens"] == 500
    assert cli.json("keys", "update", key["id"], "--name", "renamed")["max_output_tokens"] == 500
    cli("keys", "update", key["id"], "--max-output-tokens", 0)
    assert api.get(path).json()["max_output_tokens"] is None


def test_a_token_made_here_opens_the_api(cli, api):
    token = cli.json("tokens", "create", "--name", "spare", "--role", "admin")
    assert api.using(token["secret"]).get("/tokens").status_code == 200
    assert cli.json("tokens", "revoke", token["id"]) in cli.json("tokens", "list")


def test_users_text_is_neither_markup_nor_a_control_sequence(cli):
    name = "[bold]:smile: \x1b]0;title\x07[/x]\n日本"
    shown = r"[bold]:smile: \x1b]0;title\x07[/x]\n日本"
    assert shown in cli("keys", "create", "--name", name).out
    assert shown in cli("keys", "list").out
    assert cli("customers", "show", name, code=1).err == f'metering: There is no customer "{shown}".\n'
    assert cli.json("keys", "list")[0]["name"] == name


def test_common_options_go_before_between_or_after_the_words(cli, new_ledger, cli_for):
    other = cli_for(new_ledger())
    other("customers", "create", "acme")
    options = ["--config", other.config_path, "--json"]
    for position in range(3):
        words = ["customers", "list"]
        words[position:position] = options
        assert json.loads(cli(*words).out)[0]["id"] == "acme"


def test_a_failure_is_one_line_that_names_its_cause(cli, tmp_path):
    assert "Did you mean 'keys'" in cli("kyes", code=2).err
    path = tmp_path / "metering.toml"
    assert Cli(path)("keys", "list", code=1).err == f"metering: {path}: No such file or directory.\n"
    path.write_text(f'database_url = "postgresql://metering:hunter2@127.0.0.1:{free_port()}/metering"')
    (line,) = Cli(path)("keys", "list", code=1).err.splitlines()
    assert "The database is not available" in line
    assert "refused" in line
    assert "hunter2" not in line


def test_a_command_imports_no_other_commands_modules(cli):
    command = [sys.executable, "-v", "-m", "metering", "keys", "list", "--config", cli.config_path, "--json"]
    ran = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(ran.stdout) == []
    assert "import 'metering.cli.keys'" in ran.stderr
    assert "import 'metering.cli.invoices'" not in ran.stderr
    assert cli("--version").out.startswith("metering 0.")
