"""What holds for every protocol."""

import pytest

from metering.meter import Reading
from tests.meter.replay import JSON, SSE, meter_for, plain, stream, wire_call
from tests.support.wire import STREAMING_WIRES, WIRES

CHAT = WIRES["openai-chat"]
each_wire = pytest.mark.parametrize("wire", WIRES.values(), ids=WIRES)
each_stream = pytest.mark.parametrize("wire", STREAMING_WIRES.values(), ids=STREAMING_WIRES)
WORDS = ["one", " two", " three"]


def unfinished(wire):
    return [*wire.opening(), *map(wire.delta, WORDS)]


@each_stream
def test_a_stream_reads_as_reported_with_no_counting(wire):
    meter = stream(wire, wire.events(WORDS, (1000, 100), model="served")).meter
    reading = meter.reported()
    assert (reading.usage.uncached_input_tokens, reading.usage.output_tokens) == (1000, 100)
    assert (reading.source, reading.model, reading.response_id) == ("provider", "served", "answer-1")
    assert (meter.produced, meter.finished, meter.failed, meter.pending_chars) == (True, True, False, 0)


@each_wire
def test_a_plain_answer_reads_as_reported(wire):
    played = plain(wire, wire.plain("one two", (1000, 100)))
    assert (played.tokens, played.reading.source) == ((1000, 100 if wire.streams else 0), "provider")


@each_wire
def test_an_answer_with_no_usage_is_counted(wire):
    played = plain(wire, wire.plain("one two three"), "four five")
    # Chat's framing adds 3 tokens for the message, 1 for its role and 3 for the reply.
    is_bare = wire.protocol in ("openai-completions", "openai-embeddings")
    assert played.tokens == (2 if is_bare else 9, 3 if wire.streams else 0)
    assert (played.reading.source, played.reading.flags) == ("counted", ())


@each_stream
def test_a_stream_that_just_stops_is_not_finished_and_keeps_its_output(wire):
    played = stream(wire, unfinished(wire))
    assert (played.meter.finished, played.meter.done, played.meter.reported()) == (False, False, None)
    assert (played.reading.usage.output_tokens, played.reading.source) == (3, "counted")


@each_stream
@pytest.mark.parametrize("error", [None, b"event: error\ndata: try again\n\n", b'{\n "error": {"code": 500}\n}\n'])
def test_the_text_of_an_error_is_not_output(wire, error):
    events = [*unfinished(wire), error or wire.error("a long excuse " * 50)]
    played = stream(wire, events)
    assert (played.sent, played.meter.failed, played.reading.usage.output_tokens) == (b"".join(events), True, 3)


@each_stream
def test_an_error_before_any_output_costs_nothing(wire):
    played = stream(wire, [wire.error()])
    assert (played.meter.failed, played.tokens, played.reading.source) == (True, (0, 0), "none")


@each_wire
def test_an_http_error_costs_nothing_whatever_its_body_says(wire):
    assert plain(wire, wire.plain("one", (1000, 100)), status=500).reading == Reading()


@each_wire
def test_an_error_sent_as_a_plain_200_fails_and_costs_nothing(wire):
    played = plain(wire, b'{"error":{"message":"No."}}')
    assert (played.meter.failed, played.tokens, played.reading.flags) == (True, (0, 0), ())


@each_wire
@pytest.mark.parametrize("body", [b"", b"<html>", b'{"choices":[', b"[" * 100_000], ids=len)
def test_a_plain_200_that_cannot_be_read_is_flagged(wire, body):
    played = plain(wire, body)
    assert (played.meter.failed, played.tokens, played.reading.flags) == (True, (0, 0), ("usage_unknown",))


@each_stream
def test_an_unreadable_event_passes_and_is_flagged_unless_usage_follows(wire):
    events = [*unfinished(wire), b"data: {oops\n\n"]
    played = stream(wire, events)
    assert (played.sent, played.reading.flags) == (b"".join(events), ("doubtful_usage",))
    assert stream(wire, events + wire.closing("", (1000, 100))[:3]).reading.usage.output_tokens == 100


@each_stream
def test_json_that_strict_parsers_refuse_still_gives_its_usage(wire):
    body = b"".join(wire.events(["\ud83d", "\ude00"], (1000, 100), model="m\0\ud800" + "x" * 300))
    played = stream(wire, [body.replace(b"data: {", b'data: {"logprob":-Infinity,"bytes":"\xff",')])
    assert (played.tokens, played.reading.flags) == ((1000, 100), ())
    assert played.reading.model == "m\ufffd" + "x" * 253


def test_a_field_of_the_wrong_type_does_not_lose_the_usage_beside_it():
    body = b'{"id":7,"choices":"none","usage":{"prompt_tokens":1000,"completion_tokens":100}}'
    assert plain(CHAT, body).tokens == (1000, 100)


@each_wire
@pytest.mark.parametrize("figure", [0, None, -1000, "many", 1e30, 2.5, True, float("nan"), 100_000_001])
def test_a_nonsense_input_figure_is_counted_instead_and_flagged(wire, figure):
    prompt = " word" * 500
    answers = [plain(wire, wire.plain("one", (figure, 100)), prompt)]
    if wire.streams:
        answers.append(stream(wire, wire.events(WORDS, (figure, 100)), prompt))
    for played in answers:
        assert played.reading.usage.input_tokens in (500, 507)
        assert played.reading.flags == ("doubtful_usage",)
        assert (played.tokens[1], played.reading.source) == ((100, "mixed") if wire.streams else (0, "counted"))


@each_stream
@pytest.mark.parametrize("figure", [0, None, -5, "many", 1e30])
def test_a_nonsense_output_figure_is_counted_instead_and_flagged(wire, figure):
    played = stream(wire, wire.events(WORDS, (1000, figure)))
    assert (played.tokens, played.reading.source, played.reading.flags) == ((1000, 3), "mixed", ("doubtful_usage",))


@pytest.mark.parametrize(
    ("asked", "status", "content_type", "is_stream"),
    [
        (False, 200, "Text/Event-Stream; charset=utf-8", True),
        (True, 200, JSON, False),
        (True, 200, "", True),
        (False, 200, "", False),
        (True, 429, SSE, False),
    ],
)
def test_the_response_decides_whether_it_is_a_stream(asked, status, content_type, is_stream):
    assert meter_for(wire_call(CHAT, stream=asked)).begin(status, content_type) is is_stream


@each_stream
def test_a_stream_labelled_as_json_is_still_metered(wire):
    assert plain(wire, b"".join(wire.events(WORDS, (1000, 100)))).tokens == (1000, 100)


def test_a_client_that_leaves_before_the_headers_has_a_counted_prompt():
    reading = meter_for(wire_call(CHAT, "Hello")).tally()()
    assert (reading.usage.input_tokens, reading.usage.output_tokens, reading.source) == (8, 0, "counted")


@each_stream
def test_a_tally_reads_as_of_its_handover_and_drops_the_text(wire):
    meter = meter_for(wire_call(wire))
    meter.begin(200, SSE)
    meter.feed(b"".join(unfinished(wire)))
    assert meter.pending_chars == len("one two three")
    job = meter.tally()
    assert meter.pending_chars == 0
    meter.feed(wire.delta(" four"))
    assert job().usage.output_tokens == 3
    assert meter.tally()().usage.output_tokens == 4


@pytest.mark.parametrize("piece", [" word", " The quick brown fox jumps over the dog.", "今日は晴れです。", " a"])
def test_the_ceiling_is_above_the_count_and_near_it(piece):
    meter = meter_for(wire_call(CHAT))
    meter.begin(200, SSE)
    meter.feed(CHAT.delta(piece) * 100)
    ceiling = meter.output_ceiling()
    counted = meter.tally()().usage.output_tokens
    assert counted <= ceiling <= 1.5 * counted
    assert meter.output_ceiling() == counted


def test_only_a_short_tally_is_small():
    assert stream(CHAT, unfinished(CHAT)).meter.is_small
    assert not meter_for(wire_call(CHAT, "word " * 100_000)).is_small
