import csv
import io
from decimal import Decimal

import pytest

from metering.api.usage import UsageGroup, UsageTotal
from tests.support.databases import sqlite_only
from tests.support.entries import book


def amounts(answer, *names):
    return {tuple(row[name] for name in names): Decimal(row["amount"]) for row in answer.json()["data"]}


def test_a_row_has_every_figure(ledger, api):
    book(
        ledger,
        {"uncached_input_tokens": 10, "cache_read_tokens": 4, "output_tokens": 3, "reasoning_tokens": 1},
        {"usage_source": "counted", "amount": "0.000000007", "cost": "0", "cache_write_tokens": 2},
        {"amount": None, "cost": None, "flags": "unpriced"},
    )
    total = {
        "requests": 3,
        "uncached_input_tokens": 10,
        "cache_read_tokens": 4,
        "cache_write_tokens": 2,
        "output_tokens": 3,
        "reasoning_tokens": 1,
        "cost": "0.750000000",
        "amount": "1.000000007",
        "margin": "0.250000007",
        "estimated_amount": "0.000000007",
        "unpriced_requests": 1,
        "unknown_cost_requests": 1,
        "unknown_margin_requests": 1,
        "amount_without_cost": "0.000000000",
        "cost_without_amount": "0.000000000",
        "unknown": [],
        "units": {},
    }
    row = {"bucket": "2026-03-09T00:00:00.000Z", "model": "m", "tag:team": None, **total}
    answer = api.get("/usage?bucket=week&group_by=model,tag:team").json()
    assert answer == {"currency": "USD", "data": [row], "total": total}
    assert (set(UsageTotal.__struct_fields__), set(UsageGroup.__struct_fields__)) == ({*total}, {*total, "bucket"})
    assert api.get("/usage?from=2026-04-01").json()["data"] == []


@pytest.mark.parametrize(
    ("zone", "midnight", "after"),
    [
        ("America/Los_Angeles", "2026-03-09T06:59:59.999Z", "2026-03-09T07:00:00.000Z"),
        ("Asia/Kolkata", "2026-03-08T18:29:59.999Z", "2026-03-08T18:30:00.000Z"),
    ],
)
def test_days_sum_to_the_month_and_history_keeps_its_tags(api, zone, midnight, after):
    for model, price in (("small", "1"), ("large", "10")):
        api.made("/prices", model=model, input="0", output=price, effective_from="2020-01-01")
    search, ads = (api.made("/keys", name=team, tags={"team": team})["id"] for team in ("search", "ads"))

    def call(name, key_id, model, at):
        event = {"id": name, "key_id": key_id, "model": model, "started_at": at, "output_tokens": 1_000_000}
        api.made("/events", events=[event])

    call("a", search, "small", midnight)
    call("b", ads, "large", midnight)
    call("c", ads, "small", after)
    api.patch(f"/keys/{search}", json={"tags": {"team": "maps"}}).raise_for_status()
    api.delete(f"/keys/{ads}").raise_for_status()
    call("d", search, "large", after)
    call("e", search, "large", after)

    def usage(**more):
        return api.get("/usage", params={"from": "2026-03-01", "to": "2026-04-01", "tz": zone, **more})

    days = amounts(usage(bucket="day"), "bucket")
    assert (list(days.values()), list(days)[1]) == ([11, 21], (after,))
    assert list(amounts(usage(bucket="month"), "bucket").values()) == [32]
    assert amounts(usage(group_by="key_id"), "key_id") == {(search,): 21, (ads,): 11}
    assert amounts(usage(group_by="model"), "model") == {("small",): 2, ("large",): 30}
    assert amounts(usage(group_by="tag:team"), "tag:team") == {("search",): 1, ("ads",): 11, ("maps",): 20}
    assert amounts(usage(**{"from": "2026-03-09"})) == {(): 21}
    assert sum(Decimal(entry["amount"]) for entry in api.get("/entries").json()["data"]) == 32


def test_a_customer_sees_its_own_amounts_and_no_cost(ledger, api):
    api.made("/customers", id="acme", name="Acme")
    key = api.key("acme")
    book(ledger, {"customer_id": "acme", "key_id": key.key_id}, {"customer_id": "acme", "amount": "2"}, {"amount": "4"})
    for client, amount in ((key, "1.000000000"), (api.reader("acme"), "3.000000000")):
        total = client.get("/usage").json()["total"]
        (row,) = csv.DictReader(io.StringIO(client.get("/usage?format=csv").text))
        assert total["amount"] == row["amount"] == amount
        assert not {"cost", "margin"} & {*total, *row}
        assert client.get("/usage?customer_id=default").status_code == 403


def test_a_large_report_is_streamed_as_valid_json(ledger, api):
    book(ledger, *({"model": f"m{n:05}", "amount": "0.5"} for n in reversed(range(10_050))))
    answer = api.get("/usage?group_by=model").json()
    assert [row["model"] for row in answer["data"]] == [f"m{n:05}" for n in range(10_050)]
    assert answer["total"]["amount"] == "5025.000000000"


@sqlite_only
def test_a_bad_parameter_is_named(api):
    for query, named in {
        "group_by=colour": "colour",
        "group_by=tag:": "tag's name",
        "bucket=year": "bucket",
        "tz=Mars/Olympus": "Mars/Olympus",
        "from=yesterday": "from",
        "from=2026-02-01&to=2026-01-01": "later than",
        "period=2026-01&to=2026-01-09": "period",
        "tag=team": "team:search",
        "outcome=fine": "client_disconnected",
        "flag=unpirced": "unpriced",
        "model=%00": "NUL",
    }.items():
        answer = api.get(f"/usage?{query}")
        assert (answer.status_code, named in answer.json()["error"]["message"]) == (400, True), query
