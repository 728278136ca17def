"""A key's models, maximum, budgets and rate limits bind on a socket."""

import json
from decimal import Decimal

import pytest

from metering.core.times import DAY_MS, format_time, now_ms
from tests.support.sockets import wait_for
from tests.support.websockets import LIVE, REALTIME, RESPONSES, refusal_of

UPDATE = '{"type":"session.update","session":%s}'


def with_budget(user, limit, period="total"):
    user.api.made("/budgets", key_id=user.key_id, limit=limit, period=period)
    return user


@pytest.mark.parametrize(
    ("dialect", "frame", "code"),
    [
        (REALTIME, UPDATE % '{"model":"other"}', "model_not_allowed"),
        (REALTIME, (UPDATE % r'{"mod\u0065l":"\u006fther"}').encode(), "model_not_allowed"),
        (REALTIME, UPDATE % '{"model":"other","model":"m"}', "ambiguous_field"),
        (REALTIME, UPDATE % '{"input_audio_transcription":{"model":"other"}}', "model_not_allowed"),
        (REALTIME, REALTIME.transcribing("other"), "model_not_allowed"),
        (REALTIME, UPDATE % '{"tools":[{"type":"image_generation","model":"other"}]}', "model_not_allowed"),
        (REALTIME, {"type": "response.create", "response": {"model": "other"}}, "model_not_allowed"),
        (RESPONSES, RESPONSES.ask("other"), "model_not_allowed"),
        (RESPONSES, RESPONSES.ask(tools=[{"type": "image_generation", "model": "other"}]), "model_not_allowed"),
        (RESPONSES, RESPONSES.ask("gpt-4o"), "model_not_on_socket"),
        (RESPONSES, RESPONSES.ask(background=True), "background_unsupported"),
        (LIVE, LIVE.setup("other")[0], "model_not_allowed"),
        (LIVE, LIVE.setup("m")[0], "invalid_field"),
    ],
)
def test_a_frame_that_is_refused_does_not_reach_the_upstream(new_user, provider, dialect, frame, code):
    socket = new_user(models=["m", "gpt-4o"]).dial(dialect)
    socket.ask()
    socket.read_turn()
    before = len(provider.peers[0].received)
    socket.send(frame)
    assert socket.read_error() == code
    wait_for(lambda: provider.peers[0].closed)
    assert len(provider.peers[0].received) == before


def test_a_keys_maximum_is_written_in_and_cannot_be_lifted(new_user, provider):
    user = new_user(max_output_tokens=50)
    for dialect in (RESPONSES, LIVE):
        socket = user.dial(dialect)
        socket.ask()
        socket.read_turn()
    socket = user.dial()
    socket.send(UPDATE % '{"type":"realtime","max_output_tokens":"inf"}', REALTIME.ask(max_output_tokens=4000))
    socket.read_turn()
    responses, live, realtime = ([json.loads(frame) for frame in peer.received] for peer in provider.peers)
    assert responses == [RESPONSES.ask(max_output_tokens=50)]
    assert live == [*LIVE.setup(generationConfig={"maxOutputTokens": 50}), LIVE.ask()]
    assert (realtime[0]["session"]["max_output_tokens"], realtime[1]) == (50, REALTIME.ask(max_output_tokens=50))


def test_the_maximum_is_set_for_voice_detection_unseen_by_a_caller_that_sends_only_audio(new_user, provider):
    def script(peer):
        peer.send({"type": "session.updated", "session": peer.receive()["session"]})
        peer.receive()
        peer.finish(peer.begin())

    provider.script = script
    socket = new_user(max_output_tokens=50).dial()
    socket.send(REALTIME.heard(0.1))
    socket.read_turn()
    assert json.loads(provider.peers[0].received[0])["session"] == {"type": "realtime", "max_output_tokens": 50}
    assert [json.loads(frame)["type"] for frame in socket.received] == ["response.created", "response.done"]


@pytest.mark.parametrize("dialect", [REALTIME, LIVE], ids=["realtime", "live"])
def test_one_hold_is_kept_ahead_and_released_at_the_close(user, dialect):
    socket = with_budget(user, "10").dial(dialect)
    (first,) = wait_for(user.holds)
    assert first.amount_nanos > 0
    socket.ask()
    socket.read_turn()
    user.entry()
    (second,) = wait_for(user.holds)
    assert second.request_id != first.request_id
    socket.close()
    wait_for(lambda: not user.holds())
    user.entries(1)


def test_responses_that_voice_detection_begins_stop_within_the_budget(user, provider):
    def script(peer):
        while True:
            peer.receive()
            peer.finish(peer.begin(), (1000, 1000))

    provider.script = script
    socket = with_budget(user, "0.12").dial()
    while socket.send_unless_closed(REALTIME.heard(0.1)) and "error" not in socket.read_until(
        lambda frame: frame["type"] in ("error", "response.done")
    ):
        pass
    assert (socket.read_error(), socket.closed[0]) == ("budget_exhausted", 1008)
    wait_for(lambda: provider.peers[0].closed and not user.holds())
    entries = user.entries(provider.peers[0].turns_begun)
    assert {entry.outcome for entry in entries} == {"completed"}
    assert Decimal("0.024") <= sum(Decimal(entry.amount) for entry in entries) <= Decimal("0.12")


def test_a_turn_that_passes_its_hold_is_cut(user, provider, dialect):
    def script(peer):
        peer.await_ask()
        response = peer.begin()
        for _ in range(100):
            peer.send(json.dumps(dialect.word(response)).replace(" word", " word" * 100))

    provider.script = script
    socket = with_budget(user, "0.05").dial(dialect)
    socket.ask()
    assert socket.read_error() == "budget_exhausted"
    entry = user.entry()
    assert entry.outcome == "budget_exhausted" and 0 < Decimal(entry.amount) <= Decimal("0.05")
    wait_for(lambda: not user.holds())


def test_speech_that_passes_its_hold_is_cut(user, provider):
    provider.script = lambda peer: (peer.await_ask(), peer.send(*[REALTIME.speech(peer.begin(), 7)] * 8))
    socket = with_budget(user, "0.05").dial()
    socket.ask()
    assert socket.read_error() == "budget_exhausted"
    entry = user.entry()
    assert entry.details == {"output_audio_tokens": entry.output_tokens} and Decimal(entry.amount) <= Decimal("0.05")


def test_a_budget_with_too_little_left_reaches_no_upstream(user, provider, dialect):
    with_budget(user, "0.000001")
    if dialect is REALTIME:
        assert refusal_of(user) == (402, "budget_exhausted")
    else:
        socket = user.dial(dialect, sets_up=False)
        socket.send((*dialect.setup(), dialect.ask())[0])
        assert socket.read_error() == "budget_exhausted"
    assert provider.peers == []


def test_an_exhausted_budget_refuses_the_handshake(new_user, dialect):
    assert refusal_of(with_budget(new_user(upstreams=["mock"]), "0"), dialect) == (402, "budget_exhausted")


def test_an_unpriced_model_is_refused_under_a_hard_limit(user, provider):
    assert refusal_of(with_budget(user, "10"), model="unpriced") == (403, "model_unpriced")
    socket = user.dial()
    socket.send(REALTIME.transcribing("unpriced"))
    assert socket.read_error() == "model_unpriced"
    assert provider.peers[0].received == []


def test_a_small_budget_has_room_for_a_response_and_its_transcription(user):
    socket = with_budget(user, "0.1").dial(model="gpt-realtime")
    socket.send(REALTIME.transcribing("whisper-1"))
    wait_for(lambda: len(user.holds()) == 2)
    assert sum(hold.amount_nanos for hold in user.holds()) <= 100_000_000
    socket.ask()
    socket.read_turn()


def test_audio_that_is_billed_by_time_stops_within_the_budget(user, provider):
    provider.script = lambda peer: None
    socket = with_budget(user, "0.1").dial(model="grok-voice-latest")
    for _ in range(20):
        socket.send_unless_closed(REALTIME.heard(5))
    assert socket.read_error() == "budget_exhausted"
    wait_for(lambda: provider.peers[0].closed and not user.holds())
    assert 5 * len(provider.peers[0].received) == Decimal(user.entry().units["audio_seconds"]) > 0
    assert Decimal(user.entry().amount) <= Decimal("0.1")


def test_the_hold_of_an_idle_socket_moves_into_the_next_period(user, clock):
    socket = with_budget(user, "10", "day").dial()
    (before,) = wait_for(user.holds)
    clock(format_time(now_ms() + DAY_MS))
    wait_for(lambda: [hold.started_at_ms - before.started_at_ms >= DAY_MS for hold in user.holds()] == [True])
    socket.ask()
    socket.read_turn()
    assert user.entry().amount == "0.003000000"


def test_the_rate_limit_counts_each_response_and_not_the_socket(new_user, provider, dialect):
    user = with_budget(new_user(requests_per_minute=2), "10")
    socket = user.dial(dialect)
    for _ in range(2):
        socket.ask()
        socket.read_turn()
    socket.ask()
    assert (socket.read_error(), provider.peers[0].turns_begun) == ("rate_limit_exceeded", 2)
    assert refusal_of(user, dialect)[0] == 429
    user.entries(2)


def test_a_voice_socket_keeps_one_place_among_concurrent_requests(new_user):
    user = new_user(max_concurrent=1)
    socket = user.dial()
    for _ in range(2):
        socket.ask()
        socket.read_turn()
    assert refusal_of(user) == (429, "too_many_concurrent_requests")


def test_a_response_made_on_a_socket_belongs_to_its_customer(new_user, provider):
    own, other = new_user().dial(RESPONSES), new_user().dial(RESPONSES)
    own.ask()
    response_id = own.read_turn()["response"]["id"]
    other.ask(previous_response_id=response_id)
    assert (other.read_error(), len(provider.peers)) == ("not_found", 1)
    own.ask(previous_response_id=response_id)
    own.read_turn()
