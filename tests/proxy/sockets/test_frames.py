"""Frames pass untouched, and each turn among them is charged once."""

import contextlib
import json
import threading

import pytest

from metering.server.connections import MAX_FRAGMENTS
from tests.support.sockets import wait_for
from tests.support.websockets import LIVE, PROVIDER_KEY, REALTIME, RESPONSES

TRANSCRIBED = "conversation.item.input_audio_transcription.completed"


def test_each_turn_is_a_request_of_its_own(user, dialect):
    socket = user.dial(dialect, headers={"x-metering-tags": "team=voice", "x-metering-user": "ada"})
    for _ in range(2):
        socket.ask()
        socket.read_turn()
    entries = user.entries(2)
    assert len({entry.request_id for entry in entries}) == 2
    for entry in entries:
        assert (entry.protocol, entry.outcome, entry.usage_source) == (dialect.name, "completed", "provider")
        assert (entry.amount, entry.tags, entry.end_user, entry.flags) == ("0.003000000", {"team": "voice"}, "ada", [])


def test_frames_keep_their_bytes_and_their_type(user, provider):
    frames = ['{ "type" : "x.y",\n"é":1.0e1 }', b'{"type":"x.y"}', b"{\x00\xff bare audio"]

    def echo(peer):
        while True:
            peer.send(peer.receive_raw())

    provider.script = echo
    socket = user.dial()
    socket.send(*frames)
    assert [socket.receive_raw() for _ in frames] == frames


def test_googles_binary_frames_are_metered(user, provider):
    def script(peer):
        peer.await_ask()
        peer.send(json.dumps(LIVE.done("")).encode())

    provider.script = script
    socket = user.dial(LIVE, sets_up=False)
    socket.send(*(json.dumps(frame).encode() for frame in (*LIVE.setup(), LIVE.ask())))
    socket.read_turn()
    assert (type(socket.received[-1]), type(provider.peers[0].received[0])) == (bytes, bytes)
    assert user.entry().amount == "0.003000000"


def test_a_turn_that_voice_detection_begins_is_charged_by_class_with_its_transcription(user, provider):
    usage = {
        "input_tokens": 1000,
        "output_tokens": 100,
        "input_token_details": {"cached_tokens": 200, "audio_tokens": 300, "image_tokens": 100},
        "output_token_details": {"audio_tokens": 80},
    }

    def script(peer):
        peer.read_until(lambda frame: "audio" in frame)
        peer.send({"type": "input_audio_buffer.committed", "item_id": "item_1"})
        response = peer.begin()
        peer.send({"type": TRANSCRIBED, "item_id": "item_1", "usage": {"type": "duration", "seconds": 30}})
        peer.finish(response, usage)

    provider.script = script
    socket = user.dial(model="gpt-realtime")
    socket.send(REALTIME.transcribing("whisper-1"), REALTIME.heard(0.1))
    socket.read_turn()
    transcription, response = user.entries(2)
    assert (transcription.model, transcription.amount) == ("whisper-1", "0.003000000")
    # In millionths: 400 * 4 + 200 * 0.4 + 300 * 32 + 100 * 5 for the input, and 20 * 16 + 80 * 64 for the output.
    assert (response.model, response.amount) == ("gpt-realtime", "0.017220000")


@pytest.mark.parametrize("dialect", [REALTIME, RESPONSES], ids=["realtime", "responses"])
def test_responses_may_overlap(user, provider, dialect):
    lanes = [{"stream_id": name} if dialect is RESPONSES else {} for name in "ab"]

    def script(peer):
        peer.await_ask(), peer.await_ask()
        peer.send(dialect.begun("one") | lanes[0], dialect.begun("two") | lanes[1])
        peer.send(dialect.done("two", (20, 2)) | lanes[1], dialect.done("one", (10, 1)) | lanes[0])

    provider.script = script
    socket = user.dial(dialect)
    socket.send(*(dialect.ask() | lane for lane in lanes))
    socket.read_turn(), socket.read_turn()
    assert {(entry.upstream_response_id, entry.output_tokens) for entry in user.entries(2)} == {("one", 1), ("two", 2)}


def test_a_count_with_no_rule_is_flagged(user, provider, dialect):
    counts = (
        {"promptTokenCount": 9, "responseTokenCount": 1} if dialect is LIVE else {"input_tokens": 9, "output_tokens": 1}
    )
    provider.script = lambda peer: (peer.await_ask(), peer.finish(peer.begin(), counts | {"scent_tokens": 4}))
    user.dial(dialect).ask()
    assert (user.entry().flags, user.entry().unread) == (["unread_usage"], ["scent_tokens"])


def test_close_codes_are_passed_on_in_both_directions(user, provider):
    user.dial().close(4001, "bye")
    assert wait_for(lambda: provider.peers and provider.peers[0].closed) == (4001, "bye")

    def script(peer):
        peer.send({"type": "error", "error": {"message": f"Bad key {PROVIDER_KEY}"}})
        peer.close(4002, f"Bad key {PROVIDER_KEY}")

    provider.script = script
    socket = user.dial()
    assert socket.receive()["error"]["message"] == "Bad key [redacted]"
    assert socket.read_to_close() == (4002, "Bad key [redacted]")


def test_a_malformed_frame_from_the_caller_ends_its_socket_after_what_came_before(user, provider, dialect):
    socket = user.dial(dialect)
    socket.ask()
    socket.read_turn()
    socket.send('{"type":')
    assert (socket.read_error(), socket.closed[0]) == ("invalid_json", 1007)
    assert dialect is LIVE or json.loads(socket.received[-1])["error"]["code"] == "invalid_json"
    assert user.entry().amount == "0.003000000"
    assert '{"type":' not in provider.peers[0].received


@pytest.mark.parametrize(
    ("frame", "code"), [("not JSON", "upstream_error"), ("x" * (2**21 + 1), "event_too_large")], ids=["text", "large"]
)
def test_a_bad_frame_from_the_upstream_ends_the_socket_and_the_output_is_charged(user, provider, frame, code):
    provider.script = lambda peer: (peer.await_ask(), peer.begin(words=5), peer.send(frame))
    socket = user.dial()
    socket.ask()
    assert (socket.read_error(), socket.closed[0]) == (code, 1011)
    assert (user.entry().outcome, user.entry().output_tokens) == ("upstream_error", 5)


def test_a_callers_message_has_a_limit_and_a_large_one_passes(user, provider):
    socket = user.dial()
    socket.send(large := json.dumps(REALTIME.heard(15)))
    wait_for(lambda: provider.peers and provider.peers[0].received == [large])
    socket.send_unless_closed(REALTIME.heard(50))
    assert socket.read_to_close()[0] in (1009, 1006)  # The rest of the message may reset the connection.
    assert wait_for(lambda: provider.peers[0].closed)[0] == 1009


def test_a_message_may_come_in_fragments_but_not_without_end(user, provider):
    socket = user.dial()
    socket.connection.send(['{"type":', '"response.create"}'])
    socket.read_turn()
    with contextlib.suppress(OSError):
        # A first fragment and further ones, each empty and with a mask of zeros.
        socket.connection.socket.sendall(b"\x01\x80\0\0\0\0" + b"\x00\x80\0\0\0\0" * MAX_FRAGMENTS)
    assert socket.read_to_close()[0] == 1006


def test_open_responses_have_a_limit(user, provider):
    provider.script = lambda peer: None
    socket = user.dial()
    socket.send(*[REALTIME.ask()] * 65)
    assert socket.read_error() == "too_many_open_responses"
    wait_for(lambda: provider.peers and provider.peers[0].closed)
    assert len(provider.peers[0].received) == 64


@pytest.mark.parametrize("sender", ["caller", "upstream"])
def test_a_peer_that_reads_nothing_holds_the_other_back(user, provider, sender):
    frame, count, sent, is_released = bytes(2**16), 1_000, [], threading.Event()

    def flood(end):
        for _ in range(count):
            end.send(frame)
            sent.append(1)

    def read_all(end):
        is_released.wait()
        return sum(len(end.connection.recv(60)) for _ in range(count))

    received = []
    provider.script = flood if sender == "upstream" else lambda peer: received.append(read_all(peer))
    socket = user.dial(max_queue=1, compression=None)
    own_part = (lambda: flood(socket)) if sender == "caller" else lambda: received.append(read_all(socket))
    threading.Thread(target=own_part, daemon=True).start()
    counts = []
    wait_for(lambda: counts.append(len(sent)) or (sent and counts[-20:] == [len(sent)] * 20))
    assert len(sent) < count / 2
    is_released.set()
    assert wait_for(lambda: received, 60) == [count * len(frame)]
