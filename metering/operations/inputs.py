"""Turns what a person typed into an operation's body, with the same errors for every front end."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, inspect

from metering.core.errors import Invalid
from metering.core.lists import parse_list, parse_tag_list
from metering.usage.quantities import split_pairs

Body = TypeVar("Body", bound=msgspec.Struct)
IdempotencyKey = Annotated[str, Meta(description="An id of your own. Sending it again changes nothing.")]
BookedAt = Annotated[str, Meta(description="A date or a time in an open month. By default now.")]


class BodyField(msgspec.Struct, frozen=True):
    """What a front end needs in order to ask for one field."""

    name: str
    kind: inspect.Type
    """Apart from null."""
    description: str
    required: bool
    default: Any
    can_be_cleared: bool
    """Whether the field belongs to an update, in which null clears it and leaving it out keeps it."""

    @property
    def is_list(self) -> bool:
        return isinstance(self.kind, inspect.CollectionType | inspect.DictType)

    @property
    def item_fields(self) -> list[str]:
        """The names of each item's fields, if it is a list of objects."""
        item = getattr(self.kind, "item_type", None)
        return [field.encode_name for field in item.fields] if isinstance(item, inspect.StructType) else []


@cache
def fields_of(body: type[msgspec.Struct]) -> list[BodyField]:
    struct = inspect.type_info(body)
    assert isinstance(struct, inspect.StructType)
    found = []
    for field, declared in zip(struct.fields, msgspec.structs.fields(body), strict=True):
        kinds = options_of(field.type)
        kind = next(kind for kind in reversed(kinds) if not isinstance(kind, inspect.NoneType))
        clears = declared.default is msgspec.UNSET and (inspect.NoneType() in kinds)
        default = None if declared.default in (msgspec.UNSET, msgspec.NODEFAULT) else declared.default
        found.append(BodyField(field.encode_name, kind, _description(field.type), field.required, default, clears))
    return found


def read_typed(body: type[Body], typed: Mapping[str, Any]) -> Body:
    """From options or a form. A list, tags or units are one text, as `metering.core.lists` describes."""
    values = dict(typed)
    for field in fields_of(body):
        if not isinstance(text := typed.get(field.name), str):
            continue
        if isinstance(field.kind, inspect.DictType):
            values[field.name] = (split_pairs if field.name == "units" else parse_tag_list)(text, field.name)
        elif field.item_fields:
            values[field.name] = [_pair(field, item) for item in parse_list(text, field.name)]
        elif isinstance(field.kind, inspect.CollectionType):
            items = parse_list(text, field.name)
            are_numbers = isinstance(field.kind.item_type, inspect.IntType)
            values[field.name] = [item.rstrip("% ") for item in items] if are_numbers else items
        elif not text and field.can_be_cleared:
            values[field.name] = None
        elif field.name.endswith("_percent"):
            values[field.name] = text.rstrip("% ")
    try:
        return msgspec.convert(values, body, strict=False)
    except msgspec.ValidationError as error:
        raise invalid_field(error) from None


def _pair(field: BodyField, text: str) -> dict[str, str]:
    first, equals, second = text.partition("=")
    if not equals:
        form = "=".join(name.upper() for name in field.item_fields)
        raise Invalid(f'{field.name}: "{text[:40]}" is not {form}. Commas separate items, so a number cannot have one.')
    return dict(zip(field.item_fields, (first.strip(), second.strip("% ")), strict=True))


def invalid_field(error: msgspec.ValidationError) -> Invalid:
    """The message begins with the field's name, by which the dashboard finds the field in its form."""
    fault, _, where = str(error).partition(" - at `$")
    fault = fault[:300].replace("`", "")
    if (name := fault.removeprefix("Object missing required field ")) != fault:
        fault = f"{name} is required"
    elif re.fullmatch(r"Expected str( \| null)?, got (int|float)", fault):
        fault += '. Put it in quotes: amounts and rates are decimal strings, such as "12.50"'
    fault = re.sub(r"^Expected int( \| null)?(, got \w+)?", "Expected a whole number", fault)
    return Invalid(f"{where.strip('.`')}: {fault}." if where else f"{fault}.")


def options_of(expected: inspect.Type) -> list[inspect.Type]:
    """The plain types that a value may have."""
    match expected:
        case inspect.Metadata(type=inner):
            return options_of(inner)
        case inspect.UnionType(types=options):
            return [inner for option in options for inner in options_of(option)]
    return [expected]


def _description(kind: inspect.Type) -> str:
    if isinstance(kind, inspect.UnionType):
        return "".join(map(_description, kind.types))
    return str((kind.extra_json_schema or {}).get("description", "")) if isinstance(kind, inspect.Metadata) else ""
