"""Signing in to an upstream with each cloud's own library, against a local token server."""

import asyncio
import contextlib
import logging
import subprocess
import sys
import threading
import time
from decimal import Decimal

import pytest
from yarl import URL

from metering.core.config import Upstream
from metering.core.errors import Invalid
from metering.upstreams.connection import StreamedBody
from metering.upstreams.credentials import Credentials, SignInFailed
from metering.upstreams.sign_in import SIGN_INS, Outgoing
from metering.upstreams.target import Target, check
from tests.support.clouds import VERTEX
from tests.support.limits import at_once
from tests.support.token_server import SECRET_KEY, TokenServer, signed_scope
from tests.support.wire import WIRES

PATHS = {
    "aws": "/model/m/converse",
    "google": f"{VERTEX}/google/models/m:generateContent",
    "azure": "/openai/deployments/m/chat/completions",
}
UPSTREAMS = [
    {"name": f"{auth}{use}", "auth": auth, "region": "eu-west-1", "buckets": ["s3://open/in", "gs://open"]}
    for auth in PATHS
    for use in ("", "-burst", "-refused")
]
SETTINGS = Upstream(name="u", base_url="http://127.0.0.1", connect_timeout_s=30)


@pytest.fixture(scope="module")
def _token_server(environment, tmp_path_factory):
    with contextlib.closing(TokenServer(tmp_path_factory.mktemp("tokens"))) as server:
        environment.delenv("AWS_ACCESS_KEY_ID")
        for name, value in server.variables().items():
            environment.setenv(name, value)
        yield server


@pytest.fixture(autouse=True)
def tokens(_token_server):
    _token_server.lifetime_s, _token_server.refuses = 3600, False
    return _token_server


def token_in(headers):
    return headers.get("x-amz-security-token") or headers["authorization"].removeprefix("Bearer ")


@pytest.mark.parametrize("auth", PATHS)
def test_a_burst_of_requests_shares_one_token_which_no_caller_or_log_sees(auth, caller, upstream, tokens, caplog):
    caplog.set_level(logging.DEBUG)
    proxy, before = caller(upstreams=[f"{auth}-burst"]), len(tokens.issued)
    upstream.script = lambda call: call.answer(f"{token_in(call.headers)} is wrong".encode(), 403)
    answers = at_once(8, lambda _: proxy.post(PATHS[auth], {"x-amz-security-token": "callers"}))
    (token,) = tokens.issued[before:]
    assert [token_in(call.headers) for call in upstream.calls] == [token] * 8
    assert {answer.text for answer in answers} == {"[redacted] is wrong"}
    assert token not in caplog.text and proxy.key not in str(upstream.calls[0].headers)


@pytest.mark.parametrize("auth", PATHS)
def test_a_failed_sign_in_is_a_clear_error_that_costs_nothing(auth, caller, upstream, tokens, caplog):
    proxy, tokens.refuses = caller(credit="100", upstreams=[f"{auth}-refused"]), True
    answer = proxy.post(PATHS[auth])
    assert (answer.status_code, upstream.calls) == (502, []) and "upstream_sign_in_failed" in answer.text
    assert (Decimal(proxy.entry().amount), proxy.entry().outcome) == (0, "upstream_error")
    assert f'Upstream "{auth}-refused" could not sign in' in caplog.text
    assert "secret/token" not in caplog.text + answer.text


def test_the_signature_covers_the_request_as_it_arrives(caller, upstream):
    proxy = caller(upstreams=["aws"], max_output_tokens=50)
    arn = "arn%3Aaws%3Abedrock%3Aeu-west-1%3A1%3Ainference-profile%2Feu.m%3A0"
    for path, text in [("m:0/converse", "é"), (f"{arn}/converse?b=a/c&a", "a"), ("m/count-tokens", "a" * 300_000)]:
        assert proxy.post(f"/model/{path}", system=[{"text": text}]).is_success
    assert [signed_scope(call, SECRET_KEY) for call in upstream.calls] == [("eu-west-1", "bedrock")] * 3
    assert upstream.calls[0].json["inferenceConfig"] == {"maxTokens": 50}


async def test_an_upload_is_signed_without_its_body(upstream):
    async def pieces():
        yield b"file"

    upstream.answers(b"{}")
    target = Target(Upstream(name="u", base_url=upstream.url, auth="aws", region="us-east-1"))
    request = Outgoing("POST", target.url("/v1/files", ""), [], [], "authorization", None, StreamedBody(pieces(), 4))
    (await target.send(request)).close()
    target.transport.close()
    assert signed_scope(upstream.calls[0], SECRET_KEY, "UNSIGNED-PAYLOAD") == ("us-east-1", "bedrock")


async def signed_headers(sign_in, url="http://127.0.0.1"):
    await sign_in(request := Outgoing("GET", URL(url), [], [], "authorization", None))
    return {name.decode(): value.decode() for name, value in request.headers}


async def test_the_host_gives_the_signatures_region_and_service():
    """Nothing is sent to the host."""
    url = "https://bedrock-mantle.eu-north-1.api.aws/v1"
    headers = await signed_headers(SIGN_INS["aws"](Upstream(name="u", base_url=url, auth="aws", region="eu")), url)
    assert "/eu-north-1/bedrock-mantle/" in headers["authorization"]


@pytest.mark.parametrize("auth", PATHS)
async def test_a_token_is_replaced_when_it_runs_out(auth, tokens):
    tokens.lifetime_s = 1
    sign_in = SIGN_INS[auth](Upstream(name="u", base_url="http://127.0.0.1", auth=auth, region="us-east-1"))
    first = token_in(await signed_headers(sign_in))
    async with asyncio.timeout(30):
        while token_in(await signed_headers(sign_in)) == first:
            await asyncio.sleep(0.02)


async def test_requests_go_on_with_the_old_token_while_a_refresh_hangs_or_fails(monkeypatch):
    now, fetches, may_answer = time.time(), [], threading.Event()

    def fetch():
        fetches.append(None)
        if len(fetches) > 1:
            may_answer.wait()
            raise OSError
        return "first", now + 3600

    credentials = Credentials(SETTINGS, fetch, "")
    assert await credentials.get() == "first"
    monkeypatch.setattr(time, "time", lambda: now + 3400)
    while len(fetches) < 2:
        assert await credentials.get() == "first"
        await asyncio.sleep(0.001)
    may_answer.set()
    assert await credentials.get() == "first"
    monkeypatch.setattr(time, "time", lambda: now + 3590)
    with pytest.raises(SignInFailed):
        await credentials.get()


async def test_a_request_that_leaves_or_gives_up_does_not_stop_the_refresh():
    may_answer = threading.Event()
    impatient = Upstream(name="u", base_url="http://127.0.0.1", connect_timeout_s=0.01)
    credentials = Credentials(impatient, lambda: (may_answer.wait(), time.time() + 3600), "")
    with pytest.raises(SignInFailed):
        await credentials.get()
    may_answer.set()
    async with asyncio.timeout(30):
        while True:
            with contextlib.suppress(SignInFailed):
                assert await credentials.get() is True
                break


@pytest.mark.parametrize(
    ("auth", "module"), [("aws", "botocore.auth"), ("google", "google.auth"), ("azure", "azure.identity")]
)
def test_a_missing_extra_is_named_at_the_start(auth, module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(Invalid, match=rf"pip install 'metering\[{auth}\]'"):
        check(Upstream(name="u", base_url="http://127.0.0.1", auth=auth, region="us-east-1"))


def test_settings_that_cannot_work_are_refused():
    with pytest.raises(Invalid, match="needs a region"):
        check(Upstream(name="u", base_url="http://127.0.0.1", auth="aws"))
    with pytest.raises(Invalid, match="api_key_env"):
        Upstream(name="u", base_url="http://127.0.0.1", auth="google", api_key_env="KEY")


def test_no_extra_is_loaded_unless_a_setting_asks():
    program = "import sys, metering.upstreams.target; print({'botocore', 'google.auth', 'azure'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_a_bucket_must_be_listed_where_the_provider_would_read_it_with_our_credentials(caller, upstream):
    def status(auth, uri, padding=""):
        return caller(upstreams=[auth]).post(PATHS[auth], system=padding, file={"uri": uri}).status_code

    upstream.answers(WIRES["gemini"].plain("a", (1000, 100), "m"))
    assert (status("aws", "s3://private/a"), status("google", "gs://private/a", "a" * 2**20)) == (400, 400)
    assert not upstream.calls
    assert (
        status("aws", "s3://open/in/a") == status("google", "gs://open/a") == status("azure", "gs://private/a") == 200
    )
