"""Reads usage events from CSV or JSON Lines, a few at a time."""

import difflib
import io
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import tzinfo
from functools import partial
from typing import Any

import msgspec

from metering.core.errors import Invalid
from metering.core.text import parse_tags, quoted_names
from metering.ingest.events import AMBIGUOUS_INPUT, UsageEvent
from metering.ledger.entries import TOKEN_FIELDS
from metering.tabular.batches import Columns, in_batches
from metering.tabular.cells import is_number, parse_quantity
from metering.tabular.lines import text_lines
from metering.tabular.reader import REMARKS, Row, Table, column_name, nearest_hint
from metering.tabular.unit_columns import (
    JsonNumber,
    UnitColumns,
    decode_json,
    decode_json_lines,
    json_units,
    unit_headings,
)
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
    yield from in_batches(partial(_csv_events, units, zone, known_units), iter(table))
    for sentence in table.skipped:
        note(sentence)


def _csv_events(
    units: UnitColumns, zone: tzinfo, known_units: Collection[str], rows: Sequence[Row]
) -> Iterator[tuple[str, UsageEvent]]:
    columns, given = Columns(rows), rows[0].table.columns.keys()
    fields: dict[str, Sequence[Any]] = {column: columns.texts(column) for column in _REQUIRED}
    for column, texts in fields.items():
        if "" in texts:
            raise rows[texts.index("")].refusal(column, "the cell is empty.")
    for text in filter(_ROUNDED.fullmatch, fields["id"]):
        problem = "a spreadsheet has rounded it. Format the column as text, and save the file again."
        raise rows[fields["id"].index(text)].refusal("id", problem)
    fields |= {column: columns.counts(column) for column in TOKEN_FIELDS if column in given}
    fields["started_at"] = columns.formatted_times("started_at", zone)
    if details := {column: columns.counts(column) for column in DETAILS if column in given}:
        fields["details"] = _by_row(details)
    fields["tags"] = _tags(columns)
    if units.are_there:
        fields["units"] = [format_units(units.read(row, parse_quantity)) for row in rows]
    # Beside tokens, other numbers are mostly a log's timings. Without tokens, they may be all the usage there is.
    for row in rows if given.isdisjoint(TOKEN_FIELDS) else ():
        _refuse_unread_numbers(row, known_units)
    fields |= {column: [text or None for text in columns.texts(column)] for column in _TEXTS if column in given}
    return _events(_by_row(fields), [row.where() for row in rows])


def _by_row(columns: dict[str, Sequence[Any]]) -> list[dict[str, Any]]:
    return list(map(dict, map(partial(zip, columns), zip(*columns.values(), strict=True))))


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


def _tags(columns: Columns) -> list[Any]:
    texts, tags = columns.texts("tags"), {}
    for text, row in dict(zip(texts, columns.rows, strict=True)).items():
        tags[text] = (decode_json if text.startswith("{") else parse_tags)(text, row.where("tags"))
    return [tags[text] for text in texts]


def _json_lines(stream: io.BufferedReader, name: str) -> Iterator[tuple[str, UsageEvent]]:
    return in_batches(partial(_json_events, name), enumerate(text_lines(stream, name, "Save it as UTF-8."), 1))


def _json_events(name: str, numbered: Sequence[tuple[int, str]]) -> Iterator[tuple[str, UsageEvent]]:
    lines = {f"{name}, line {number}": line for number, line in numbered if not line.isspace()}
    places, texts = list(lines), list(lines.values())
    known = map(_known_fields, decode_json_lines(texts, places), places)
    return _events(list(map(_with_exact_units, known, texts, places)), places)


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


def _events(rows: list[dict[str, Any]], places: Sequence[str]) -> Iterator[tuple[str, UsageEvent]]:
    try:
        events = msgspec.convert(rows, list[UsageEvent], strict=False)
    except (msgspec.ValidationError, UnicodeError):
        events = list(map(_event, rows, places))  # This names the place.
    return zip(places, events, strict=True)


def _event(fields: dict[str, Any], where: str) -> UsageEvent:
    try:
        return msgspec.convert(fields, UsageEvent, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise Invalid(f"{where}: {str(error)[:300].replace('`$.', '`').replace('`', '')}.") from None
