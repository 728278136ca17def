from dataclasses import replace

import pytest

from tests.proxy.calls import code_of
from tests.support.deferred_callers import RESPONSE, id_of
from tests.support.sockets import wait_for
from tests.support.upstream import RESET
from tests.support.wire import WIRES, encode, named


def begin_stream(user, provider, kind, **fields):
    """The open answer, its remaining lines, and the work's id, once the caller has seen that."""
    request = user.http.build_request("POST", kind.collection, json=kind.body(stream=True, **fields))
    answer = user.http.send(request, stream=True)
    lines = answer.iter_lines()
    first = next(line for line in lines if line.startswith("data:"))
    return answer, lines, next(id for id in reversed(provider.work) if f'"{id}"' in first)


def test_a_response_that_is_never_fetched_is_charged_as_the_request_that_submitted_it(new_user, provider, background):
    user = new_user(budget="5")
    answer = background.submit(user.http, user="ada")
    assert [work["id"] for work in user.pending()] == [id_of(answer)]
    assert user.held_nanos() > 0
    provider.end(id_of(answer))
    (entry,) = user.entries(1)
    assert (entry.request_id, entry.upstream_response_id) == (answer.headers["x-metering-request-id"], id_of(answer))
    assert (entry.amount, entry.protocol, entry.batch_id, entry.end_user) == ("0.003", background.protocol, None, "ada")
    assert (entry.outcome, user.held_nanos()) == ("completed", 0)


def test_a_response_that_is_fetched_ten_times_is_charged_once(new_user, provider, background):
    user = new_user(upstream="hourly")
    provider.end(id := id_of(background.submit(user.http)))
    assert code_of(user.http.delete(background.path(id))) == (409, "not_charged_yet")
    for _ in range(10):
        background.fetch(user.http, id)
    assert user.http.delete(background.path(id)).status_code == 200
    assert user.entries(1)[0].amount == "0.003"


@pytest.mark.parametrize("upstream", ["hourly", "mock"])
def test_a_stream_that_is_read_to_its_end_is_charged_once(new_user, provider, background, upstream):
    user = new_user(budget="5", upstream=upstream)
    _, lines, id = begin_stream(user, provider, background)
    assert code_of(user.http.delete(background.path(id))) == (409, "not_charged_yet")
    provider.end(id)
    assert any("completed" in line for line in list(lines))
    (entry,) = user.entries(1)
    assert (entry.amount, entry.stream, user.held_nanos()) == ("0.003", True, 0)


def test_a_stream_that_is_left_midway_and_resumed_is_charged_once_in_full(new_user, provider, background):
    user = new_user(upstream="hourly")
    answer, _, id = begin_stream(user, provider, background)
    answer.close()
    provider.end(id)
    for _ in range(2):
        assert "completed" in user.http.get(background.path(id), params={"stream": "true"}).text
    assert user.entries(1)[0].amount == "0.003"


def test_a_stream_that_breaks_is_charged_in_full_when_it_is_resumed(new_user, provider):
    user = new_user(upstream="hourly")
    id = id_of(RESPONSE.submit(new_user().http)) + "b"
    provider.work[id] = replace(provider.work[id[:-1]], id=id)
    provider.upstream.sends([named("response.created", response=provider.describe(provider.work[id])), 0.05, RESET])
    assert "upstream_error" in RESPONSE.submit(user.http, stream=True).text
    provider.upstream.script = provider.play
    assert [work["id"] for work in user.pending()] == [id]
    provider.end(id)
    user.http.get(RESPONSE.path(id), params={"stream": "true"})
    assert user.entries(1)[0].amount == "0.003"


def test_a_stream_with_no_maximum_is_given_one_since_it_cannot_be_cut(new_user, provider):
    user = new_user(budget="0.01")
    answer, _, _ = begin_stream(user, provider, RESPONSE)
    (submission,) = (call for call in provider.upstream.calls if call.method == "POST")
    assert submission.json["max_output_tokens"] == int(answer.headers["x-metering-max-output-tokens"]) < 1000


def test_revoking_a_key_ends_its_stream_and_the_work_is_still_charged(user, provider):
    _, lines, id = begin_stream(user, provider, RESPONSE)
    user.api.delete(f"/keys/{user.key_id}").raise_for_status()
    assert any("invalid_api_key" in line for line in list(lines))
    provider.end(id)
    assert user.entries(1)[0].amount == "0.003"


@pytest.mark.parametrize(
    ("fate", "status", "source", "flags", "is_free"),
    [
        ("error", "failed", "provider", ["waived"], True),
        ("cancelled", "failed", "none", [], True),
        ("cancelled", "cancelled", "none", ["usage_unknown"], True),
        ("ok", "cancelled", "provider", [], False),
        ("no usage", "cancelled", "counted", [], False),
        ("ok", "incomplete", "provider", [], False),
        ("cancelled", "completed", "none", ["usage_unknown"], True),
    ],
)
def test_failed_work_is_free_and_cancelled_work_pays_for_what_it_produced(
    user, provider, fate, status, source, flags, is_free
):
    provider.end(id_of(RESPONSE.submit(user.http)), [fate], status)
    (entry,) = user.entries(1)
    assert (entry.usage_source, entry.flags, entry.amount == "0") == (source, flags, is_free)
    assert (entry.outcome == "upstream_error") == (status == "failed")
    assert source != "counted" or (entry.uncached_input_tokens > 0 and entry.output_tokens >= 3)


def test_a_stream_that_is_read_and_then_cancelled_pays_for_what_it_was_sent(new_user, provider):
    user = new_user(upstream="hourly")
    _, lines, id = begin_stream(user, provider, RESPONSE)
    next(line for line in lines if " word" in line)
    user.http.post(f"{RESPONSE.path(id)}/cancel").raise_for_status()
    list(lines)
    wait_for(lambda: RESPONSE.fetch(user.http, id) and not user.pending())
    (entry,) = user.entries(1)
    assert (entry.output_tokens, entry.usage_source) == (1, "counted")
    assert entry.uncached_input_tokens > 0 and entry.amount != "0"


def test_a_response_that_the_upstream_has_lost_is_flagged(new_user, provider, background):
    user = new_user(budget="5")
    provider.lost.add(id_of(background.submit(user.http)))
    assert (user.entries(1)[0].flags, user.held_nanos()) == (["usage_unknown"], 0)


def test_a_streams_own_usage_replaces_the_entry_that_took_it_for_lost(user, provider):
    _, lines, id = begin_stream(user, provider, RESPONSE)
    provider.lost.add(id)
    wait_for(lambda: not user.pending())
    provider.end(id)
    list(lines)
    charges = [(entry.kind, entry.amount) for entry in user.entries(3)]
    assert charges == [("usage", "0"), ("reversal", "0"), ("replacement", "0.003")]


def test_a_host_that_ignores_background_is_charged_for_its_answer(new_user, provider):
    user = new_user(upstream="hourly")
    provider.upstream.answers(WIRES["openai-responses"].plain(" word", (1000, 100)))
    assert RESPONSE.submit(user.http).headers["x-metering-amount"] == "0.003000000"
    assert user.entries(1)[0].amount == "0.003"


@pytest.mark.parametrize("id", [None, "../files/x", "a?b"])
def test_work_with_no_id_that_can_be_asked_about_is_flagged(user, provider, id):
    provider.upstream.answers(encode({"id": id, "status": "queued"}))
    RESPONSE.submit(user.http)
    assert user.entries(1)[0].flags == ["usage_unknown"]
