"""The statements by which a database joins each column of many entries into one string, and the reading of those.

So no object is made for each value, and the database's share of the work runs without the GIL. Each database has
another aggregate that is quickest.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import msgspec
import sqlalchemy as sa

from metering.ledger.entries import REQUESTS_BY_KIND, TOKEN_FIELDS
from metering.ledger.tables import entries
from metering.reports.filters import Filters

# UTF-8 has neither byte, so no text can be taken for one.
SEPARATOR, NULL = b"\xff", b"\xfe"

Kind = Literal["literal", "time", "amount", "text", "coded"]

NUMBERS: dict[str, Kind] = {
    **dict.fromkeys(("id", "status", "stream", "first_token_ms", "requests", *TOKEN_FIELDS, "corrects"), "literal"),
    **dict.fromkeys(("started_at", "settled_at", "booked_at"), "time"),
    **dict.fromkeys(("cost", "amount"), "amount"),
}
REFERENCES = {
    "cost_rates": "cost_rates_id",
    "sell_rates": "sell_rates_id",
    "tags": "tag_set_id",
    "end_user": "end_user_id",
}
_SUFFIXES = {"time": "_ms", "amount": "_nanos"}

# PostgreSQL's text can hold neither of our two marks, so it is joined with these control characters in their place.
_CONTROLS = b"\x1f\x1e"
_TO_MARKS = bytes.maketrans(_CONTROLS, SEPARATOR + NULL)


class Run(NamedTuple):
    """Entries that follow each other in an export."""

    size: int
    last_id: int
    columns: dict[str, bytes]
    """By field, as the database gave them."""
    is_json: bool

    def joined(self, field: str) -> bytes:
        """With `separator_of` the field between the values. If they are all the same, it is there only once."""
        column, separator = self.columns[field], separator_of(field)
        if self.is_json:
            return _from_json(column[1:-1], separator, self.size)
        if separator == b",":
            return _without_repeats(column, b",", self.size)[0]
        return _without_repeats(column, _CONTROLS[:1], self.size)[0].translate(_TO_MARKS)


class Statements:
    def __init__(self, fields: Sequence[str], filters: Filters, costs: bool, is_sqlite: bool) -> None:
        self._fields = fields
        values = {field: _value(field, costs) for field in fields}
        self._texts = [field for field in fields if separator_of(field) == SEPARATOR]
        if is_sqlite:
            self._as_text, arrays = None, [f"CAST(json_group_array({value}) AS BLOB)" for value in values.values()]
        else:
            filled = " + ".join(f"count({values[field]})" for field in self._texts)
            self._as_text = _statement([filled, *map(_string_agg, fields, values.values())], filters, is_sqlite)
            arrays = [f"CAST(to_json(array_agg({value})) AS TEXT)" for value in values.values()]
        self._as_json = _statement(arrays, filters, is_sqlite)

    def read(self, connection: sa.Connection, first_id: int, last_id: int, size: int) -> Run | None:
        """The first `size` entries that the filters select among these ids."""
        window = {"first": first_id, "last": last_id, "size": size}
        if self._as_text is not None:
            count, reached_id, filled, *joined = connection.execute(self._as_text, window).one()
            if not count:
                return None
            columns = self._by_field(joined)
            texts = b"".join([columns[field] for field in self._texts])
            marks = len(texts) - len(texts.translate(None, _CONTROLS))
            # Any more than the separators and the nulls are in a text, which JSON then carries.
            if marks == len(self._texts) * (2 * count - 1) - filled:
                return Run(count, reached_id, columns, False)
        count, reached_id, *arrays = connection.execute(self._as_json, window).one()
        return Run(count, reached_id, self._by_field(arrays), True) if count else None

    def _by_field(self, columns: Sequence[Any]) -> dict[str, bytes]:
        encoded = (column.encode() if isinstance(column, str) else column for column in columns)
        return dict(zip(self._fields, encoded, strict=True))


def joined_runs(runs: Sequence[Run], field: str) -> bytes:
    """As `Run.joined`."""
    parts, separator = [run.joined(field) for run in runs], separator_of(field)
    if len(parts) == 1:
        return parts[0]
    whole = (
        part if separator in part else separator.join([part] * run.size) for run, part in zip(runs, parts, strict=True)
    )
    return separator.join(whole)


def separator_of(field: str) -> bytes:
    return b"," if field in NUMBERS or field in REFERENCES else SEPARATOR


def _statement(aggregates: Sequence[str], filters: Filters, is_sqlite: bool) -> sa.Executable:
    # The planner is steered as it is for a listing.
    matching = filters.matching(entries, unindexed="customer_id" if filters.key_id else None)
    in_window = entries.c.id.between(sa.bindparam("first"), sa.bindparam("last"))
    page = (
        sa.select(entries.c.id if is_sqlite else entries)
        .where(*filters.in_range(entries.c.booked_at_ms + 0), *matching, in_window)
        .order_by(entries.c.id)
        .limit(sa.bindparam("size"))
    )
    joined = sa.select(*(sa.literal_column(each, sa.Text) for each in ("count(*)", "max(id)", *aggregates)))
    if is_sqlite:  # It would copy every value out of a subquery, which takes longer than finding the row again.
        return joined.where(entries.alias("page").c.id.in_(page))
    return joined.select_from(page.subquery("page"))


def _string_agg(field: str, value: str) -> str:
    if separator_of(field) == b",":
        return f"string_agg(coalesce(CAST({value} AS TEXT), 'null'), ',')"
    return f"string_agg(coalesce({value}, chr({_CONTROLS[1]})), chr({_CONTROLS[0]}))"


def _value(field: str, costs: bool) -> str:
    if field == "stream":
        return "CASE WHEN stream THEN 'true' ELSE 'false' END"
    if field == "requests":
        by_kind = " ".join(f"WHEN '{kind}' THEN '{count}'" for kind, count in REQUESTS_BY_KIND.items())
        return f"CASE WHEN parent_request_id <> '' THEN '0' ELSE CASE kind {by_kind} END END"
    if field == "reason" and not costs:
        is_about_cost = "kind = 'adjustment' AND coalesce(amount_nanos, 0) = 0 AND cost_nanos <> 0"
        return f"CASE WHEN {is_about_cost} THEN NULL ELSE reason END"
    return REFERENCES.get(field, field) + _SUFFIXES.get(NUMBERS.get(field, ""), "")


def _from_json(items: bytes, separator: bytes, count: int) -> bytes:
    items, count = _without_repeats(items, b",", count)
    if separator == b",":
        return items.replace(b'"', b"")  # SQLite stores an amount beyond 64 bits as text.
    if b"\\" not in items and items.count(b'"') == 2 * count:
        return items[1:-1].replace(b'","', SEPARATOR)
    return SEPARATOR.join([NULL if text is None else text.encode() for text in msgspec.json.decode(b"[%b]" % items)])


def _without_repeats(joined: bytes, separator: bytes, count: int) -> tuple[bytes, int]:
    """The one value and 1, if the `count` values are the same. In most columns of most pages they are."""
    width = joined.find(separator) + 1
    is_same = width * count == len(joined) + 1 and joined.endswith(joined[:-width])
    return (joined[: width - 1], 1) if is_same else (joined, count)
