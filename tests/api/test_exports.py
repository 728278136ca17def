import csv
import io
import json
import socket
import subprocess
import sys
from datetime import UTC, datetime
from decimal import Decimal

import httpx
import psutil
import pyarrow.parquet as pq
import pytest
import sqlalchemy as sa

from benchmarks import history
from metering.core.errors import Unavailable
from metering.reports import parquet_writer
from metering.reports.export_pages import Column
from metering.reports.parquet import MAX_AT_ONCE, parquet_pieces
from tests.support.databases import sqlite_only
from tests.support.entries import book
from tests.support.sockets import wait_for

NAMES = ["entries.csv", "entries.jsonl", "entries.parquet"]
NASTY = ["=1+1", "+1", "-1+1", "@x", "\tx", 'say "hi",\nthen leave']


def rows(answer):
    header, *lines = csv.reader(io.StringIO(answer.text, newline=""))
    return [dict(zip(header, line, strict=True)) for line in lines]


def test_every_format_holds_the_same_entries_to_the_last_digit(ledger, api):
    large = "123456789012345678.000000001"
    book(ledger, {"amount": large, "tags": {"a": "é"}}, {"amount": None, "flags": "hidden_usage,unpriced"}, *[{}] * 600)
    listed = api.get("/entries?limit=1000").json()["data"]
    assert [json.loads(line) for line in api.get("/exports/entries.jsonl").content.splitlines()] == listed
    first, second, *rest = rows(api.get("/exports/entries.csv"))
    assert (first["amount"], first["tags"], second["amount"], len(rest)) == (large, '{"a":"é"}', "", 600)
    first, second, *rest = pq.read_table(io.BytesIO(api.get("/exports/entries.parquet").content)).to_pylist()
    assert (first["amount"], second["amount"], second["flags"]) == (Decimal(large), None, "hidden_usage,unpriced")
    assert (first["booked_at"], len(rest)) == (datetime(2026, 3, 10, 12, tzinfo=UTC), 600)
    assert list(first) == list(listed[0])


def test_text_cannot_run_in_a_spreadsheet_and_negative_amounts_stay_numbers(ledger, api):
    book(ledger, *({"model": text, "end_user": text, "tags": {"=t": text}} for text in NASTY))
    api.made("/adjustments", customer_id="default", amount="-2.5", reason="=cmd|x")
    safe = [f"'{text}" for text in NASTY[:-1]] + NASTY[-1:]
    *requests, adjustment = rows(api.get("/exports/entries.csv"))
    assert [(row["model"], row["end_user"]) for row in requests] == list(zip(safe, safe, strict=True))
    assert (adjustment["amount"], adjustment["reason"]) == ("-2.500000000", "'=cmd|x")
    adjustment, *requests = rows(api.get("/usage", params={"format": "csv", "group_by": "model,tag:=t"}))
    assert {(row["model"], row["tag:=t"]) for row in requests} == set(zip(safe, safe, strict=True))
    assert (adjustment["amount"], adjustment["margin"]) == ("-2.500000000", "-2.500000000")


def test_a_closed_month_is_exported_byte_for_byte_the_same(ledger, api):
    book(ledger, {"tags": {"b": "1", "a": "2"}}, {"at": "2026-04-01"}, {})
    api.made("/periods/2026-03/close")
    before = [api.get(f"/exports/{name}?period=2026-03").content for name in NAMES]
    book(ledger, {"at": "2026-03-15"})
    api.made("/prices", model="m", input="9", output="9", effective_from="2020-01-01")
    api.made("/rerate", **{"from": "2026-03-01", "to": "2026-04-01"})
    assert [api.get(f"/exports/{name}?period=2026-03").content for name in NAMES] == before
    assert [json.loads(line)["id"] for line in before[1].splitlines()] == [1, 3]


@sqlite_only
def test_a_customers_export_has_no_column_of_costs_even_when_it_is_empty(ledger, api):
    book(ledger, {})
    key = api.key()
    table = pq.read_table(io.BytesIO(key.get("/exports/entries.parquet").content))
    (header,) = key.get("/exports/entries.csv").text.splitlines()
    assert (table.num_rows, table.column_names, "cost" in header) == (0, header.split(","), False)


@pytest.mark.parametrize(
    ("field", "kind", "value"), [("amount", "amount", b"1" * 39), ("booked_at", "time", b"9" * 20)]
)
def test_a_value_that_parquet_cannot_hold_fails_the_export_and_is_never_written_as_null(field, kind, value):
    with pytest.raises(Unavailable, match="not complete"):
        list(parquet_pieces([field], [[Column(kind, b"null," + value)]]))


def ids(*numbers):
    return [Column("literal", ",".join(map(str, numbers)).encode())]


def test_parquet_is_sent_in_small_pieces_before_its_last_rows_are_read():
    pieces = []

    def pages():
        yield from (ids(*range(at, at + 1_000)) for at in range(0, 250_000, 1_000))
        assert sum(map(len, pieces)) > 200_000

    for piece in parquet_pieces(["id"], pages()):
        assert len(piece) < 100_000
        pieces.append(piece)
    assert pq.read_table(io.BytesIO(b"".join(pieces)))["id"].to_pylist() == list(range(250_000))


def test_the_parquet_writer_ends_quietly_when_the_server_has_gone():
    ended = subprocess.run([sys.executable, "-P", parquet_writer.__file__, "id"], input=b"", capture_output=True)
    assert (ended.returncode, ended.stdout, ended.stderr) == (1, b"", b"")


def test_an_export_fails_and_frees_its_place_when_its_parquet_writer_is_killed():
    for _ in range(MAX_AT_ONCE + 1):
        pieces = parquet_pieces(["id"], [ids(1), ids(2)])
        next(pieces)
        (writer,) = parquet_writers()
        writer.kill()
        with pytest.raises(Unavailable, match="not complete"):
            list(pieces)


def begin(api, name):
    """Asks for an export, takes its status, and reads no further."""
    url, reader = httpx.URL(api.url), socket.socket()
    reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    reader.connect((url.host, url.port))
    head = f"GET /api/v1/exports/{name} HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {api.secret}\r\n\r\n"
    reader.sendall(head.encode())
    assert reader.recv(12) == b"HTTP/1.1 200"
    return reader


def parquet_writers():
    found = psutil.process_iter(["ppid", "cmdline"])
    own = psutil.Process().pid
    return [p for p in found if p.info["ppid"] == own and "parquet_writer" in " ".join(p.info["cmdline"] or ())]


@sqlite_only
def test_abandoned_exports_stop_and_free_everything(ledger, api):
    history.load(ledger, 30_000)
    pages = []
    sa.event.listen(ledger.db.engine, "before_cursor_execute", lambda *call: pages.append("(reason)" in call[2]))
    for _ in range(20):
        begin(api, "entries.csv").close()
    readers = [begin(api, "entries.parquet") for _ in range(MAX_AT_ONCE)]
    assert api.get("/exports/entries.parquet").status_code == 429
    for reader in readers:
        reader.close()
    wait_for(lambda: not parquet_writers() and ledger.db.engine.pool.checkedout() == 0)
    assert api.get("/exports/entries.parquet?after=29990").is_success
    assert 0 < sum(pages) < 120  # Each whole export would be 16 or more.


def test_streams_are_served_and_settled_while_an_export_waits_for_its_reader(serve, upstream):
    proxy = serve()
    book(proxy.ledger, *[{"reason": "x" * 4000}] * 4000)
    upstream.streams(words=10, gap_s=0.01)
    pages = []
    sa.event.listen(proxy.ledger.db.engine, "before_cursor_execute", lambda *call: pages.append(call[2]))
    with begin(proxy.api, "entries.jsonl"):
        callers = [proxy.open() for _ in range(20)]
        assert len(proxy.api.get("/entries").json()["data"]) == 100
        assert proxy.api.get("/usage?bucket=month&period=2026-03").json()["total"]["requests"] == 4000
        for caller in callers:
            assert caller.read_to_end().count(b" word") == 10
            caller.leave()
        wait_for(lambda: proxy.api.get("/usage", params={"key_id": proxy.key_id}).json()["total"]["requests"] == 20)
        # The export is eight pages of 2 MB, and it has read only as many as fit in the socket.
        assert 2 <= sum("(reason)" in statement for statement in pages) < 8
