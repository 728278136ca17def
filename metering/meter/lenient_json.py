"""Reads the not quite valid JSON that real hosts and callers write, and makes its text safe to store."""

import json
from contextlib import suppress
from functools import cache
from types import UnionType
from typing import Any, get_args, get_origin

import msgspec

MAX_NAME_CHARS = 256


def loads(document: bytes) -> Any:
    """Decodes JSON, with the lone surrogates, `NaN` and broken UTF-8 that msgspec refuses."""
    try:
        return msgspec.json.decode(document)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return json.loads(document.decode("utf-8-sig", "replace"), strict=False)


def salvage(document: bytes, shape: Any) -> Any:
    """The fields of `document` that fit the Struct `shape`, so that one odd field does not lose the usage beside it."""
    found = loads(document)
    if not isinstance(found, dict):
        raise ValueError("not a JSON object")
    return _converted(found, shape)


def _converted(value: Any, shape: Any) -> Any:
    """`value` as `shape`, without the fields that do not fit, at any depth. Raises `ValueError` if nothing does."""
    with suppress(msgspec.ValidationError, UnicodeError):
        return msgspec.convert(value, shape, strict=False)
    for option in get_args(shape) if isinstance(shape, UnionType) else (shape,):
        if isinstance(value, list) and get_origin(option) is list:
            return [_converted(item, *get_args(option)) for item in value if item is not None]
        if isinstance(value, dict) and hasattr(option, "__struct_fields__"):
            fields = {}
            for field in _fields_of(option):
                with suppress(KeyError, ValueError):
                    fields[field.name] = _converted(value[field.encode_name], field.type)
            return option(**fields)
    raise ValueError("not of this shape")


_fields_of = cache(msgspec.structs.fields)


def as_object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    """A list as it is, null as an empty one, and anything else as a list of one."""
    return value if isinstance(value, list) else [] if value is None else [value]


def as_text(value: Any) -> str:
    """A string as it is, null as an empty one, and anything else as compact JSON."""
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def well_formed(text: str) -> str:
    """Joins surrogate pairs that arrived in halves, and replaces the lone ones."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def clean_name(value: Any) -> str | None:
    """`value` as a name that any database takes, or None if it is no text."""
    if not isinstance(value, str):
        return None
    return well_formed(value[:MAX_NAME_CHARS]).replace("\0", "") or None
