import json

import pytest

from tests.support.databases import sqlite_only
from tests.support.pricing import add, all_entries, at, request, settle

HEADER = "id,key_id,model,started_at,uncached_input_tokens,output_tokens\n"


@pytest.fixture
def load(cli, tmp_path):
    def run(text, *flags, code=0):
        (tmp_path / "events.csv").write_text(text.replace("KEY", run.key_id))
        return cli("events", "import", tmp_path / "events.csv", *flags, code=code)

    run.key_id = cli.json("keys", "create", "--name", "history")["id"]
    return run


@sqlite_only
def test_an_event_called_total_is_entered_and_skipped_rows_are_named(ledger, load):
    row = "a,KEY,m,2026-03-14,1,2\n"
    said = load(f"March\n{HEADER}{row}{row}Total,KEY,m,2026-03-14,3,4\n").out
    assert [entry.request_id.split(":")[2] for entry in all_entries(ledger)] == ["a", "Total"]
    assert 'row 1 ("March") is above the header' in said and "the same event: events.csv, row 4." in said
    assert 'row 3 ("Total") is a total, and is skipped' in load(f"{HEADER}{row}Total,,,,1,2\n").out
    assert "events.csv holds no events." in load(HEADER).out
    assert 'row 2, column "key_id": the cell is empty' in load(f"{HEADER}Total,,m,2026-03-14,1,2\n", code=1).err


@sqlite_only
def test_searches_with_no_tokens_are_charged_on_dates_that_a_later_row_settles(ledger, load):
    add(ledger, web_search="0.01")
    load("id,key_id,model,started_at,web_searches\na,KEY,m,3/1/2026,3\nb,KEY,m,3/15/2026,1\n")
    assert [(entry.started_at_ms, entry.amount_nanos) for entry in all_entries(ledger)] == [
        (at("2026-03-01"), 30_000_000),
        (at("2026-03-15"), 10_000_000),
    ]


@sqlite_only
def test_a_hint_never_sends_tokens_to_a_wrong_column(load):
    said = load(HEADER.replace("output_tokens", "total_tokens"), code=1).err
    assert '"total_tokens" is not a known column' in said and "nearest" not in said
    event = {"id": "a", "key_id": "KEY", "model": "m", "started_at": "2026-03-14"}
    assert "nearest" not in load(json.dumps(event | {"total_tokens": 1}), code=1).err
    assert '"details": {"web_searches": 1}' in load(json.dumps(event | {"web_searches": 1}), code=1).err


def test_exported_entries_are_never_charged_again(ledger, cli, load):
    settle(ledger, request("2026-03-14", request_id="req_1", key_id=load.key_id))
    for name in "entries.csv", "entries.jsonl":
        assert "is an export of a ledger's entries" in load(cli("export", name).out, code=1).err
    assert (
        'row 2: "req_1" is a request that the ledger has'
        in load(f"{HEADER}req_1,KEY,m,2026-03-14,1000,100", code=1).err
    )
    assert len(all_entries(ledger)) == 1
    load("id,key_id,model,started_at,units.pages\nreq_1,KEY,m,2026-03-14,2\n")
    assert len(all_entries(ledger)) == 2


def test_a_preview_gives_the_amount_and_the_month_of_late_usage_and_enters_nothing(ledger, api, load):
    add(ledger, input="2", output="10")
    with ledger.transaction() as txn:
        txn.close_until(at("2026-04-01"))
    text = f"{HEADER}a,KEY,m,2026-03-14,1000000,0\nb,KEY,new,2026-04-02,1,1\n"
    event = {"id": "a", "key_id": load.key_id, "model": "m", "started_at": "2026-03-14", "output_tokens": 1}
    late = "2026-03 is closed, so 2026-04 is billed for 1 of the events, as late usage."
    assert api.post("/events?preview=true", json={"events": [event]}).json()["warnings"] == [late]
    preview = json.loads(load(text, "--preview", "--json").out)
    assert "The 1 with a price come to 2.000000000 USD." in preview["effects"]
    assert '1 of the events. Add a price for "new"' in preview["warnings"][0] and preview["warnings"][1] == late
    assert all_entries(ledger) == []
    assert late in load(text).err
