"""Reads named units from the files that users hand us: an event's quantities, or a price's rates."""

import json
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cache, partial
from typing import Any

import msgspec

from metering.core.errors import Invalid
from metering.core.money import format_decimal, parse_decimal
from metering.tabular.cells import parse_number
from metering.tabular.reader import Row, Table, heading_key
from metering.usage.quantities import check_unit_name, split_pairs

_PREFIX = "units."
_PREFIXED = re.compile(r"units?\s*[.:]\s*(.+)", re.IGNORECASE)

ParseCell = Callable[[str, str | None], Decimal]
"""Reads a number, given the file's decimal mark."""


def unit_headings(known: Collection[str]) -> Callable[[str], str | None]:
    """For `Table`. `units.NAME` heads the column of any unit, and `NAME` alone that of a known one."""
    by_key = {heading_key(prefix + name): name for name in sorted(known) for prefix in (_PREFIX, "")}

    def column_for(heading: str) -> str | None:
        prefixed = _PREFIXED.fullmatch(heading)
        name = prefixed[1] if prefixed else heading
        if prefixed and heading[0].isupper():  # The whole header is capitalised, and not this name alone.
            name = name.lower()
        if name not in known and heading_key(heading) in by_key:
            name = by_key[heading_key(heading)]
        return _PREFIX + check_unit_name(name) if prefixed or name in known else None

    return column_for


class UnitColumns:
    """The columns that give units: one for each unit, `units` for several, and the pair `unit` and `quantity`."""

    def __init__(self, table: Table) -> None:
        self._mark = table.decimal_mark
        self._own = [column for column in table.columns if column.startswith(_PREFIX)]
        self.are_there = bool(self._own or table.columns.keys() & {"units", "unit"})
        if ("unit" in table.columns) != ("quantity" in table.columns):
            raise Invalid(f'{table.name} has only one of the columns "unit" and "quantity". Give both or neither.')

    def read(self, row: Row, parse: ParseCell) -> dict[str, Decimal]:
        if not self.are_there:
            return {}
        number = partial(self._number, parse)
        found = [(column.removeprefix(_PREFIX), row.read(column, number)) for column in self._own]
        if (quantity := row.text("quantity")) is not None:
            if (name := row.text("unit")) is None:
                raise row.refusal("unit", "the cell is empty, beside a quantity.")
            found.append((name, _named(row.where("quantity"), name, quantity, number)))
        elif (name := row.text("unit")) is not None:
            raise row.refusal("quantity", f'the cell is empty, beside the unit "{name[:60]}".')
        if text := row.text("units"):
            found += self._several(text, row.where("units"), number)
        units: dict[str, Decimal] = {}
        for name, value in found:
            if value is not None:
                if name in units:
                    raise row.refusal(None, f'the unit "{name[:60]}" is given twice. Keep one.')
                units[name] = value
        return units

    def _number(self, parse: ParseCell, text: str) -> Decimal:
        return parse(text, self._mark)

    def _several(self, text: str, where: str, number: Callable[[str], Decimal]) -> list[tuple[str, Decimal]]:
        if text.startswith("{"):
            texts = json_units(decode_json(text, where, parse_float=JsonNumber), where)
            return [(name, parse_decimal(value, f"{where}: {name[:60]}")) for name, value in texts.items()]
        return [(name, _named(where, name, value, number)) for name, value in split_pairs(text, where).items()]


class JsonNumber(str):
    """The digits of a JSON number with a fraction or an exponent, which a float would round."""

    __slots__ = ()


def json_units(units: dict[str, Any], where: str) -> dict[str, str]:
    """The values of a JSON object as decimal strings. Decode it with `parse_float=JsonNumber`."""

    def text(name: str, value: Any) -> str:
        if isinstance(value, JsonNumber):
            return format_decimal(_named(where, name, value, partial(parse_number, mark=".")))
        return value if isinstance(value, str) else json.dumps(value)

    return {name: text(name, value) for name, value in units.items()}


def decode_json(text: str, where: str, parse_float: Callable[[str], Any] | None = None) -> Any:
    try:
        if text.startswith("\ufeff"):
            json.loads(text)  # Its error names the byte order mark, and a decoder's does not.
        return _decoder(parse_float).decode(text)
    except _Repeated:
        raise Invalid(f"{where} gives a field twice.") from None
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "too large or too deep")
        raise Invalid(f"{where} is not a JSON object ({cause}). Write each one whole, on one line.") from None


def decode_json_lines(lines: Sequence[str], places: Sequence[str]) -> list[Any]:
    """`decode_json` of each line, which is several times slower and so reads only those that may have a fault."""
    text = "".join(lines)
    with suppress(msgspec.DecodeError, RecursionError):
        values = list(map(msgspec.json.decode, lines))
        # msgspec keeps the last of a repeated field, and the other's quotes are then missing. An escape could add some.
        if msgspec.json.encode(values).count(b'"') == text.count('"') and "\\u0022" not in text:
            return values
    return list(map(decode_json, lines, places))


class _Repeated(Exception):
    pass


@cache
def _decoder(parse_float: Callable[[str], Any] | None) -> json.JSONDecoder:
    return json.JSONDecoder(object_pairs_hook=_without_repeats, parse_float=parse_float)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise _Repeated
    return fields


def _named(where: str, name: str, text: str, number: Callable[[str], Decimal]) -> Decimal:
    try:
        return number(text)
    except Invalid as error:
        raise Invalid(f'{where}: {name[:60]}: "{text[:40]}" {error.message}') from None
