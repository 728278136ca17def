import json
import threading
from decimal import Decimal
from pathlib import Path

import pytest

from metering.core.times import now_ms, parse_time
from metering.meter import route_for
from metering.operations.entries import delete_end_user
from tests.proxy.calls import code_of
from tests.proxy.deferred.conftest import PROVIDER_KEY
from tests.support.changes import run
from tests.support.deferred_callers import ANTHROPIC, GEMINI, GEMINI_FILE, OPENAI, id_of
from tests.support.sockets import wait_for
from tests.support.upstream import RESET
from tests.support.wire import encode

inline_and_from_a_file = pytest.mark.parametrize("batch", [GEMINI, OPENAI], ids=lambda kind: kind.name)


def submissions(provider):
    return [call for call in provider.upstream.calls if call.method == "POST" and "batch" in call.path]


def test_a_batch_that_is_never_fetched_is_charged_at_batch_prices(user, provider, batch):
    user.http.headers.update({"x-metering-tags": "job=nightly", "x-metering-user": "ada"})
    answer = batch.submit(user.http, ["m", "m"])
    id, submitted_by_ms = id_of(answer), now_ms()
    assert "x-metering-amount" not in answer.headers
    wait_for(lambda: provider.work[id].polls >= 2)
    assert [(work["id"], work["requests"]) for work in user.pending()] == [(id, 2)]
    assert user.service.entries(0, key_id=user.key_id) == []

    provider.end(id)

    for entry in user.entries(2):
        assert (entry.batch_id, entry.service_tier, entry.amount, entry.flags) == (id, "batch", "0.0015", [])
        assert (entry.protocol, entry.outcome, entry.usage_source) == (batch.protocol, "completed", "provider")
        assert (entry.tags, entry.end_user) == ({"job": "nightly"}, "ada")
        assert parse_time(entry.started_at, "") <= submitted_by_ms < parse_time(entry.settled_at, "")
    assert len(user.service.entries(2, batch_id=id)) == len(user.service.entries(2, batch_id=f"batches/{id}")) == 2
    assert all(PROVIDER_KEY in str(call.headers) for call in provider.upstream.calls if call.method == "GET")


def test_a_batch_that_is_fetched_ten_times_is_charged_once_and_without_waiting_for_the_poll(new_user, provider, batch):
    user = new_user(upstream="hourly")
    provider.end(id := id_of(batch.submit(user.http, ["m"] * 3)))
    for _ in range(10):
        assert batch.fetch(user.http, id).text.count(" word word word") >= 3
    assert sum(Decimal(entry.amount) for entry in user.entries(3)) == Decimal("0.0045")


@pytest.mark.parametrize(
    ("endpoint", "fields", "answer", "amount"),
    [
        (
            "responses",
            {"model": "gpt-5-nano", "input": "Hi"},
            {"usage": {"input_tokens": 40, "output_tokens": 5}},
            "0.000002",
        ),
        ("embeddings", {"model": "m", "input": "Hi"}, {"data": [], "usage": {"prompt_tokens": 1000}}, "0.001"),
        ("moderations", {"input": "Hi"}, {"model": "omni-moderation-latest", "results": [{}]}, "0"),
        ("images/generations", {"model": "m-draws", "prompt": "Hi", "n": 2}, {"data": [{"url": "a"}] * 2}, "0.08"),
    ],
)
def test_each_endpoint_is_held_for_and_read_as_its_own_route_is(new_user, provider, endpoint, fields, answer, amount):
    user, url = new_user(upstream="openai", budget="1"), f"/v1/{endpoint}"
    user.api.made("/prices", model="m-draws", side="sell", customer_id=user.customer_id, units={"images": "0.04"})
    file_id = OPENAI.upload(user.http, encode({"custom_id": "1", "url": url, "body": fields}))
    id = f"batch_{endpoint[:5]}"
    provider.files[f"out-{id}"] = encode({"custom_id": "1", "response": {"status_code": 200, "body": answer}})
    ended = encode({"id": id, "status": "completed", "output_file_id": f"out-{id}"})
    provider.upstream.script = lambda call: provider.play(call) if "files" in call.path else call.answer(ended)
    OPENAI.submit_file(user.http, file_id, url).raise_for_status()
    (entry,) = user.entries(1)
    assert (entry.amount, entry.protocol, set(entry.flags) - {"waived"}) == (
        amount,
        route_for(url).protocol.name,
        set(),
    )


def test_failed_results_are_free_and_a_cancelled_batch_pays_for_what_it_produced(new_user, provider, batch):
    user = new_user(budget="1")
    provider.end(id_of(batch.submit(user.http, ["m"] * 3)), ["ok", "error", "cancelled"], "cancelled")
    charges = [(entry.outcome, entry.amount, entry.flags) for entry in user.entries(3)]
    assert charges == [("completed", "0.0015", []), *[("upstream_error", "0", [])] * 2]
    assert user.held_nanos() == 0


def test_a_batch_that_fails_whole_leaves_a_free_entry(new_user, provider):
    user, failed = new_user(budget="1"), encode({"id": "batch_failed", "status": "failed"})
    provider.upstream.script = lambda call: provider.play(call) if "files" in call.path else call.answer(failed)
    OPENAI.submit(user.http, ["m"]).raise_for_status()
    (entry,) = user.entries(1)
    assert (entry.batch_id, entry.outcome, entry.amount, entry.flags) == ("batch_failed", "upstream_error", "0", [])
    assert user.held_nanos() == 0


def test_a_response_that_a_batch_made_is_its_customers(new_user, provider):
    owner, other = new_user(), new_user()
    file_id = OPENAI.upload(owner.http, OPENAI.content(["m"], "/v1/responses"))
    id = id_of(OPENAI.submit_file(owner.http, file_id, "/v1/responses"))
    provider.end(id)
    path = f"/v1/responses/{owner.entries(1)[0].upstream_response_id}"
    provider.upstream.answers(b"{}")
    assert [user.http.get(path).status_code for user in (owner, other)] == [200, 404]


@pytest.mark.parametrize("batch", [OPENAI, ANTHROPIC, GEMINI_FILE], ids=lambda kind: kind.name)
def test_a_malformed_result_is_flagged_and_loses_no_other(user, provider, batch):
    provider.end(id_of(batch.submit(user.http, ["m"] * 4)), ["ok", "malformed", "no usage", "ok"])
    first, malformed, counted, last = user.entries(4)
    assert (first.amount, last.amount, malformed.amount, malformed.flags) == (
        "0.0015",
        "0.0015",
        "0",
        ["usage_unknown"],
    )
    assert (counted.usage_source, counted.flags) == ("counted", ["hidden_usage"])
    assert counted.output_tokens >= 3


def test_a_result_that_is_too_long_to_read_loses_no_other(user, provider):
    id = id_of(OPENAI.submit(user.http, ["m", "m"]))
    provider.files[f"out-{id}"] = b'{"a": "%b"}\n%b' % (b"a" * 2**20, provider.work[id].line("1", "m", "ok"))
    provider.end(id)
    assert [(entry.amount, entry.flags) for entry in user.entries(2)] == [("0", ["usage_unknown"]), ("0.0015", [])]


@inline_and_from_a_file
def test_two_results_with_one_label_are_both_charged(user, provider, batch):
    provider.end(id_of(batch.submit(user.http, ["m", "m"], labels=["same", "same"])))
    assert [entry.amount for entry in user.entries(2)] == ["0.0015", "0.0015"]


def test_results_that_come_again_in_another_order_are_each_charged_once(user, provider):
    id = id_of(ANTHROPIC.submit(user.http, ["m", "other", "m"]))
    work = provider.work[id]

    async def break_after_two(call):
        if not call.path.endswith(f"{id}/results") or work.downloads:
            return await provider.play(call)
        work.downloads += 1
        await call.begin()
        await call.write(b"".join(line + b"\n" for line in list(work.lines())[:2]))
        await provider.upstream.until_set(charged)
        work.requests.reverse()
        return await call.end(RESET)

    provider.upstream.script, charged = break_after_two, threading.Event()
    provider.end(id)
    user.service.entries(2, batch_id=id)
    charged.set()
    charges = [(entry.requested_model, entry.amount) for entry in user.entries(3)]
    assert charges == [("m", "0.0015"), ("other", "0.0105"), ("m", "0.0015")]


def test_a_batch_that_the_upstream_has_lost_is_flagged_and_its_hold_ends(new_user, provider, batch):
    user = new_user(budget="1")
    provider.lost.add(id := id_of(batch.submit(user.http, ["m"])))
    (entry,) = user.entries(1)
    assert (entry.batch_id, entry.flags, entry.amount, user.held_nanos()) == (id, ["usage_unknown"], "0", 0)


@pytest.mark.parametrize("kept", [0, 1])
def test_results_that_are_missing_from_a_finished_batch_are_flagged(user, provider, kept):
    id = id_of(OPENAI.submit(user.http, ["m", "m"]))
    provider.files[f"out-{id}"] = provider.work[id].line("1", "m", "ok")
    if not kept:
        provider.lost.add(f"out-{id}")
    provider.end(id)
    assert [entry.flags for entry in user.entries(kept + 1)] == [[]] * kept + [["usage_unknown"]]


def test_an_upstream_that_fails_leaves_the_batch_pending_until_it_recovers(user, provider):
    id = id_of(ANTHROPIC.submit(user.http, ["m"]))
    provider.upstream.answers(b'{"error": "a secret"}', 500)
    wait_for(lambda: user.pending()[0]["problem"] == "The upstream answered with a 500.")
    provider.end(id)
    provider.upstream.script = provider.play
    assert user.entries(1)[0].amount == "0.0015"


def test_the_key_follows_no_redirect_to_another_host(user, provider):
    id = id_of(ANTHROPIC.submit(user.http, ["m"]))
    # It is the same mock, under another name.
    provider.upstream.answers(b"", 302, headers={"location": f"http://localhost:{provider.upstream.port}/elsewhere"})
    wait_for(lambda: "another host" in (user.pending()[0]["problem"] or ""))
    assert all(call.path != "/elsewhere" for call in provider.upstream.calls)
    provider.end(id)


@inline_and_from_a_file
def test_a_submission_whose_answer_is_lost_is_flagged(new_user, provider, batch):
    user, provider.submission_fault = new_user(budget="1"), RESET
    assert batch.submit(user.http, ["m"]).status_code == 502
    assert (user.entries(1)[0].flags, user.held_nanos()) == (["usage_unknown"], 0)


def test_a_submission_that_the_upstream_refuses_is_free(new_user, provider):
    user = new_user(budget="1")
    provider.upstream.answers(b'{"error": {"message": "No"}}', 400)
    assert ANTHROPIC.submit(user.http, ["m"]).json() == {"error": {"message": "No"}}
    (entry,) = user.entries(1)
    assert (entry.status, entry.amount, entry.flags, user.held_nanos()) == (400, "0", [], 0)


def test_a_retry_that_gets_the_same_batch_is_not_charged_again(new_user, provider):
    user = new_user(budget="1", upstream="hourly")
    first = ANTHROPIC.submit(user.http, ["m"])
    provider.upstream.answers(first.content)
    assert id_of(ANTHROPIC.submit(user.http, ["m"])) == id_of(first)
    provider.upstream.script = provider.play
    provider.end(id_of(first))
    ANTHROPIC.fetch(user.http, id_of(first))
    assert ([entry.amount for entry in user.entries(2)], user.held_nanos()) == (["0", "0.0015"], 0)


def test_every_requests_model_must_be_allowed(new_user, provider, batch):
    refused = batch.submit(new_user(models=["m"]).http, ["m", "m", "other"])
    assert (code_of(refused), submissions(provider)) == ((403, "model_not_allowed"), [])
    assert code_of(batch.submit(new_user(models=["m"]).http, ["m"], fallbacks=["other"])) == (403, "model_not_allowed")


def test_every_requests_model_must_be_served_by_the_batchs_upstream(user):
    assert code_of(OPENAI.submit(user.http, ["m", "elsewhere"])) == (404, "model_not_found")


@inline_and_from_a_file
def test_the_objects_that_requests_name_must_be_the_customers(new_user, provider, batch):
    owner, other = new_user(), new_user()
    named = {"attachments": [{"file_id": OPENAI.upload(owner.http, b"text")}]}
    assert (batch.submit(other.http, ["m"], **named).status_code, submissions(provider)) == (404, [])
    assert batch.submit(owner.http, ["m"], **named).status_code == 200


def test_a_batch_and_its_files_are_only_its_customers(new_user, provider, batch):
    owner, other = new_user(), new_user()
    provider.end(id := id_of(batch.submit(owner.http, ["m"])))
    results = batch.results_path(owner.http.get(batch.path(id)).json())
    assert [other.http.get(path).status_code for path in (batch.path(id), results or batch.path(id))] == [404, 404]
    assert id in owner.http.get(batch.collection).text
    assert id not in other.http.get(batch.collection).text


@pytest.mark.parametrize(("asked", "status"), [(50, 200), (51, 400), (None, 400)])
@inline_and_from_a_file
def test_a_keys_maximum_must_be_kept_by_every_request(new_user, batch, asked, status):
    answer = batch.submit(new_user(max_output_tokens=50).http, ["m"], max_tokens=asked)
    assert answer.status_code == status
    assert status == 200 or code_of(answer)[1] == "max_output_tokens_exceeded"


@inline_and_from_a_file
def test_the_whole_batch_is_held_until_it_is_charged(new_user, provider, batch):
    # Each request may cost 100 tokens at 10 a million, and a little for its prompt.
    user = new_user(budget="0.015", max_concurrent=1)
    id = id_of(batch.submit(user.http, ["m"] * 10))
    assert 10_000_000 < user.held_nanos() < 11_000_000
    refused = batch.submit(user.http, ["m"] * 10)
    assert (code_of(refused), len(submissions(provider))) == ((402, "budget_exhausted"), 1)
    assert "the whole batch" in refused.text

    provider.end(id, ["ok"] + ["cancelled"] * 9, "cancelled")
    user.entries(10)
    assert user.held_nanos() == 0
    assert batch.submit(user.http, ["m"] * 10).status_code == 200


def test_a_request_with_no_maximum_is_held_at_the_longest_answer(new_user):
    user = new_user(budget="2")
    assert code_of(OPENAI.submit(user.http, ["m", "m"], max_tokens=None)) == (402, "budget_exhausted")
    assert OPENAI.submit(user.http, ["m"], max_tokens=None).status_code == 200


def test_a_model_with_no_price_cannot_be_in_a_batch_under_a_hard_limit(new_user):
    assert code_of(OPENAI.submit(new_user(budget="1").http, ["m", "mystery"])) == (403, "model_unpriced")


def test_a_submission_counts_against_the_rate_limit(new_user):
    user = new_user(requests_per_minute=1)
    assert [ANTHROPIC.submit(user.http, ["m", "m"]).status_code for _ in range(2)] == [200, 429]


def test_a_revoked_keys_batch_is_still_charged(user, provider):
    id = id_of(ANTHROPIC.submit(user.http, ["m"]))
    user.api.delete(f"/keys/{user.key_id}").raise_for_status()
    provider.end(id)
    assert user.entries(1)[0].amount == "0.0015"


def test_a_batch_and_its_files_cannot_be_deleted_until_it_is_charged(new_user, provider):
    user, provider.stall = new_user(upstream="hourly"), (0, downloadable := threading.Event())
    file_id = OPENAI.upload(user.http, OPENAI.content(["m"]))
    provider.end(id := id_of(OPENAI.submit_file(user.http, file_id)))
    assert code_of(user.http.delete(f"/v1/files/{file_id}")) == (409, "not_charged_yet")
    user.http.get(OPENAI.collection)
    assert code_of(user.http.delete(f"/v1/files/out-{id}")) == (409, "not_charged_yet")
    assert all(call.method != "DELETE" for call in provider.upstream.calls)

    downloadable.set()
    assert [user.http.delete(f"/v1/files/{one}").status_code for one in (f"out-{id}", file_id)] == [200, 200]
    assert user.entries(1)[0].amount == "0.0015"


@pytest.mark.parametrize("batch", [ANTHROPIC, GEMINI], ids=lambda kind: kind.name)
def test_a_batch_can_be_deleted_as_soon_as_it_has_been_fetched(new_user, provider, batch):
    user = new_user(upstream="hourly")
    provider.end(id := id_of(batch.submit(user.http, ["m"])))
    assert code_of(user.http.delete(batch.path(id))) == (409, "not_charged_yet")
    batch.fetch(user.http, id)
    assert user.http.delete(batch.path(id)).status_code == 200
    assert user.entries(1)[0].amount == "0.0015"


def test_results_url_is_the_proxys_own(user, provider):
    provider.end(id := id_of(ANTHROPIC.submit(user.http, ["m"])))
    (listed,) = user.http.get(ANTHROPIC.collection).json()["data"]
    for description in (listed, user.http.get(ANTHROPIC.path(id)).json(), ANTHROPIC.cancel(user.http, id).json()):
        assert description["results_url"] == f"{user.url}/v1/messages/batches/{id}/results"


def test_a_file_that_came_in_parts_is_read_from_the_upstream(new_user, provider):
    user = new_user(models=["m"])

    def submit(models):
        upload, content = id_of(user.http.post("/v1/uploads", json={})), OPENAI.content(models)
        for part in (content[:50], content[50:]):
            user.http.post(f"/v1/uploads/{upload}/parts", files={"data": ("part", part)}).raise_for_status()
        return OPENAI.submit_file(
            user.http, user.http.post(f"/v1/uploads/{upload}/complete", json={}).json()["file"]["id"]
        )

    assert code_of(submit(["m", "other"])) == (403, "model_not_allowed")
    provider.end(id_of(submit(["m"])))
    assert user.entries(1)[0].amount == "0.0015"


@pytest.mark.parametrize(
    ("content", "endpoint", "code"),
    [
        (OPENAI.content(["m"], "/v1/videos"), "/v1/videos", "endpoint_not_metered"),
        (OPENAI.content(["m"], "/v1/videos"), "/v1/chat/completions", "endpoint_not_metered"),
        (OPENAI.content(["m"], "/v1/responses"), "/v1/chat/completions", "invalid_batch"),
        (OPENAI.content(["m"], "/v1/responses", background=True), "/v1/responses", "invalid_batch"),
        (OPENAI.content(["m"]) + b'{"url": "/v1/chat/completions", "body"', "/v1/chat/completions", "invalid_json"),
        (OPENAI.content(["m"]).replace(b'"model"', b'"model":"x","model"'), "/v1/chat/completions", "ambiguous_field"),
        (OPENAI.content(["m"]).replace(b'"url"', b'"x":\r{}\r,"url"'), "/v1/chat/completions", "invalid_json"),
        (b"not requests", "/v1/chat/completions", "invalid_batch"),
    ],
)
def test_a_file_that_cannot_be_metered_is_refused(user, provider, content, endpoint, code):
    refused = OPENAI.submit_file(user.http, OPENAI.upload(user.http, content), endpoint)
    assert (code_of(refused), submissions(provider)) == ((400, code), [])


def test_a_file_in_utf_16_is_refused_with_the_cause(user):
    file_id = OPENAI.upload(user.http, OPENAI.content(["m"]).decode().encode("utf-16"))
    assert "UTF-8" in OPENAI.submit_file(user.http, file_id, "/v1/chat/completions").json()["error"]["message"]


_ALLOWED, _OTHER = (json.dumps({"params": {"model": model, "max_tokens": 1}}) for model in ("m", "other"))


@pytest.mark.parametrize(
    "body",
    [
        f'{{"requests": [{_ALLOWED}], "requests": [{_OTHER}]}}',
        f'{{"decoy": {{"requests": [{_ALLOWED}]}}, "request\\u0073": [{_OTHER}]}}',
        f'{{"decoy": {{"requests": [{_ALLOWED}]}}, "requests": {_OTHER}}}',
        f'{{"requests": [{_ALLOWED}, [], {_OTHER}]}}',
        f'{{"requests": [{_ALLOWED}], "Requests": [{_OTHER}]}}',
        '{"requests": []}',
    ],
)
def test_no_request_passes_unchecked_through_another_spelling(new_user, provider, body):
    refused = new_user(models=["m"]).http.post(ANTHROPIC.collection, content=body)
    assert (refused.status_code in (400, 403), submissions(provider)) == (True, [])


def test_a_file_whose_content_may_have_been_replaced_under_its_name_is_refused(user):
    source = GEMINI_FILE.source(user.http, [{"contents": []}])
    path, batch = "/v1beta/models/m:batchGenerateContent", {"batch": {"inputConfig": source}}
    assert user.http.post(path, json=batch).status_code == 200
    user.http.post("/upload/v1beta/files", json={"file": {"name": source["fileName"]}}).raise_for_status()
    assert code_of(user.http.post(path, json=batch)) == (400, "batch_file_unread")


def test_azures_batch_is_polled_on_its_own_path_and_priced_by_its_deployment(user, provider):
    version, content = {"api-version": "2024-10-21"}, OPENAI.content(["my-deployment"], "/chat/completions")
    file_id = id_of(user.http.post("/openai/files", params=version, files={"file": ("batch.jsonl", content)}))
    submission = {"input_file_id": file_id, "endpoint": "/chat/completions"}
    id = id_of(user.http.post("/openai/batches", params=version, json=submission))
    provider.work[id].requests = [("0", "m-2026-01-01")]
    provider.end(id)
    (entry,) = user.entries(1)
    assert (entry.requested_model, entry.amount) == ("m", "0.0015")
    (download,) = (call for call in provider.upstream.calls if f"out-{id}" in call.path)
    assert download.target == f"/openai/files/out-{id}/content?api-version=2024-10-21"
    assert download.headers["api-key"] == PROVIDER_KEY


def test_a_forwarded_key_polls_its_own_batch_and_is_never_stored(new_user, provider):
    user = new_user(upstream="forwarding", secret="sk-callers-own-0123456789abcdef")
    id = id_of(ANTHROPIC.submit(user.http, ["m"], system="A private prompt"))
    provider.end(id)
    assert user.entries(1)[0].amount == "0.0015"
    polls = [call.headers for call in provider.upstream.calls if id in call.path]
    assert {(poll["x-api-key"], poll["anthropic-version"]) for poll in polls} == {(user.key, "2023-06-01")}
    stored = b"".join(path.read_bytes() for path in Path(user.service.ledger.config.data_dir).rglob("*.*"))
    assert id.encode() in stored
    assert not any(text in stored for text in (user.key.encode(), b"A private prompt", b"label-0", b" word word"))


def test_a_name_that_is_forgotten_while_its_batch_runs_stays_forgotten(user, provider):
    user.http.headers["x-metering-user"] = "grace"
    id = id_of(ANTHROPIC.submit(user.http, ["m"]))
    run(user.service.ledger, delete_end_user, "grace")
    provider.end(id)
    assert user.entries(1)[0].end_user is None
