"""Reads usage events from CSV or JSON Lines, one at a time."""

import difflib
import io
import json
import re
from collections.abc import Callable, Iterator
from datetime import tzinfo
from itertools import count
from typing import Any

import msgspec

from metering.core.errors import Invalid
from metering.core.text import parse_tags
from metering.core.times import format_time
from metering.ingest.events import AMBIGUOUS_INPUT, UsageEvent
from metering.ledger.entries import TOKEN_FIELDS
from metering.tabular.reader import MAX_LINE_CHARS, Row, Table, column_name
from metering.usage.units import DETAILS

_REQUIRED = ("id", "key_id", "model", "started_at")
_TEXTS = ("upstream", "protocol", "service_tier", "end_user")
_OPTIONAL = (*TOKEN_FIELDS, *DETAILS, *_TEXTS, "tags")
_AMBIGUOUS = ("input_tokens", "prompt_tokens")
_ALIASES = {"event_id": "id", "timestamp": "started_at", "completion_tokens": "output_tokens"}


def read_events(
    stream: io.BufferedReader, name: str, zone: tzinfo, note: Callable[[str], None]
) -> Iterator[tuple[str, UsageEvent]]:
    """Yields each event with its position in the file. The first character shows which format the file has.

    `note` is called with a message for each column that is skipped.
    """
    start = stream.peek().removeprefix(b"\xef\xbb\xbf").lstrip()
    if not stream.peek():
        raise Invalid(f"{name} is empty.")
    if re.match(rb"\[\s*[{\]]", start):
        raise Invalid(f"{name} is one JSON array. Write an event to a line, as `jq -c '.[]'` does.")
    is_json = start.startswith(b"{") or name.lower().endswith((".jsonl", ".ndjson"))
    return _json_lines(stream, name) if is_json else _csv(stream, name, zone, note)


def _csv(
    stream: io.BufferedReader, name: str, zone: tzinfo, note: Callable[[str], None]
) -> Iterator[tuple[str, UsageEvent]]:
    table = Table(stream, name, _REQUIRED, (*_OPTIONAL, *_AMBIGUOUS), aliases=_ALIASES, ignore_others=True)
    for heading in table.ignored:
        # Usage under a wrong heading would be lost for good, since the events could not be sent again with it.
        likeness = 0 if re.search("token|cache|input|output", heading, re.IGNORECASE) else 0.7
        missing = [column for column in _OPTIONAL if column not in table.columns]
        for nearest in difflib.get_close_matches(column_name(heading[:60]), missing or _OPTIONAL, 1, likeness):
            raise Invalid(
                f'{name}: "{heading[:60]}" is not a known column. The nearest is "{nearest}". Rename or delete it.'
            )
        note(f'The column "{heading[:60]}" is no part of an event, and is skipped.')
    for column in table.columns.keys() & _AMBIGUOUS:
        raise Invalid(f'{name}: the column "{column}" {AMBIGUOUS_INPUT}')
    if not table.columns.keys() & TOKEN_FIELDS:
        raise Invalid(f"{name} has no column of tokens. Add any of: {', '.join(TOKEN_FIELDS)}.")
    for row in table:
        for column in _REQUIRED:
            if row.text(column) is None:
                raise row.refusal(column, "the cell is empty.")
        if re.fullmatch(r"[0-9][.,][0-9]+E\+[0-9]+", row.text("id") or ""):
            raise row.refusal("id", "a spreadsheet has rounded it. Format the column as text, and save the file again.")
        fields: dict[str, Any] = {column: row.text(column) for column in (*_REQUIRED, *_TEXTS)}
        fields |= {column: row.count(column) for column in TOKEN_FIELDS}
        fields["started_at"] = format_time(row.time("started_at", zone) or 0)
        fields["details"] = {column: row.count(column) or 0 for column in DETAILS if column in table.columns}
        fields["tags"] = _tags(row)
        yield row.where(), _event(fields, row.where())


def _tags(row: Row) -> Any:
    text, where = row.text("tags") or "", row.where("tags")
    return _decoded(text, where) if text.startswith("{") else parse_tags(text, where)


def _json_lines(stream: io.BufferedReader, name: str) -> Iterator[tuple[str, UsageEvent]]:
    text = io.TextIOWrapper(stream, encoding="utf-8-sig")
    for number in count(1):
        where = f"{name}, line {number}"
        try:
            line = text.readline(MAX_LINE_CHARS + 1)
        except UnicodeError:
            raise Invalid(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
        if not line:
            return
        if len(line) > MAX_LINE_CHARS:
            raise Invalid(f"{where} has more than {MAX_LINE_CHARS:,} characters. Write one event to a line.")
        if line.strip():
            yield where, _event(_known_fields(_decoded(line, where), where), where)


def _decoded(text: str, where: str) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(fields := dict(pairs)) < len(pairs):
            raise Invalid(f"{where} gives a field twice.")
        return fields

    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "too large or too deep")
        raise Invalid(f"{where} is not a JSON object ({cause}). Write each one whole, on one line.") from None


def _known_fields(fields: Any, where: str) -> dict[str, Any]:
    if not isinstance(fields, dict):
        raise Invalid(f"{where} is not a JSON object. Write one event to a line.")
    known = [field for field in UsageEvent.__struct_fields__ if field not in _AMBIGUOUS]
    for field in fields:
        if field in _AMBIGUOUS:
            raise Invalid(f"{where}: {field} {AMBIGUOUS_INPUT}")
        if field not in known:
            (nearest,) = difflib.get_close_matches(field[:60].lower(), known, n=1, cutoff=0)
            raise Invalid(f'{where}: "{field[:60]}" is not a field of an event. The nearest is "{nearest}".')
    return fields | {"id": str(fields["id"])} if type(fields.get("id")) is int else fields


def _event(fields: dict[str, Any], where: str) -> UsageEvent:
    try:
        return msgspec.convert({name: n for name, n in fields.items() if n is not None}, UsageEvent, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise Invalid(f"{where}: {str(error)[:300].replace('`$.', '`').replace('`', '')}.") from None
