"""Models that a body names besides its own: whether a key may use them, what is held, and whose price applies."""

import json
from decimal import Decimal

import pytest

from metering.meter.request.named_models import NamedModel
from metering.proxy.serving_model import with_requested_models
from metering.usage.readings import Reading, Step, Usage
from tests.proxy.calls import ANTHROPIC, RESPONSES, WRITTEN, code_of, held_for, post, prepaid, standard
from tests.support.service import CHAT

ADVISOR = {"type": "advisor_20260301", "name": "advisor", "model": "big"}


@pytest.fixture
def proxy(proxy):
    """`big` costs ten times as much as `m`."""
    proxy.api.made("/prices", model="big", input="20", output="100", cache_write="25", effective_from="2020-01-01")
    return proxy


@pytest.mark.parametrize(
    "fields", [{"fallbacks": [{"model": "big"}]}, {"models": ["m", "big"]}, {"tools": [ADVISOR]}], ids=str
)
def test_a_key_must_be_allowed_every_model_that_a_body_names(proxy, upstream, any_wire, fields):
    few, both = (proxy.api.key("default", models=models).secret for models in (["m"], ["m", "b*"]))
    refused = proxy.call(any_wire, stream=False, key=few, **fields)
    assert (code_of(refused), upstream.calls) == ((403, "model_not_allowed"), []) and "big" in refused.text
    assert proxy.call(any_wire, stream=False, key=both, **fields).status_code == 200
    assert upstream.calls[0].body == any_wire.request(**fields)


@pytest.mark.parametrize("padding", [20_000, 600_000, 2_000_000])
def test_a_model_is_found_in_a_body_of_any_size_also_on_a_free_route(proxy, upstream, padding):
    key, body = proxy.api.key("default", models=["m"]), ANTHROPIC.request(prompt="a" * padding, tools=[ADVISOR])
    refused = proxy.http.post("/v1/messages/count_tokens", content=body, headers=ANTHROPIC.headers(key.secret))
    assert (code_of(refused), upstream.calls) == ((403, "model_not_allowed"), [])


def test_the_provider_may_choose_a_model_only_for_a_key_that_any_model_suits(proxy):
    def outcome(key):
        answer = proxy.call(ANTHROPIC, key=key, max_tokens=10, fallbacks="default")
        return answer.is_success or code_of(answer)

    assert outcome(proxy.key) is outcome(proxy.api.key("default", models=["*"]).secret) is True
    assert outcome(proxy.api.key("default", models=["m", "big"]).secret) == (403, "model_not_allowed")
    assert outcome(prepaid(proxy, "100")) == (403, "model_unpriced")


def test_under_a_hard_limit_every_billed_model_needs_a_price(proxy, upstream):
    key = prepaid(proxy, "100")
    for fields in ({"models": ["new"]}, {"fallbacks": ["new"]}, {"tools": [ADVISOR | {"model": "new"}]}):
        refused = proxy.call(key=key, **fields)
        assert (code_of(refused), upstream.calls) == ((403, "model_unpriced"), []) and "new" in refused.text
    assert proxy.call(key=key, moderation={"model": "new"}).status_code == 200


@pytest.mark.parametrize(
    ("fields", "held"),
    [
        ({}, "0.0035"),
        ({"models": ["m", "big"]}, "0.035"),
        # The fallback also reads the 100 tokens of the first attempt, at 25.
        ({"fallbacks": [{"model": "big"}]}, "0.041"),
        ({"fallbacks": [{"model": "big", "max_tokens": "1000"}]}, "0.131"),
        ({"fallbacks": [{"model": "big", "thinking": {"budget_tokens": 900}}]}, "0.131"),
        ({"fallbacks": [{"model": "big", "speed": "fast"}]}, "0.051"),
        ({"fallbacks": [{"model": "big"}, {"model": "m"}]}, "0.045"),
    ],
    ids=str,
)
def test_every_fallback_is_held_in_full_and_of_alternatives_the_highest(proxy, upstream, fields, held):
    fast = {"input": "20", "cache_write": "25", "output": "200", "service_tier": "fast"}
    proxy.api.made("/prices", model="big", effective_from="2020-01-01", **fast)
    assert held_for(proxy, upstream, prepaid(proxy, "1"), standard(**fields)) == Decimal(held)


def test_each_call_of_an_advisor_is_held(proxy, upstream):
    key = prepaid(proxy, "0.3")
    # One call needs 0.139: the request's 0.0035, the advisor's 0.125, and reading what each other wrote.
    statuses = [
        post(proxy, key, standard(ANTHROPIC, tools=[ADVISOR | {"max_tokens": 1000, **uses}]), ANTHROPIC)
        for uses in ({"max_uses": 3}, {}, {"max_uses": 1})
    ]
    assert [answer.status_code for answer in statuses] == [402, 402, 200] and "max_uses" in statuses[0].text


@pytest.mark.parametrize(("credit", "written"), [("1", 4096), ("20", None)])
def test_an_advisor_with_no_maximum_gets_one_if_its_longest_answer_cannot_be_held(proxy, upstream, credit, written):
    answer = post(proxy, prepaid(proxy, credit), standard(ANTHROPIC, tools=[ADVISOR | {"max_uses": 1}]), ANTHROPIC)
    assert upstream.calls[0].json["tools"][0].get("max_tokens") == written
    assert answer.headers.get(WRITTEN) == (written and str(written))


def test_the_image_tools_model_may_be_priced_by_the_image(proxy, upstream):
    proxy.api.made("/prices", model="painter", units={"images": "0.5"}, effective_from="2020-01-01")
    key, tools = prepaid(proxy, "1"), [{"type": "image_generation", "model": "painter"}]
    bodies = (standard(RESPONSES, tools=tools, max_tool_calls=calls) for calls in (2, 1))
    assert [post(proxy, key, body, RESPONSES).status_code for body in bodies] == [402, 200]


def test_a_keys_maximum_is_written_into_fallbacks_and_tools(proxy, upstream):
    def fields(high, budget, added):
        fallbacks = [
            {"model": "big", "max_tokens": high, "thinking": {"budget_tokens": budget}},
            {"model": "big", "max_tokens": 50},
            {"model": "big", "thinking": {"budget_tokens": budget}},
        ]
        tools = [
            ADVISOR | {"max_tokens": high},
            ADVISOR | {"model": ["m", "big"]} | ({"max_tokens": 2000} if added else {}),
            {"type": "openrouter:advisor", "parameters": {"model": "big", "max_completion_tokens": high}},
        ]
        return {"max_tokens": 100, "fallbacks": fallbacks, "tools": tools}

    key = proxy.api.key("default", max_output_tokens=2000).secret
    answer = proxy.call(ANTHROPIC, stream=False, key=key, **fields("9e4", 8000, added=False))
    assert upstream.calls[0].body == ANTHROPIC.request(**fields(2000, 1999, added=True))
    assert answer.headers[WRITTEN] == "2000"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("served", "requested", "amount", "flags"),
    [
        ("m-2026-01-02", "m", "0.003", []),
        ("vendor/big-v2", "big", "0.03", []),
        ("other", "other", None, ["unpriced"]),
        ("unheard-of", "m", "0.003", ["doubtful_usage"]),
    ],
)
def test_an_alternative_that_answers_is_not_charged_at_the_first_models_price(
    proxy, upstream, stream, served, requested, amount, flags
):
    if stream:
        upstream.sends(CHAT.events(["Hi"], (1000, 100), served))
    else:
        upstream.answers(CHAT.plain("Hi", (1000, 100), served))
    proxy.call(stream=stream, models=["big", "other"])
    entry = proxy.entry()
    assert (entry.model, entry.requested_model, entry.flags) == (served, requested, flags)
    assert (entry.amount and Decimal(entry.amount)) == (amount and Decimal(amount))


@pytest.mark.parametrize(
    ("own", "other", "served"),
    [
        ("openai/gpt-4o", "openai/gpt-4o-mini", "openai/gpt-4o-mini-2024-07-18"),
        ("m", "anthropic/claude-sonnet-4.5:nitro", "anthropic/claude-4.5-sonnet-20250929"),
        ("a/m:free", "a/m", "a/m-0324"),
    ],
)
def test_a_named_model_is_known_under_the_name_that_the_host_gives_it(own, other, served):
    named = [NamedModel(name=other, role="fallback", field="fallbacks")]
    reading = Reading(model=served, steps=(Step(Usage(1), own), Step(Usage(2))))
    assert [step.requested_model for step in with_requested_models(reading, own, named).steps] == [None, other]


def test_the_amount_in_the_header_is_the_sum_of_the_requests_entries(proxy, upstream):
    answer = json.loads(ANTHROPIC.plain("Hi", (1000, 100)))
    advice = {"type": "advisor_message", "model": "big", "input_tokens": 2000, "output_tokens": 200}
    answer["usage"]["iterations"] = [{"type": "message", **answer["usage"]}, advice]
    upstream.answers(json.dumps(answer).encode())
    header = proxy.call(ANTHROPIC, stream=False, tools=[ADVISOR]).headers["x-metering-amount"]
    assert Decimal(header) == sum(Decimal(entry.amount) for entry in proxy.entries(2)) == Decimal("0.063")
