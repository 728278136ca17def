"""A customer's limits, tokens a minute, and budgets by tag and end user, as a caller meets them."""

import gc
import json
import re
import threading
from collections import Counter
from decimal import Decimal
from itertools import filterfalse

import anthropic
import openai
import pytest
import sqlalchemy as sa

from metering.core.times import format_time, now_ms
from metering.db.interning import digest
from tests.proxy.calls import STANDARD, status_of
from tests.support.databases import both_databases, postgresql_only
from tests.support.limits import STANDARD_PROMPT, at_once, differences, open_holds
from tests.support.service import CHAT
from tests.support.sockets import wait_for
from tests.support.upstream import HANG


@pytest.fixture
def midday(clock):
    """No day or month ends during the test."""
    clock("2026-11-15T12:00:00Z")


def new_key(proxy, **settings):
    return proxy.api.made("/keys", name="key", **settings)["secret"]


def limit_customer(proxy, **limits):
    return proxy.api.patch("/customers/default", json=limits).raise_for_status().json()


def error_of(answer):
    error = answer.json()["error"]
    return answer.status_code, error["code"], error["message"]


def texts_in_memory():
    """Every short text that any object of this process refers to."""
    gc.collect()
    texts, level = set(), gc.get_objects()
    while level := list(filterfalse(gc.is_tracked, gc.get_referents(*level))):
        texts.update(each for each in level if type(each) in (str, bytes) and len(each) < 100)
    return texts


def test_a_request_must_pass_the_models_and_upstreams_of_both_key_and_customer(proxy, upstream):
    limit_customer(proxy, models=["m", "n"])
    key = new_key(proxy, models=["m", "o"])
    assert proxy.call(key=key).status_code == proxy.call(model="n").status_code == 200
    assert error_of(proxy.call(key=key, model="n"))[2] == 'This key may not use the model "n".'
    assert error_of(proxy.call(key=key, model="o"))[2] == 'The customer "default" may not use the model "o".'
    assert error_of(proxy.call(models=["m", "o"]))[:2] == (403, "model_not_allowed")
    upstream.answers(json.dumps({"data": [{"id": name} for name in "mnop"]}).encode())
    listed = proxy.http.get("/v1/models", headers=CHAT.headers(key)).json()["data"]
    assert [model["id"] for model in listed] == ["m"]
    limit_customer(proxy, upstreams=["other"])
    assert 'No upstream that the customer "default" may use' in error_of(proxy.call())[2]
    limit_customer(proxy, upstreams=None, models=None)
    assert proxy.call(model="p").status_code == 200


def test_an_admin_is_warned_of_keys_that_the_customers_limits_cut_off(proxy):
    new_key(proxy, models=["o"])
    (cut_off,) = limit_customer(proxy, models=["m"])["warnings"]
    assert cut_off.startswith('Every request of "key" is refused')
    (barred,) = proxy.api.made("/keys", name="late", models=["m", "o"])["warnings"]
    assert barred == 'The key\'s customer may use only "m", so "o" is refused.'


def test_the_lower_maximum_is_written_in_and_the_allowance_shows_it(proxy, upstream):
    limit_customer(proxy, max_output_tokens=50, tokens_per_minute=9000)
    for own, written in (None, 50), (20, 20), (80, 50):
        key = new_key(proxy, max_output_tokens=own)
        assert proxy.call(key=key, max_tokens=100).headers["x-metering-max-output-tokens"] == str(written)
        assert json.loads(upstream.calls[-1].body)["max_tokens"] == written
        allowance = proxy.api.using(key).get("/allowance").json()
        assert (allowance["max_output_tokens"], allowance["tokens_per_minute"]) == (written, 9000)


def test_a_customers_keys_share_its_places(proxy, upstream):
    limit_customer(proxy, max_concurrent=1)
    upstream.sends([HANG])
    caller = proxy.open()
    assert status_of(caller) == 200
    refused = proxy.call(key=(other := new_key(proxy)))
    assert error_of(refused)[2].startswith('The customer "default", with all its keys together, may have 1 ')
    assert refused.headers["retry-after"] == "1"
    caller.leave()
    proxy.entry()
    upstream.streams()
    assert proxy.call(key=other).status_code == 200


@both_databases
def test_tokens_are_corrected_to_the_real_count_and_come_back_after_a_minute(proxy, clock):
    # Each call reserves 3,000 and uses 1,100. The model has no price.
    call = {"key": new_key(proxy, tokens_per_minute=5500), "model": "x", "prompt": STANDARD_PROMPT, "max_tokens": 2000}
    answers = [proxy.call(**call) for _ in range(4)]
    assert [answer.status_code for answer in answers] == [200, 200, 200, 429]
    assert "5,500 tokens a minute (tokens_per_minute), and has 2,200 left" in error_of(answers[-1])[2]
    wait_s = int(answers[-1].headers["retry-after"])
    assert 30 < wait_s <= 60
    clock(format_time(now_ms() + wait_s * 1000))
    assert proxy.call(**call).status_code == 200


def test_open_requests_reserve_their_tokens(proxy, upstream):
    limit_customer(proxy, tokens_per_minute=3500)
    keys = [proxy.key, new_key(proxy)]
    upstream.sends([HANG])
    callers = at_once(10, lambda number: proxy.open(key=keys[number % 2], **STANDARD))
    assert Counter(map(status_of, callers)) == {200: 3, 429: 7}
    for caller in callers:
        caller.leave()


@pytest.mark.parametrize("limits", [{}, {"max_output_tokens": 8000}])
def test_a_request_with_no_maximum_is_served_and_what_it_used_counts_at_once(proxy, limits):
    key = new_key(proxy, tokens_per_minute=500, **limits)
    assert [proxy.call(key=key).status_code for _ in range(2)] == [200, 429]


def test_a_request_that_used_more_than_it_reserved_stops_the_very_next_one(proxy):
    key = new_key(proxy, tokens_per_minute=500)
    assert [proxy.call(key=key, max_tokens=5).status_code for _ in range(2)] == [200, 429]


@pytest.mark.usefixtures("midday")
def test_the_sdks_do_not_repeat_a_request_that_can_never_fit_or_wait_for_a_budget(proxy):
    key = new_key(proxy, tokens_per_minute=500)
    proxy.api.made("/budgets", key_id=proxy.key_id, limit="0.01", period="month")
    proxy.api.made("/adjustments", customer_id="default", key_id=proxy.key_id, amount="1", reason="Fee")
    asked = {"model": "m", "max_tokens": 600, "messages": [{"role": "user", "content": "Hello"}]}
    for secret, status in (key, 429), (proxy.key, 402):
        with (
            openai.OpenAI(base_url=f"{proxy.url}/v1", api_key=secret) as first,
            anthropic.Anthropic(base_url=proxy.url, api_key=secret) as second,
        ):
            for create in first.chat.completions.create, second.messages.create:
                with pytest.raises((openai.APIStatusError, anthropic.APIStatusError)) as refused:
                    create(**asked)
                response = refused.value.response
                assert (response.status_code, response.request.headers["x-stainless-retry-count"]) == (status, "0")
                assert ("retry-after" in response.headers, "can never fit" in response.text) == (
                    status == 402,
                    status == 429,
                )


@pytest.mark.usefixtures("midday")
def test_a_tag_counts_from_the_key_or_the_request_and_other_requests_are_left_alone(proxy):
    proxy.api.made("/budgets", customer_id="default", tag="team:search", limit="0.007", period="day")
    tagged = {"headers": {"x-metering-tags": "team=search"}, **STANDARD}
    assert proxy.call(key=new_key(proxy, tags={"team": "search"}), **STANDARD).status_code == 200
    assert [proxy.call(**tagged).status_code for _ in range(2)] == [200, 402]
    assert proxy.call(key=new_key(proxy, tags={"team": "ads"}), **tagged).status_code == 200
    assert proxy.call(model="unpriced").status_code == 200


@pytest.mark.usefixtures("midday")
def test_the_end_user_is_the_same_in_the_header_the_body_and_an_event_however_long(proxy):
    proxy.api.made("/budgets", key_id=proxy.key_id, end_user="*", limit="0.01", period="day")
    name, padding = "a" * 256, " " * 70_000
    event = {"id": "e", "key_id": proxy.key_id, "model": "m", "started_at": format_time(now_ms()), "end_user": name}
    proxy.api.made("/events", events=[event | {"output_tokens": 300}])
    assert proxy.call(headers={"x-metering-user": name}, **STANDARD).status_code == 200
    assert [proxy.call(user=name + end, **STANDARD).status_code for end in "bc"] == [200, 402]
    assert error_of(proxy.call(**STANDARD))[:2] == (400, "end_user_required")
    large = CHAT.request(stream=True, max_tokens=100, user="bob") + padding.encode()
    assert proxy.http.post(CHAT.route, content=large, headers=CHAT.headers(proxy.key)).status_code == 200
    wait_for(lambda: not open_holds(proxy.ledger))
    assert differences(proxy.ledger) == []


def test_a_request_under_no_limit_touches_no_database(proxy):
    proxy.api.made("/customers", id="other", requests_per_minute=5, tokens_per_minute=5000)
    proxy.api.made("/customers", id="listed", models=["m"], max_output_tokens=50)
    proxy.api.made("/budgets", customer_id="listed", tag="team:search", limit="1", period="day")
    proxy.api.made("/budgets", key_id=proxy.key_id, end_user="*", limit="1", period="day", hard=False)
    limited, listed = new_key(proxy, customer_id="other"), new_key(proxy, customer_id="listed")
    threads, resumed = set(), threading.Event()

    def stall(*_):
        threads.add(threading.current_thread().name.partition("_")[0])
        resumed.wait()

    sa.event.listen(proxy.ledger.db.engine, "before_cursor_execute", stall)
    try:
        assert [proxy.call(key=key, user="ann").status_code for key in (proxy.key, listed)] == [200, 200]
        assert "admission" not in threads
    finally:
        resumed.set()
    assert proxy.call(key=limited).status_code == 200 and "admission" in threads


def test_made_up_end_users_and_tags_leave_nothing_in_a_workers_memory(proxy):
    limit_customer(proxy, requests_per_minute=10**6, tokens_per_minute=10**9)
    for scope in {"end_user": "*"}, {"tag": "team:search"}:
        proxy.api.made("/budgets", key_id=proxy.key_id, limit="100", period="day", **scope)
    for number in range(100):
        headers = {"x-metering-user": f"made-up-{number}", "x-metering-tags": f"team=search,run=made-up-{number}"}
        assert proxy.call(headers=headers, stream=False, max_tokens=100).status_code == 200
    wait_for(lambda: not open_holds(proxy.ledger))
    texts = texts_in_memory()
    named = {number for text in texts if isinstance(text, str) for number in re.findall(r"made-up-(\d+)", text)}
    hashed = {number for number in range(100) if digest(f"made-up-{number}") in texts}
    # The last batch may linger, and a compiled statement keeps the values of its first use.
    assert proxy.key in texts and len(named) < 25 and len(hashed) < 25


@postgresql_only
def test_limits_hold_when_calls_race_on_two_replicas(launch, upstream):
    replicas = [first := launch(), launch(like=first)]

    def race(count, **by_number):
        """Ends no call until all have a status."""
        upstream.sends([released := threading.Event(), *CHAT.events([" word"], (1000, 100))])

        def send(number):
            return replicas[number % 2].open(**STANDARD, **{name: of(number) for name, of in by_number.items()})

        statuses = list(map(status_of, callers := at_once(count, send)))
        released.set()
        for caller, status in zip(callers, statuses, strict=True):
            caller.read_until(b"[DONE]" if status == 200 else b"}}")
            caller.leave()
        wait_for(lambda: not open_holds(first.ledger))
        return statuses

    # A worker that knows a key knows the budgets and limits that came before it.
    budget = first.api.made("/budgets", customer_id="default", end_user="*", limit="0.03", period="total")["id"]
    keys = [new_key(first), new_key(first)]
    for admitted, spent in (8, "0.024"), (1, "0.027"):
        statuses = race(200, key=lambda number: keys[number // 2 % 2], user=lambda number: f"user {number % 5}")
        assert [Counter(statuses[user::5]) for user in range(5)] == [{200: admitted, 402: 40 - admitted}] * 5
        end_users = first.api.get(f"/budgets/{budget}/end-users").json()["data"]
        assert [Decimal(each["spent"]) for each in end_users] == [Decimal(spent)] * 5
    for name, most in ("requests_per_minute", 30), ("max_concurrent", 30), ("tokens_per_minute", 33_500):
        first.api.made("/customers", id=name, **{name: most})
        keys = [new_key(first, customer_id=name) for _ in range(2)]
        assert Counter(race(50, key=lambda number, keys=keys: keys[number // 2 % 2])) == {200: 30, 429: 20}
    assert differences(first.ledger) == []
