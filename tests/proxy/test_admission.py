"""Limits as a caller meets them, through one server in this process."""

import re
import threading
from decimal import Decimal

import pytest
import standardwebhooks

from tests.proxy.calls import STANDARD
from tests.support.databases import both_databases, postgresql_only
from tests.support.limits import STANDARD_PROMPT, differences, open_holds
from tests.support.service import CHAT
from tests.support.sockets import free_port, wait_for
from tests.support.upstream import HANG, Upstream
from tests.support.wire import STREAMING_WIRES


def budget(proxy, limit, period="total", key_id=None, **settings):
    made = proxy.api.made("/budgets", key_id=key_id or proxy.key_id, limit=limit, period=period, **settings)
    return f"/budgets/{made['id']}"


def settled(proxy, path):
    """The budget or balance, once nothing is held."""
    wait_for(lambda: not open_holds(proxy.ledger))
    assert differences(proxy.ledger) == []
    return proxy.api.get(path).json()


@both_databases
def test_calls_made_back_to_back_use_a_budget_up(proxy):
    # Each call holds 0.0125 and costs 0.003, so the last few fit only if the one before has let go.
    path = budget(proxy, "0.04")
    answers = [proxy.call(stream=number % 2 == 0, prompt=STANDARD_PROMPT, max_tokens=1000) for number in range(11)]
    assert [answer.status_code for answer in answers] == [200] * 10 + [402]
    fitting = int(re.search(r"max_tokens (\d+)", answers[-1].json()["error"]["message"])[1])
    assert [proxy.call(prompt=STANDARD_PROMPT, max_tokens=n).status_code for n in (fitting + 1, fitting)] == [402, 200]
    assert settled(proxy, path)["spent"] == "0.033000000"


def test_a_provider_that_counts_a_tenth_more_than_we_do_stays_within_the_limit(proxy, upstream):
    proxy.api.made("/prices", model="plain", input="2", output="10", effective_from="2020-01-01")
    upstream.streams(usage=(1100, 100))
    path = budget(proxy, "0.0063")
    assert [proxy.call(model="plain", **STANDARD).status_code for _ in range(2)] == [200, 402]
    assert settled(proxy, path)["spent"] == "0.003200000"


def test_what_is_held_follows_what_the_request_allows(proxy, upstream):
    path = budget(proxy, "100")
    upstream.sends([HANG])
    held = []
    for fields in {"max_tokens": 100}, {"max_tokens": 100, "n": 3}, {}, {"max_tokens": 100, "modalities": ["audio"]}:
        (caller := proxy.open(prompt=STANDARD_PROMPT, **fields)).read_until(b"200 OK")
        held.append(proxy.api.get(path).json()["held"])
        caller.leave()
        settled(proxy, path)
    # The prompt is 1,000 tokens at the cache's 2.50. Output is at 10, or at 80 as audio.
    assert held == ["0.003500000", "0.005500000", "0.043460000", "0.010500000"]


def test_a_more_expensive_tier_is_held_only_for_a_request_that_asks_for_one(proxy, upstream):
    for tier, output in ("priority", "40"), ("default", "20"):
        proxy.api.made("/prices", model="m", service_tier=tier, input="0", output=output, effective_from="2020-01-01")
    path = budget(proxy, "100")
    upstream.sends([HANG])
    held = []
    for fields in *({"service_tier": tier} for tier in (None, "auto", "flex", "priority")), {"speed": "fast"}:
        (caller := proxy.open(**STANDARD, **fields)).read_until(b"200 OK")
        held.append(proxy.api.get(path).json()["held"])
        caller.leave()
        settled(proxy, path)
    assert held == ["0.004500000"] * 3 + ["0.006500000"] * 2


def test_a_plain_answer_with_no_maximum_holds_the_models_own_and_is_charged_in_full(serve, upstream):
    proxy, released = serve(provider="openai"), threading.Event()
    proxy.api.made("/prices", model="gpt-4", input="2", output="10", effective_from="2020-01-01")
    path = budget(proxy, "0.1")
    upstream.sends([released, CHAT.plain("Hi", (1000, 20_000), "gpt-4")], content_type="application/json")
    caller = proxy.open(stream=False, model="gpt-4", prompt=STANDARD_PROMPT)
    wait_for(lambda: upstream.calls)
    # The model's context is 8,192 tokens, of which the prompt takes 1,000.
    assert Decimal("0.07392") <= Decimal(proxy.api.get(path).json()["held"]) <= Decimal("0.075")
    released.set()
    caller.read_until(b"Hi")
    assert settled(proxy, path)["remaining"] == "-0.102000000"


@pytest.mark.parametrize("gap_s", [0, 0.0001])
@both_databases
def test_an_uncapped_stream_is_cut_close_to_the_limit(proxy, upstream, gap_s):
    # Either budget needs the hold extended, and a mock that never pauses sends hundreds of events in one read.
    limit, word = ("0.05", " word") if gap_s == 0 else ("0.1", " word" * 20)
    upstream.streams(words=100_000, gap_s=gap_s, word=word)
    path = budget(proxy, limit)
    last_event = proxy.call().text.strip().rpartition("\n\n")[2]
    assert '"code":"budget_exhausted"' in last_event
    assert path.removeprefix("/budgets/") in last_event
    assert proxy.entry().outcome == "budget_exhausted"
    assert abs(Decimal(settled(proxy, path)["spent"]) / Decimal(limit) - 1) <= Decimal("0.02")
    wait_for(lambda: upstream.calls[0].closed_at)


def test_streams_of_every_protocol_share_a_balance_and_are_cut_when_it_is_gone(proxy, upstream):
    proxy.api.made("/customers", id="acme", prepaid=True)
    key = proxy.api.key("acme").secret
    assert proxy.call(key=key).json()["error"]["code"] == "insufficient_credit"
    proxy.api.made("/customers/acme/credits", kind="purchase", amount="0.3")
    upstream.streams(words=100_000, gap_s=0.005, word=" word" * 50, usage=None)
    for caller in [proxy.open(wire, key=key) for wire in STREAMING_WIRES.values()]:
        assert b"prepaid credit" in caller.read_to_end()[-1000:]
    assert {entry.outcome for entry in proxy.entries(len(STREAMING_WIRES))} == {"budget_exhausted"}
    assert abs(Decimal(settled(proxy, "/customers/acme/balance")["available"])) <= Decimal("0.006")


def test_a_stream_that_keeps_to_its_maximum_is_never_cut(proxy, upstream):
    upstream.streams(words=100, word=" internationally", usage=(8, 100))
    budget(proxy, "0.00104")
    assert proxy.call(max_tokens=100).text.endswith("data: [DONE]\n\n")


def test_a_model_with_no_price_is_refused_under_a_hard_limit_and_a_free_one_is_not(proxy, upstream):
    path, soft = budget(proxy, "0.01"), proxy.api.key()
    soft_path = budget(proxy, "0.001", key_id=soft.key_id, hard=False)
    assert {proxy.call(model="new", **STANDARD).status_code for _ in range(100)} == {403}
    assert upstream.calls == []
    proxy.api.made("/prices", model="free", input="0", output="0", effective_from="2020-01-01")
    assert proxy.call(model="free").is_success
    assert proxy.call(model="new", key=soft.secret).is_success
    assert [(entry.amount, entry.flags) for entry in proxy.entries(2)] == [("0.000000000", []), (None, ["unpriced"])]

    proxy.api.made("/prices", model="new", input="2", output="10", effective_from="2020-01-01")
    proxy.api.made("/rerate", **{"from": "2020-01-01", "to": "2999-01-01"})
    assert proxy.call(model="new", **STANDARD).is_success
    assert settled(proxy, path)["spent"] == settled(proxy, soft_path)["spent"] == "0.003000000"


@both_databases
def test_every_way_to_fail_gives_the_hold_back(serve, upstream):
    upstreams = [
        {"name": "closed", "base_url": f"http://127.0.0.1:{free_port()}/v1", "models": ["unreachable"]},
        {"name": "impatient", "base_url": f"{upstream.url}/v1", "models": ["silent"], "idle_timeout_s": 0.3},
        {"name": "mock", "base_url": f"{upstream.url}/v1"},
    ]
    proxy = serve({"upstreams": upstreams})
    for model in ("unreachable", "silent"):
        proxy.api.made("/prices", model=model, input="2", output="10", effective_from="2020-01-01")
    path = budget(proxy, "1")

    def twenty(until, **fields):
        callers = [proxy.open(**STANDARD | fields) for _ in range(20)]
        for caller in callers:
            caller.read_until(until)
            caller.leave()

    twenty(b" 502 ", model="unreachable")
    upstream.answers(b"{}", status=500)
    twenty(b" 500 ")
    upstream.streams(wait_s=60)
    twenty(b" 504 ", model="silent")
    upstream.answers(b"{not json")
    twenty(b"not json", stream=False)
    upstream.streams(words=1000, gap_s=0.05)
    twenty(b" word")
    total = sum(Decimal(entry.amount) for entry in proxy.entries(100))
    assert total > 0
    assert Decimal(settled(proxy, path)["remaining"]) == 1 - total


@both_databases
def test_a_daily_budget_starts_again_at_local_midnight(serve, upstream, clock):
    clock("2026-11-30T14:59:00Z")
    proxy, midnight = serve({"timezone": "Asia/Tokyo"}), threading.Event()
    path = budget(proxy, "0.004", "day")
    *events, last = CHAT.events([" word"], (1000, 100))
    upstream.sends([events[0], events[1], midnight, *events[2:], last])
    crossing = proxy.open(**STANDARD)
    crossing.read_words(1)
    upstream.streams()
    clock("2026-11-30T14:59:59Z")
    assert "resets at 2026-11-30T15:00:00.000Z" in proxy.call(**STANDARD).json()["error"]["message"]
    clock("2026-11-30T15:00:01Z")
    assert proxy.call(**STANDARD).is_success
    midnight.set()
    crossing.read_to_end()
    proxy.entries(2)
    assert settled(proxy, path)["spent"] == "0.003000000"
    assert [row["amount"] for row in proxy.api.get("/usage?bucket=day").json()["data"]] == ["0.003000000"] * 2
    november = proxy.api.get("/customers/default/draft-invoice?period=2026-11").json()
    assert [line["quantity"] for line in november["lines"] if line["model"]] == [1000, 100]


@both_databases
def test_a_key_is_held_to_its_concurrency_and_its_rate(proxy, upstream):
    key = proxy.api.key(max_concurrent=1, requests_per_minute=6).secret
    assert [proxy.call(key=key).status_code for _ in range(4)] == [200] * 4
    upstream.streams(words=1000, gap_s=0.05)
    caller = proxy.open(key=key)
    caller.read_words(1)
    upstream.streams()
    crowded = proxy.call(key=key)
    assert (crowded.status_code, crowded.headers["retry-after"]) == (429, "1")
    caller.leave()
    sixth, seventh = proxy.call(key=key), proxy.call(key=key)
    assert (sixth.status_code, seventh.status_code) == (200, 429)
    assert "requests_per_minute" in seventh.text
    assert 1 < int(seventh.headers["retry-after"]) <= 60


@both_databases
def test_the_server_delivers_a_budgets_alerts(proxy, request):
    receiver = Upstream()
    request.addfinalizer(receiver.close)
    receiver.answers(b"")
    verifier = standardwebhooks.Webhook(proxy.api.made("/webhooks", url=receiver.url)["secret"])
    budget(proxy, "0.01", alert_percents=[50])
    assert [proxy.call(**STANDARD).status_code for _ in range(5)] == [200, 200, 200, 402, 402]
    wait_for(lambda: len(receiver.calls) == 2)
    types = {verifier.verify(call.body, call.headers)["type"] for call in receiver.calls}
    assert types == {"budget.threshold_reached", "budget.exhausted"}


@postgresql_only
def test_without_a_database_spending_stops_and_rates_hold_and_all_of_it_resumes(proxy, upstream, postgres):
    path, rated = budget(proxy, "1"), proxy.api.key(requests_per_minute=2).secret
    webhook = proxy.api.made("/webhooks", url=f"{upstream.url}/hook")
    assert proxy.call(key=rated).is_success
    postgres.stop()
    try:
        assert [proxy.call(key=key).status_code for key in (proxy.key, rated, rated)] == [503, 200, 429]
    finally:
        postgres.start()
    wait_for(lambda: proxy.call(**STANDARD).is_success)
    proxy.entries(3)
    assert settled(proxy, path)["spent"] == "0.003000000"
    upstream.answers(b"")
    wait_for(lambda: proxy.api.post(f"/webhooks/{webhook['id']}/test").is_success)
    wait_for(lambda: upstream.calls[-1].path == "/hook")
