from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.databases import sqlite_only


@pytest.fixture
def event(api):
    api.made("/prices", model="m", input="2", output="10", cache_read="0.2", effective_from="2020-01-01")
    key_id = api.made("/keys", name="batch", tags={"team": "search"})["id"]
    counts = {"uncached_input_tokens": 2000, "cache_read_tokens": 8000, "output_tokens": 100}
    return {"id": "e1", "key_id": key_id, "model": "m", "started_at": "2026-03-01T10:00:00Z", **counts}


def entries(api):
    return api.get("/entries?limit=1000").json()["data"]


def test_an_event_is_priced_like_a_request_and_the_keys_tags_win(api, event):
    sent = event | {"tags": {"team": "ads", "job": "7"}, "end_user": "ann"}
    assert api.made("/events", events=[sent]) == {"accepted": 1, "duplicates": 0}
    (entry,) = entries(api)
    assert (entry["amount"], entry["usage_source"], entry["outcome"]) == ("0.006600000", "imported", "completed")
    assert (entry["tags"], entry["end_user"]) == ({"team": "search", "job": "7"}, "ann")
    assert entry["booked_at"] == "2026-03-01T10:00:00.000Z"


def test_a_repeat_is_known_after_the_key_the_price_and_the_end_user_have_changed(api, event):
    event["end_user"] = "ann"
    assert api.made("/events", events=[event, event]) == {"accepted": 1, "duplicates": 1}
    assert api.post("/events", json={"events": [event | {"end_user": "bob"}]}).status_code == 409
    api.patch(f"/keys/{event['key_id']}", json={"tags": {}})
    api.delete("/end-users/ann")
    api.made("/prices", model="m", input="1", output="1", effective_from="2021-01-01")
    assert api.made("/rerate", **{"from": "2026-03-01", "to": "2026-03-02"})["entries"]
    respelt = event | {"started_at": "2026-03-01T11:00:00+01:00", "tags": {}}
    other_key = event | {"key_id": api.key().key_id}
    assert api.made("/events", events=[respelt, other_key]) == {"accepted": 1, "duplicates": 1}


def test_an_id_that_only_looks_different_is_a_repeat(api, event):
    events = [event | {"id": text} for text in ("caf\u00e9 1", "cafe\u0301\u00a01", " caf\u00e9 1 ")]
    assert api.made("/events", events=events) == {"accepted": 1, "duplicates": 2}


def test_racing_senders_enter_each_event_once(api, event):
    events = [event | {"id": str(n)} for n in range(50)]
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: api.made("/events", events=events), range(4)))
    assert sum(answer["accepted"] for answer in answers) == len(entries(api)) == 50


def test_one_bad_event_keeps_the_whole_batch_out(api, event):
    api.made("/events", events=[event])
    for fault, status, named in [
        ({"id": "e1", "output_tokens": 101}, 409, "in the ledger"),
        ({"id": "good", "model": "n"}, 409, "in events[0]"),
        ({"input_tokens": 5}, 400, "providers disagree"),
        ({"started_at": "2999-01-01"}, 400, "future"),
        ({"key_id": "key_none"}, 400, "no such key"),
        ({"output_tokens": -1}, 400, "output_tokens"),
        ({"output_tokens": 1.5}, 400, "output_tokens"),
        ({"reasoning_tokens": 101}, 400, "reasoning_tokens"),
        ({"details": {"output_audio_tokens": 101}}, 400, "details"),
        ({"details": {"video_tokens": 1}}, 400, "video_tokens"),
        ({"model": ""}, 400, "model"),
    ]:
        answer = api.post("/events", json={"events": [event | {"id": "good"}, event | {"id": "e2"} | fault]})
        message = answer.json()["error"]["message"]
        assert (answer.status_code, named in message, "events[1]" in message) == (status, True, True), message
    assert api.post("/events", json={"events": [event | {"id": f"n{n}"} for n in range(1001)]}).status_code == 400
    assert len(entries(api)) == 1


@sqlite_only
def test_list_prices_are_those_of_the_named_or_the_routed_upstream(new_ledger, api_for):
    upstreams = [
        {"name": "main", "base_url": "http://127.0.0.1:9/v1", "provider": "openai", "models": ["gpt-4o"]},
        {"name": "own", "base_url": "http://127.0.0.1:9/v1"},
    ]
    api = api_for(new_ledger(upstreams=upstreams))
    event = {"key_id": api.key().key_id, "model": "gpt-4o", "started_at": "2026-03-01", "output_tokens": 10**5}
    cases = [{}, {"upstream": "main"}, {"upstream": "openai"}, {"upstream": "own"}, {"model": "gpt-4.1"}]
    api.made("/events", events=[event | case | {"id": str(n)} for n, case in enumerate(cases)])
    assert [entry["amount"] for entry in entries(api)] == ["1.000000000"] * 3 + [None] * 2


def test_an_event_of_units_needs_no_tokens_and_is_priced_in_its_region(api):
    api.made("/prices", model="gpu", units={"gpu_seconds": "0.004"}, effective_from="2020-01-01")
    api.made("/prices", model="gpu", region="eu", units={"gpu_seconds": "0.005"}, effective_from="2020-01-01")
    event = {"id": "a", "key_id": api.key().key_id, "model": "gpu", "started_at": "2026-03-01"}
    events = [
        event | {"units": {"gpu_seconds": "12.5"}},
        event | {"units": {"gpu_seconds": "012.50", "pages": 0}},
        event | {"id": "b", "region": "eu", "units": {"gpu_seconds": 10}},
    ]
    assert api.made("/events", events=events) == {"accepted": 2, "duplicates": 1}
    assert [entry["amount"] for entry in entries(api)] == ["0.050000000"] * 2
    _, warning = api.made("/events", events=[event | {"id": "c", "units": {"pages": 1}}])["warnings"]
    assert 'no rate for "pages" on "gpu"' in warning


@sqlite_only
def test_a_bad_unit_is_named_and_keeps_the_whole_batch_out(api, event):
    bad = [{"pages": quantity} for quantity in (12.5, True, None, -1, "-1", "NaN", "1e999", "0.0000000001", "")]
    for units in [*bad, {"Pages": "1"}, {"input": "1"}]:
        answer = api.post("/events", json={"events": [event, event | {"id": "e2", "units": units}]})
        message = answer.json()["error"]["message"]
        assert (answer.status_code, next(iter(units)) in message, "events[1]" in message) == (400, True, True), message
    assert entries(api) == []
