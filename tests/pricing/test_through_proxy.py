"""Prices as a caller and an operator meet them: real requests through the proxy."""

from tests.support.sockets import wait_for


def test_a_model_with_no_price_keeps_its_tokens_and_is_priced_later(proxy, upstream):
    upstream.streams(words=3)
    assert "x-metering-amount" not in proxy.call(model="new", stream=False).headers
    entry = proxy.entry()
    assert (entry.amount, entry.flags, entry.uncached_input_tokens) == (None, ["unpriced"], 1000)
    proxy.api.made("/prices", model="new", input="2", output="10", effective_from="2020-01-01")
    assert proxy.api.made("/rerate", flag="unpriced")["amount_change"] == "0.003000000"
    total = wait_for(lambda: proxy.api.get("/usage").json()["total"])
    assert (total["requests"], total["unpriced_requests"], total["amount"]) == (1, 0, "0.003000000")


def test_a_listed_model_is_priced_with_no_set_up_and_its_customer_sees_only_the_sell_rates(serve, upstream):
    proxy = serve(provider="openbase")
    proxy.api.made("/prices", model="*", side="sell", markup_percent="20", effective_from="2020-01-01")
    upstream.streams(words=3)
    answer = proxy.call(model="openai/gpt-4o", stream=False)
    entry = proxy.entry()
    assert (entry.cost, entry.amount, answer.headers["x-metering-amount"]) == ("0.003500000", *["0.004200000"] * 2)
    assert entry.cost_rates["listing"] == "openai/gpt-4o"
    (seen,) = proxy.api.using(proxy.key).get("/entries").json()["data"]
    assert seen["sell_rates"].items() >= {"input": "3", "output": "12"}.items()
    assert not {"price_id", "origin", "listing", "markup_percent"} & seen["sell_rates"].keys()
