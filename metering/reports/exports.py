"""Entries as a file of any size, made as it is read.

An export holds the entries that were in the ledger when it began. Between two pieces it holds no connection, so a
client that stalls or disconnects blocks nobody.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import tzinfo
from functools import partial
from typing import Literal

from metering.accounts.access import OPERATOR, Principal
from metering.core.pacing import giving_way, turn
from metering.ledger.posting import Ledger
from metering.reports.export_lines import csv_header, csv_page, json_lines_page
from metering.reports.export_pages import Page, export_pages
from metering.reports.filters import Filters
from metering.reports.formats import columns_until
from metering.reports.listing import require_selected
from metering.reports.parquet import parquet_pieces
from metering.reports.views import COST_FIELDS, EntryView
from metering.tabular.writer import CONTENT_TYPE

ExportName = Literal["entries.csv", "entries.jsonl", "entries.parquet"]

CONTENT_TYPES: dict[str, str] = {
    "entries.csv": CONTENT_TYPE,
    "entries.jsonl": "application/x-ndjson",
    "entries.parquet": "application/vnd.apache.parquet",
}

# Longer pages are faster, but need more memory, and an export may take 50 MB. Parquet's is a multiple of its batches.
_PAGE_ENTRIES = {"entries.csv": 4_000, "entries.jsonl": 2_000, "entries.parquet": 2_000}

_rendering = ThreadPoolExecutor(1, thread_name_prefix="rendering")


def export_entries(
    ledger: Ledger,
    name: ExportName,
    filters: Filters,
    *,
    costs: bool,
    principal: Principal = OPERATOR,
    local_zone: tzinfo | None = None,
    on_progress: Callable[[float], None] = lambda share: None,
) -> Iterator[bytes]:
    """Raises at once if the format is not available. A Parquet export counts against the quota of `principal`.

    With `local_zone`, a CSV file ends with columns of times in that zone, in the form that spreadsheets read.
    `on_progress` is told what share of the ids has been read.
    """
    with ledger.db.read() as connection:
        require_selected(connection, filters)
    shown = [field for field in EntryView.__struct_fields__ if costs or field not in COST_FIELDS]
    fields = columns_until(ledger.db, filters.to_ms, shown)
    pages = export_pages(ledger, filters, fields, _PAGE_ENTRIES[name], costs=costs, on_progress=on_progress)
    if name == "entries.parquet":
        return parquet_pieces(fields, (finish() for finish in pages), principal)
    if name == "entries.jsonl":
        return _rendered(pages, partial(json_lines_page, fields))
    return _rendered(pages, partial(csv_page, fields, local_zone), csv_header(fields, local_zone))


def file_name(name: ExportName, filters: Filters, zone: tzinfo) -> str:
    """A whole month's file is named for it, as in `entries-2026-11.csv`."""
    month = filters.month(zone)
    return name.replace(".", f"-{month}.") if month else name


def _rendered(
    pages: Iterator[Callable[[], Page]], render: Callable[[Page], bytes], header: bytes = b""
) -> Iterator[bytes]:
    """Each page is rendered in another thread while this one waits for the database to give the next."""

    @giving_way()  # Each statement needs the GIL again, and would otherwise wait for it until the page is rendered.
    @turn(rests=False)
    def piece_of(finish: Callable[[], Page]) -> bytes:
        return render(finish())

    if header:
        yield header
    earlier = None
    for page in pages:
        piece = _rendering.submit(piece_of, page)
        if earlier:
            yield earlier.result()
        earlier = piece
    if earlier:
        yield earlier.result()
