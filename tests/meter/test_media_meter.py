from decimal import Decimal

import pytest
from msgspec.structs import asdict, replace

from metering.meter import read_call, route_for
from metering.meter.counting.audio_length import AudioLength, measure
from metering.meter.media_meter import MediaMeter
from metering.meter.protocols.transcription import with_length
from tests.meter.replay import COUNTER, JSON, SSE, in_pieces
from tests.support.exchanges import TOKENS, bytes_of
from tests.support.media import IMAGE_USAGE, MP3_FRAME, SPOKEN, event, image_events, images, plain, wav
from tests.support.recordings import load_routes, needs_recordings

IMAGES, TRANSCRIPTIONS, SPEECH = "/v1/images/generations", "/v1/audio/transcriptions", "/v1/audio/speech"
TEXT = "text/plain"


def reading_of(path, body, content_type=JSON, header_s=0, **request):
    """Streams are fed a byte at a time."""
    call = read_call(route_for(path), plain(**{"model": "m"} | request))
    if header_s:
        call = replace(call, media=with_length(call.media, AudioLength(1000, Decimal(header_s))))
    meter = MediaMeter(call, COUNTER, withhold_usage=False, max_event_bytes=2**20)
    pieces = in_pieces(body, 1) if meter.begin(200, content_type) else [body]
    assert b"".join(map(meter.feed, pieces)) + meter.end() == body
    assert meter.finished
    return meter.tally()()


def summary(reading):
    usage = reading.usage
    units = {name: str(used) for name, used in usage.units.items()}
    return usage.input_tokens, usage.output_tokens, units, reading.flags


@needs_recordings
def test_each_recorded_stream_reads_the_same_a_byte_at_a_time():
    cases = [case for case in load_routes("media") if "sse" in case.tags]
    assert cases
    for case in cases:
        (exchange,) = case.exchanges
        usage = reading_of(exchange["path"], bytes_of(exchange, "body"), SSE, stream=True).usage
        assert {name: asdict(usage)[name] for name in (*TOKENS, "units")} == case.expect


def test_each_image_of_a_stream_adds_its_own_usage():
    reading = reading_of(IMAGES, b"".join(image_events() * 2), SSE, n=2, stream=True)
    assert summary(reading) == (2000, 8320, {"images": "2"}, ())


def test_only_the_images_that_come_back_are_charged():
    body = plain(data=[{"url": "https://example.com/a.png"}, {"error": {"code": "filtered"}}])
    assert summary(reading_of(IMAGES, body, n=3)) == (0, 0, {"images": "1"}, ())


def test_images_in_an_unknown_shape_are_taken_to_be_those_asked_for():
    assert summary(reading_of(IMAGES, plain(images=["a", "b"]), n=2)) == (0, 0, {"images": "2"}, ("hidden_usage",))


def test_tokens_that_are_missing_or_absurd_are_estimated():
    request = {"model": "gpt-image-1", "prompt": "cat", "quality": "low"}
    assert summary(reading_of(IMAGES, images(), **request)) == (1, 272, {"images": "1"}, ("hidden_usage",))
    negative = reading_of(IMAGES, images(usage=IMAGE_USAGE | {"output_tokens": -5}), **request)
    assert summary(negative) == (1, 272, {"images": "1"}, ("doubtful_usage", "hidden_usage"))


@pytest.mark.parametrize("seconds", [-4, 1e12, "4"])
def test_absurd_seconds_give_way_to_the_files_length(seconds):
    reading = reading_of(TRANSCRIPTIONS, plain(text="a", usage={"seconds": seconds}), header_s=7)
    assert summary(reading) == (0, 0, {"audio_seconds": "7"}, ("doubtful_usage", "hidden_usage"))


@pytest.mark.parametrize("path", [IMAGES, TRANSCRIPTIONS, SPEECH])
def test_a_count_with_no_rule_is_flagged(path):
    reading = reading_of(path, images(usage={"megapixels": 2}), input="a", header_s=1)
    assert reading.unread == ("megapixels",) and "unread_usage" in reading.flags


def test_a_stated_cost_is_kept_without_any_count():
    reading = reading_of(TRANSCRIPTIONS, plain(text="a", usage={"cost": 0.25}))
    assert (reading.reported_cost, reading.flags) == (Decimal("0.25"), ())


@pytest.mark.parametrize("words", ['{"usage": {"seconds": 0}}', "error: none", "data: [DONE]"])
def test_the_words_of_a_transcript_are_never_taken_for_its_usage(words):
    reading = reading_of(TRANSCRIPTIONS, words.encode(), TEXT, header_s=7, response_format="text", stream=True)
    assert summary(reading) == (0, 0, {"audio_seconds": "7"}, ("hidden_usage",))


def test_a_transcript_that_is_far_longer_than_the_files_header_overrules_it():
    srt = b"1\n01:00:00,000 --> 01:00:02,500\nBye.\n"
    assert reading_of(TRANSCRIPTIONS, srt, TEXT, 1, response_format="srt").usage.units == {"audio_seconds": 3602.5}
    assert reading_of(TRANSCRIPTIONS, plain(text="word " * 500), JSON, 1).usage.units == {"audio_seconds": 100}


def test_a_model_that_is_billed_by_tokens_has_them_estimated_from_the_length_and_the_text():
    reading = reading_of(TRANSCRIPTIONS, SPOKEN.encode(), TEXT, 6, model="gpt-4o-transcribe", response_format="text")
    assert summary(reading) == (60, 10, {}, ("hidden_usage",))
    assert reading.usage.details == {"input_audio_tokens": 60}


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        (
            event("transcription.text.delta", text="a")
            + event("transcription.done", text="a", usage={"prompt_audio_seconds": 3}),
            (0, 0, {"audio_seconds": "3"}, ()),
        ),
        (
            b'data: {"choices":[{"delta":{"content":"a"}}]}\n\n'
            b'data: {"choices":[],"usage":{"prompt_tokens":9,"completion_tokens":1}}\n\ndata: [DONE]\n\n',
            (9, 1, {}, ()),
        ),
        (b'data: {"text":"a"}\n\n', (0, 0, {"audio_seconds": "7"}, ("hidden_usage",))),
    ],
    ids=["mistral", "vllm", "untyped"],
)
def test_other_hosts_streams_are_read(events, expected):
    assert summary(reading_of(TRANSCRIPTIONS, events, SSE, header_s=7, stream=True)) == expected


@pytest.mark.parametrize(
    ("audio", "most_s", "stated_s"),
    [
        (wav(2.5), 3, "2.5"),
        (wav(2)[:40] + b"\xff" * 4 + bytes(32_000), 3, "2.003"),
        (wav(0) + bytes(32_000), 3, "2.003"),
        (MP3_FRAME * 100, 84, "2.612"),
        (b"\x1a\x45\xdf\xa3" + bytes(7_496), 16, "0"),
        (wav(0)[:12] + b"junk\0\0\0\0" * 30_000, 481, "0"),
        (b"", 1, "0"),
    ],
    ids=["wav", "wav with no length", "wav with a length of zero", "mp3", "webm", "endless header", "empty"],
)
def test_a_files_length_is_bounded_by_its_size_and_read_from_its_header(audio, most_s, stated_s):
    assert measure(lambda start, size: audio[start : start + size], len(audio)) == AudioLength(
        most_s, Decimal(stated_s)
    )
