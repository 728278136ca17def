"""The lines that the database writes for a digest are those of its definition."""

import hashlib

import msgspec
import sqlalchemy as sa

from metering.billing.digest import COLUMNS, HASHED_COLUMNS, digest_of
from metering.core.times import parse_time
from metering.ledger.entries import Entry
from metering.ledger.tables import entries

AWKWARD = "".join(map(chr, range(1, 0xA1))) + "\u2028\ufeff\uffff\U0001f600 null \\u0041"


def digest_of_rows(rows):
    """The definition. It counts and hashes rows of `HASHED_COLUMNS` that are in order of id."""
    lines = []
    for row in map(tuple, rows):
        if row[-1] is None:
            row = row[: len(COLUMNS)] if all(value is None for value in row[len(COLUMNS) :]) else row[:-1]
        lines.append(msgspec.json.encode(row) + b"\n")
    return len(lines), hashlib.sha256(b"".join(lines)).hexdigest()


def test_the_database_hashes_any_entry_as_the_definition_does(ledger, monkeypatch):
    monkeypatch.setattr("metering.billing.digest._PAGE_IDS", 3)
    at_ms = parse_time("2025-11-10", "time", ledger.zone)
    texts = [name for name in COLUMNS if isinstance(entries.c[name].type, sa.Text) and name != "kind"]
    variants = [
        {},
        dict.fromkeys(texts, AWKWARD),
        {"model": "", "reason": "null", "category": "[1]", "reported_cost": "1.50", "stream": True},
        {"amount_nanos": 10**25, "cost_nanos": -(2**63), "details": {"cache_write_1h_tokens": 2**40}},
        *[{"started_at_ms": at_ms + 1}] * 6,  # A page with none of the month's entries.
        {"amount_nanos": 2**63 - 1, "cost_nanos": -1, "units": {"images": "1.5"}},
        {"region": AWKWARD},
        {"parent_request_id": "r0"},
        {"unread": [AWKWARD]},
        {"steps": {"2": {"output_tokens": 3}, "1": [None, 1.5]}},
        {"batch_id": "batch_1"},
    ]
    common = {"customer_id": "acme", "started_at_ms": at_ms, "settled_at_ms": at_ms}
    with ledger.transaction() as txn:
        txn.post([Entry(**{"request_id": f"r{n}", **common, **own}) for n, own in enumerate(variants)])
    with ledger.db.read() as connection:
        query = sa.select(*entries.c[HASHED_COLUMNS]).filter_by(booked_at_ms=at_ms).order_by(entries.c.id)
        expected = digest_of_rows(connection.execute(query))
    assert expected[0] == 10
    for in_threads in (False, True):
        assert digest_of(ledger.db.read, at_ms, at_ms + 1, in_threads=in_threads) == expected
