"""However a socket ends, what was produced on it is charged."""

import contextlib
import json
import threading
from decimal import Decimal

import pytest

from metering.server.app import create_app
from tests.support.limits import open_holds
from tests.support.service import Service
from tests.support.sockets import SHORT_TIMEOUT_S, serving, wait_for
from tests.support.websockets import LIVE, REALTIME, RESPONSES, dial, refusal_of


def begins(words=5):
    return lambda peer: (peer.await_ask(), peer.begin(words))


def test_a_caller_that_drops_pays_for_what_was_produced(user, provider, dialect):
    provider.script = begins()
    socket = user.dial(dialect)
    socket.ask()
    socket.read_words(5)
    socket.drop()
    entry = user.entry()
    assert (entry.outcome, entry.usage_source, entry.output_tokens) == ("client_disconnected", "counted", 5)
    assert entry.uncached_input_tokens > 0 and entry.flags == ([] if dialect is RESPONSES else ["hidden_usage"])
    wait_for(lambda: provider.peers[0].closed)


@pytest.mark.parametrize(("dialect", "tokens"), [(REALTIME, 60), (LIVE, 75)], ids=["realtime", "live"])
def test_speech_is_estimated_from_its_length_when_the_upstream_drops(user, provider, dialect, tokens):
    provider.script = lambda peer: (peer.await_ask(), peer.send(dialect.speech(peer.begin(), 3)), peer.drop())
    socket = user.dial(dialect)
    socket.ask()
    assert socket.read_error() == "upstream_error"
    entry = user.entry()
    assert (entry.outcome, entry.flags, entry.details) == (
        "upstream_error",
        ["hidden_usage"],
        {"output_audio_tokens": tokens},
    )


def test_drain_reads_on_for_the_reported_usage(new_user, provider, dialect):
    user, has_left = new_user(upstreams=["drain"]), threading.Event()

    def script(peer):
        _, response = begins()(peer)
        has_left.wait()
        peer.finish(response)

    provider.script = script
    socket = user.dial(dialect)
    socket.ask()
    socket.read_words(5)
    socket.close()
    has_left.set()
    entry = user.entry()
    assert (entry.outcome, entry.usage_source, entry.amount) == ("client_disconnected", "provider", "0.003000000")
    wait_for(lambda: provider.peers[0].closed)


def test_auto_cancels_a_realtime_response_and_charges_what_the_upstream_then_reports(new_user, provider):
    def script(peer):
        _, response = begins()(peer)
        assert peer.receive() == {"type": "response.cancel", "response_id": response}
        peer.send(REALTIME.done(response, (1000, 7), status="cancelled"))

    user, provider.script = new_user(upstreams=["auto"]), script
    socket = user.dial()
    socket.ask()
    socket.read_words(5)
    socket.drop()
    assert (user.entry().usage_source, user.entry().output_tokens) == ("provider", 7)


def test_audio_that_is_never_reported_is_not_silently_free(new_user, provider):
    def commits(peer):
        peer.read_until(lambda frame: frame["type"] == "input_audio_buffer.commit")
        peer.send({"type": "input_audio_buffer.committed", "item_id": "item_1"})

    transcribing, timed, live, free = (new_user() for _ in range(4))
    provider.script = commits
    socket = transcribing.dial(path="/v1/realtime?intent=transcription&model=whisper-1")
    socket.send(REALTIME.heard(6), {"type": "input_audio_buffer.commit"})
    socket.receive()
    socket.close()
    provider.script = lambda peer: None
    for user, dialect, model in ((timed, REALTIME, "grok-voice-latest"), (live, LIVE, "m"), (free, REALTIME, "m")):
        with user.dial(dialect, model=model) as socket:
            socket.send(dialect.heard(6))

    for user in (transcribing, timed):
        assert (Decimal(user.entry().units["audio_seconds"]), user.entry().flags) == (6, ["hidden_usage"])
    assert transcribing.entry().amount == "0.000600000"
    assert (live.entry().flags, live.entry().amount) == (["usage_unknown"], "0.000000000")
    free.entries(0)


def test_revoking_a_key_closes_its_sockets_whether_busy_or_idle(user, provider):
    provider.script = begins()
    busy, idle, not_yet_connected = user.dial(), user.dial(), user.dial(RESPONSES)
    busy.ask()
    busy.read_words(5)
    assert user.api.delete(f"/keys/{user.key_id}").is_success
    assert [socket.read_error() for socket in (busy, idle, not_yet_connected)] == ["invalid_api_key"] * 3
    assert (user.entry().outcome, user.entry().output_tokens) == ("interrupted", 5)


def test_an_upstream_that_falls_silent_in_a_turn_is_timed_out(new_user, provider):
    user, provider.script = new_user(upstreams=["impatient"]), begins()
    idle, socket = user.dial(), user.dial()
    socket.ask()
    assert socket.read_error() == "upstream_timeout"
    assert (user.entry().outcome, user.entry().output_tokens) == ("upstream_error", 5)
    assert idle.connection.ping().wait(30)


def settings_for(provider, **more):
    return {"upstreams": [{"name": "mock", "base_url": f"{provider.url}/v1", "on_disconnect": "cancel"}], **more}


def test_plain_asgi_serves_sockets_and_counts_them_as_open_requests(new_ledger, provider):
    ledger = new_ledger(**settings_for(provider, limits={"open_requests": 1, "idle_socket_s": SHORT_TIMEOUT_S}))
    with contextlib.ExitStack() as stack:
        service = Service(ledger, stack.enter_context(serving(create_app(ledger))), stack).prepare()
        socket = stack.enter_context(dial(service))
        socket.ask()
        socket.read_turn()
        assert refusal_of(service) == (503, "too_many_open_requests")
        assert socket.read_error() == "request_timeout"
        assert service.entry().amount == "0.003000000"


def test_a_caller_that_reads_nothing_is_taken_to_have_left(serve, provider):
    def script(peer):
        frame = json.dumps(REALTIME.speech(begins(0)(peer)[1], 10))
        while True:
            peer.send(frame)

    provider.script = script
    service = serve(settings_for(provider, limits={"stalled_client_s": 0.2}))
    socket = dial(service, max_queue=1, close_timeout=0)
    socket.ask()
    assert service.entry().outcome == "client_disconnected"
    socket.drop()


def test_a_kill_loses_no_turn_and_no_hold_and_a_stop_lets_a_turn_finish(launch, provider):
    server = launch(settings=settings_for(provider))
    server.api.made("/budgets", key_id=server.key_id, limit="100", period="total")

    def script(peer):
        peer.await_ask()
        peer.finish(peer.begin())
        peer.send(REALTIME.speech(peer.begin(), 3))

    provider.script = script
    idle, socket = dial(server), dial(server, path=f"{REALTIME.path()}&key={server.key}", key="")
    socket.ask()
    socket.read_turn()
    journal = server.data_dir / "journal"
    wait_for(lambda: any(b'"output_tokens":60' in segment.read_bytes() for segment in journal.glob("*/*.jsonl")))
    assert len(open_holds(server.ledger)) == 2
    server.kill()
    server.start()
    entries = {(entry.outcome, entry.output_tokens) for entry in server.entries(2)}
    assert entries == {("completed", 100), ("interrupted", 60)}
    wait_for(lambda: not open_holds(server.ledger))

    may_finish = threading.Event()
    provider.script = lambda peer: ((response := begins()(peer)[1]), may_finish.wait(), peer.finish(response))
    idle, socket = dial(server), dial(server)
    socket.ask()
    socket.read_words(5)
    server.process.terminate()
    assert (idle.read_error(), idle.closed[0]) == ("interrupted", 1012)
    may_finish.set()
    socket.read_turn()
    assert (socket.read_to_close()[0], server.process.wait(60), open_holds(server.ledger)) == (1012, 0, [])
    assert server.log.count(" completed ") == 2
    assert server.key not in server.log and "Traceback" not in server.log
