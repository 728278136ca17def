"""A caller with little credit, who writes requests so as to get more than that."""

import json
import threading
from decimal import Decimal

import pytest

from tests.proxy.calls import ANTHROPIC, GEMINI, WRITTEN, held_for, leave_and_be_seen, post, prepaid
from tests.support.limits import STANDARD_PROMPT
from tests.support.service import CHAT
from tests.support.sockets import wait_for
from tests.support.upstream import HANG
from tests.support.wire import WIRES


def maximum_in(call):
    fields = call.json | call.json.get("generationConfig", {})
    return {name: value for name, value in fields.items() if "max" in name}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "fields",
    [
        b'"max_tokens":"8000","n":100',
        b'"max_tokens":8e3',
        b'"n":128',
        b'"n":2,"max_tokens":-1',
        b'"best_of":2,"max_tokens":null',
        b'"max_tokens":4000,"speed":"f\\u0061st"',
        b'"max_tokens":4000,"sp\\u0065ed":"fast","service_tier":"auto"',
        b'"max_tokens":4000,"serviceTier":2',
        b'"max_tokens":10,"n_predict":8000',
        b'"max_tokens":10,"reasoning":{"max_tokens":"8000"}',
        b'"max_tokens":10,"thinking":{"type":"enabled","budget_tokens":8000}',
        b'"max_tokens":10,"prediction":{"content":"%s"}' % (b" word" * 8000),
        b'"max_tokens":10,"documents":[{"text":"%s"}]' % (b" word" * 30_000),
        b'"max_tokens":10,"documents":[{"text":"%s","text":""}]' % (b" word" * 30_000),
    ],
    ids=lambda fields: fields[:60].decode(),
)
def test_five_cents_do_not_buy_more_than_five_cents(proxy, upstream, fields, stream):
    proxy.api.made("/prices", model="m", service_tier="fast", input="2", output="60", effective_from="2020-01-01")
    key, body = prepaid(proxy, "0.05"), CHAT.request(stream=stream)
    refused = post(proxy, key, body[:-1] + b"," + fields + b"}")
    assert (refused.status_code, refused.json()["error"]["code"], upstream.calls) == (402, "insufficient_credit", [])
    assert post(proxy, key, CHAT.request(stream=stream, max_tokens=4000)).status_code == 200


def test_what_changes_the_rate_is_held_for_however_it_is_written(serve, upstream):
    proxy = serve(on_disconnect="cancel")
    proxy.api.made("/prices", model="m", service_tier="priority", input="2", output="40", effective_from="2020-01-01")
    key, body = prepaid(proxy, "10"), CHAT.request(prompt=STANDARD_PROMPT, stream=True, max_tokens=100)[:-1]
    held = [
        held_for(proxy, upstream, key, body + ending, headers=headers)
        for ending, headers in [
            (b"}", {}),
            (b',"c\\u0061che_control":{}}', {}),
            (b',"m\\u006fdalities":["\\u0061udio"]}', {}),
            (b"}", {"x-amzn-bedrock-service-tier": "priority"}),
            (b',"web_search_options":{}}', {}),
        ]
    ]
    # 1,000 tokens at 2.50, or 1,158 with the margin; 100 at 10, 80 or 40; and 128,000 at 2.50 for search results.
    assert held == list(map(Decimal, ["0.0035", "0.003895", "0.0105", "0.0065", "0.3235"]))


def test_a_maximum_in_quotes_reaches_the_upstream_as_the_number_that_was_held(proxy, upstream):
    answer = proxy.call(key=prepaid(proxy, "1"), max_tokens="8e3")
    assert maximum_in(upstream.calls[0]) == {"max_tokens": 8000} and WRITTEN not in answer.headers
    proxy.call(max_tokens="8e3")
    assert maximum_in(upstream.calls[1]) == {"max_tokens": "8e3"}


@pytest.mark.parametrize(
    ("credit", "fields", "written"),
    [
        ("0.02", {"stream": False}, 1996),  # Less the prompt, that is what is left.
        ("0.02", {"reasoning_effort": "high"}, 1996),
        ("1", {"stream": False}, 4096),
        ("1", {"stream": False, "n": 2}, 4096),
        ("3", {"stream": False}, None),  # 128,000 tokens leave as much again.
        ("0.02", {}, None),
    ],
)
def test_an_answer_that_cannot_be_cut_is_given_a_maximum_unless_all_of_it_is_held(
    proxy, upstream, credit, fields, written
):
    answer = proxy.call(key=prepaid(proxy, credit), **fields)
    assert upstream.calls[0].json.get("max_tokens") == written
    assert answer.headers.get(WRITTEN) == (written and str(written))


def test_calls_made_back_to_back_are_not_shortened_by_the_hold_of_the_one_before(proxy):
    key = prepaid(proxy, "0.07")
    assert [proxy.call(key=key, stream=False).headers[WRITTEN] for _ in range(5)] == ["4096"] * 5


def test_the_event_that_passes_the_hold_is_neither_sent_nor_charged(proxy, upstream):
    upstream.streams(words=10, word=" word" * 1500)
    answer = proxy.call(key=prepaid(proxy, "0.02"))
    assert answer.text.count(" word") == 1500 and "prepaid credit" in answer.text
    entry = proxy.entry()
    assert (entry.outcome, entry.output_tokens, entry.amount) == ("budget_exhausted", 1996, "0.019976000")


@pytest.mark.parametrize(
    ("own", "sent", "header"), [(128_000, 500, "500"), (None, 500, "500"), (-1, 500, "500"), (9, 9, None)]
)
@pytest.mark.parametrize("stream", [False, True])
def test_a_keys_maximum_is_written_into_a_request_that_has_a_higher_one_or_none(
    proxy, upstream, wire, stream, own, sent, header
):
    answer = proxy.call(wire, key=proxy.api.key(max_output_tokens=500).secret, stream=stream, max_tokens=own)
    expected = json.loads(wire.request(stream=stream, max_tokens=sent))
    assert upstream.calls[0].json.items() >= expected.items() and len(maximum_in(upstream.calls[0])) == 1
    assert (answer.status_code, answer.headers.get(WRITTEN)) == (200, header)


def test_the_hold_is_taken_on_the_keys_maximum(proxy, upstream):
    key, body = prepaid(proxy, "0.05", max_output_tokens=100), CHAT.request("m", STANDARD_PROMPT, True, 128_000)
    assert held_for(proxy, upstream, key, body) == Decimal("0.0035")


@pytest.mark.parametrize(
    ("settings", "fields", "sent"),
    [
        ({"provider": "openai"}, {}, {"max_completion_tokens": 50}),
        ({"provider": "openai"}, {"max_tokens": 90}, {"max_tokens": 50}),
        ({}, {"model": "o3"}, {"max_completion_tokens": 50}),
        ({}, {"max_tokens": 9, "max_completion_tokens": 90}, {"max_tokens": 9, "max_completion_tokens": 50}),
        ({}, {"max_new_tokens": 9}, {"max_new_tokens": 9, "max_tokens": 50}),
        ({"provider": "deepseek"}, {"max_completion_tokens": 9}, {"max_completion_tokens": 9, "max_tokens": 9}),
        ({"max_tokens_field": "max_completion_tokens"}, {}, {"max_completion_tokens": 50}),
    ],
)
def test_the_maximum_goes_in_the_field_that_the_provider_takes(serve, upstream, settings, fields, sent):
    proxy = serve(**settings)
    proxy.call(key=proxy.api.key(max_output_tokens=50).secret, **fields)
    assert maximum_in(upstream.calls[0]) == sent


def test_writing_a_maximum_lowers_the_reasoning_budget_and_changes_no_other_byte(proxy, upstream):
    key = proxy.api.key(max_output_tokens=2000).secret
    body = b'{"model":"m", "max_tokens" : %s,"x":1.10,"thinking":{"budget_tokens":%s }}\n'
    post(proxy, key, body % (b'"64000"', b"31999"), ANTHROPIC)
    post(proxy, key, b'{"generation_config":{ }}', GEMINI)
    post(proxy, key, b'{"generationConfig":null}', GEMINI)
    post(proxy, key, WIRES["openai-embeddings"].request(), WIRES["openai-embeddings"])
    assert [call.body for call in upstream.calls] == [
        body % (b"2000", b"1999"),
        b'{"generation_config":{ "maxOutputTokens":2000}}',
        b'{"generationConfig":{"maxOutputTokens":2000}}',
        WIRES["openai-embeddings"].request(),
    ]


def leave_before_the_usage(proxy, upstream, wire, first=b"", **fields):
    """The upstream reports 60,000 tokens, but only once the proxy has seen the client go."""
    released = threading.Event()
    events = [*wire.opening((1000, 1)), first, wire.delta(" word"), released, *wire.closing(usage=(1000, 60_000))]
    upstream.sends(events)
    (caller := proxy.open(wire, **fields)).read_words(1)
    leave_and_be_seen(caller)
    released.set()
    entry = proxy.entry()
    assert entry.outcome == "client_disconnected"
    return entry


@pytest.mark.parametrize(
    ("protocol", "fields"),
    [
        ("openai-chat", {"reasoning_effort": "high"}),
        ("openai-chat", {"chat_template_kwargs": {"enable_thinking": True}}),
        ("openai-chat", {"think": True}),
        ("openai-chat", {"reasoning_effort": "high", "prompt": " word" * 300_000}),
        ("openai-chat", {"model": "gpt-5"}),
        ("openai-chat", {"web_search_options": {}}),
        ("openai-chat", {"first": b'data: {"choices":[{"delta":{"reasoning":"In short"}}]}\n\n'}),
        ("openai-completions", {"best_of": 5}),
        ("openai-responses", {"tools": [{"type": "web_search"}]}),
        ("openai-responses", {"first": b'data: {"type":"response.output_item.added","item":{"type":"reasoning"}}\n\n'}),
        ("anthropic-messages", {"thinking": {"type": "adaptive"}}),
        ("anthropic-messages", {"first": b'data: {"content_block":{"type":"thinking","thinking":""}}\n\n'}),
        ("gemini", {"generationConfig": {"thinkingConfig": {"thinkingBudget": -1}}}),
    ],
    ids=lambda value: str(value)[:50],
)
def test_leaving_does_not_avoid_paying_for_usage_that_the_stream_hides(proxy, upstream, protocol, fields):
    entry = leave_before_the_usage(proxy, upstream, WIRES[protocol], **fields)
    assert (entry.usage_source, entry.output_tokens) == ("provider", 60_000)


@pytest.mark.parametrize("settings", [{"on_disconnect": "cancel"}, {"include_usage": False}, {"drain_s": 0.01}])
def test_a_stream_that_is_not_drained_to_its_end_is_counted_and_flagged(serve, upstream, settings):
    proxy = serve(**settings)
    upstream.sends([CHAT.delta(" word"), HANG])
    proxy.read_then_leave(words=1, reasoning_effort="high")
    entry = proxy.entry()
    assert (entry.outcome, entry.output_tokens, entry.flags) == ("client_disconnected", 1, ["hidden_usage"])
    wait_for(lambda: upstream.calls[0].closed_at)


def test_revoking_a_key_ends_its_streams_and_no_others(proxy, upstream, wire):
    upstream.streams(words=5_000, gap_s=0.02, usage=None)
    revoked = proxy.api.key()
    ended, other = proxy.open(wire, key=revoked.secret), proxy.open(wire)
    ended.read_words(2)
    proxy.api.delete(f"/keys/{revoked.key_id}").raise_for_status()
    error = json.loads(ended.read_to_end().rpartition(b"data: ")[2].partition(b"\n")[0])["error"]
    assert error["message"] == "This API key is revoked."
    entry = proxy.entry()
    assert (entry.key_id, entry.outcome) == (revoked.key_id, "interrupted")
    assert entry.output_tokens >= ended.received.count(b" word")
    wait_for(lambda: upstream.open_calls == 1)
    other.read_words(entry.output_tokens + 10)


@pytest.mark.parametrize("has_begun", [False, True])
def test_a_revoked_key_is_refused_at_once_and_still_pays_for_hidden_reasoning(proxy, upstream, has_begun):
    released = threading.Event()

    async def script(call):
        await (call.begin() if has_begun else upstream.until_set(released))
        await (upstream.until_set(released) if has_begun else call.begin())
        await call.write(b"".join(CHAT.events([" word"], (1000, 60_000))))
        await call.end()

    upstream.script = script
    caller = proxy.open(reasoning_effort="high")
    wait_for(lambda: upstream.calls)
    proxy.api.delete(f"/keys/{proxy.key_id}").raise_for_status()
    assert caller.read_until(b"is revoked").startswith(b"HTTP/1.1 200" if has_begun else b"HTTP/1.1 401")
    released.set()
    entry = proxy.entry()
    assert (entry.outcome, entry.output_tokens) == ("interrupted", 60_000)


def test_a_made_up_model_that_never_answered_does_not_block_the_month(serve, upstream, clock):
    clock("2026-10-15T12:00:00Z")
    proxy = serve()
    upstream.streams(wait_s=600)
    caller = proxy.open(model="made-up")
    wait_for(lambda: upstream.calls)
    caller.leave()
    entry = proxy.entry()
    assert (entry.amount, entry.flags, entry.uncached_input_tokens) == ("0.000000000", ["usage_unknown"], 0)
    clock("2026-11-15T12:00:00Z")
    wait_for(lambda: proxy.api.post("/periods/2026-10/close").is_success)


@pytest.mark.parametrize(
    ("fields", "headers", "end_user"),
    [
        ({"user": "b", "safety_identifier": "c"}, {"x-metering-user": "a"}, "a"),
        ({"user": "b", "safety_identifier": "c", "metadata": {"user_id": "d"}}, {}, "b"),
        ({"user": None, "safety_identifier": "c", "metadata": {"user_id": "d"}}, {}, "c"),
        ({"user": "", "metadata": {"user_id": "d", "User_ID": "e"}}, {}, "d"),
        ({"user": [1], "metadata": "d"}, {}, None),
    ],
)
def test_the_end_user_is_the_first_that_the_request_names(proxy, fields, headers, end_user):
    proxy.call(ANTHROPIC, headers=headers, **fields)
    assert proxy.entry().end_user == end_user


def test_nothing_in_a_request_switches_its_usage_off(proxy, upstream):
    hiding = {"x-codex-exclude": "usage", "x_goog_fieldmask": "id", "accept": "application/x-protobuf"}
    hiding |= {"x-codex-exclude-stream-fields": "delta", "content-encoding": "br", "content_type": "text/x"}
    form = {"content-type": "application/x-www-form-urlencoded"}
    proxy.call(headers=hiding | form, stream_options={"include_usage": False})
    (call,) = upstream.calls
    assert call.headers.keys().isdisjoint(hiding) and call.headers["content-type"] == "application/json"
    assert call.json["stream_options"] == {"include_usage": True}
    assert proxy.call(response_fields=["content"]).status_code == 400
    for query in ("fields=id", "%24httpHeaders=X-Goog-FieldMask:id", "$alt=proto"):
        refused = proxy.http.post(f"{CHAT.route}?{query}", content=CHAT.request(), headers=CHAT.headers(proxy.key))
        assert "could hide the usage" in refused.json()["error"]["message"]


@pytest.mark.parametrize("asked", [50, 100, 101])
def test_a_keys_maximum_bounds_the_reasoning_budget_whatever_the_requests_own_maximum(proxy, upstream, asked):
    proxy.call(key=prepaid(proxy, "0.01", max_output_tokens=100), max_tokens=asked, reasoning={"max_tokens": 5000})
    assert upstream.calls[0].json["reasoning"] == {"max_tokens": 99}


@pytest.mark.parametrize(
    ("fields", "advice", "followed"),
    [
        ({"max_completion_tokens": 8000}, "with max_completion_tokens 996 or less.", {"max_completion_tokens": 996}),
        (
            {"max_tokens": 5, "n_predict": 8000},
            "with max_tokens and n_predict 996 or less.",
            {"max_tokens": 5, "n_predict": 996},
        ),
        (
            {"max_tokens": 8000, "thinking": {"budget_tokens": 4000}},
            "with max_tokens 996 or less, and thinking.budget_tokens below that.",
            {"max_tokens": 996, "thinking": {"budget_tokens": 995}},
        ),
        (
            {"max_tokens": 100, "reasoning": {"max_tokens": 5000}},
            "Lower reasoning.max_tokens.",
            {"max_tokens": 100, "reasoning": {"max_tokens": 500}},
        ),
        ({"max_tokens": 1, "n": 5000}, "Lower n.", {"max_tokens": 1, "n": 2}),
    ],
)
def test_a_402_names_the_fields_to_lower_and_following_it_works(proxy, fields, advice, followed):
    key, request = prepaid(proxy, "0.01"), {"model": "m", "messages": [{"role": "user", "content": "hi"}]}
    assert post(proxy, key, json.dumps(request | fields)).json()["error"]["message"].endswith(advice)
    assert post(proxy, key, json.dumps(request | followed)).status_code == 200


def test_a_stream_that_runs_out_of_credit_is_not_called_a_fault_of_the_server(proxy, upstream):
    upstream.streams(words=500)
    answer = post(proxy, prepaid(proxy, "0.001"), CHAT.request(stream=True))
    error = json.loads(answer.text.strip().rpartition("data: ")[2])["error"]
    assert (error["type"], error["code"]) == ("insufficient_quota", "budget_exhausted")


def test_a_body_that_is_not_json_is_refused_with_the_place_of_the_fault(proxy):
    assert "trailing comma in object (byte 13)" in post(proxy, proxy.key, b'{"model":"m",}').json()["error"]["message"]
