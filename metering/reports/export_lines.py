"""Renders a page of an export as lines of CSV or JSON, a column at a time."""

import re
import struct
from collections.abc import Callable, Sequence
from datetime import datetime, tzinfo
from functools import cache, lru_cache, partial
from itertools import repeat
from typing import Any

import msgspec

from metering.core.money import format_nanos
from metering.core.times import to_datetime
from metering.reports.export_pages import Column, Page, distinct, flat
from metering.reports.export_statements import NULL, SEPARATOR
from metering.tabular.writer import Verbatim, csv_cell, csv_lines

_LOCAL_TIMES = ("started_at", "booked_at")
# `bytes.join` needs 80 bytes for each item, and is twice as quick while those fit the processor's cache.
_LINES_IN_A_JOIN = 250

# Text of these bytes alone needs no escape in JSON and no quotes in CSV. Ids and names nearly always are.
_PLAIN = bytes(sorted(set(range(0x20, 0x7F)) - set(b'",\\'))) + SEPARATOR + NULL
_MAY_BE_FORMULA = re.compile(SEPARATOR + rb"[ =+\-@]")

Cells = Sequence[bytes]
"""A column's cells, or the one cell that all its rows have."""


def csv_header(fields: list[str], local_zone: tzinfo | None) -> bytes:
    return csv_lines([[*fields, *(f"{field}_local" for field in _LOCAL_TIMES if local_zone)]])


def csv_page(fields: list[str], local_zone: tzinfo | None, page: Page) -> bytes:
    times = cache(_times)  # Nearly every entry is booked when it started.
    columns = [_csv_cells(field, column, times) for field, column in zip(fields, page, strict=True)]
    if local_zone:
        local_times = cache(partial(_local_times, local_zone))
        columns += [[local_times(page[fields.index(field)].joined)] for field in _LOCAL_TIMES]
    parts = [part for cells in columns for part in ([b","], *cells)]
    return _lines([*parts[1:], [b"\r\n"]], page)


def json_lines_page(fields: list[str], page: Page) -> bytes:
    times = cache(_times)
    parts: list[Cells] = []
    for field, column in zip(fields, page, strict=True):
        parts += [[b'%b"%b":' % (b"," if parts else b"{", field.encode())], *_json_cells(column, times)]
    return _lines([*parts, [b"}\n"]], page)


def _csv_cells(field: str, column: Column, times: Callable[[bytes], Cells]) -> list[Cells]:
    joined = column.joined
    if column.kind == "literal":
        return [joined.replace(b"null", b"").split(b",")]
    if column.kind == "time":
        return [times(joined), [b"Z"]]
    if column.kind == "amount":
        return _amounts(joined, b"", b"")
    if column.kind == "coded":
        return [_coded(column, lambda value: csv_cell(flat(value) or ""))]
    if _is_plain(joined) and not _MAY_BE_FORMULA.search(SEPARATOR + joined):
        return [joined.replace(NULL, b"").split(SEPARATOR)]
    as_text = Verbatim if field == "reported_cost" else str
    return [_coded(_as_codes(joined), lambda text: csv_cell(as_text(text or "")))]


def _json_cells(column: Column, times: Callable[[bytes], Cells]) -> list[Cells]:
    joined = column.joined
    if column.kind == "literal":
        return [joined.split(b",")]
    if column.kind == "time":
        return [[b'"'], times(joined), [b'Z"']]
    if column.kind == "amount":
        return _amounts(joined, b'"', b"null")
    if column.kind == "coded":
        return [_coded(column, msgspec.json.encode)]
    if not _is_plain(joined):
        return [_coded(_as_codes(joined), msgspec.json.encode)]
    if NULL not in joined:
        return [[b'"'], joined.split(SEPARATOR), [b'"']]
    quoted = b'"%b"' % joined.replace(SEPARATOR, b'"%b"' % SEPARATOR)
    return [quoted.replace(b'"%b"' % NULL, b"null").split(SEPARATOR)]


def _is_plain(joined: bytes) -> bool:
    return not joined.translate(None, _PLAIN)


def _as_codes(joined: bytes) -> Column:
    return Column("coded", joined, {cell: None if cell == NULL else cell.decode() for cell in distinct(joined)})


def _coded(column: Column, render: Callable[[Any], bytes]) -> Cells:
    """Renders each distinct value once."""
    rendered = {code: render(value) for code, value in column.values.items()}
    return list(map(rendered.__getitem__, column.joined.split(SEPARATOR)))


def _amounts(joined: bytes, quote: bytes, null: bytes) -> list[Cells]:
    """As `format_nanos` writes them. Digits without a sign only need their point."""
    cells = joined.split(b",")
    if b"-" in joined or b"n" in joined:
        return [[null if each == b"null" else quote + format_nanos(int(each)).encode() + quote for each in cells]]
    if max(map(len, cells)) <= 9:
        return [[quote + b"0."], list(map(bytes.zfill, cells, repeat(9))), [quote]]
    return [[quote], [each[:-9] or b"0" for each in cells], [b"."], [each[-9:].zfill(9) for each in cells], [quote]]


def _times(joined: bytes) -> Cells:
    """As `format_time` writes them, less the Z. The library makes and writes a whole list of times in one call."""
    # Half a millisecond more outweighs a float's error, and has every time written with a fraction of six digits.
    seconds = [(at_ms + 0.5) / 1000 for at_ms in msgspec.json.decode(b"[%b]" % joined)]
    written = msgspec.json.encode(msgspec.convert(seconds, list[datetime], strict=False))
    return _written_times(len(seconds)).unpack(written)


@lru_cache(maxsize=2)
def _written_times(count: int) -> struct.Struct:
    """Of each `"2026-11-30T23:59:50.120500Z",` in a JSON array, it keeps the 23 bytes up to the milliseconds."""
    return struct.Struct("x" + "x23s6x" * count)


def _local_times(zone: tzinfo, joined: bytes) -> Cells:
    return [to_datetime(int(at_ms), zone).isoformat(" ")[:19].encode() for at_ms in joined.split(b",")]


def _lines(parts: list[Cells], page: Page) -> bytes:
    """Each line is one cell of each part."""
    line, columns = [b""], []
    for part in parts:
        if len(part) == 1:
            line[-1] += part[0]
        else:
            columns.append(part)
            line += [b"", b""]
    count, pieces = page[0].joined.count(b",") + 1, []
    for at in range(0, count, _LINES_IN_A_JOIN):
        cells = line * min(_LINES_IN_A_JOIN, count - at)
        for place, column in enumerate(columns):
            cells[2 * place + 1 :: len(line)] = column[at : at + _LINES_IN_A_JOIN]
        pieces.append(b"".join(cells))
    return b"".join(pieces)
