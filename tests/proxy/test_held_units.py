"""What a hold covers besides the usual tokens: tools' fees, a route's own units, regions and classes of token."""

import re
from decimal import Decimal

import pytest
from msgspec.structs import replace

from metering.meter import PROTOCOLS
from metering.pricing.ceilings import ceiling, may_be_free
from tests.proxy.calls import ANTHROPIC, GEMINI, RESPONSES, code_of, held_for, post, prepaid, standard
from tests.support.pricing import RATES, book, price, subject
from tests.support.service import CHAT, PRICE


def set_price(proxy, model="m", **fields):
    proxy.api.made("/prices", model=model, effective_from="2021-01-01", **fields)


@pytest.mark.parametrize(
    ("wire", "fields", "fees"),
    [
        (ANTHROPIC, {"tools": [{"type": "web_search_20250305", "max_uses": 30}]}, "0.6"),
        (GEMINI, {"tools": [{"googleSearch": {}}]}, "0.2"),
        (CHAT, {"web_search_options": {}, "n": 2}, "0.04"),
        (RESPONSES, {"tools": [{"type": "file_search"}, {"type": "code_interpreter"}], "max_tool_calls": 4}, "0.08"),
        (RESPONSES, {"tools": [{"type": "image_generation"}]}, "0.24"),
    ],
    ids=lambda value: str(getattr(value, "protocol", value))[:40],
)
def test_the_fees_of_a_requests_tools_are_held_at_their_sell_rates(serve, upstream, wire, fields, fees):
    proxy = serve(on_disconnect="cancel")
    key, body = prepaid(proxy, "10"), standard(wire, **fields)
    set_price(proxy, "*", side="sell", markup_percent="100")
    without_fees = held_for(proxy, upstream, key, body, wire)
    units = {"file_searches": "0.0025", "code_containers": "0.03", "images": "0.04"}
    set_price(proxy, web_search="0.01", units=units, **PRICE)
    assert held_for(proxy, upstream, key, body, wire) - without_fees == Decimal(fees)


def test_fees_that_do_not_fit_are_refused(proxy, upstream):
    set_price(proxy, web_search="0.01", **PRICE)
    key = prepaid(proxy, "0.05")
    bodies = (standard(ANTHROPIC, tools=[{"type": "web_search_20250305", "max_uses": uses}]) for uses in (5, 4))
    assert [post(proxy, key, body, ANTHROPIC).status_code for body in bodies] == [402, 200]


def test_a_price_for_units_alone_does_not_price_tokens(proxy, upstream):
    set_price(proxy, "gpu", units={"gpu_seconds": "0.004"})
    assert (code_of(proxy.call(model="gpu", key=prepaid(proxy, "1"))), upstream.calls) == ((403, "model_unpriced"), [])
    units = {"images": "1"}
    assert ceiling(book(price(web_search="1")), "USD", subject()) is None
    fast = price(web_search="1", service_tier="fast")
    assert ceiling(book(price(**RATES), fast), "USD", subject(tier="fast")) is None
    assert not may_be_free(book(price(units=units)), "acme", [])
    assert may_be_free(book(price(input="0", output="0", units=units)), "acme", [])


def test_a_routes_own_unit_is_held_and_needs_a_rate(proxy, upstream, monkeypatch):
    painting = replace(
        PROTOCOLS["openai-chat"],
        name="painting",
        path=re.compile("/v1/paintings/chat/completions"),
        read_limits=lambda fields: (0, 1),
        read_units=lambda fields: {"images": Decimal(fields.get("n"))},
    )
    monkeypatch.setitem(PROTOCOLS, "painting", painting)
    set_price(proxy, "painter", units={"images": "0.04"})
    headers = CHAT.headers(prepaid(proxy, "0.1"))

    def paint(model, n):
        return proxy.http.post(painting.path.pattern, content=CHAT.request(model, n=n), headers=headers)

    assert code_of(paint("m", 1)) == (403, "model_unpriced") and "no price for images" in paint("m", 1).text
    assert [paint("painter", n).status_code for n in (3, 2)] == [402, 200]


def test_a_regions_price_is_held_unless_the_request_is_known_to_run_elsewhere():
    prices = book(price(**RATES), price(input="3", output="30", region="us"), price(output="20", region="eu"))

    def output_rate(known, asked=None):
        return ceiling(prices, "USD", subject(region=known), media=False, region=asked).output_nanos / 1000

    assert [output_rate(None), output_rate("eu"), output_rate("eu", "US"), output_rate("ap")] == [30, 20, 30, 10]


def test_the_margin_is_held_at_the_highest_regions_rate(proxy, upstream):
    set_price(proxy, input="4", output="20", region="us")
    # 1,158 tokens at 4, and 100 at 20.
    assert held_for(proxy, upstream, prepaid(proxy, "1"), standard(inference_geo="us")) == Decimal("0.006632")


@pytest.mark.parametrize(("region", "asked"), [("us", None), (None, "us")])
def test_a_list_prices_surcharge_for_a_region_is_held(region, asked):
    def output_rate(region, asked):
        listed = subject("claude-sonnet-4-6", provider="anthropic", region=region)
        return ceiling(book(), "USD", listed, 1000, region=asked).output_nanos

    assert (output_rate(None, None), output_rate(region, asked)) == (15_000, 16_500)


def test_image_input_and_long_cache_writes_are_held_only_for_requests_that_can_use_them(proxy, upstream):
    set_price(proxy, input_image="8", cache_write_12h="6", **PRICE)
    key, image = prepaid(proxy, "1"), {"type": "image_url", "image_url": {"url": "data:,"}}
    assert held_for(proxy, upstream, key, standard()) == Decimal("0.0035")
    assert held_for(proxy, upstream, key, standard(prompt_cache_options={"ttl": "12h"})) == Decimal("0.007948")
    with_image = CHAT.request(prompt=[image], stream=True, max_tokens=100)
    assert held_for(proxy, upstream, key, with_image) > 5765 * Decimal("0.000008")
