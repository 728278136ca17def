"""The real API and the real command line, on the `ledger` fixture.

    api.get("/keys")                      as an admin; paths are under /api/v1, and `api.url` is the server's root
    api.using(secret).get("/usage")       with another credential
    api.reader("acme"), api.key("acme")   clients with a new reader token (bound or not) or a new key (see `.key_id`)
    api.manager("acme")                   a client with a new manager token
    cli("keys", "list")                   gives .code, .out and .err, and asserts `code=0` unless told another
    cli.json("keys", "list")              adds --json and parses the output

For a ledger with other settings, use `api_for(ledger)` and `cli_for(ledger)`.
"""

import contextlib
import io
import json
from types import SimpleNamespace
from unittest import mock

import httpx
import msgspec
import pytest
from starlette.applications import Starlette

from tests.support.changes import write
from tests.support.sockets import serving


class Api(httpx.Client):
    def __init__(self, ledger, url, secret, stack):
        headers = {"Authorization": f"Bearer {secret}"} if secret else {}
        # Plain HTTP needs no certificates, and loading them would take longer than most tests.
        super().__init__(base_url=f"{url}/api/v1", headers=headers, timeout=60, verify=False, trust_env=False)
        self.ledger, self.url, self.secret, self._stack = ledger, url, secret, stack
        stack.callback(self.close)

    def using(self, secret):
        return Api(self.ledger, self.url, secret, self._stack)

    def reader(self, customer_id=None):
        return self.using(self.made("/tokens", name="reader", customer_id=customer_id)["secret"])

    def manager(self, customer_id):
        return self.using(self.made("/tokens", name="manager", role="manager", customer_id=customer_id)["secret"])

    def key(self, customer_id="default", **settings):
        key = self.made("/keys", **{"name": "key", "customer_id": customer_id, **settings})
        client = self.using(key["secret"])
        client.key_id = key["id"]
        return client

    def made(self, path, /, **body):
        """Posts, expects success, and gives the answer."""
        response = self.post(path, json=body)
        assert response.is_success, response.text
        return response.json()


class Cli:
    def __init__(self, config_path):
        self.config_path = config_path

    def __call__(self, *arguments, code=0, stdin=""):
        """`code=None` accepts any exit code."""
        from metering.cli.main import main

        out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", newline="", write_through=True) for _ in range(2))
        streams = {"stdin": io.TextIOWrapper(io.BytesIO(stdin.encode())), "stdout": out, "stderr": err}
        with mock.patch.multiple("sys", **streams), pytest.raises(SystemExit) as ended:
            main(["--config", str(self.config_path), *map(str, arguments)])
        result = SimpleNamespace(
            code=ended.value.code or 0,
            out=out.buffer.getvalue().decode(errors="replace"),
            err=err.buffer.getvalue().decode(),
        )
        assert code in (None, result.code), result
        return result

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).out)


@pytest.fixture
def api_for():
    from metering.accounts.tokens import NewToken, create_token
    from metering.api.app import routes

    def start(ledger):
        _, secret = write(ledger.db, create_token, NewToken(name="tests", role="admin"))
        return Api(ledger, stack.enter_context(serving(Starlette(routes=routes(ledger)))), secret, stack)

    with contextlib.ExitStack() as stack:
        yield start


@pytest.fixture
def api(ledger, api_for):
    return api_for(ledger)


@pytest.fixture
def cli_for(tmp_path_factory):
    def configure(ledger):
        path = tmp_path_factory.mktemp("settings") / "metering.toml"
        write_settings(path, ledger.config)
        return Cli(path)

    return configure


@pytest.fixture
def cli(ledger, cli_for):
    return cli_for(ledger)


def write_settings(path, config):
    path.write_text("\n".join(_toml_pairs(msgspec.to_builtins(config))), encoding="utf-8")


def _toml_pairs(table):
    return [f"{json.dumps(name)} = {_toml(value)}" for name, value in table.items() if value is not None]


def _toml(value):
    if isinstance(value, dict):
        return f"{{{', '.join(_toml_pairs(value))}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml, value))}]"
    return json.dumps(value, ensure_ascii=False)
