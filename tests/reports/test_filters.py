"""Which entries the filters select, through the API and the command line."""

import csv
import io

import sqlalchemy as sa
from msgspec.structs import replace

from metering.ledger.entries import correction
from metering.ledger.tables import entries
from metering.reports.filters import Filters
from tests.support.databases import sqlite_only
from tests.support.entries import book


def ids(api, query):
    answer = api.get(f"/entries?{query}")
    assert answer.status_code == 200, answer.text
    found = [entry["id"] for entry in answer.json()["data"]]
    # Each entry's amount is a power of two, so the sum, which rollups give where they can, names the same entries.
    assert api.get(f"/usage?{query}").json()["total"]["amount"] == f"{sum(2**id for id in found)}.000000000"
    return found


def numbered(ledger, *drafts):
    return book(ledger, *({"amount": str(2**id), **draft} for id, draft in enumerate(drafts, 1)))


def test_entries_are_selected_by_what_they_lack_and_by_the_groups_they_are_not_in(ledger, api):
    numbered(
        ledger,
        {"tags": {"team": "a:b"}, "end_user": "ann"},
        {"tags": {"team": ""}, "end_user": "bob", "model": "n"},
        {"tags": {"env": "prod"}, "cost": None},
        {"key_id": None, "model": None},
    )
    api.delete("/end-users/bob").raise_for_status()
    expected = {
        "lacks=tags": [4],
        "lacks=tag:team": [3, 4],
        "has=tag:team": [1, 2],
        "lacks=key_id": [4],
        "lacks=end_user": [2, 3, 4],
        "lacks=cost": [3],
        "exclude=model:m": [2, 4],
        "exclude=model:m&has=model": [2],
        "exclude=tag:team:a:b": [2, 3, 4],
        "exclude=tag:team:&exclude=end_user:ann": [3, 4],
    }
    assert {query: ids(api, query) for query in expected} == expected


def test_several_outcomes_and_statuses_can_be_asked_for(ledger, api, cli):
    failed = ({"outcome": "upstream_error", "status": status} for status in (429, 500, 503))
    numbered(ledger, {"status": 200}, {"status": 200, "outcome": "interrupted"}, *failed)
    assert ids(api, "outcome=interrupted&outcome=upstream_error") == [2, 3, 4, 5]
    assert (ids(api, "status=5xx"), ids(api, "status=429&status=503")) == ([4, 5], [3, 5])
    found = cli.json("entries", "list", "--outcome", "interrupted", "--outcome", "upstream_error", "--status", "2xx")
    assert [entry["id"] for entry in found] == [2]


def test_a_search_finds_our_id_or_the_providers_whatever_the_dates(ledger, api, cli):
    numbered(ledger, {"request_id": "req_1", "upstream_response_id": "chatcmpl-9"}, {"parent_request_id": "req_1"}, {})
    assert ids(api, "search=+req_1%0A&period=2020-01") == ids(api, "request_id=req_1+") == [1, 2]
    assert ids(api, "search=chatcmpl-9&from=2030-01-01") == [1]
    assert "req_1" in cli("entries", "show", "chatcmpl-9 ").out
    api.made("/customers", id="other")
    assert ids(api.reader("other"), "search=chatcmpl-9") == []


@sqlite_only
def test_a_search_reads_no_other_entries(ledger):
    query = entries.select().where(Filters(search="chatcmpl-9").condition())
    with ledger.db.read() as connection:
        text = str(query.compile(connection, compile_kwargs={"literal_binds": True}))
        plan = [row[-1] for row in connection.execute(sa.text(f"EXPLAIN QUERY PLAN {text}"))]
    assert any("ix_entries_upstream_response_id" in step for step in plan) and "SCAN entries" not in str(plan)


def test_current_leaves_out_what_has_been_corrected(ledger, api, cli):
    wrong, _ = numbered(ledger, {}, {"kind": "adjustment", "request_id": None})
    with ledger.transaction() as txn:
        txn.post(correction(wrong, replace(wrong, amount_nanos=16 * 10**9), "Why", 0))
    assert ids(api, "current=true") == [2, 4]
    assert "It now stands as entry 4, with an amount of 16.000000000" in cli("entries", "show", "1").out


@sqlite_only
def test_a_filter_that_can_match_nothing_is_named(api, cli):
    for command in ("refusals",), ("usage",), ("entries", "list"), ("export", "entries.csv"):
        assert 'There is no key "TYPO".' in cli(*command, "--key", "TYPO", code=1).err
    assert 'There is no customer "acne".' in api.get("/refusals?customer_id=acne").json()["error"]["message"]
    key = api.key()
    assert key.secret not in api.get(f"/usage?key_id={key.secret}").text
    for query, cause in {
        "status=50": "such as 429",
        "lacks=colour": "is not one of",
        "exclude=model": "a field and a value",
        "exclude=tag:team": "a field and a value",
    }.items():
        assert cause in api.get(f"/usage?{query}").json()["error"]["message"]


def test_an_export_has_local_times_if_asked_and_is_named_for_its_month(ledger, api):
    book(ledger, {"at": "2026-03-10T23:30:00Z"})
    answer = api.get("/exports/entries.csv?period=2026-03&tz=Asia/Tokyo&local_times=true")
    (row,) = csv.DictReader(io.StringIO(answer.text))
    assert (row["started_at"], row["started_at_local"]) == ("2026-03-10T23:30:00.000Z", "2026-03-11 08:30:00")
    assert 'filename="entries-2026-03.csv"' in answer.headers["content-disposition"]
    assert "_local" not in api.get("/exports/entries.csv?period=2026-03&tz=Asia/Tokyo").text
