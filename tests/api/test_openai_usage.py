import json
from decimal import Decimal

import openai
import pytest

from metering.core.times import parse_time
from tests.support.databases import sqlite_only
from tests.support.entries import book

START = parse_time("2026-03-01", "start") // 1000
DAY = 86_400


def usage_of(api):
    client = openai.OpenAI(api_key="unused", admin_api_key=api.secret, base_url=f"{api.url}/v1", max_retries=0)
    return client.admin.organization.usage


def all_pages(read, **question):
    pages = [read(**question)]
    while pages[-1].has_more:
        pages.append(read(**question, page=pages[-1].next_page))
    return len(pages), [bucket for page in pages for bucket in page.data]


@pytest.fixture
def march(ledger, api):
    api.made("/customers", id="acme", name="Acme")
    chat = {"uncached_input_tokens": 100, "cache_read_tokens": 20, "cache_write_tokens": 3, "output_tokens": 7}
    days = [f"2026-03-{day:02}T10:15:30Z" for day in range(1, 17) if day != 5]
    book(
        ledger,
        *({"at": at, "customer_id": "acme", "amount": "0.000000001", "end_user": "ann", **chat} for at in days),
        {"at": days[0], "model": "e", "protocol": "openai-embeddings", "uncached_input_tokens": 50},
        {"at": days[0], "service_tier": "batch", "output_tokens": 1},
    )
    api.made("/adjustments", customer_id="acme", amount="-0.5", reason="Sorry", booked_at="2026-03-05")


def test_the_sdk_reads_usage_through_several_pages(api, march):
    question = {"start_time": START, "end_time": START + 16 * DAY}
    count, buckets = all_pages(usage_of(api).completions, **question, group_by=["project_id", "user_id"])
    assert (count, [bucket.start_time for bucket in buckets]) == (3, list(range(START, START + 16 * DAY, DAY)))
    assert [len(bucket.results) for bucket in buckets] == [2, 1, 1, 1, 0, *[1] * 11]
    assert buckets[1].results[0].to_dict(exclude_none=True) == {
        "object": "organization.usage.completions.result",
        "input_tokens": 123,
        "input_uncached_tokens": 100,
        "input_cached_tokens": 20,
        "input_cache_write_tokens": 3,
        "output_tokens": 7,
        "num_model_requests": 1,
        "project_id": "acme",
        "user_id": "ann",
    }
    _, buckets = all_pages(usage_of(api).embeddings, **question, group_by=["model"])
    assert [(result.model, result.input_tokens) for bucket in buckets for result in bucket.results] == [("e", 50)]
    _, buckets = all_pages(usage_of(api).completions, **question, batch=True, models=["m", "n"])
    assert [result.output_tokens for bucket in buckets for result in bucket.results] == [1]


def test_costs_add_up_to_the_ledger(api, march):
    question = {"start_time": START, "end_time": START + 31 * DAY}
    count, buckets = all_pages(usage_of(api).costs, **question, project_ids=["acme"], group_by=["line_item"])
    (result,) = buckets[4].results
    assert (count, result.line_item, result.amount.value, result.amount.currency) == (5, "adjustment", -0.5, "usd")
    text = api.get(f"{api.url}/v1/organization/costs", params=question | {"limit": 31}).text
    values = [r["amount"]["value"] for b in json.loads(text, parse_float=Decimal)["data"] for r in b["results"]]
    assert sum(values) == Decimal(api.get("/usage").json()["total"]["amount"]) == Decimal("1.500000015")


def test_buckets_lie_on_the_grid_and_are_cut_to_the_range(api, march):
    at = START + DAY + 10 * 3600 + 15 * 60
    _, buckets = all_pages(usage_of(api).completions, start_time=at - 30, end_time=at + 70, bucket_width="1m", limit=2)
    found = [(bucket.start_time - at, bucket.end_time - at, len(bucket.results)) for bucket in buckets]
    assert found == [(-30, 0, 0), (0, 60, 1), (60, 70, 0)]


@sqlite_only
def test_paging_with_no_end_stops_at_the_present(api, march, clock):
    clock("2026-03-09T12:00:00Z")
    assert all_pages(usage_of(api).costs, start_time=START)[1][-1].end_time == START + 9 * DAY
    assert all_pages(usage_of(api).costs, start_time=START + 20 * DAY) == (1, [])


@sqlite_only
def test_a_bound_reader_gets_one_project_and_faults_are_named(api, march):
    usage = usage_of(api.reader("acme"))
    assert [r.project_id for r in usage.costs(start_time=START, group_by=["project_id"]).data[0].results] == ["acme"]
    with pytest.raises(openai.PermissionDeniedError):
        usage.costs(start_time=START, project_ids=["acme", "default"])
    for fault in ({"limit": 32}, {"page": "x"}, {"end_time": START}, {"group_by": ["colour"]}):
        with pytest.raises(openai.BadRequestError, match=next(iter(fault))):
            usage.completions(start_time=START, **fault)
