"""Reads usage events from CSV or JSON Lines, one at a time."""

import difflib
import io
import re
from collections.abc import Callable, Collection, Iterator
from datetime import datetime, tzinfo
from typing import Any

import msgspec

from metering.core.errors import Invalid
from metering.core.text import parse_tags, quoted_names
from metering.core.times import format_time
from metering.ingest.events import AMBIGUOUS_INPUT, UsageEvent
from metering.ledger.entries import TOKEN_FIELDS
from metering.tabular.cells import is_number, is_plain_count, parse_quantity
from metering.tabular.lines import text_lines
from metering.tabular.reader import REMARKS, Row, Table, column_name, nearest_hint
from metering.tabular.unit_columns import JsonNumber, UnitColumns, decode_json, json_units, unit_headings
from metering.usage.named_units import METERED_UNITS
from metering.usage.quantities import format_units
from metering.usage.units import DETAILS

_REQUIRED = ("id", "key_id", "model", "started_at")
_TEXTS = ("upstream", "protocol", "service_tier", "region", "end_user")
_OPTIONAL = (*TOKEN_FIELDS, *DETAILS, *_TEXTS, "tags", "units")
_AMBIGUOUS = ("input_tokens", "prompt_tokens")
_ALIASES = {"event_id": "id", "timestamp": "started_at", "completion_tokens": "output_tokens"}
_FIELDS = dict.fromkeys(field for field in UsageEvent.__struct_fields__ if field not in _AMBIGUOUS).keys()
_ROUNDED = re.compile(r"[0-9][.,][0-9]+E\+[0-9]+")
_FORMATTED_TIME = re.compile(r"2\d{3}-\d\d-\d\dT(?:[01]\d|2[0-3]):\d\d:\d\d\.\d{3}Z", re.ASCII)
_REMEMBERED_TAGS, _REMEMBERED_CHARS = 10_000, 1_000
# Every export of entries has these, and no file of events has a use for them.
_OF_AN_EXPORT = {"usage_source", "booked_at"}
_IS_AN_EXPORT = (
    "is an export of a ledger's entries, not a file of events. Importing it would charge its requests again. "
    "To move a ledger, use `metering backup`."
)


def read_events(
    stream: io.BufferedReader,
    name: str,
    zone: tzinfo,
    note: Callable[[str], None],
    known_units: Collection[str] = METERED_UNITS,
) -> Iterator[tuple[str, UsageEvent]]:
    """Yields each event with its position in the file. The first character shows which format the file has.

    `note` is called with a message for each column and row that is skipped. Each of `known_units` may head a column.
    """
    start = stream.peek().removeprefix(b"\xef\xbb\xbf").lstrip()
    if not stream.peek():
        raise Invalid(f"{name} is empty.")
    if re.match(rb"\[\s*[{\]]", start):
        raise Invalid(f"{name} is one JSON array. Write an event to a line, as `jq -c '.[]'` does.")
    is_json = start.startswith(b"{") or name.lower().endswith((".jsonl", ".ndjson"))
    return _json_lines(stream, name) if is_json else _csv(stream, name, zone, note, known_units)


def _csv(
    stream: io.BufferedReader, name: str, zone: tzinfo, note: Callable[[str], None], known_units: Collection[str]
) -> Iterator[tuple[str, UsageEvent]]:
    table = Table(
        stream,
        name,
        _REQUIRED,
        (*_OPTIONAL, *_AMBIGUOUS, "unit", "quantity"),
        aliases=_ALIASES,
        column_for=unit_headings(known_units),
        ignore_others=True,
        names=_REQUIRED,
        dates=["started_at"],
    )
    if _OF_AN_EXPORT.issubset(map(column_name, table.ignored)):
        raise Invalid(f"{name} {_IS_AN_EXPORT}")
    for heading in table.ignored:
        _check_holds_no_usage(table, heading[:60])
        as_unit = f"units.{column_name(heading[:60])}"
        note(f'The column "{heading[:60]}" is no part of an event, and is skipped. To bill it, head it "{as_unit}".')
    for column in table.columns.keys() & _AMBIGUOUS:
        raise Invalid(f'{name}: the column "{column}" {AMBIGUOUS_INPUT}')
    units = UnitColumns(table)
    if not (units.are_there or table.columns.keys() & {*TOKEN_FIELDS, *DETAILS}):
        others = f" Not known: {quoted_names(table.ignored)}." if table.ignored else ""
        raise Invalid(
            f"{name} has no column of tokens or units.{others} Add any of {', '.join(TOKEN_FIELDS)}, "
            "or one such as units.gpu_seconds."
        )
    yield from _events(table, units, zone, known_units)
    for sentence in table.skipped:
        note(sentence)


def _events(
    table: Table, units: UnitColumns, zone: tzinfo, known_units: Collection[str]
) -> Iterator[tuple[str, UsageEvent]]:
    tokens = [column for column in TOKEN_FIELDS if column in table.columns]
    details = [column for column in DETAILS if column in table.columns]
    known_tags: dict[str, Any] = {}
    for row in table:
        # This starts as the cells' texts. An event has no field for the columns that are not converted below.
        fields: dict[str, Any] = row.texts()
        for column in _REQUIRED:
            if column not in fields:
                raise row.refusal(column, "the cell is empty.")
        if _ROUNDED.fullmatch(fields["id"]):
            raise row.refusal("id", "a spreadsheet has rounded it. Format the column as text, and save the file again.")
        for column in tokens:
            if text := fields.get(column):
                fields[column] = int(text) if is_plain_count(text) else row.count(column)
        if not _is_formatted_time(fields["started_at"]):
            fields["started_at"] = format_time(row.time("started_at", zone) or 0)
        fields["details"] = {column: row.count(column) or 0 for column in details} if details else {}
        if (tags := known_tags.get(text := fields.pop("tags", ""))) is None:
            tags = _tags(row)
            if len(known_tags) < _REMEMBERED_TAGS and len(text) < _REMEMBERED_CHARS:
                known_tags[text] = tags
        fields["tags"] = tags
        fields["units"] = format_units(units.read(row, parse_quantity)) if units.are_there else {}
        # Beside tokens, other numbers are mostly a log's timings. Without tokens, they may be all the usage there is.
        if not tokens:
            _refuse_unread_numbers(row, known_units)
        yield (where := row.where()), _event(fields, where)


def _is_formatted_time(text: str) -> bool:
    """Whether it is a real time, as `format_time` writes it."""
    try:
        return bool(_FORMATTED_TIME.fullmatch(text) and datetime.fromisoformat(text))
    except ValueError:
        return False


def _check_holds_no_usage(table: Table, heading: str) -> None:
    """Usage under a wrong heading would be lost for good, since the events could not be sent again with it."""
    missing = [column for column in _OPTIONAL if column not in table.columns]
    is_similar = difflib.get_close_matches(column_name(heading), missing, 1, 0.7)
    if is_similar or re.search("token|cache|input|output", heading, re.IGNORECASE):
        hint = nearest_hint(heading, missing) or f" Tokens go under {', '.join(TOKEN_FIELDS)}."
        raise Invalid(f'{table.name}: "{heading}" is not a known column.{hint} Rename or delete it.')


def _refuse_unread_numbers(row: Row, known_units: Collection[str]) -> None:
    for heading, text in row.ignored():
        if is_number(text) and (column := column_name(heading[:60])) not in REMARKS:
            nearest = difflib.get_close_matches(column, known_units, 1, 0.8)
            advice = f'The nearest unit is "{nearest[0]}".' if nearest else f'To bill it, head it "units.{column}".'
            problem = f"the column is not known, and its numbers would not be billed. {advice} Otherwise delete it."
            raise row.refusal(heading[:60], problem)


def _tags(row: Row) -> Any:
    text, where = row.text("tags") or "", row.where("tags")
    return decode_json(text, where) if text.startswith("{") else parse_tags(text, where)


def _json_lines(stream: io.BufferedReader, name: str) -> Iterator[tuple[str, UsageEvent]]:
    for number, line in enumerate(text_lines(stream, name, "Save it as UTF-8."), 1):
        where = f"{name}, line {number}"
        if line.strip():
            fields = _known_fields(decode_json(line, where), where)
            yield where, _event(_with_exact_units(fields, line, where), where)


def _with_exact_units(fields: dict[str, Any], line: str, where: str) -> dict[str, Any]:
    units = fields.get("units")
    if not isinstance(units, dict):
        return fields
    if float in map(type, units.values()):
        units = decode_json(line, where, parse_float=JsonNumber)["units"]
    return fields | {"units": json_units(units, where)}


def _known_fields(fields: Any, where: str) -> dict[str, Any]:
    if not isinstance(fields, dict):
        raise Invalid(f"{where} is not a JSON object. Write one event to a line.")
    if not fields.keys() <= _FIELDS:
        _refuse_other_fields(fields, where)
    given = {name: value for name, value in fields.items() if value is not None} if None in fields.values() else fields
    return given | {"id": str(given["id"])} if type(given.get("id")) is int else given


def _refuse_other_fields(fields: dict[str, Any], where: str) -> None:
    if _OF_AN_EXPORT.issubset(fields):
        raise Invalid(f"{where} {_IS_AN_EXPORT}")
    for field in fields:
        if field in _AMBIGUOUS:
            raise Invalid(f"{where}: {field} {AMBIGUOUS_INPUT}")
        if field not in _FIELDS:
            hint = f' Write "details": {{"{field}": 1}}.' if field in DETAILS else nearest_hint(field, _FIELDS)
            advice = hint or f" The fields are {', '.join(_FIELDS)}."
            raise Invalid(f'{where}: "{field[:60]}" is not a field of an event.{advice}')


def _event(fields: dict[str, Any], where: str) -> UsageEvent:
    try:
        return msgspec.convert(fields, UsageEvent, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise Invalid(f"{where}: {str(error)[:300].replace('`$.', '`').replace('`', '')}.") from None
