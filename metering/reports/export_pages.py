"""Reads entries for an export by column. The database joins a page's values of each column into one string.

So no object is made for each value, and the database's share of the work runs without the GIL. The fields are those of
`views.EntryView`, and have the same values.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, Literal

import msgspec
import sqlalchemy as sa

from metering.ledger.entries import REQUESTS_BY_KIND, TOKEN_FIELDS
from metering.ledger.posting import Ledger
from metering.ledger.tables import end_users, entries, tag_sets
from metering.pricing import cost_rates_view, load_rates, sell_rates_view
from metering.reports.filters import Filters
from metering.reports.listing import id_windows, last_entry_id, require_selected
from metering.reports.views import texts_by_id

# UTF-8 has neither byte, so no text can be taken for one.
SEPARATOR, NULL = b"\xff", b"\xfe"

# Both are multiples of the batches that `parquet_writer` makes. The short page is for entries with long texts.
_SHORT_PAGE, _LONG_PAGE = 500, 2_000
_SHORT_ENTRY_BYTES = 1_000
_REMEMBERED = 2_000

Kind = Literal["literal", "time", "amount", "text", "coded"]


class Column(msgspec.Struct, frozen=True):
    """One field of a page of entries.

    Literals (integers and booleans), times (milliseconds) and amounts (billionths) are JSON with commas between them.
    Texts and codes have `SEPARATOR` between them, and may be `NULL`.
    """

    kind: Kind
    joined: bytes
    values: dict[bytes, Any] = {}
    """What each code stands for. Every code here is in `joined`."""


Page = list[Column]

_NUMBERS: dict[str, Kind] = {
    **dict.fromkeys(("id", "status", "stream", "first_token_ms", "requests", *TOKEN_FIELDS, "corrects"), "literal"),
    **dict.fromkeys(("started_at", "settled_at", "booked_at"), "time"),
    **dict.fromkeys(("cost", "amount"), "amount"),
}
_SUFFIXES = {"time": "_ms", "amount": "_nanos"}
_REFERENCES = {
    "cost_rates": "cost_rates_id",
    "sell_rates": "sell_rates_id",
    "tags": "tag_set_id",
    "end_user": "end_user_id",
}
_STORED_AS_JSON = {"details": dict, "units": dict, "unread": list}


def export_pages(
    ledger: Ledger, filters: Filters, fields: list[str], *, costs: bool, on_progress: Callable[[float], None]
) -> Iterator[Page]:
    """Every entry that was there at the start, oldest first. No connection is held between pages."""
    stored = [field for field in fields if field != "currency"]
    statement = _statement(stored, filters, costs, ledger.db.is_sqlite)
    references = _References(costs)
    with ledger.db.read() as connection:
        low, high = (filters.after or 0) + 1, last_entry_id(connection)
        _, high = next(id_windows(connection, filters, low, high, True), (0, 0))  # Progress ends where the range does.
    size, first_id = _SHORT_PAGE, None
    while True:
        with ledger.db.read() as connection:
            require_selected(connection, filters)  # Archiving may have begun meanwhile.
            joined = _read(connection, statement, stored, id_windows(connection, filters, low, high, False), size)
            if not joined:
                return
            ids = msgspec.json.decode(b"[%b]" % joined["id"])
            assert ids == sorted(ids), "the database joins a page in the order of its ids"
            joined["currency"] = SEPARATOR.join([ledger.currency.encode()] * len(ids))
            page = [_column(connection, field, joined[field], references) for field in fields]
        first_id = first_id or ids[0]
        on_progress((ids[-1] - first_id + 1) / (high - first_id + 1))
        yield page
        if len(ids) < size:
            return
        entry_bytes = sum(map(len, joined.values())) / len(ids) + references.longest_tags_bytes
        low, size = ids[-1] + 1, _LONG_PAGE if entry_bytes < _SHORT_ENTRY_BYTES else _SHORT_PAGE


def _read(
    connection: sa.Connection,
    statement: sa.Executable,
    fields: list[str],
    windows: Iterable[tuple[int, int]],
    size: int,
) -> dict[str, bytes]:
    """The first `size` entries in the windows of ids, by field."""
    parts = []
    convert: Callable[[str, Any, int], bytes] = (
        _from_sqlite if connection.dialect.name == "sqlite" else _from_postgresql
    )
    for first, last in windows:
        count, *columns = connection.execute(statement, {"first": first, "last": last, "size": size}).one()
        if count:
            parts.append([convert(field, column, count) for field, column in zip(fields, columns, strict=True)])
        if not (size := size - count):
            break
    columns = list(zip(*parts, strict=True))
    return {field: _separator(field).join(each) for field, each in zip(fields, columns, strict=False)}


def _from_sqlite(field: str, array: bytes, count: int) -> bytes:
    if _separator(field) == b",":
        return array[1:-1].replace(b'"', b"")  # An amount beyond 64 bits is stored as text.
    if b'"' not in array:
        return NULL + (SEPARATOR + NULL) * (count - 1)
    if b"\\" not in array and array.count(b'"') == 2 * count:
        return array[2:-2].replace(b'","', SEPARATOR)
    return SEPARATOR.join([NULL if text is None else text.encode() for text in msgspec.json.decode(array)])


def _from_postgresql(field: str, joined: str | bytes, count: int) -> bytes:
    return joined.encode() if isinstance(joined, str) else joined


def _separator(field: str) -> bytes:
    return b"," if field in _NUMBERS or field in _REFERENCES else SEPARATOR


def _statement(fields: list[str], filters: Filters, costs: bool, is_sqlite: bool) -> sa.Executable:
    # The planner is steered as it is for a listing.
    matching = filters.matching(entries, unindexed="customer_id" if filters.key_id else None)
    in_window = entries.c.id.between(sa.bindparam("first"), sa.bindparam("last"))
    page = (
        sa.select(entries.c.id if is_sqlite else entries)
        .where(*filters.in_range(entries.c.booked_at_ms + 0), *matching, in_window)
        .order_by(entries.c.id)
        .limit(sa.bindparam("size"))
    )
    joined = sa.select(sa.func.count(), *(sa.literal_column(_joining(f, costs, is_sqlite), sa.Text) for f in fields))
    if is_sqlite:  # It would copy every value out of a subquery, which takes longer than finding the row again.
        outer = entries.alias("page")
        return joined.where(outer.c.id.in_(page))
    return joined.select_from(page.subquery("page"))


def _joining(field: str, costs: bool, is_sqlite: bool) -> str:
    """The aggregate that gives a field's values as one string. Each database has another that is quickest."""
    value = _value(field, costs)
    if is_sqlite:
        return f"CAST(json_group_array({value}) AS BLOB)"
    if _separator(field) == b",":
        return f"string_agg(coalesce(CAST({value} AS TEXT), 'null'), ',')"
    return f"string_agg(coalesce(textsend({value}), decode('{NULL.hex()}', 'hex')), decode('{SEPARATOR.hex()}', 'hex'))"


def _value(field: str, costs: bool) -> str:
    if field == "stream":
        return "CASE WHEN stream THEN 'true' ELSE 'false' END"
    if field == "requests":
        by_kind = " ".join(f"WHEN '{kind}' THEN '{count}'" for kind, count in REQUESTS_BY_KIND.items())
        return f"CASE WHEN parent_request_id <> '' THEN '0' ELSE CASE kind {by_kind} END END"
    if field == "reason" and not costs:
        is_about_cost = "kind = 'adjustment' AND coalesce(amount_nanos, 0) = 0 AND cost_nanos <> 0"
        return f"CASE WHEN {is_about_cost} THEN NULL ELSE reason END"
    return _REFERENCES.get(field, field) + _SUFFIXES.get(_NUMBERS.get(field, ""), "")


class _References:
    """Looks up what entries point to. Rates and tags never change, so they are remembered from page to page."""

    def __init__(self, costs: bool) -> None:
        self._costs = costs
        self._known: dict[str, dict[bytes, Any]] = {}
        self.longest_tags_bytes = 0

    def values(self, connection: sa.Connection, field: str, codes: set[bytes]) -> dict[bytes, Any]:
        known = self._known.get(field, {})
        if missing := codes - known.keys():
            found = self._load(connection, field, [int(code) for code in missing - {b"null"}])
            known |= dict.fromkeys(missing, {} if field == "tags" else None)
            known |= {b"%d" % number: value for number, value in found.items()}
        # An end user may be forgotten while the export runs.
        self._known[field] = known if len(known) < _REMEMBERED and field != "end_user" else {}
        return {code: known[code] for code in codes}

    def _load(self, connection: sa.Connection, field: str, ids: list[int]) -> dict[int, Any]:
        if field == "end_user":
            return texts_by_id(connection, end_users, ids)
        if field == "tags":
            texts = texts_by_id(connection, tag_sets, ids)
            self.longest_tags_bytes = max([self.longest_tags_bytes, *map(len, texts.values())])
            return {number: msgspec.json.decode(text) for number, text in texts.items()}
        view: Callable[[Any], Any] = partial(sell_rates_view, sees_costs=self._costs)
        view = cost_rates_view if field == "cost_rates" else view
        return {number: view(rates) for number, rates in load_rates(connection, ids).items()}


def _column(connection: sa.Connection, field: str, joined: bytes, references: _References) -> Column:
    if field in _REFERENCES:
        joined = joined.replace(b",", SEPARATOR)
        return Column("coded", joined, references.values(connection, field, distinct(joined)))
    if empty := _STORED_AS_JSON.get(field):
        codes = distinct(joined)
        return Column("coded", joined, {c: (c != NULL and msgspec.json.decode(c)) or empty() for c in codes})
    if field == "flags":
        return Column("coded", joined, {code: code.decode().split(",") if code else [] for code in distinct(joined)})
    return Column(_NUMBERS.get(field, "text"), joined)


def only_value(joined: bytes, separator: bytes) -> bytes | None:
    """The value that a column has throughout, if it has but one. Most columns of most pages do."""
    first = joined[: at + 1] if (at := joined.find(separator)) >= 0 else joined + separator
    count, rest = divmod(len(joined) + 1, len(first))
    return first[:-1] if not rest and joined + separator == first * count else None


def distinct(joined: bytes) -> set[bytes]:
    return set(joined.split(SEPARATOR)) if (only := only_value(joined, SEPARATOR)) is None else {only}


def flat(value: Any) -> str | None:
    """What a code stands for as one plain value: a list with commas between its items, and an object as JSON."""
    if isinstance(value, list):
        return ",".join(value)
    return msgspec.json.encode(value).decode() if isinstance(value, dict) else value
