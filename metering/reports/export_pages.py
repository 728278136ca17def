"""Reads entries for an export by column. The fields are those of `views.EntryView`, and have the same values."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import msgspec
import sqlalchemy as sa

from metering.ledger.entries import last_entry_id
from metering.ledger.posting import Ledger
from metering.ledger.tables import end_users, tag_sets
from metering.pricing import cost_rates_view, load_rates, sell_rates_view
from metering.reports.export_statements import NULL, NUMBERS, REFERENCES, SEPARATOR, Kind, Run, Statements, joined_runs
from metering.reports.filters import Filters
from metering.reports.listing import id_windows, require_selected
from metering.reports.views import texts_by_id

# For entries with long texts. It is a multiple of the batches that `parquet_writer` makes.
_SHORT_PAGE = 500
_SHORT_ENTRY_BYTES = 1_000
_REMEMBERED = 2_000


class Column(msgspec.Struct, frozen=True):
    """One field of a page of entries.

    Literals (integers and booleans), times (milliseconds) and amounts (billionths) are JSON with commas between them.
    Texts and codes have `SEPARATOR` between them, and may be `NULL`. A value that all the entries have may be there
    only once.
    """

    kind: Kind
    joined: bytes
    values: dict[bytes, Any] = {}
    """What each code stands for. Every code here is in `joined`."""


Page = list[Column]
"""The first column has the ids."""

_STORED_AS_JSON = {"details": dict, "units": dict, "unread": list}


def export_pages(
    ledger: Ledger, filters: Filters, fields: list[str], most: int, *, costs: bool, on_progress: Callable[[float], None]
) -> Iterator[Callable[[], Page]]:
    """Every entry that was there at the start, oldest first, `most` to a page. No connection is held between pages.

    What is left to do for a page once the database has answered is in a function, which another thread can call.
    """
    statements = Statements([field for field in fields if field != "currency"], filters, costs, ledger.db.is_sqlite)
    references = _References(costs)
    with ledger.db.read() as connection:
        windows = deque(id_windows(connection, filters, (filters.after or 0) + 1, last_entry_id(connection), False))
    size, first_id, last_id = _SHORT_PAGE, 0, windows[-1][1] if windows else 0
    while True:
        with ledger.db.read() as connection:
            require_selected(connection, filters)  # Archiving may have begun meanwhile.
            if not (runs := _take(connection, statements, windows, size)):
                return
            ready = {
                field: references.column(connection, field, joined_runs(runs, field))
                for field in fields
                if field in REFERENCES
            }
        ready["currency"] = Column("text", ledger.currency.encode())
        first_id = first_id or int(runs[0].joined("id").partition(b",")[0])
        on_progress((runs[-1].last_id - first_id + 1) / (last_id - first_id + 1))
        yield partial(_page, fields, runs, ready)
        if sum(run.size for run in runs) < size:
            return
        entry_bytes = sum(len(column) for run in runs for column in run.columns.values()) / size
        size = most if entry_bytes + references.longest_tags_bytes < _SHORT_ENTRY_BYTES else _SHORT_PAGE


def _take(connection: sa.Connection, statements: Statements, windows: deque[tuple[int, int]], size: int) -> list[Run]:
    """Takes the first `size` entries out of the windows of ids."""
    runs = []
    while windows and size:
        first_id, last_id = windows.popleft()
        if run := statements.read(connection, first_id, last_id, size):
            runs.append(run)
            if not (size := size - run.size) and run.last_id < last_id:
                windows.appendleft((run.last_id + 1, last_id))
    return runs


def _page(fields: list[str], runs: list[Run], ready: dict[str, Column]) -> Page:
    page = [ready.get(field) or _column(field, joined_runs(runs, field)) for field in fields]
    ids = msgspec.json.decode(b"[%b]" % page[0].joined)
    assert ids == sorted(ids), "the database joins a page in the order of its ids"
    return page


class _References:
    """Looks up what entries point to. Rates and tags never change, so they are remembered from page to page."""

    def __init__(self, costs: bool) -> None:
        self._costs = costs
        self._known: dict[str, dict[bytes, Any]] = {}
        self.longest_tags_bytes = 0

    def column(self, connection: sa.Connection, field: str, ids: bytes) -> Column:
        joined = ids.replace(b",", SEPARATOR)
        codes, known = distinct(joined), self._known.get(field, {})
        if missing := codes - known.keys():
            found = self._load(connection, field, [int(code) for code in missing - {b"null"}])
            known |= dict.fromkeys(missing, {} if field == "tags" else None)
            known |= {b"%d" % number: value for number, value in found.items()}
        # An end user may be forgotten while the export runs.
        self._known[field] = known if len(known) < _REMEMBERED and field != "end_user" else {}
        return Column("coded", joined, {code: known[code] for code in codes})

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


def _column(field: str, joined: bytes) -> Column:
    if empty := _STORED_AS_JSON.get(field):
        codes = distinct(joined)
        return Column("coded", joined, {c: (c != NULL and msgspec.json.decode(c)) or empty() for c in codes})
    if field == "flags":
        return Column("coded", joined, {code: code.decode().split(",") if code else [] for code in distinct(joined)})
    return Column(NUMBERS.get(field, "text"), joined)


def distinct(joined: bytes) -> set[bytes]:
    return set(joined.split(SEPARATOR))


def flat(value: Any) -> str | None:
    """What a code stands for as one plain value: a list with commas between its items, and an object as JSON."""
    if isinstance(value, list):
        return ",".join(value)
    return msgspec.json.encode(value).decode() if isinstance(value, dict) else value
