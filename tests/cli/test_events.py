import json

import pytest

from metering.accounts.keys import NewKey, create_key
from metering.ingest.event_files import read_events
from metering.ingest.staging import staging
from metering.ledger.leases import renew_lease
from tests.support.changes import write
from tests.support.databases import sqlite_only

HEADER = "id,key_id,model,started_at,uncached_input_tokens,output_tokens,tags\n"
ROW = "e1,KEY,m,2026-03-14T09:30:00Z,1200,7,team=a\n"
EVENT = {
    "id": "e1",
    "key_id": "KEY",
    "model": "m",
    "started_at": "2026-03-14T09:30:00Z",
    "uncached_input_tokens": 1200,
    "output_tokens": 7,
    "tags": {"team": "a"},
}


@pytest.fixture
def saved(ledger, tmp_path):
    key, _ = write(ledger.db, create_key, NewKey(name="history"))

    def save(text, name="events.csv"):
        (tmp_path / name).write_bytes(text.replace("KEY", key.id).encode(errors="surrogateescape"))
        return tmp_path / name

    return save


def many(count):
    return HEADER + "".join(ROW.replace("e1", f"e{n}") for n in range(count))


@sqlite_only
def test_every_spelling_of_a_file_is_the_same_event(cli, saved):
    assert "No price is known for 1" in cli("events", "import", saved(HEADER + ROW)).err
    for text in [
        f"\ufeff{HEADER}\n{ROW},,,,,,\n".replace("\n", "\r\n"),
        "March usage\n\nID;Key ID;Model;Started at;Uncached input tokens;Output tokens;Tags\n"
        'e1;KEY;m;14.03.2026 09:30;1.200;7;"{""team"": ""a""}"\n',
        f"\ufeff\n{json.dumps(EVENT)}\r\n\r\n",
        json.dumps(EVENT | {"output_tokens": "7", "uncached_input_tokens": 1200.0, "cache_read_tokens": None}),
    ]:
        assert cli.json("events", "import", saved(text)) == {"accepted": 0, "duplicates": 1, "unpriced": 0}, text
    with_notes = saved(HEADER.replace("\n", ",Notes\n") + ROW.replace("\n", ",checked\n"))
    assert '"Notes" is no part of an event' in cli("events", "import", with_notes).out


@sqlite_only
def test_text_that_looks_the_same_is_the_same_event(cli, saved):
    for text in "Jo\u0308rg\u00a01", " J\u00f6rg\u202f1 ", "J\u00f6rg 1":
        cli("events", "import", saved(json.dumps(EVENT | {"id": text, "tags": {"team": text}})))
        cli("events", "import", saved(HEADER + ROW.replace("e1", text).replace("=a", f"={text}")))
    assert [entry["tags"] for entry in cli.json("entries", "list")] == [{"team": "J\u00f6rg 1"}]


@sqlite_only
def test_a_fault_anywhere_is_named_and_nothing_is_written(cli, saved):
    line = json.dumps(EVENT)
    for text, said in [
        (many(600) + ROW.replace("e1", "last").replace(",7,", ",seven,"), 'row 602, column "output_tokens"'),
        (many(600) + ROW.replace(",7,", ",8,"), 'row 602: the id "e1" is already in events.csv, row 3'),
        (HEADER.replace("uncached_input", "Input") + ROW, '"input_tokens" is refused, because providers disagree'),
        (HEADER.replace("output", "outptu") + ROW, 'The nearest is "output_tokens"'),
        ("id,key_id,model,started_at\n", "no column of tokens"),
        (HEADER + ROW.replace("e1", "1.23457E+17"), "a spreadsheet has rounded it"),
        (HEADER + ROW.replace("2026-03-14T09:30:00Z", "03/04/2026"), "could be 2026-03-04 or 2026-04-03"),
        (HEADER + ROW.replace("2026-03-14T09:30:00Z", ""), 'column "started_at": the cell is empty'),
        (HEADER + ROW.replace("KEY", "key_none"), "row 2: key_id: there is no such key"),
        (line + "\n" + line.replace("uncached_input", "input"), "line 2: input_tokens is refused"),
        (line + "\n" + line[:-9], "line 2 is not a JSON object"),
        (line.replace('"model": "m"', '"model": "m", "model": "n"'), "gives a field twice"),
        (line.replace('"model": "m"', '"model": "\\ud800"'), "line 1"),
        (line.replace('"model": "m"', '"model": "\udce9"'), "not UTF-8"),
        (line.replace('"model": "m", ', ""), "model"),
        ('{"tags":' + "[" * 100_000, "too deep"),
        (f"[{line}]", "one JSON array"),
        (HEADER.replace("tags", "tag") + ROW, 'The nearest is "tags"'),
        (HEADER.replace("tags", "cached") + ROW, '"cached" is not a known column'),
        ("", "is empty"),
    ]:
        assert said in cli("events", "import", saved(text), code=1).err
    assert cli.json("events", "import", saved(many(3)), "--dry-run")["accepted"] == 3
    assert cli.json("entries", "list") == []


def test_an_import_that_stopped_is_finished_by_running_it_again(ledger, cli, saved):
    path = saved(many(700))
    with ledger.db.write() as connection:  # Beside a server, a transaction is short.
        renew_lease(connection, "worker", 60, 0, 0)
    with path.open("rb") as stream, staging(ledger) as staged:
        staged.check(read_events(stream, path.name, ledger.zone, print))
        assert next(staged.post()).accepted == 500
    assert cli.json("events", "import", path) == {"accepted": 200, "duplicates": 500, "unpriced": 200}
    assert cli.json("usage")["total"]["output_tokens"] == 4900


def test_events_that_another_import_enters_after_the_check_are_skipped(ledger, cli, saved):
    path = saved(many(700))
    with path.open("rb") as stream, staging(ledger) as staged:
        staged.check(read_events(stream, path.name, ledger.zone, print))
        cli("events", "import", saved(many(600), "other.csv"))
        # With no server, the whole file shares a transaction.
        assert [(receipt.accepted, receipt.duplicates) for receipt in staged.post()] == [(100, 600)]
    assert cli.json("usage")["total"]["output_tokens"] == 4900
