"""Exports are made by column and the API's entries one at a time, and the two must agree to the byte."""

import io
import random
from datetime import datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import msgspec
import pyarrow.parquet as pq
import pytest

from metering.ledger.entries import REQUESTS_BY_KIND, Entry
from metering.ledger.tables import BLOCK_SIZE, books
from metering.reports.export_pages import flat
from metering.reports.exports import export_entries
from metering.reports.filters import Filters
from metering.reports.listing import list_entries
from metering.reports.views import entry_views
from metering.tabular.writer import Verbatim, csv_lines

PLAIN = ["gpt-4o", "a b", "null", "x-1", "5%b"]
AWKWARD = ["", ",", '","', '"', "\\", "=1", " -1", "@", "\t", "a\r\nb", "＝1", "ÿþ", "\x1f\x7f", "😀", "\u2028=", "a"]
AWKWARD += ["\x1e", ",null,"]
AMOUNTS = [None, 0, 1, -1, 999_999_999, -(10**9), 10**9, 2**63, -(10**26) - 1]
TEXTS = ("model", "upstream", "service_tier", "upstream_response_id", "reason", "category", "region", "batch_id")
ZONE = ZoneInfo("Asia/Kathmandu")


def post(ledger, draw, count, texts):
    """Posts entries under a new key, and gives the filters that select them."""
    amounts = draw.choice([AMOUNTS, [0, 1, 999_999_999, 10**9, 2**63]])
    key_id = f"key_{draw.getrandbits(32)}"
    with ledger.transaction() as txn:
        tag_set_ids = txn.tag_set_ids([{}, *({"a": text} for text in texts if text)])
        end_user_ids = txn.end_user_ids(texts)
        txn.post(
            [
                Entry(
                    kind=draw.choice(list(REQUESTS_BY_KIND)),
                    key_id=key_id,
                    customer_id="default",
                    status=draw.choice([None, 200]),
                    stream=draw.random() < 0.5,
                    started_at_ms=1_770_000_000_000 + draw.randrange(10**8),
                    settled_at_ms=draw.choice([-1, 0, draw.randrange(3 * 10**13)]),
                    flags=draw.choice(["", "unpriced", "hidden_usage,unpriced"]),
                    output_tokens=draw.randrange(-5, 10**12),
                    details=draw.choice([None, {}, {"output_audio": 3}]),
                    units=draw.choice([None, {"images": "1.5"}]),
                    unread=draw.choice([None, ["=a", "b"]]),
                    cost_nanos=draw.choice(amounts),
                    amount_nanos=draw.choice(amounts),
                    reported_cost=draw.choice([None, "-0.5", "1"]),
                    parent_request_id=draw.choice([None, "req_1"]),
                    tag_set_id=draw.choice(tag_set_ids),
                    end_user_id=draw.choice(end_user_ids),
                    **{name: draw.choice(texts) for name in TEXTS},
                )
                for _ in range(count)
            ]
        )
    return Filters(key_id=key_id)


def as_csv(view):
    cells = [Verbatim(v) if v and name in ("cost", "amount", "reported_cost") else flat(v) for name, v in view.items()]
    local = (datetime.fromisoformat(view[name]).astimezone(ZONE) for name in ("started_at", "booked_at"))
    return [*cells, *(f"{moment:%Y-%m-%d %H:%M:%S}" for moment in local)]


def as_parquet(name, value):
    if name.endswith("_at"):
        return datetime.fromisoformat(value)
    return Decimal(value) if value and name in ("cost", "amount") else flat(value)


def check(ledger, filters, costs, *, parquet):
    with ledger.db.read() as connection:
        entries = list_entries(connection, filters, limit=10_000).entries
        views = msgspec.to_builtins(entry_views(connection, entries, ledger.currency, costs=costs))

    def export(name, **options):
        return b"".join(export_entries(ledger, name, filters, costs=costs, **options))

    assert export("entries.jsonl").split(b"\n") == [*map(msgspec.json.encode, views), b""]
    header = [*views[0], "started_at_local", "booked_at_local"]
    assert export("entries.csv", local_zone=ZONE).split(b"\n") == csv_lines([header, *map(as_csv, views)]).split(b"\n")
    if parquet:
        rows = pq.read_table(io.BytesIO(export("entries.parquet"))).to_pylist()
        assert rows == [{name: as_parquet(name, value) for name, value in view.items()} for view in views]


@pytest.mark.parametrize("costs", [True, False])
def test_an_export_equals_the_listing_whatever_its_columns_hold(ledger, costs):
    draw = random.Random(costs)
    mixes = [
        PLAIN,
        [*PLAIN, None],
        [None],
        [*AWKWARD, None],
        ["", ","],
        [","],
        [",", None],
        ["\x1e", None],
        *([text, "a"] for text in AWKWARD),
    ]
    for texts in mixes:
        check(ledger, post(ledger, draw, draw.choice([1, 2, 30]) if len(texts) > 2 else 6, texts), costs, parquet=False)
    post(ledger, draw, 500, PLAIN)
    check(ledger, Filters(), costs, parquet=True)


def test_a_page_is_put_together_from_blocks_whose_columns_were_read_in_different_ways(ledger):
    with ledger.db.write() as connection:
        connection.execute(books.update().values(last_entry_id=BLOCK_SIZE - 4))
    draw = random.Random(0)
    post(ledger, draw, 3, ["a"])
    post(ledger, draw, 3, ["\x1f", None])
    check(ledger, Filters(), True, parquet=False)
