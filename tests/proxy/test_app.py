"""What happens before a request is forwarded: keys, refusals, routing, and what the upstream is sent."""

import json
import socket

import httpx
import pytest

from tests.support.service import CHAT
from tests.support.sockets import SHORT_TIMEOUT_S, free_port, wait_for
from tests.support.upstream import Upstream
from tests.support.wire import WIRES, encode

UPSTREAM_KEY = "sk-upstream-0123456789abcdef"


@pytest.fixture
def keyed(serve, monkeypatch):
    monkeypatch.setenv("UPSTREAM_KEY", UPSTREAM_KEY)
    return lambda **options: serve(api_key_env="UPSTREAM_KEY", **options)


def post(proxy, body, path=CHAT.route, **headers):
    return proxy.http.post(path, content=body, headers=CHAT.headers(proxy.key) | headers)


def connect(proxy):
    return socket.create_connection(("127.0.0.1", httpx.URL(proxy.url).port), timeout=30)


def test_the_callers_key_is_replaced_in_the_protocols_own_header(keyed, upstream, any_wire):
    proxy = keyed()
    for header in ("authorization", "x-api-key", "api-key", "x-goog-api-key"):
        value = f"bearer {proxy.key}" if header == "authorization" else proxy.key
        assert proxy.http.post(any_wire.path(), content=any_wire.request(), headers={header: value}).is_success
        sent = upstream.calls[-1].headers
        assert sent[any_wire.key_header] == any_wire.headers(UPSTREAM_KEY)[any_wire.key_header]
        assert proxy.key not in str(sent)


def test_azure_gets_its_header_and_its_query(keyed, upstream):
    proxy = keyed(auth_header="api-key", base_url=f"{upstream.url}/openai/v1?api-version=preview")
    post(proxy, CHAT.request(), f"{CHAT.route}?trace=a%20b")
    (call,) = upstream.calls
    assert call.target == "/openai/v1/chat/completions?api-version=preview&trace=a%20b"
    assert (call.headers["api-key"], call.headers.get("authorization")) == (UPSTREAM_KEY, None)


def test_a_base_url_with_no_path_gets_the_whole_path(serve, upstream):
    serve(base_url=upstream.url).call(WIRES["gemini"], model="gemini-2.5-pro")
    assert upstream.calls[0].target == "/v1beta/models/gemini-2.5-pro:streamGenerateContent?alt=sse"


def test_only_an_adopted_key_is_forwarded(serve, upstream):
    proxy = serve(forward_key=True)
    proxy.api.made("/keys", name="theirs", secret=UPSTREAM_KEY)
    proxy.call(key=UPSTREAM_KEY), proxy.call()
    assert [call.headers.get("authorization") for call in upstream.calls] == [f"Bearer {UPSTREAM_KEY}", None]


def test_the_body_and_most_headers_pass(serve, upstream):
    proxy = serve(headers={"X-Realm": "acme"})
    private = dict.fromkeys(
        [
            "cookie",
            "openai-organization",
            "openai-project",
            "x-metering-other",
            "x-hop",
            "x-goog-fieldmask",
            "x-http-method-override",
        ],
        "x",
    )
    body = b'{ "model" : "m",\n"messages":[], "n": 1.0, "x": "\\u00e9" }'
    post(proxy, body, **private, **{"connection": "keep-alive, X-Hop", "x-realm": "mine", "x-trace": "t"})
    (call,) = upstream.calls
    assert (call.body, call.headers["x-realm"], call.headers["x-trace"]) == (body, "acme", "t")
    assert not private.keys() & call.headers.keys()


def test_the_providers_account_stays_private(keyed, upstream):
    private = dict.fromkeys(
        ["Set-Cookie", "OpenAI-Organization", "Anthropic-Organization-Id", "X-Metering-Amount"], "x"
    )
    error = {"error": {"message": f"Bad key {UPSTREAM_KEY}, shown as sk-upstr****cdef"}}
    upstream.answers(encode(error), status=401, headers=private | {"x-request-id": "r1", "x-was": UPSTREAM_KEY})
    response = keyed().call()
    assert response.json()["error"]["message"] == "Bad key [redacted], shown as ****************"
    assert response.headers["x-was"] == "[redacted]"
    assert response.headers["x-request-id"] == "r1" and not any(name in response.headers for name in private)


def test_tags_and_the_end_user_are_entered(proxy, upstream):
    key = proxy.api.made("/keys", name="k", tags={"team": "search"})["secret"]
    proxy.call(
        key=key, user="body", headers={"X-Metering-Tags": "team=other, env=pröd".encode(), "X-Metering-User": "u1"}
    )
    proxy.call(user="bo\0dy\ud800")
    first, second = proxy.entries(2)
    assert (first.tags, first.end_user) == ({"team": "search", "env": "pröd"}, "u1")
    assert second.end_user.startswith("bo") and "x-metering-user" not in upstream.calls[0].headers


@pytest.mark.parametrize(
    ("body", "headers", "cause"),
    [
        (b'{"model": "m", ', {}, "JSON"),
        (b"[]", {}, "object"),
        (b"{}", {}, "model"),
        (b'{"model": "m", "Model": "dear"}', {}, "model"),
        (b'{"model": "m\\u0000"}', {}, "model"),
        (encode({"model": "m" * 1_000_000}), {}, "model"),
        (b'{"model": "m", "x": %s}' % (b"[" * 100_000 + b"]" * 100_000), {}, "nest"),
        (b'{"model": "m"}', {"X-Metering-Tags": "team"}, "name=value"),
        (b'{"model": "m"}', {"X-Metering-Tags": ",".join(f"t{n}=x" for n in range(17))}, "limit is 16"),
        (b'{"model": "m"}', {"X-Metering-Tags": "a=" + "x" * 129}, "limit is 128"),
        (b'{"model": "m"}', {"X-Metering-Tags": b"a=\xff"}, "Unicode"),
        (b'{"model": "m"}', {"X-Metering-User": "u" * 257}, "limit is 256"),
    ],
    ids=range(12),
)
def test_bad_input_is_a_400_that_names_the_cause(proxy, upstream, body, headers, cause):
    response = post(proxy, body, **headers)
    assert response.status_code == 400 and cause in response.json()["error"]["message"]
    assert not upstream.calls


def test_what_cannot_be_metered_reaches_no_upstream(proxy, upstream):
    headers, gemini = CHAT.headers(proxy.key), WIRES["gemini"]
    for method, path in [
        ("POST", "/v1/images/variations"),
        ("GET", "/v1/responses/resp_1"),
        ("GET", CHAT.route),
        ("POST", "/x"),
    ]:
        response = proxy.http.request(method, path, headers=headers)
        assert (response.status_code, response.json()["error"]["code"]) == (404, "not_found")
    assert proxy.call(WIRES["openai-responses"], background="yes").status_code == 400
    for query in ("alt=proto", "%24fields=candidates", "callback=f"):
        assert post(proxy, gemini.request(), f"{gemini.path()}?{query}").status_code == 400
    assert not upstream.calls


def test_refusals_speak_the_routes_protocol(proxy):
    assert proxy.call(WIRES["anthropic-messages"], key="wrong").json()["error"]["type"] == "authentication_error"
    assert proxy.call(WIRES["gemini"], key="wrong").json()["error"]["status"] == "UNAUTHENTICATED"


def test_a_key_stops_working_when_it_is_rotated_revoked_or_expired(proxy, clock):
    key = proxy.api.made("/keys", name="k", expires_at="2999-01-01")
    rotated = proxy.api.made(f"/keys/{key['id']}/rotate")["secret"]
    assert [proxy.call(key=secret).status_code for secret in (key["secret"], rotated)] == [401, 200]
    assert proxy.entry().key_id == key["id"]
    proxy.api.delete(f"/keys/{proxy.key_id}")
    assert "revoked" in proxy.call().text
    clock("2999-01-02")
    assert "expired" in proxy.call(key=rotated).text


def test_a_token_in_place_of_a_key_is_refused_as_one(proxy, upstream):
    response = proxy.call(key=proxy.api.secret)
    assert response.status_code == 401 and "is a token" in response.text and not upstream.calls
    assert "is a token" not in proxy.call(key="mk_unknown").text


def test_the_key_is_checked_before_the_body_is_read(proxy):
    with connect(proxy) as caller:
        caller.sendall(b"POST /v1/messages HTTP/1.1\r\nx-api-key: wrong\r\ncontent-length: 9999\r\n\r\n")
        assert caller.recv(100).startswith(b"HTTP/1.1 401")


def test_a_body_over_the_limit_is_a_413_declared_or_not(serve, upstream):
    proxy = serve(settings={"limits": {"body_bytes": 1_000}})
    body = CHAT.request(prompt="x" * 1_000)
    for content in (body, iter([body[:600], body[600:]])):
        response = post(proxy, content)
        assert response.status_code == 413 and "limits.body_bytes" in response.text
    assert not upstream.calls


def test_a_request_that_never_finishes_arriving_is_cut_off(serve):
    proxy = serve(settings={"limits": {"send_request_s": SHORT_TIMEOUT_S}})
    head = b"POST /v1/messages HTTP/1.1\r\nx-api-key: %s\r\ncontent-length: 9\r\n" % proxy.key.encode()
    with connect(proxy) as silent, connect(proxy) as in_head, connect(proxy) as in_body:
        in_head.sendall(head)
        in_body.sendall(head + b"\r\n{")
        assert [caller.recv(12) for caller in (silent, in_head, in_body)] == [b"", b"", b"HTTP/1.1 408"]


def test_endless_headers_are_refused(proxy):
    with connect(proxy) as caller:
        caller.sendall(b"POST /v1/messages HTTP/1.1\r\nx-long: " + b"x" * 70_000)
        assert b"65,536 bytes" in caller.recv(1000)


def test_a_client_that_leaves_while_sending_costs_nothing(proxy, upstream):
    body = CHAT.request()
    head = f"POST {CHAT.route} HTTP/1.1\r\nx-api-key: {proxy.key}\r\nexpect: 100-continue\r\n"
    with connect(proxy) as caller:
        # What arrives is a valid request, one byte short of the declared length.
        caller.sendall(f"{head}content-length: {len(body) + 1}\r\n\r\n".encode())
        assert caller.recv(100).startswith(b"HTTP/1.1 100")
        caller.sendall(body)
        caller.shutdown(socket.SHUT_WR)
        assert caller.recv(100) == b""
    proxy.call()
    assert proxy.entry().outcome == "completed" and len(upstream.calls) == 1


@pytest.fixture
def two_upstreams(serve, upstream):
    other = Upstream()
    upstreams = [
        {"name": "first", "base_url": upstream.url, "models": ["gpt-*", "o[0-9]*"]},
        {"name": "second", "base_url": other.url, "models": ["gpt-*", "claude-*"]},
        {"name": "down", "base_url": f"http://127.0.0.1:{free_port()}", "models": ["local"]},
    ]
    yield serve(settings={"upstreams": upstreams}), other
    other.close()


def test_the_first_upstream_that_matches_among_the_keys_is_used(two_upstreams):
    proxy, _ = two_upstreams
    key = proxy.api.made("/keys", name="k", upstreams=["second"], models=["gpt-*", "o3"])["secret"]
    statuses = [
        proxy.call(model=model, key=secret).status_code
        for model, secret in [
            ("gpt-4o", None),
            ("claude-x", None),
            ("gpt-4o", key),
            ("other", None),
            ("o3", key),
            ("claude-x", key),
        ]
    ]
    assert statuses == [200, 200, 200, 404, 404, 403]
    assert [entry.upstream for entry in proxy.entries(3)] == ["first", "second", "second"]


def test_the_list_of_models_is_merged_and_cut_to_the_key(two_upstreams, upstream):
    proxy, other = two_upstreams
    upstream.answers(encode({"data": [{"id": "gpt-4o", "owned_by": "openai"}, {"id": "o3"}, {"id": "whisper"}]}))
    other.answers(encode({"data": [{"id": "gpt-4o"}, {"id": "claude-x"}]}))
    listed = proxy.http.get("/v1/models", headers=CHAT.headers(proxy.key)).json()["data"]
    owners = {model["id"]: model["owned_by"] for model in listed}
    assert owners == {"gpt-4o": "openai", "o3": "first", "claude-x": "second", "local": "down"}
    key = proxy.api.made("/keys", name="k", models=["claude-*"])["secret"]
    assert [model["id"] for model in proxy.http.get("/v1/models", headers=CHAT.headers(key)).json()["data"]] == [
        "claude-x"
    ]
    assert proxy.http.get("/v1/models").status_code == 401


@pytest.mark.parametrize(
    "path", ["/v1/messages/count_tokens", "/v1/responses/input_tokens", "/v1beta/models/m:countTokens"]
)
def test_counting_tokens_needs_a_key_and_is_free(proxy, upstream, path):
    upstream.answers(b'{"input_tokens": 7}')
    assert post(proxy, b'{"model": "m"}', path).json() == {"input_tokens": 7}
    assert proxy.http.post(path, content=b'{"model": "m"}').status_code == 401
    upstream.streams()
    proxy.call()
    assert proxy.entry().protocol == "openai-chat"


def test_an_endless_count_of_tokens_is_a_502_that_blames_no_setting(proxy, upstream):
    upstream.answers(b" " * (32 * 2**20 + 1))
    response = proxy.http.post("/v1/messages/count_tokens", content=CHAT.request(), headers=CHAT.headers(proxy.key))
    assert (response.status_code, response.json()["error"]["code"]) == (502, "answer_too_large")
    assert "limits." not in response.text


def test_a_refused_option_names_the_setting_in_the_log(proxy, upstream, caplog):
    upstream.answers(json.dumps({"detail": [{"loc": ["body", "stream_options"]}]}).encode(), status=422)
    assert proxy.call().status_code == 422
    wait_for(lambda: "include_usage = false" in caplog.text)
    assert len(upstream.calls) == 1


def test_only_listed_origins_may_call_from_a_browser(serve, upstream):
    proxy = serve(settings={"cors_origins": ["https://app.example"]})
    asking = {"access-control-request-method": "POST", "access-control-request-headers": "authorization"}
    assert proxy.http.options(CHAT.route, headers={"origin": "https://app.example", **asking}).is_success
    upstream.answers(CHAT.plain("x"), headers={"access-control-allow-origin": "*"})
    allowed = [
        proxy.call(stream=False, headers={"origin": origin}).headers.get("access-control-allow-origin")
        for origin in ("https://app.example", "https://other.example")
    ]
    assert allowed == ["https://app.example", None]
