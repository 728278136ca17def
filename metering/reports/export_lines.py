"""Renders a page of an export as lines of CSV or JSON, a column at a time."""

import re
from collections.abc import Callable
from datetime import tzinfo
from functools import cache, partial

import msgspec

from metering.core.money import format_nanos
from metering.core.times import format_time, to_datetime
from metering.reports.export_pages import NULL, SEPARATOR, Column, Page, flat, only_value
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
        columns += [local_times(page[fields.index(field)].joined) for field in _LOCAL_TIMES]
    parts = [part for cells in columns for part in (b",", cells)]
    return _lines([*parts[1:], b"\r\n"], page)


def json_lines_page(fields: list[str], page: Page) -> bytes:
    times = cache(_times)
    parts: list[Cells] = []
    for field, column in zip(fields, page, strict=True):
        parts += [b'%b"%b":' % (b"," if parts else b"{", field.encode()), *_json_cells(column, times)]
    return _lines([*parts, b"}\n"], page)


def _csv_cells(field: str, column: Column, times: Callable[[bytes], Cells]) -> Cells:
    joined = column.joined
    if column.kind == "literal":
        return _split(joined.replace(b"null", b""), b",")
    if column.kind == "time":
        return times(joined)
    if column.kind == "amount":
        return _amounts(joined, b"%b.%b", b"%b", b"")
    if column.kind == "coded":
        return _mapped(joined, lambda code: csv_cell(flat(column.values[code]) or ""))
    if _is_plain(joined) and not _MAY_BE_FORMULA.search(SEPARATOR + joined):
        return _split(joined.replace(NULL, b""), SEPARATOR)
    as_text = Verbatim if field == "reported_cost" else str
    return _mapped(joined, lambda cell: b"" if cell == NULL else csv_cell(as_text(cell.decode())))


def _json_cells(column: Column, times: Callable[[bytes], Cells]) -> list[Cells]:
    joined = column.joined
    if column.kind == "literal":
        return [_split(joined, b",")]
    if column.kind == "time":
        return [b'"', times(joined), b'"']
    if column.kind == "amount":
        return [_amounts(joined, b'"%b.%b"', b'"%b"', b"null")]
    if column.kind == "coded":
        return [_mapped(joined, lambda code: msgspec.json.encode(column.values[code]))]
    if not _is_plain(joined):
        return [_mapped(joined, lambda cell: msgspec.json.encode(None if cell == NULL else cell.decode()))]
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


def _mapped(joined: bytes, render: Callable[[bytes], bytes]) -> Cells:
    """Renders each distinct value once."""
    cells = _split(joined, SEPARATOR)
    if isinstance(cells, bytes):
        return render(cells)
    rendered = {cell: render(cell) for cell in set(cells)}
    return list(map(rendered.__getitem__, cells))


def _amounts(joined: bytes, positive: bytes, negative: bytes, null: bytes) -> Cells:
    """As `format_nanos` writes them. The digits of a positive amount only need their point."""
    return [
        positive % (nanos[:-9] or b"0", nanos[-9:].zfill(9))
        if nanos.isdigit()
        else (null if nanos == b"null" else negative % format_nanos(int(nanos)).encode())
        for nanos in joined.split(b",")
    ]


def _times(joined: bytes) -> Cells:
    """As `format_time` writes them, which is called once for each hour."""
    instants = msgspec.json.decode(b"[%b]" % joined)
    hour_of = cache(lambda hour: format_time(hour * _HOUR_MS).removesuffix("00:00.000Z").encode())
    seconds, fractions = _parts_of_an_hour()
    return [
        hour_of(at_ms // _HOUR_MS) + seconds[(ms := at_ms % _HOUR_MS) // 1000] + fractions[ms % 1000]
        for at_ms in instants
    ]


@cache
def _parts_of_an_hour() -> tuple[list[bytes], list[bytes]]:
    return [b"%02d:%02d" % divmod(second, 60) for second in range(3_600)], [b".%03dZ" % ms for ms in range(1_000)]


def _local_times(zone: tzinfo, joined: bytes) -> Cells:
    return [to_datetime(int(at_ms), zone).isoformat(" ")[:19].encode() for at_ms in joined.split(b",")]


def _lines(parts: list[Cells], page: Page) -> bytes:
    """Each line is one cell of each part. Neighbours that are the same on every line are joined first."""
    merged: list[Cells] = []
    for part in parts:
        if isinstance(part, bytes) and merged and isinstance(merged[-1], bytes):
            merged[-1] += part
        else:
            merged.append(part)
    count = page[0].joined.count(b",") + 1
    cells = [part if isinstance(part, bytes) else b"" for part in merged] * count
    for place, part in enumerate(merged):
        if isinstance(part, list):
            cells[place :: len(merged)] = part
    return b"".join(cells)
