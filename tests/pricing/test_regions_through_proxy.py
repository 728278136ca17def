"""Regions and tiers at list prices, for proxied requests and imported events."""

import json

import pytest
from msgspec.structs import replace

from metering.ledger.posting import Ledger
from tests.support.databases import sqlite_only
from tests.support.wire import WIRES

pytestmark = sqlite_only
CHAT, ANTHROPIC, GEMINI = (WIRES[name] for name in ("openai-chat", "anthropic-messages", "gemini"))
SONNET = "claude-sonnet-4-6"


def billed(proxy, upstream, wire, asked, served=None, **usage):
    """What a standard call is billed, which must be the same plain and streamed. `usage` adds to the answer's."""

    def with_usage(answer):
        first = b'"promptTokenCount":' if wire is GEMINI else b'"input_tokens":'
        return answer.replace(first, json.dumps(usage)[1:-1].encode() + b"," + first) if usage else answer

    upstream.answers(with_usage(wire.plain("Hi", (1000, 100), served or asked)))
    proxy.call(wire, model=asked, stream=False)
    upstream.sends([with_usage(event) for event in wire.events(["Hi"], (1000, 100), served or asked)])
    proxy.call(wire, model=asked)
    (found,) = {(entry.amount, entry.region, *entry.flags) for entry in proxy.entries(2)}
    return found


@pytest.mark.parametrize(
    ("setting", "named", "amount", "region"),
    [
        ({}, "us", "0.004950000", "us"),
        ({"region": "us"}, "global", "0.004500000", "global"),
        ({"region": "us"}, "not_available", "0.004950000", "us"),
    ],
)
def test_the_region_that_the_answer_names_decides_the_surcharge(serve, upstream, setting, named, amount, region):
    proxy = serve(provider="anthropic", **setting)
    assert billed(proxy, upstream, ANTHROPIC, SONNET, inference_geo=named) == (amount, region)


def test_an_upstreams_region_has_its_surcharge(serve, upstream):
    assert billed(serve(provider="openai", region="eu"), upstream, CHAT, "gpt-5.4") == ("0.004400000", "eu")


@pytest.mark.parametrize(("setting", "region"), [({}, "global"), ({"region": "us-east-1"}, "us-east-1")])
def test_bedrocks_global_profile_has_the_global_price_though_the_answer_names_the_bare_model(
    serve, upstream, setting, region
):
    proxy = serve(provider="aws", **setting)
    assert billed(proxy, upstream, ANTHROPIC, f"global.anthropic.{SONNET}", SONNET) == ("0.004500000", region)


@pytest.mark.parametrize("traffic", ["ON_DEMAND_PRIORITY", "ON_DEMAND_FLEX", "PROVISIONED_THROUGHPUT"])
def test_a_tier_that_the_catalogue_lacks_is_flagged(serve, upstream, traffic):
    found = billed(serve(provider="google"), upstream, GEMINI, "gemini-2.5-flash", trafficType=traffic)
    assert found == ("0.000550000", None, "partly_priced")


def test_an_event_takes_its_upstreams_region_and_stays_a_duplicate_when_that_changes(new_ledger, api_for):
    ledger = new_ledger(upstreams=[{"name": "u", "base_url": "https://eu.api.openai.com/v1"}])
    api = api_for(ledger)
    event = {"id": "1", "key_id": api.key().key_id, "model": "gpt-5.4", "started_at": "2026-11-15"}
    event |= {"uncached_input_tokens": 1000, "output_tokens": 100}
    api.made("/events", events=[event, event | {"id": "2", "region": "global"}])
    found = [(entry["amount"], entry["region"]) for entry in api.get("/entries").json()["data"]]
    assert found == [("0.004400000", "eu"), ("0.004000000", "global")]
    moved = replace(ledger.config, upstreams=(replace(ledger.config.upstreams[0], region="us"),))
    assert api_for(Ledger(moved, ledger.db, ledger.projections)).made("/events", events=[event])["duplicates"] == 1


def test_explain_shows_the_surcharge_the_units_and_the_caveats(cli):
    out = cli("prices", "explain", "gpt-5.4", "--provider", "openai", "--region", "eu", "--tier", "scale").out
    for part in ("surcharge of 10%", "input 2.75", "file_searches 0.0025", "no price for this service tier"):
        assert part in out
    assert "for some requests" in cli("prices", "explain", "gpt-realtime-mini", "--provider", "openai").out
