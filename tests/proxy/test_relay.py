"""Answers that end well: the bytes, the headers and the entry."""

import gzip
import json
import subprocess
import threading
import zlib

import pytest

from tests.support.service import CHAT
from tests.support.sockets import wait_for
from tests.support.upstream import HANG, RESET
from tests.support.wire import DONE, WIRES, encode, sse

ASKING = {"stream_options": {"include_usage": True}}
CACHED = {"prompt_tokens": 10_000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 8_000}}


def chunk(text="", finish_reason=None, **more):
    return sse(CHAT.document("m", [CHAT.choice(text, finish_reason)], **more))


def test_a_stream_arrives_untouched_and_is_charged_its_reported_usage(proxy, upstream, wire):
    events = wire.events(["one", " two"], usage=(1000, 100))
    upstream.sends(events)
    response = proxy.call(wire, **ASKING)
    assert response.content == b"".join(events)
    assert response.headers["x-accel-buffering"] == "no"
    entry = proxy.entry()
    assert entry.request_id == response.headers["x-metering-request-id"]
    assert (entry.protocol, entry.outcome, entry.usage_source) == (wire.protocol, "completed", "provider")
    assert (entry.amount, entry.status, entry.stream, entry.key_id) == ("0.003000000", 200, True, proxy.key_id)
    assert entry.first_token_ms is not None


def test_a_plain_answer_says_what_it_cost(proxy, upstream, any_wire):
    upstream.answers(body := any_wire.plain("one two", usage=(1000, 100)))
    response = proxy.call(any_wire, stream=False)
    amount = "0.003000000" if any_wire.streams else "0.002000000"
    assert (response.content, response.headers["x-metering-amount"], proxy.entry().amount) == (body, amount, amount)


def test_an_unpriced_answer_names_no_amount(proxy):
    assert "x-metering-amount" not in proxy.call(stream=False, model="other").headers
    entry = proxy.entry()
    assert (entry.amount, entry.flags, entry.output_tokens) == (None, ["unpriced"], 100)


def test_each_event_arrives_before_the_next_is_sent(proxy, upstream, wire):
    gates = [threading.Event() for _ in range(3)]
    steps = [step for gate in gates for step in (wire.delta(" word"), gate)]
    upstream.sends([*wire.opening(), *steps, *wire.closing(usage=(1000, 100))])
    caller = proxy.open(wire)
    for count, gate in enumerate(gates, 1):
        caller.read_words(count)
        gate.set()
    caller.read_to_end()
    assert proxy.entry().outcome == "completed"


@pytest.mark.usefixtures("has_curl")
def test_curl_gets_each_event_as_it_is_sent(proxy, upstream):
    upstream.sends([chunk("one"), gate := threading.Event(), *CHAT.closing(usage=(1000, 100))])
    command = ["curl", "-sN", "--noproxy", "*", proxy.url + CHAT.route, "-H", f"Authorization: Bearer {proxy.key}"]
    with subprocess.Popen([*command, "-d", CHAT.request(stream=True)], stdout=subprocess.PIPE) as curl:
        assert b'"one"' in curl.stdout.readline()
        gate.set()
        assert curl.stdout.read().endswith(DONE)


@pytest.mark.parametrize("asked", [None, False, True])
def test_a_usage_chunk_reaches_only_a_caller_that_asked(proxy, upstream, asked):
    options = {} if asked is None else {"stream_options": {"include_usage": asked}}
    apart = CHAT.events(["text"], usage=(1000, 100))
    upstream.sends(apart)
    assert proxy.call(**options).content == b"".join(apart if asked else apart[:2] + apart[3:])
    together = [chunk("text", "stop", usage=CHAT.usage((1000, 100))), DONE]
    upstream.sends(together)
    assert proxy.call(**options).content == b"".join(together)
    assert [call.json["stream_options"] for call in upstream.calls] == [{"include_usage": True}] * 2
    assert [entry.amount for entry in proxy.entries(2)] == ["0.003000000"] * 2


def test_usage_is_found_wherever_the_host_puts_it(proxy, upstream):
    for events in (
        [chunk("text", "stop", usage=CACHED)],
        [chunk("text", "stop"), chunk(usage=CACHED)],
        [chunk("text", "stop"), sse(CHAT.document("m", [], usage=CACHED))],
    ):
        upstream.sends([*events, DONE])
        proxy.call()
    upstream.answers(encode(json.loads(CHAT.plain("text")) | {"usage": CACHED}))
    proxy.call(stream=False)
    assert [entry.amount for entry in proxy.entries(4)] == ["0.006600000"] * 4


def test_running_totals_are_not_added_up(proxy, upstream):
    upstream.sends([*(chunk("x", usage=CHAT.usage((1000, count))) for count in range(1, 101)), chunk("", "stop"), DONE])
    proxy.call()
    assert proxy.entry().amount == "0.003000000"


def test_nonsense_usage_is_counted_instead(proxy, upstream, wire):
    figures = [-1000, "many", 1e30]
    for figure in figures:
        upstream.sends(events := wire.events(["one"], usage=(figure, 100)))
        assert proxy.call(wire, prompt="word " * 500, **ASKING).content == b"".join(events)
    for entry in proxy.entries(len(figures)):
        assert 500 <= entry.uncached_input_tokens <= 520
        assert "doubtful_usage" in entry.flags


@pytest.mark.parametrize("line_end", [b"\r\n", b"\r"])
def test_other_line_endings_pass_and_are_metered(proxy, upstream, line_end):
    stream = b": waiting\n\n" + b"".join(CHAT.events(["one"], usage=(1000, 100))).replace(b"data: {", b"data:{\ndata: ")
    stream = stream.replace(b"\n", line_end)
    upstream.sends([step for piece in stream.split(b"\r")[:-1] for step in (piece + b"\r", 0.002)] + [line_end[1:]])
    assert proxy.call(**ASKING).content == stream
    assert proxy.entry().amount == "0.003000000"


def test_a_huge_event_passes_and_its_usage_is_read(proxy, upstream):
    stream = chunk("x" * 200_000) + chunk("y" * 20_000_000, "stop", usage=CHAT.usage((1000, 100))) + DONE
    upstream.sends([stream[start : start + 4096] for start in range(0, len(stream), 4096)])
    assert proxy.call().content == stream
    assert proxy.entry().amount == "0.003000000"


def test_a_stream_that_ends_after_its_finish_reason_is_complete(proxy, upstream):
    upstream.sends(events := [chunk("text"), chunk("", "stop", usage=CHAT.usage((1000, 100)))])
    assert proxy.call().content == b"".join(events)
    assert proxy.entry().outcome == "completed"


def test_an_upstream_that_lingers_after_its_last_event_is_let_go(proxy, upstream):
    upstream.sends([*(events := CHAT.events(["text"], usage=(1000, 100))), HANG])
    assert proxy.call(**ASKING).content == b"".join(events)
    assert proxy.entry().outcome == "completed"
    wait_for(lambda: upstream.calls[0].closed_at)


def test_an_incomplete_response_is_charged_like_a_complete_one(proxy, upstream):
    responses = WIRES["openai-responses"]
    upstream.sends(
        [*responses.opening(), responses.delta("x"), *responses.closing("x", (1000, 100), "m", "incomplete")]
    )
    proxy.call(responses)
    assert proxy.entry().amount == "0.003000000"


def test_geminis_array_streams_too(proxy, upstream):
    gemini = WIRES["gemini"]
    upstream.sends(pieces := gemini.array(["one", " two"], usage=(1000, 100)), content_type="application/json")
    response = proxy.http.post(f"/v1beta/models/m:streamGenerateContent?key={proxy.key}", content=gemini.request())
    assert (response.content, proxy.entry().amount) == (b"".join(pieces), "0.003000000")
    assert upstream.calls[0].target == "/v1/models/m:streamGenerateContent"


def test_the_answer_decides_whether_it_is_a_stream(proxy, upstream):
    upstream.answers(CHAT.plain("text", usage=(1000, 100)))
    assert proxy.call(stream=True).headers["x-metering-amount"] == "0.003000000"
    upstream.sends(CHAT.events(["text"], usage=(1000, 100)))
    assert proxy.call(stream=False).headers["x-accel-buffering"] == "no"
    assert [entry.amount for entry in proxy.entries(2)] == ["0.003000000"] * 2


def test_compressed_answers_are_decompressed(proxy, upstream):
    upstream.answers(
        gzip.compress(body := CHAT.plain("text " * 99_999, (1000, 100))), headers={"content-encoding": "gzip"}
    )
    response = proxy.call(stream=False, headers={"accept-encoding": "br"})
    assert (response.content, response.headers.get("content-encoding")) == (body, None)
    assert upstream.calls[0].headers["accept-encoding"] == "gzip"
    packer, events = zlib.compressobj(wbits=31), CHAT.events(["one", " two"], usage=(1000, 100))
    packed = [packer.compress(event) + packer.flush(zlib.Z_SYNC_FLUSH) for event in events]
    upstream.sends([*packed, packer.flush()], headers={"content-encoding": "gzip"})
    assert proxy.call(**ASKING).content == b"".join(events)
    assert [entry.amount for entry in proxy.entries(2)] == ["0.003000000"] * 2


def test_a_host_with_no_usage_is_counted_and_an_image_is_not_text(serve, upstream):
    proxy = serve(include_usage=False)
    call = {"index": 0, "function": {"name": "look_up", "arguments": '{"city": "Paris"}'}}
    upstream.sends(
        [sse(CHAT.document("m", [{"index": 0, "delta": {"tool_calls": [call]}}])), chunk("", "tool_calls"), DONE]
    )
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * 500_000}}
    for role in ("user", "tool"):
        proxy.call(messages=[{"role": role, "content": [{"type": "text", "text": "word " * 20}, image]}])
    for entry in proxy.entries(2):
        assert (entry.usage_source, entry.outcome) == ("counted", "completed")
        assert 20 < entry.uncached_input_tokens < 5_000 and entry.output_tokens > 0
    assert "stream_options" not in upstream.calls[0].json


def test_awkward_text_is_counted(proxy, upstream):
    upstream.sends(CHAT.events(["a" * 2_000_000, "<|endoftext|>"]))
    proxy.call(prompt="<|endoftext|> \ud800")
    entry = proxy.entry()
    assert entry.usage_source == "counted" and 100_000 < entry.output_tokens < 1_000_000


def test_connections_to_the_upstream_are_used_again(proxy, upstream):
    for stream in (True, False, True, False):
        proxy.call(stream=stream)
    assert upstream.connections == 1


def test_anthropics_fast_mode_is_priced_as_a_tier(proxy, upstream):
    wire = WIRES["anthropic-messages"]
    proxy.api.made("/prices", model="m", service_tier="fast", input="12", output="60", effective_from="2020-01-01")
    answer = json.loads(wire.plain("text", usage=(1000, 100)))
    answer["usage"] |= {"service_tier": "standard", "speed": "fast"}
    upstream.answers(encode(answer))
    assert proxy.call(wire, stream=False).headers["x-metering-amount"] == "0.018000000"


def test_a_host_may_compress_each_event_apart(proxy, upstream):
    members = [gzip.compress(event) for event in CHAT.events(["one", " two"], usage=(1000, 100))]
    upstream.sends([members[0], 0.02, b"".join(members[1:])], headers={"content-encoding": "gzip"})
    assert proxy.call().content.endswith(DONE)
    assert proxy.entry().amount == "0.003000000"


def test_an_odd_header_does_not_cost_the_answer(proxy, upstream):
    upstream.answers(body := CHAT.plain("text", (1000, 100)), headers={"x-long": "x" * 20_000, "x-odd": "a\x01b"})
    response = proxy.call(stream=False)
    assert (response.content, len(response.headers["x-long"]), response.headers.get("x-odd")) == (body, 20_000, None)


def test_an_offer_to_upgrade_is_declined_and_the_body_is_still_read(proxy, upstream):
    offer = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2-settings": "AAMAAABk"}
    for prompt in ("short", "long " * 200_000):
        assert proxy.call(prompt=prompt, headers=offer).content.endswith(DONE)
        assert upstream.calls[-1].json["messages"][0]["content"] == prompt


def test_white_space_that_keeps_a_plain_answer_alive_is_relayed_as_it_comes(proxy, upstream):
    released, body = threading.Event(), CHAT.plain(" word", (1000, 100))
    upstream.sends([b" ", 0.05, b"\n", released, body], content_type="application/json")
    caller = proxy.open(stream=False)
    assert b"x-metering-request-id" in caller.read_until(b"\r\n1\r\n\n\r\n")
    released.set()
    assert body in caller.read_to_end() and b"x-metering-amount" not in caller.received
    assert proxy.entry().amount == "0.003000000"

    upstream.sends([b" ", 0.05, body[:20], RESET], content_type="application/json")
    assert proxy.call(stream=False).json()["error"]["code"] == "upstream_error"


@pytest.mark.parametrize("window_bits", [zlib.MAX_WBITS, -zlib.MAX_WBITS], ids=["with a header", "raw"])
def test_deflate_passes_in_both_forms(proxy, upstream, window_bits):
    body = CHAT.plain(" word", (1000, 100))
    deflated = zlib.compress(body, wbits=window_bits)
    steps = [deflated[:1], 0.02, deflated[1:]]
    upstream.sends(steps, content_type="application/json", headers={"content-encoding": "deflate"})
    assert proxy.call(stream=False).content == body
    assert proxy.entry().amount == "0.003000000"


def test_an_answer_with_150_headers_passes(proxy, upstream):
    headers = {f"x-note-{number}": "1" for number in range(150)}
    upstream.answers(CHAT.plain(" word", (1000, 100)), headers=headers)
    assert dict(proxy.call(stream=False).headers).items() >= headers.items()


@pytest.mark.parametrize("unasked", [b"HTTP/1.1 408 Request Timeout\r\ncontent-length: 0\r\n\r\n", b"HTTP/1.1 40"])
def test_what_an_upstream_writes_on_an_idle_connection_is_nobodys_answer(proxy, upstream, unasked):
    answered = threading.Event()

    async def script(call):
        await call.answer(CHAT.plain(" word", (1000, 100)))
        await upstream.until_set(answered)
        await call.raw(unasked)

    upstream.script = script
    assert proxy.call(stream=False).status_code == 200
    answered.set()
    wait_for(lambda: upstream.calls[0].finished)
    proxy.entry()
    upstream.streams()
    assert (proxy.call(stream=False).status_code, upstream.connections) == (200, 2)
