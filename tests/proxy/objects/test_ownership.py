"""What a customer makes is theirs, and another cannot name it."""

import json
import threading

import pytest

from metering.proxy.objects import owners
from tests.support.exchanges import play, total_of
from tests.support.forms import FORM_TYPE, form, part
from tests.support.recordings import load_routes, needs_recordings
from tests.support.service import Caller
from tests.support.storage import USAGE, event, new_id

CASES = [case for case in load_routes("responses") if "background" not in case.tags]
CASES += [case for case in load_routes("gemini") if case.exchanges[0]["path"].startswith("/upload/")]


@needs_recordings
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)
def test_a_recorded_case_is_charged_what_it_used(case, alice, service, provider):
    alice.http = service.http
    for piece_bytes in (2**20, 61):
        play(alice, provider, case, piece_bytes)

    paid = [one for one in case.exchanges if one["path"].endswith(("/responses", "/compact", "Content"))]
    entries = service.entries(2 * len(paid), customer_id=alice.id)
    if case.expect:
        assert total_of(entries[: len(paid)]) == total_of(entries[len(paid) :]) == case.expect


def test_an_object_is_the_customers_and_goes_to_the_upstream_that_made_it(alice, provider):
    _, unrestricted = alice.new_key(upstreams=[])
    on_strict = {"authorization": f"Bearer {unrestricted}", "x-metering-upstream": "strict"}
    file_id = alice.upload(headers=on_strict)

    answer = alice.call("GET", f"/v1/files/{file_id}", on_strict | {"x-metering-upstream": "mock"})

    assert (answer.status_code, provider.calls[-1].headers["x-upstream"]) == (200, "strict")
    assert alice.call("GET", f"/v1/files/{file_id}").json()["error"]["code"] == "upstream_not_allowed"


def test_what_a_response_made_cannot_be_named_by_another_on_any_upstream(alice, new_customer, provider):
    response = alice.respond(tools=[{"type": "code_interpreter"}]).json()
    message, call = response["output"]
    bodies = [
        {"previous_response_id": response["id"]},
        {"input": [{"type": "item_reference", "id": message["id"]}]},
        {"input": [message]},
        {"tools": [{"type": "code_interpreter", "container": call["container_id"]}]},
    ]
    for other in (new_customer(), new_customer(upstreams=["slow"])):
        for path in ("/v1/responses", "/v1/responses/input_tokens"):
            assert [other.post(path, model="m", **body).status_code for body in bodies] == [404] * 4
    assert len(provider.calls) == 1
    assert [alice.respond(**body).status_code for body in bodies] == [200] * 4


@pytest.mark.parametrize("padding", [10, 100_000, 1_100_000], ids=["on the loop", "in a thread", "in a process"])
def test_an_escaped_and_repeated_field_is_found_in_a_body_of_any_size(alice, bob, provider, padding):
    file = f'{{"file\\u005fid": "{alice.upload()}", "fil\\u0065_id": null}}'
    messages = f'[{{"role": "user", "content": "{"a " * (padding // 2)}"}}, {{"content": [{{"file": {file}}}]}}]'

    answer = bob.call("POST", "/v1/chat/completions", content=f'{{"model": "m", "messages": {messages}}}')

    assert (answer.status_code, len(provider.calls)) == (404, 1)


def test_a_container_and_a_file_that_anthropics_tool_made_are_the_callers(alice, bob, provider):
    container, file_id = new_id("container_"), new_id("file_")
    result = {"type": "bash_code_execution_tool_result", "content": {"content": [{"file_id": file_id}]}}
    provider.sends(
        [
            event("message_start", message={"id": (message := new_id("msg_")), "usage": USAGE}),
            event("content_block_start", index=0, content_block=result),
            event("message_delta", delta={"stop_reason": "end_turn", "container": {"id": container}}, usage=USAGE),
            event("message_stop"),
        ]
    )
    assert alice.post("/v1/messages", model="m", stream=True, thread={"type": "create"}).is_success

    for fields in ({"container": container}, {"thread": {"type": "continue", "previous_message_id": message}}):
        assert bob.post("/v1/messages", model="m", **fields).status_code == 404
    assert [one.call("GET", f"/v1/files/{file_id}/content").status_code for one in (alice, bob)] == [200, 404]


def test_an_id_is_owned_before_its_first_event_reaches_the_caller(alice, bob, provider, service):
    name = new_id("resp_")
    provider.sends([event("response.created", response={"id": name}), gate := threading.Event()])
    body = b'{"model": "m", "input": "Hi", "stream": true}'
    caller = Caller(service.url, "/v1/responses", {"authorization": f"Bearer {alice.key}"}, body)
    caller.read_until(name.encode())

    assert bob.respond(previous_response_id=name).status_code == 404
    gate.set()
    caller.leave()


def test_an_answer_that_repeats_an_id_gives_no_claim_to_it(alice, bob, provider):
    theirs, shared = alice.respond().json()["id"], new_id("cntr_")
    output = [{"type": "code_interpreter_call", "container_id": shared}]
    provider.answers(json.dumps({"id": theirs, "output": output, "usage": USAGE}).encode())

    assert bob.respond(tools=[{"type": "code_interpreter", "container": shared}]).is_success

    assert [one.call("GET", f"/v1/responses/{theirs}").status_code for one in (alice, bob)] == [200, 404]
    assert alice.respond(tools=[{"type": "code_interpreter", "container": shared}]).is_success


def test_an_unknown_id_passes_only_in_a_body_and_not_on_azures_paths_or_a_strict_upstream(
    alice, new_customer, provider, monkeypatch
):
    monkeypatch.setattr(owners, "WAIT_S", 0.25)
    strict, unknown = new_customer(upstreams=["strict"]), {"previous_response_id": "resp_made_elsewhere"}
    assert alice.respond(**unknown).is_success
    assert strict.respond(input=[{"id": "msg_made_up", "role": "user", "content": "Hi"}]).is_success

    refused = [
        strict.respond(**unknown),
        alice.post("/openai/v1/responses", model="m", **unknown),
        alice.call("GET", "/v1/responses/resp_made_elsewhere"),
    ]

    assert [answer.status_code for answer in refused] == [404] * 3
    assert len(provider.calls) == 2


def test_anothers_file_cannot_be_copied_into_a_container(alice, bob, provider):
    container = bob.respond(tools=[{"type": "code_interpreter"}]).json()["output"][1]["container_id"]
    path, file_id = f"/v1/containers/{container}/files", alice.upload()
    in_utf_16 = json.dumps({"file_id": file_id}).encode("utf-16")

    assert (
        bob.call("POST", path, {"content-type": FORM_TYPE}, content=form(part("file_id", file_id))).status_code == 404
    )
    assert bob.call("POST", path, content=in_utf_16).status_code == 400
    assert len(provider.calls) == 2


def test_anothers_item_is_no_cursor_within_ones_own_conversation(alice, bob, provider):
    item = alice.respond().json()["output"][0]["id"]
    items = f"/v1/conversations/{bob.post('/v1/conversations').json()['id']}/items"

    assert [bob.call("GET", path).status_code for path in (f"{items}?%61fter={item}", f"{items}/{item}")] == [404] * 2
    assert len(provider.calls) == 2


@pytest.mark.parametrize("name", ["..", "a%2F..%2Fb", "a%3Fb", "a%23b", "%2E%2E", "a%00", "a" * 1025])
def test_an_id_cannot_lead_to_another_path(alice, provider, name):
    assert alice.call("GET", f"/v1/files/{name}/content").status_code == 404
    assert not provider.calls


def test_compaction_is_held_and_charged_but_given_no_maximum(new_customer, service, provider):
    capped = new_customer(max_output_tokens=50)
    service.api.made("/budgets", key_id=capped.key_id, limit="0.084", period="total")

    answers = [capped.post("/v1/responses/compact", model="m", input="Hi") for _ in range(2)]

    # 8,192 tokens at 10 a million are held, which leaves no room once 0.003 has been spent.
    assert [answer.status_code for answer in answers] == [200, 402]
    assert provider.calls[0].json == {"model": "m", "input": "Hi"}


def test_anothers_object_is_found_among_many_ids(alice, bob, provider):
    items = [{"id": f"msg_made_up_{number}", "role": "user", "content": "Hi"} for number in range(1_200)]
    theirs = alice.respond().json()["output"]

    assert [bob.respond(input=items + more).status_code for more in (theirs, [])] == [404, 200]
