import contextlib
import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from metering.meter import MAX_FIELDS, MAX_JSON_DEPTH, PROTOCOLS, BadCall
from metering.meter.request import json_size
from tests.meter.replay import call_to, wire_call
from tests.support.wire import WIRES

CHAT, GEMINI = "/v1/chat/completions", "/v1beta/models/m:generateContent"


def refusal(body, path=CHAT):
    with pytest.raises(BadCall) as caught:
        call_to(path, body)
    assert "SECRET" not in caught.value.message
    return caught.value.code


@pytest.mark.parametrize("wire", WIRES.values(), ids=WIRES)
def test_each_protocol_gives_its_model_stream_and_limit(wire):
    call = wire_call(wire, "SECRET", model="model-1.5", max_tokens=70, user="ada")
    assert call.route.protocol is PROTOCOLS[wire.protocol]
    assert (call.model, call.stream, call.end_user, call.answers) == ("model-1.5", wire.streams, "ada", 1)
    assert call.max_output_tokens == (70 if wire.streams else 0)
    assert call.route.protocol.key_header == wire.key_header
    assert "SECRET" not in repr(call)


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"", "invalid_json"),
        (b'["SECRET"]', "invalid_json"),
        (b'{"model":"m","x":SECRET}', "invalid_json"),
        (b'{"model":"m"} {}', "invalid_json"),
        (b'{"\xff":1,"model":"m"}', "invalid_json"),
        (b'{"model":"m","n":1NaN}', "invalid_json"),
        (b"{}", "missing_model"),
        (b'{"model":["SECRET"]}', "missing_model"),
        (b'{"model":"SECRET\\u0000"}', "invalid_model"),
        (b'{"model":"SECRET\\ud800"}', "invalid_model"),
        (b'{"model":"%s"}' % (b"m" * 257), "invalid_model"),
        (b'{"model":"cheap","model":"dear"}', "ambiguous_field"),
        (b'{"model":"cheap","\\u006dodel":"dear"}', "ambiguous_field"),
        (b'{"model":"cheap","Model":"dear"}', "ambiguous_field"),
        (b'{"model":"m","STREAM":true}', "ambiguous_field"),
        ('{"model":"m","ſtream":true}'.encode(), "ambiguous_field"),
        (b'{"model":"m","messages":[],"messages":[]}', "ambiguous_field"),
        (b'{"model":"m","stream":true,"stream_options":{"include_usage":true,"Include_Usage":0}}', "ambiguous_field"),
        (b'{"model":"m","stream":true,"stream_options":[]}', "invalid_field"),
        (b'{"model":"m","n":"8"}', "invalid_field"),
        (b'{"model":"m","stream":1}', "invalid_field"),
        (b'{"model":"m","stream":"true"}', "invalid_field"),
        (b'{%s"model":"m"}' % (b'"x":0,' * MAX_FIELDS), "too_many_fields"),
    ],
    ids=lambda value: repr(value)[:50],
)
def test_a_body_that_could_be_misread_is_refused_without_being_quoted(body, code):
    assert refusal(body) == code


def test_gemini_may_not_give_its_limits_in_both_spellings():
    assert refusal({"generationConfig": {}, "generation_config": {}}, GEMINI) == "ambiguous_field"
    assert refusal({"generationConfig": {"maxOutputTokens": 1, "max_output_tokens": 9}}, GEMINI) == "ambiguous_field"
    assert refusal({"generationConfig": [{"candidateCount": 8}]}, GEMINI) == "invalid_field"


def test_background_must_be_a_boolean():
    assert refusal({"model": "m", "background": "true"}, "/v1/responses") == "invalid_field"
    assert call_to("/v1/responses", {"model": "m", "background": False}).model == "m"


@pytest.mark.parametrize("value", [False, None, 0])
def test_a_stream_field_that_no_host_reads_as_true_asks_for_a_plain_answer(value):
    assert call_to(CHAT, {"model": "m", "stream": value}).stream is False


def test_embeddings_may_not_be_asked_for_in_a_form_that_has_no_usage():
    for binary in ("bytes", "bytes_only"):
        assert refusal({"model": "m", "encoding_format": binary}, "/v1/embeddings") == "invalid_field"
    assert call_to("/v1/embeddings", {"model": "m", "encoding_format": "base64"}).max_output_tokens == 0


def test_nesting_is_refused_just_past_its_limit():
    def nested(depth):
        return b'{"model":"m","x":%s%s}' % (b"[" * (depth - 1), b"]" * (depth - 1))

    assert call_to(CHAT, nested(MAX_JSON_DEPTH)).model == "m"
    assert refusal(nested(MAX_JSON_DEPTH + 1)) == refusal(nested(1_000_000)) == "json_too_deep"


def test_brackets_in_text_are_not_nesting():
    assert call_to(CHAT, {"model": "m", "messages": [{"content": '\\"' + "[{" * 1000}]}).model == "m"


def test_what_real_hosts_accept_is_accepted_and_names_are_cleaned():
    body = b'{"x":[NaN,-Infinity,"\\ud83d"],"model":"NaN-1","user":"Infinity\\u0000\\udc00%s"}' % (b"u" * 1000)
    call = call_to(CHAT, body)
    assert (call.model, call.end_user) == ("NaN-1", "Infinity\ufffd" + "u" * 246)


@pytest.mark.parametrize(
    ("path", "fields", "limits"),
    [
        (CHAT, {"max_tokens": 5, "max_completion_tokens": 9, "n": 3}, (9, 3)),
        (CHAT, {"max_tokens": -1, "n": None}, (None, 1)),
        (CHAT, {"max_tokens": "5"}, (5, 1)),
        (CHAT, {"max_tokens": " 8e3 ", "max_completion_tokens": None, "n": 2.5}, (8000, 3)),
        (CHAT, {"max_tokens": 5, "max_completion_tokens": -1}, (None, 1)),
        (CHAT, {"max_tokens": 5, "n_predict": 70, "best_of": 4}, (70, 4)),
        (CHAT, {"max_tokens": 5, "maxTokens": None}, (None, 1)),
        (CHAT, {"max_new_tokens": 5}, (None, 1)),
        (CHAT, {"max_tokens": True}, (None, 1)),
        ("/v1/completions", {"prompt": [1, "a", {}]}, (None, 3)),
        (GEMINI, {"generationConfig": {"maxOutputTokens": "8"}}, (8, 1)),
        (CHAT, {"max_tokens": float("inf"), "n": float("nan")}, (100_000_000, 1)),
        ("/v1/completions", {"prompt": ["a", "b"], "n": 2, "best_of": 3}, (None, 6)),
        ("/v1/completions", {"prompt": [1, 2, 3]}, (None, 1)),
        ("/v1/completions", {"prompt": [[1, 2], [3]]}, (None, 2)),
        (GEMINI, {"generation_config": {"max_output_tokens": 8, "candidate_count": 2}}, (8, 2)),
    ],
)
def test_the_most_output_that_a_call_allows(path, fields, limits):
    call = call_to(path, {"model": "m", **fields})
    assert (call.max_output_tokens, call.answers) == limits


@pytest.mark.parametrize(
    ("given_options", "sent_options"),
    [
        (b"", b',"stream_options":{"include_usage":true}'),
        (b',"stream_options": null', b',"stream_options": {"include_usage":true}'),
        (b',"stream_options":{ }', b',"stream_options":{ "include_usage":true}'),
        (b',"stream_options":{"a":1.0}', b',"stream_options":{"a":1.0,"include_usage":true}'),
        (b',"stream_options":{"include_usage" : false }', b',"stream_options":{"include_usage" : true }'),
    ],
)
def test_asking_for_usage_changes_no_other_byte(given_options, sent_options):
    body = b' { "model":"m", "x":["\\ud800 \\"stream_options\\":{}", NaN, 1.10], "stream" :true%s}\n'
    assert call_to(CHAT, body % given_options).asking_for_usage() == body % sent_options


def test_usage_is_asked_for_only_where_it_is_needed():
    assert wire_call(WIRES["openai-chat"], stream_options={"include_usage": True}).asking_for_usage() is None
    assert wire_call(WIRES["openai-chat"], stream=False).asking_for_usage() is None
    asked = [name for name, wire in WIRES.items() if wire_call(wire).asking_for_usage()]
    assert asked == ["openai-chat", "openai-completions"]


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text('a"\\{}[]:,é'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('a"\\}:'), inner, max_size=3),
    max_leaves=8,
)
OBJECTS = st.dictionaries(st.text('a"\\}:,') | st.just("include_usage"), VALUES, max_size=3)


@settings(max_examples=60)
@given(OBJECTS, OBJECTS, st.sampled_from([None, 1]))
def test_any_body_means_the_same_after_asking_for_usage(others, options, indent):
    request = {**others, "stream_options": options, "model": "m", "stream": True}
    body = json.dumps(request, indent=indent).encode()
    sent = call_to(CHAT, body).asking_for_usage() or body
    assert json.loads(sent) == request | {"stream_options": options | {"include_usage": True}}


@pytest.mark.parametrize("wire", WIRES.values(), ids=WIRES)
def test_no_field_is_decoded_whatever_its_size(wire):
    many = b"[%s{}]" % (b"{}," * 100_000)
    for name in PROTOCOLS[wire.protocol].fields:
        *outer, innermost = name.split(".")
        body = b'{"%s":%s}' % (innermost.encode(), many)
        for parent in reversed(outer):
            body = b'{"%s":%s}' % (parent.encode(), body)
        body = body[:-1] + b',"model":"m"' * (name != "model") + b',"stream":true' * (name != "stream") + b"}"
        tracemalloc.start()
        with contextlib.suppress(BadCall):
            call_to(wire.path(), body)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        # Decoded, it would take 24 times its size. A list of prompts is split, up to a million of them.
        assert peak_bytes < len(body) * (24 if name == "prompt" else 4), name


@pytest.mark.parametrize("character", ["u", "é", "😀", '"', "\\"])
@pytest.mark.parametrize("escaped", [False, True])
def test_a_long_name_is_cut_between_characters(character, escaped):
    body = json.dumps({"model": "m", "user": "x" + character * 10_000}, ensure_ascii=escaped).encode()
    assert call_to(CHAT, body).end_user == "x" + character * 255


def depth_and_members(value):
    if not isinstance(value, dict | list):
        return 0, 0
    inner = [depth_and_members(item) for item in (value.values() if isinstance(value, dict) else value)]
    own = len(value) * isinstance(value, dict)
    return 1 + max((depth for depth, _ in inner), default=0), own + sum(members for _, members in inner)


@settings(max_examples=100)
@given(VALUES, st.integers(1, 9))
def test_a_documents_structure_is_found_wherever_its_slices_end(value, slice_bytes):
    for _ in range(20):
        value = [value, '\\"[{']
    document, (depth, members) = json.dumps(value).encode(), depth_and_members(value)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_size, "_SLICE_BYTES", slice_bytes)
        assert json_size.size_of(document).members == members
        assert json_size.nests_deeper(document, depth - 1) and not json_size.nests_deeper(document, depth)
