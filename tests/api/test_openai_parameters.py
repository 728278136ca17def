"""Walks the parameters that the installed SDK declares, so a new one fails here until it has an answer."""

from typing import get_args, get_type_hints

import openai
import pytest
from openai.types.admin import organization

from tests.api.test_openai_usage import DAY, START, all_pages, usage_of
from tests.support.databases import sqlite_only
from tests.support.entries import book

pytestmark = sqlite_only

PARAMETERS = {
    "completions": get_type_hints(organization.UsageCompletionsParams),
    "embeddings": get_type_hints(organization.UsageEmbeddingsParams),
    "costs": get_type_hints(organization.UsageCostsParams),
}
RANGE = {"start_time": START, "end_time": START + 2 * DAY}
# Each request has a power of two as its tokens, so a sum says which of them were taken.
REQUESTS = {
    1: {},
    2: {"customer_id": "acme"},
    4: {"key_id": "key_b"},
    8: {"end_user": "ann"},
    16: {"model": "n"},
    32: {"service_tier": "batch"},
    64: {"at": "2026-03-02T10:00:00Z"},
}
ALL = sum(REQUESTS)
FILTERS = {
    "start_time": [(START + DAY, 64)],
    "end_time": [(START + DAY, ALL - 64)],
    "project_ids": [(["acme"], 2), (["acme", "default"], ALL)],
    "api_key_ids": [(["key_b"], 4)],
    "user_ids": [(["ann"], 8)],
    "models": [(["n"], 16)],
    "line_items": [(["n"], 16), (["m", "n"], ALL), (["n, input_tokens"], 0)],
    "model_families": [("n", 16), (["m", "n"], ALL), (["unknown"], 0)],
    "batch": [(True, 32), (False, ALL - 32)],
    "api_source": [("unlabeled", ALL), ("agents_api", 0)],
}
GROUPS = {
    "project_id": {"acme": 2, "default": ALL - 2},
    "api_key_id": {"key_b": 4, "key_a": ALL - 4},
    "user_id": {"ann": 8, None: ALL - 8},
    **{name: {"n": 16, "m": ALL - 16} for name in ("model", "line_item", "model_family")},
    "batch": {True: 32, False: ALL - 32},
    "service_tier": {"batch": 32, None: ALL - 32},
    **{name: {"unlabeled": ALL} for name in ("api_source", "completion_window")},
}


@pytest.fixture
def usage(ledger, api):
    """Each request is there as a chat and as an embedding, which share its amount."""
    api.made("/customers", id="acme", name="Acme")
    for protocol in ("openai-chat", "openai-embeddings"):
        shared = {"at": "2026-03-01T10:00:00Z", "protocol": protocol}
        book(
            ledger, *(shared | own | {"uncached_input_tokens": n, "amount": str(n / 2)} for n, own in REQUESTS.items())
        )
    return usage_of(api)


def results(read, **question):
    return [result for bucket in all_pages(read, **RANGE | question)[1] for result in bucket.results]


def figure(result):
    return result.amount.value if result.object == "organization.costs.result" else result.input_tokens


@pytest.mark.parametrize("route", PARAMETERS)
def test_every_parameter_of_the_sdk_gets_a_right_answer(usage, route):
    read, declared = getattr(usage, route), dict(PARAMETERS[route])
    for name in get_args(get_args(declared.pop("group_by"))[0]):
        found = {}
        for result in results(read, group_by=[name]):
            found[result.to_dict()[name]] = found.get(result.to_dict()[name], 0) + figure(result)
        assert found == GROUPS[name], name
    for width in get_args(declared.pop("bucket_width")):
        seconds = {"1m": 60, "1h": 3_600, "1d": DAY}[width]
        first = read(**RANGE, bucket_width=width, limit=1)
        second = read(**RANGE, bucket_width=width, limit=1, page=first.next_page)
        assert [bucket.end_time - START for bucket in first.data + second.data] == [seconds, 2 * seconds]
    for name in declared.keys() - {"limit", "page"}:
        assert {value for value, _ in FILTERS[name] if isinstance(value, str)} >= {
            choice for choice in get_args(declared[name]) if isinstance(choice, str)
        }
        for value, expected in FILTERS[name]:
            assert sum(map(figure, results(read, **{name: value}))) == expected, (name, value)


def test_costs_keep_adjustments_out_of_families_and_say_what_is_unpriced(ledger, api, usage):
    api.made("/adjustments", customer_id="acme", amount="1000", reason="Fee", booked_at="2026-03-01")
    book(ledger, {"at": "2026-03-01T11:00:00Z", "model": "n", "amount": None})
    assert [figure(each) for each in results(usage.costs, line_items=["adjustment"])] == [1000]
    assert results(usage.costs, line_items=["adjustment"], model_families=["n"]) == []
    grouped = results(usage.costs, end_time=START + DAY, group_by=["model_family"])
    assert {each.api_model_family: (figure(each), each.unpriced_requests) for each in grouped} == {
        "m": (47, 0),
        "n": (16, 1),
        None: (1000, 0),
    }
    with pytest.raises(openai.BadRequestError, match="model_families"):
        usage.costs(**RANGE, model_families=["n", ""])
