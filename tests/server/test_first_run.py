"""`metering serve` as a newcomer runs it."""

import json
import os
import re
import subprocess
import sys

import httpx
import pytest

from metering.cli.main import main
from tests.support.service import CHAT
from tests.support.sockets import wait_for
from tests.support.wire import encode

SERVE = [sys.executable, "-m", "metering", "serve", "--port", "0"]
MARKER = "confidential-marker"


@pytest.fixture
def run(tmp_path):
    """Starts a server in an empty folder. Gives a function that returns its output so far."""
    started = []

    def start(*arguments, **env):
        log = tmp_path.parent / f"{tmp_path.name}-{len(started)}.log"
        with log.open("wb") as out:
            started.append(
                subprocess.Popen([*SERVE, *arguments], cwd=tmp_path, env=os.environ | env, stdout=out, stderr=out)
            )
        wait_for(lambda: "istening" in log.read_text() or started[-1].poll() is not None, 90)
        return started[-1], log.read_text

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.mark.usefixtures("has_curl")
def test_the_first_run_prints_a_way_in_once_and_keeps_no_secret_or_prompt(run, upstream, tmp_path):
    upstream.answers(b'{"data": [{"id": "text-embedding"}, {"id": "chatty"}]}')
    process, output = run("--upstream", f"{upstream.url}/v1", METERING_UPSTREAM_KEY="upstream-secret")
    admin, key = (re.search(rf"{name} +(\S+)", output())[1] for name in ("Admin token", "API key"))
    url, greeting = re.search(r"listening on (\S+)", output())[1], output()
    upstream.streams()
    curl = subprocess.run(re.search("curl .*", greeting)[0], shell=True, capture_output=True, check=True)
    assert curl.stdout.endswith(b"data: [DONE]\n\n") and not curl.stderr
    assert (upstream.calls[-1].model, upstream.calls[-1].headers["authorization"]) == (
        "chatty",
        "Bearer upstream-secret",
    )
    wait_for(lambda: re.search(r"req_\w+ key_\w+ chatty completed status=200 in=1000 out=100 \(provider\)", output()))
    usage = httpx.get(f"{url}/api/v1/usage?group_by=key_id", headers={"authorization": f"Bearer {admin}"}).json()
    assert usage["total"]["output_tokens"] == 100

    upstream.answers(error := encode({"error": {"message": f"{MARKER} " * 250_000}}), status=400)
    assert httpx.post(url + CHAT.route, content=CHAT.request(prompt=MARKER), headers=CHAT.headers(key)).content == error
    assert httpx.post(url + CHAT.route, content=f'{{"{MARKER}', headers=CHAT.headers(key)).status_code == 400
    upstream.streams(word=MARKER, usage=None)
    assert MARKER in httpx.post(f"{url}/v1beta/models/m:generateContent?key={key}", content=b"{}").text
    wait_for(lambda: output().count("req_") == 3)
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    for secret in (MARKER, key, admin, "upstream-secret"):
        assert secret.encode() not in stored and secret not in output().removeprefix(greeting)

    process.terminate()
    assert process.wait(60) == 0
    assert not list(tmp_path.rglob("*-wal")), "a copy of the stopped server's file alone would lack entries"
    assert "Admin token" not in run("--upstream", upstream.url)[1]()


def test_the_log_can_be_json(run, upstream):
    _, output = run("--upstream", upstream.url, "--json", METERING_ADMIN_TOKEN="a-token-of-our-own")
    greeting = json.loads(output())
    assert "admin_token" not in greeting
    httpx.post(greeting["url"] + CHAT.route, content=CHAT.request(), headers=CHAT.headers(greeting["api_key"]))
    line = wait_for(lambda: output().splitlines()[1:])[0]
    assert json.loads(line).items() >= {"outcome": "completed", "output_tokens": 100, "flags": ["unpriced"]}.items()


@pytest.mark.parametrize("workers", ["1", "2"])
@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ('api_key_env = "NOT_SET_ANYWHERE"', "NOT_SET_ANYWHERE is not set"),
        ('provider = "opnai"', 'nearest is "openai"'),
        ('tokenizer = "./no/such/folder"', "tokenizer"),
    ],
)
def test_a_wrong_setting_stops_the_start_before_any_secret_is_spent(run, tmp_path, setting, message, workers):
    (tmp_path / "metering.toml").write_text(f'[[upstreams]]\nname = "u"\nbase_url = "http://127.0.0.1:9"\n{setting}')
    process, output = run("--workers", workers)
    assert process.wait(60) == 1
    assert message in output() and "Traceback" not in output() and "Admin token" not in output()


def test_a_port_that_is_taken_is_named(run, upstream):
    process, output = run("--port", upstream.url.rpartition(":")[2])
    assert process.wait(60) == 1 and "Address already in use" in output()


def test_a_worker_keeps_out_the_libraries_that_it_does_not_serve_with(run, upstream, tmp_path):
    upstream.answers(b'{"data": []}')
    settings = {"PYTHONPROFILEIMPORTTIME": "1", "METERING_DATABASE_URL": "sqlite:///odd?name%20.db"}
    _, output = run("--upstream", f"{upstream.url}/v1", **settings)
    imported = set(re.findall(r"^import time:.*\| +(\w+)", output(), re.MULTILINE))
    assert "istening" in output() and "sqlalchemy" in imported
    assert imported.isdisjoint({"aiohttp", "alembic", "httpx", "pydantic", "pygments", "reportlab", "rich"})
    assert [file.name for file in tmp_path.glob("*.db")] == ["odd?name%20.db"]


@pytest.mark.parametrize("arguments", [("--port", "65536"), ("--port", "eighty"), ("--workers", "0")])
def test_a_wrong_number_is_refused_by_its_option(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["serve", *arguments])
    assert f"Invalid value for '{arguments[0]}'" in capsys.readouterr().err
