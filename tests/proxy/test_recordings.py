"""Real provider traffic, through real sockets."""

import json
import re
from collections import Counter, defaultdict
from decimal import Decimal

import pytest

from tests.meter.replay import TOKEN_COUNTS
from tests.support.exchanges import TOKENS
from tests.support.recordings import load, load_routes, needs_recordings
from tests.support.upstream import CLOSE

pytestmark = needs_recordings


def events_of(body):
    return re.findall(rb".*?(?:\r\n\r\n|\n\n)|.+", body, re.DOTALL)


def play(proxy, upstream, case, steps):
    upstream.sends(steps, case.status, case.content_type)
    return proxy.http.post(case.route, content=case.request, headers={"authorization": f"Bearer {proxy.key}"})


def is_usage_only(event):
    data = event.partition(b"data:")[2].strip()
    chunk = json.loads(data) if data.startswith(b"{") else {}
    return bool(chunk.get("usage")) and not chunk.get("choices")


def owed(case, call):
    """The recorded bytes, less a usage chunk that we asked for and the caller did not."""
    if call.body == case.request:
        return case.body
    return b"".join(event for event in events_of(case.body) if not is_usage_only(event))


def test_every_recording_passes_untouched_and_settles_to_what_it_reports(proxy, upstream):
    cases = load()
    for case in cases:
        response = play(proxy, upstream, case, events_of(case.body))
        assert (response.status_code, response.content) == (case.status, owed(case, upstream.calls[-1])), case.id
    for case, entry in zip(cases, proxy.entries(len(cases)), strict=True):
        counts = {name: getattr(entry, name) for name in TOKEN_COUNTS}
        if case.expect:
            assert (counts, entry.usage_source) == (case.expect, "provider"), case.id
        elif case.status >= 400:
            assert (entry.outcome, entry.amount, sum(counts.values())) == ("upstream_error", "0.000000000", 0), case.id


def test_doubtful_recordings_pass_whole_and_give_no_negative_figure(proxy, upstream):
    cases = load("doubtful")
    for case in cases:
        assert play(proxy, upstream, case, [case.body]).content == owed(case, upstream.calls[-1]), case.id
    # Three have an advisor, and Groq's two have two models each.
    assert all(getattr(entry, name) >= 0 for entry in proxy.entries(len(cases) + 5) for name in TOKEN_COUNTS)


def test_tools_and_further_models_settle_to_what_the_recordings_report(proxy, upstream):
    def used(counts, units):
        return Counter({name: counts[name] for name in TOKENS} | {name: Decimal(n) for name, n in units.items()})

    cases = [case for case in load_routes("extras") if case.expect]
    assert cases
    for case in cases:
        (exchange,) = case.exchanges
        upstream.sends(events_of(exchange["body"].encode()), exchange["status"], exchange["content_type"])
        headers = {"authorization": f"Bearer {proxy.key}"}
        response = proxy.http.post(exchange["path"], content=exchange["request"], headers=headers)
        assert response.text == exchange["body"], case.id

        expected = case.by_model or {case.model: case.expect}
        found = defaultdict(Counter)
        for entry in proxy.entries(len(expected), request_id=response.headers["x-metering-request-id"]):
            found[entry.model] += used(vars(entry), entry.units | entry.details)
            assert not entry.unread, case.id
        assert found == {model: +used(part, part["units"]) for model, part in expected.items()}, case.id
        assert sum(found.values(), Counter()) == +used(case.expect, case.expect["units"]), case.id


@pytest.mark.timeout(600)
def test_every_recorded_stream_cut_after_each_event_settles_once(proxy, upstream):
    request_ids = []
    for case in load():
        events = events_of(case.body) if case.stream and case.status == 200 else []
        for count in range(1, len(events)):
            response = play(proxy, upstream, case, [b"".join(events[:count]), CLOSE])
            request_ids.append(response.headers["x-metering-request-id"])
            upstream.calls.clear()
    entries = proxy.entries(len(request_ids))
    assert [entry.request_id for entry in entries] == request_ids
    assert all(getattr(entry, name) >= 0 for entry in entries for name in TOKEN_COUNTS)
