"""The SHA-256 digest of a month's entries, in order of id, as one array of compact JSON to a line.

An array holds the values of an `Entry`, as msgspec writes them. The database writes the lines itself, for speed.
"""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from itertools import groupby

import sqlalchemy as sa

from metering.billing.read_ahead import reading_ahead
from metering.db import Json, Nanos
from metering.ledger.entries import ids_booked
from metering.ledger.tables import entries

# Stored digests depend on this list, so a column that `entries` gains later must not be added to it. The end user is
# included only as an id, which stays when the name is erased.
COLUMNS = (
    *("id", "kind", "request_id", "revision", "record_id", "key_id", "customer_id", "upstream", "provider", "protocol"),
    *("requested_model", "model", "service_tier", "upstream_response_id", "status", "stream", "started_at_ms"),
    *("settled_at_ms", "booked_at_ms", "first_token_ms", "outcome", "usage_source", "flags", "uncached_input_tokens"),
    *("cache_read_tokens", "cache_write_tokens", "output_tokens", "reasoning_tokens", "details", "cost_nanos"),
    *("amount_nanos", "reported_cost", "cost_rates_id", "sell_rates_id", "tag_set_id", "end_user_id", "corrects"),
    *("reason", "category"),
)
LATER_COLUMNS = ("units", "region", "parent_request_id", "unread", "steps")
"""Hashed for each entry that has any of them. No older entry has, so the digests that were stored before still hold."""
HASHED_COLUMNS = (*COLUMNS, *LATER_COLUMNS, "batch_id")
"""`batch_id` came later still, and so is hashed only where there is one."""
_PAGE_IDS = 5_000


def digest_of(
    read: Callable[[], AbstractContextManager[sa.Connection]],
    start_ms: int,
    end_ms: int,
    *,
    in_threads: bool = False,
    on_progress: Callable[[float], None] = lambda share: None,
) -> tuple[int, str]:
    """Counts and hashes the entries that are booked in a span of time, which must lie in closed months.

    `read` gives the connection for each page, so that no transaction stays open for the whole month's scan. With
    `in_threads`, it must give another one each time.
    """
    with read() as connection:
        lows = ids_booked(connection, start_ms, end_ms)[::_PAGE_IDS]

    def page(low: int) -> tuple[int, bytes]:
        limits = {"low": low, "high": low + _PAGE_IDS, "start_ms": start_ms, "end_ms": end_ms}
        with read() as connection:
            count, lines = connection.execute(_page_query(connection.dialect.name), limits).one()
        return count, lines.encode() if isinstance(lines, str) else lines

    digest, total = hashlib.sha256(), 0
    with reading_ahead(page, lows) if in_threads else nullcontext(map(page, lows)) as pages:
        for done, (count, lines) in enumerate(pages, 1):
            if count:
                digest.update(lines)
                digest.update(b"\n")
            total += count
            on_progress(done / len(lows))
    return total, digest.hexdigest()


@cache
def _page_query(dialect: str) -> sa.TextClause:
    """The number of a page's entries, and their lines."""
    array = _sqlite_array if dialect == "sqlite" else _postgresql_array
    line = f"""CASE WHEN batch_id IS NOT NULL THEN {array(HASHED_COLUMNS)}
        WHEN COALESCE({", ".join(LATER_COLUMNS)}) IS NOT NULL THEN {array(HASHED_COLUMNS[:-1])}
        ELSE {array(COLUMNS)} END"""
    # "+ 0" keeps the scan on the ids, and off the index of booking times.
    page = (
        "FROM entries WHERE id >= :low AND id < :high AND booked_at_ms + 0 >= :start_ms AND booked_at_ms + 0 < :end_ms"
    )
    if dialect == "sqlite":
        # SQLite gives an aggregate such as this one the rows of a subquery in their order.
        lines = "CAST(group_concat(line, char(10)) AS BLOB)"
        return sa.text(f"SELECT COUNT(*), {lines} FROM (SELECT {line} AS line {page} ORDER BY id)")
    return sa.text(f"SELECT COUNT(*), string_agg({line}, chr(10) ORDER BY id) {page}")


def _sqlite_array(names: Sequence[str]) -> str:
    forms = {
        sa.Boolean: "CASE WHEN {0} THEN json('true') ELSE json('false') END",
        Json: "json({0})",
        Nanos: "CASE typeof({0}) WHEN 'text' THEN json({0}) ELSE {0} END",
    }
    return f"json_array({', '.join(forms.get(type(entries.c[name].type), '{0}').format(name) for name in names)})"


def _postgresql_array(names: Sequence[str]) -> str:
    """Its own JSON arrays have a space after each comma. A `Json` column is stored as compact as it is hashed."""
    values: list[str] = []
    for is_text, run in groupby(names, lambda name: isinstance(entries.c[name].type, sa.Text)):
        if is_text:
            # Each call of a JSON function is slow, so texts that follow each other share one.
            values.append(f"btrim(CAST(array_to_json(ARRAY[{', '.join(run)}]) AS TEXT), '[]')")
        else:
            values += (f"COALESCE(CAST({name} AS TEXT), 'null')" for name in run)
    return f"'[' || concat_ws(',', {', '.join(values)}) || ']'"
