"""Each recorded socket passes through unchanged, and is charged as its provider reported."""

from collections import Counter, defaultdict
from decimal import Decimal

import pytest

from tests.support.exchanges import TOKENS
from tests.support.recordings import load_routes, needs_recordings
from tests.support.sockets import wait_for

pytestmark = needs_recordings


def play(end, frames, side):
    for frame in frames:
        if frame["from"] == side:
            end.send(frame["text"])
        else:
            assert end.receive_raw() == frame["text"]


def total(entries):
    units = Counter()
    for entry in entries:
        units.update({name: Decimal(used) for name, used in (entry.units or {}).items()})
    return {name: sum(getattr(entry, name) for entry in entries) for name in TOKENS} | {"units": dict(units)}


@pytest.mark.parametrize("case", load_routes("realtime"), ids=lambda case: case.id)
def test_a_recorded_socket_is_relayed_and_charged(user, provider, case):
    provider.script = lambda peer: play(peer, case.frames, "server")
    socket = user.dial(path=case.path, sets_up=False)
    play(socket, case.frames, "client")
    socket.close()
    (peer,) = provider.peers
    wait_for(lambda: peer.closed)
    assert peer.received == [frame["text"] for frame in case.frames if frame["from"] == "client"]
    assert peer.path.endswith(case.path.removeprefix("/openai"))

    last_frames = ('"response.done"', "transcription.completed", '"usageMetadata"')
    entries = user.entries(sum(any(word in frame["text"] for word in last_frames) for frame in case.frames))
    by_model = defaultdict(list)
    for entry in entries:
        by_model[entry.model].append(entry)
    assert total(entries) == case.expect
    assert {model: total(own) for model, own in by_model.items()} == (case.by_model or {case.model: case.expect})
    assert {(entry.outcome, entry.usage_source) for entry in entries} == {("completed", "provider")}
    assert not {"unread_usage", "doubtful_usage"}.intersection(flag for entry in entries for flag in entry.flags)
