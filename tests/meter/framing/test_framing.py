import json
import re
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from metering.meter import EventTooLarge
from tests.meter.replay import JSON, SSE, in_pieces, meter_for, stream, wire_call
from tests.support.wire import DONE, STREAMING_WIRES, WIRES

CHAT, GEMINI = WIRES["openai-chat"], WIRES["gemini"]
each_wire = pytest.mark.parametrize("wire", STREAMING_WIRES.values(), ids=STREAMING_WIRES)

STYLES = {
    "as it is": lambda event: event,
    "no space": lambda event: event.replace(b"data: ", b"data:"),
    "multi-line": lambda event: event.replace(b',"', b',\ndata: "'),
    "comment inside": lambda event: b": note\nid: 7\n" + event,
}
FILLERS = [b"", b"\n", b": keep-alive\n\n", b"data:\n\n"]
CUTS = st.sets(st.integers(0, 2000), max_size=40)


def cut(body, offsets):
    return [body[start:end] for start, end in pairwise([0, *sorted(offsets), len(body) + 2000])]


def started(wire, content_type=SSE, **options):
    meter = meter_for(wire_call(wire), **options)
    assert meter.begin(200, content_type)
    return meter


@settings(max_examples=300)
@given(
    wire=st.sampled_from(list(STREAMING_WIRES.values())),
    style=st.sampled_from(list(STYLES)),
    filler=st.sampled_from(FILLERS),
    line_end=st.sampled_from([b"\n", b"\r\n", b"\r"]),
    usage=st.sampled_from([(1000, 100), None]),
    cuts=CUTS | st.just(range(2000)),
)
def test_any_cutting_gives_the_same_bytes_and_usage(wire, style, filler, line_end, usage, cuts):
    def written(events):
        return b"".join(filler + event for event in events).replace(b"\n", line_end)

    # Raw U+2028 and U+0085 are line ends to text, but not to SSE.
    plain_events = [event.replace(b"_ends_", "\u2028\x85".encode()) for event in wire.events(["one", "_ends_"], usage)]
    events = list(map(STYLES[style], plain_events))
    wanted = [b"" if re.search(rb'"choices":\[\]', event) else event for event in events]
    played = stream(wire, cut(written(events), cuts), withhold_usage=True)
    assert played.sent == written(wanted)
    assert played.reading == stream(wire, plain_events).reading
    assert usage is None or played.tokens == usage


@settings(max_examples=300)
@given(st.lists(st.text('a"\\{}[],\n', min_size=1, max_size=6), max_size=3), CUTS | st.just(range(2000)))
def test_any_cutting_of_an_array_gives_the_same_bytes_and_usage(pieces, cuts):
    body = b"".join(GEMINI.array(pieces, (1000, 100))) + b"\n"
    played = stream(GEMINI, cut(body, cuts), content_type=JSON)
    assert (played.sent, played.tokens, played.meter.done) == (body, (1000, 100), True)


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_an_event_goes_out_as_soon_as_it_is_whole_and_not_before(line_end):
    event = CHAT.delta("one").replace(b"\n", line_end)
    meter = started(CHAT)
    assert meter.feed(event[: -len(line_end)]) == b""
    assert meter.feed(line_end + event[:9]) == event


def test_an_object_of_an_array_goes_out_as_soon_as_it_is_whole():
    first, second, *_ = GEMINI.array(["one", "two"])
    meter = started(GEMINI, JSON)
    assert meter.feed(first + second[:-1]) == first
    assert meter.feed(second[-1:]) == second


@pytest.mark.parametrize("before", [b"", b"\n"])
def test_a_byte_order_mark_does_not_hide_the_first_event(before):
    assert stream(CHAT, [before + b"\xef\xbb\xbf" + CHAT.delta("one")]).meter.produced


@each_wire
def test_a_last_event_needs_no_blank_line(wire):
    body = b"".join(wire.events(["one"], (1000, 100))).rstrip()
    played = stream(wire, [body])
    assert (played.sent, played.tokens, played.reading.flags) == (body, (1000, 100), ())


@each_wire
@pytest.mark.parametrize("missing", [1, 2, 20])
def test_a_broken_stream_loses_its_unfinished_event(wire, missing):
    whole = b"".join([*wire.opening(), wire.delta("one")])
    played = stream(wire, [whole, wire.delta(" two")[:-missing]])
    assert (played.sent, played.meter.finished, played.reading.flags) == (whole, False, ())


@pytest.mark.parametrize("whole_objects", [0, 2])
def test_a_broken_array_is_closed_as_json_with_an_error_last(whole_objects):
    writes = GEMINI.array(["one", "two", "three"])
    played = stream(GEMINI, [*writes[:whole_objects], writes[whole_objects][:30]], content_type=JSON)
    *chunks, last = json.loads(played.sent + played.meter.error_event("upstream_error", "It broke."))
    assert (len(chunks), last["error"]["message"]) == (whole_objects, "It broke.")


@each_wire
def test_a_20_megabyte_event_with_the_usage_in_it_passes_in_small_writes(wire):
    events = wire.events(["one"], (1000, 100))
    padding = b'"padding":"%s","usage' % (b"x" * 20_000_000)
    body = b'"usage'.join(b"".join(events).split(b'"usage')[:-1]) + padding + b"".join(events).rpartition(b'"usage')[2]
    played = stream(wire, in_pieces(body, 4096))
    assert played.sent == body
    assert played.tokens == (1000, 100)


def test_a_20_megabyte_object_of_an_array_passes_in_small_writes():
    body = b"".join(GEMINI.array(["line\n" * 200_000 + "x" * 19_000_000], (1000, 100)))
    played = stream(GEMINI, in_pieces(body, 4096), content_type=JSON)
    assert played.sent == body
    assert played.tokens == (1000, 100)


@pytest.mark.parametrize(
    ("wire", "content_type", "first"), [(CHAT, SSE, CHAT.delta("one")), (GEMINI, JSON, GEMINI.array(["one"])[0])]
)
def test_an_endless_event_meets_the_limit_and_the_events_before_it_are_kept(wire, content_type, first):
    meter = started(wire, content_type, max_event_bytes=1000)
    assert meter.feed(first + b'{"x":"' + b"x" * 2000) == first
    with pytest.raises(EventTooLarge, match="1000 bytes"):
        meter.feed(b"x")
    assert meter.tally()().usage.output_tokens == 1


def test_the_limit_is_on_an_event_and_not_on_a_write():
    meter = started(CHAT, max_event_bytes=1000)
    assert meter.feed(DONE * 100) == DONE * 100
    with pytest.raises(EventTooLarge):
        meter.feed(CHAT.delta("x" * 1000))
