"""Renders a page of an export as lines of CSV or JSON, a column at a time."""

import re
from collections.abc import Callable
from datetime import tzinfo
from functools import cache, partial
from typing import Any

import msgspec

from metering.core.money import format_nanos
from metering.core.times import format_time, to_datetime
from metering.reports.export_pages import NULL, SEPARATOR, Column, Page, distinct, flat, only_value
from metering.tabular.writer import Verbatim, csv_cell, csv_lines

_LOCAL_TIMES = ("started_at", "booked_at")
_HOUR_MS = 3_600_000

# Text of these bytes alone needs no escape in JSON and no quotes in CSV. Ids and names nearly always are.
_PLAIN = bytes(sorted(set(range(0x20, 0x7F)) - set(b'",\\'))) + SEPARATOR + NULL
_MAY_BE_FORMULA = re.compile(SEPARATOR + rb"[ =+\-@]")

Cells = list[bytes] | bytes
"""A column's cells, or the one cell that all its rows have."""


def csv_header(fields: list[str], local_zone: tzinfo | None) -> bytes:
    return csv_lines([[*fields, *(f"{field}_local" for field in _LOCAL_TIMES if local_zone)]])


def csv_page(fields: list[str], local_zone: tzinfo | None, page: Page) -> bytes:
    times = cache(_times)  # Nearly every entry is booked when it started.
    columns = [_csv_cells(field, column, times) for field, column in zip(fields, page, strict=True)]
    if local_zone:
        local_times = cache(partial(_local_times, local_zone))
        columns += [[local_times(page[fields.index(field)].joined)] for field in _LOCAL_TIMES]
    parts = [part for cells in columns for part in (b",", *cells)]
    return _lines([*parts[1:], b"\r\n"], page)


def json_lines_page(fields: list[str], page: Page) -> bytes:
    times = cache(_times)
    parts: list[Cells] = []
    for field, column in zip(fields, page, strict=True):
        parts += [b'%b"%b":' % (b"," if parts else b"{", field.encode()), *_json_cells(column, times)]
    return _lines([*parts, b"}\n"], page)


def _csv_cells(field: str, column: Column, times: Callable[[bytes], Cells]) -> list[Cells]:
    joined = column.joined
    if column.kind == "literal":
        return [_split(joined.replace(b"null", b""), b",")]
    if column.kind == "time":
        return [times(joined)]
    if column.kind == "amount":
        return _amounts(joined, b"", b"")
    if column.kind == "coded":
        return [_coded(column, lambda value: csv_cell(flat(value) or ""))]
    if _is_plain(joined) and not _MAY_BE_FORMULA.search(SEPARATOR + joined):
        return [_split(joined.replace(NULL, b""), SEPARATOR)]
    as_text = Verbatim if field == "reported_cost" else str
    return [_coded(_as_codes(joined), lambda text: csv_cell(as_text(text or "")))]


def _json_cells(column: Column, times: Callable[[bytes], Cells]) -> list[Cells]:
    joined = column.joined
    if column.kind == "literal":
        return [_split(joined, b",")]
    if column.kind == "time":
        return [b'"', times(joined), b'"']
    if column.kind == "amount":
        return _amounts(joined, b'"', b"null")
    if column.kind == "coded":
        return [_coded(column, msgspec.json.encode)]
    if not _is_plain(joined):
        return [_coded(_as_codes(joined), msgspec.json.encode)]
    if NULL not in joined:
        return [b'"', _split(joined, SEPARATOR), b'"']
    if only_value(joined, SEPARATOR) == NULL:
        return [b"null"]
    quoted = b'"%b"' % joined.replace(SEPARATOR, b'"%b"' % SEPARATOR)
    return [quoted.replace(b'"%b"' % NULL, b"null").split(SEPARATOR)]


def _is_plain(joined: bytes) -> bool:
    return not joined.translate(None, _PLAIN)


def _split(joined: bytes, separator: bytes) -> Cells:
    return joined.split(separator) if (only := only_value(joined, separator)) is None else only


def _as_codes(joined: bytes) -> Column:
    return Column("coded", joined, {cell: None if cell == NULL else cell.decode() for cell in distinct(joined)})


def _coded(column: Column, render: Callable[[Any], bytes]) -> Cells:
    """Renders each distinct value once."""
    rendered = {code: render(value) for code, value in column.values.items()}
    if len(rendered) == 1:
        return rendered.popitem()[1]
    return list(map(rendered.__getitem__, column.joined.split(SEPARATOR)))


def _amounts(joined: bytes, quote: bytes, null: bytes) -> list[Cells]:
    """As `format_nanos` writes them. Digits without a sign only need their point."""
    cells = joined.split(b",")
    if b"-" not in joined and b"n" not in joined:
        return [quote, [each[:-9] or b"0" for each in cells], b".", [each[-9:].zfill(9) for each in cells], quote]
    return [[null if each == b"null" else quote + format_nanos(int(each)).encode() + quote for each in cells]]


def _times(joined: bytes) -> Cells:
    """As `format_time` writes them, which is called once for each hour."""
    hours, (seconds, fractions) = _Hours(), _parts_of_an_hour()
    return [
        hours[at_ms // _HOUR_MS] + seconds[(ms := at_ms % _HOUR_MS) // 1000] + fractions[ms % 1000]
        for at_ms in msgspec.json.decode(b"[%b]" % joined)
    ]


class _Hours(dict[int, bytes]):
    def __missing__(self, hour: int) -> bytes:
        return self.setdefault(hour, format_time(hour * _HOUR_MS).removesuffix("00:00.000Z").encode())


@cache
def _parts_of_an_hour() -> tuple[list[bytes], list[bytes]]:
    return [b"%02d:%02d" % divmod(second, 60) for second in range(3_600)], [b".%03dZ" % ms for ms in range(1_000)]


def _local_times(zone: tzinfo, joined: bytes) -> Cells:
    return [to_datetime(int(at_ms), zone).isoformat(" ")[:19].encode() for at_ms in joined.split(b",")]


def _lines(parts: list[Cells], page: Page) -> bytes:
    """Each line is one cell of each part. The parts that are the same on every line make its template."""
    template = b"".join(part.replace(b"%", b"%%") if isinstance(part, bytes) else b"%b" for part in parts)
    columns = [part for part in parts if isinstance(part, list)]
    count = page[0].joined.count(b",") + 1
    cells = [b""] * (count * len(columns))
    for place, column in enumerate(columns):
        cells[place :: len(columns)] = column
    return template * count % tuple(cells)
