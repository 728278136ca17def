import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from metering.meter import count_prompt, load_counter
from tests.meter.replay import COUNTER, SSE, call_to, meter_for, stream, wire_call
from tests.support.wire import STREAMING_WIRES, WIRES

CHAT = WIRES["openai-chat"]
DATA = "iVBORw0KGgo" * 200_000
URL = "data:image/png;base64," + DATA
WORDS = " word" * 20


def tokens(protocol, model="m", **fields):
    return count_prompt(call_to(WIRES[protocol].path(), {"model": model, **fields}), COUNTER)


def with_image(protocol, in_tool_result):
    if protocol == "openai-chat":
        content = [{"type": "text", "text": WORDS}, {"type": "image_url", "image_url": {"url": URL}}]
        return {"messages": [{"role": "tool" if in_tool_result else "user", "content": content}]}
    if protocol == "openai-responses":
        content = [{"type": "input_text", "text": WORDS}, {"type": "input_image", "image_url": URL}]
        result = {"type": "function_call_output", "output": content}
        return {"input": [result if in_tool_result else {"role": "user", "content": content}]}
    if protocol == "anthropic-messages":
        content = [{"type": "text", "text": WORDS}, {"type": "image", "source": {"type": "base64", "data": DATA}}]
        result = [{"type": "tool_result", "content": content}]
        return {"messages": [{"role": "user", "content": result if in_tool_result else content}]}
    parts = [{"text": WORDS}, {"inline_data": {"mime_type": "image/png", "data": DATA}}]
    return {"contents": [{"parts": [{"functionResponse": {"parts": parts}}] if in_tool_result else parts}]}


@pytest.mark.parametrize("protocol", ["openai-chat", "openai-responses", "anthropic-messages", "gemini"])
@pytest.mark.parametrize("in_tool_result", [False, True])
def test_an_image_gets_an_allowance_and_is_not_counted_as_text(protocol, in_tool_result):
    assert 20 + 765 < tokens(protocol, **with_image(protocol, in_tool_result)) < 20 + 765 + 20


@pytest.mark.parametrize(
    ("part", "allowance"),
    [
        ({"type": "image_url", "image_url": {"url": URL, "detail": "low"}}, 85),
        ({"type": "input_audio", "input_audio": {"data": DATA}}, 1100),
        ({"type": "file", "file": {"file_data": DATA}}, 10_000),
        ({"type": "file", "file": {"file_id": "file-1"}}, 500),
    ],
    ids=["small image", "audio", "inline file", "stored file"],
)
def test_other_attachments_get_a_bounded_allowance(part, allowance):
    assert tokens("openai-chat", messages=[{"role": "user", "content": [part]}]) == 7 + allowance


@pytest.mark.parametrize(
    "text", [{"role": "tool", "content": URL}, {"role": "user", "content": f"See {URL} please"}], ids=len
)
def test_base64_that_is_sent_as_text_is_text(text):
    assert tokens("openai-chat", messages=[text]) > 100_000


def test_the_same_tools_count_the_same_in_every_protocol():
    schema = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    tool = {"name": "weather", "description": "Gives the weather."}
    function = tool | {"parameters": schema}
    counts = {
        tokens("openai-chat", tools=[{"type": "function", "function": function}]),
        tokens("openai-chat", functions=[function]),
        tokens("openai-responses", tools=[{"type": "function", **function}]),
        tokens("anthropic-messages", tools=[tool | {"input_schema": schema}]),
        tokens("gemini", tools=[{"function_declarations": [function]}]),
    }
    assert len(counts) == 1
    assert 30 < counts.pop() < 50


def test_a_family_that_is_shown_json_and_instructions_counts_more_for_its_tools():
    functions = [{"name": "weather"}]
    assert (
        tokens("openai-chat", "Qwen/Qwen3-8B", functions=functions) > tokens("openai-chat", functions=functions) + 100
    )


def test_a_schema_that_refers_to_itself_is_counted():
    node = {"properties": {"left": {"$ref": "#/$defs/Node"}, "right": {"$ref": "#/$defs/Node"}}}
    assert 30 < tokens("openai-chat", functions=[{"name": "f", "parameters": node | {"$defs": {"Node": node}}}]) < 80


def test_a_name_adds_itself_and_one_token():
    assert tokens("openai-chat", messages=[{"role": "user", "name": "ada", "content": "Hello"}]) == 8 + 2


@pytest.mark.parametrize(("inputs", "count"), [(["one two", "three"], 3), ([5, 6, 7], 3), ([[5, 6], [7, 8]], 4)])
def test_texts_and_token_ids_are_counted_without_framing(inputs, count):
    assert tokens("openai-embeddings", input=inputs) == tokens("openai-completions", prompt=inputs) == count


def test_the_model_chooses_the_vocabulary_unless_one_is_set():
    text = "お誕生日おめでとう"
    assert [COUNTER.count(text, model) for model in ("gpt-4o", "gpt-4.1", "gpt-4", "gpt-3.5-turbo")] == [8, 8, 9, 9]
    assert load_counter("cl100k_base").count(text, "gpt-4o") == 9


@pytest.mark.parametrize("wire", STREAMING_WIRES.values(), ids=STREAMING_WIRES)
def test_endless_words_special_tokens_and_broken_text_are_counted(wire):
    text = "a" * 2_000_000 + "<|endoftext|>\ud800"
    played = stream(wire, wire.events([text]), text)
    # Eight letters make a token.
    assert all(250_000 < count < 250_030 for count in played.tokens)
    assert played.reading.flags == ()


def test_long_text_counts_the_same_in_slices():
    assert COUNTER.count("It was  the best of times,\n it was the worst. " * 10_000, "m") == 13 * 10_000 + 1


PROSE = "Héllo, wörld!  It's 12345.678 o'clock 😀\n\n    def f(x):\n\treturn {'a': [1, 2]}  # 今日は晴れです。\n" * 6


@settings(max_examples=60)
@given(st.sets(st.integers(1, len(PROSE) - 1), max_size=60))
def test_counting_in_pieces_gives_the_total_of_counting_at_once(cuts):
    meter = meter_for(wire_call(CHAT))
    meter.begin(200, SSE)
    for start, end in zip([0, *sorted(cuts)], [*sorted(cuts), None], strict=True):
        meter.feed(CHAT.delta(PROSE[start:end]))
        reading = meter.tally()()
    assert reading.usage.output_tokens == COUNTER.count(PROSE, "m")


@pytest.mark.parametrize(
    ("protocol", "fields"),
    [
        ("openai-chat", {"model": "o3-mini"}),
        ("openai-chat", {"reasoning_effort": "high"}),
        ("openai-responses", {"previous_response_id": "resp_1"}),
        ("openai-responses", {"tools": [{"type": "web_search"}]}),
        ("anthropic-messages", {"thinking": {"type": "enabled"}}),
        ("gemini", {"cachedContent": "cachedContents/1"}),
        ("gemini", {"tools": [{"googleSearch": {}}]}),
    ],
)
def test_a_count_is_flagged_where_the_request_may_use_more_than_is_seen(protocol, fields):
    assert meter_for(wire_call(WIRES[protocol], **fields)).tally()().flags == ("hidden_usage",)
