"""Converts a stored value to its view, which is how the API and the command line show it."""

from typing import Any, TypeVar

import msgspec

from metering.core.money import format_known
from metering.core.times import format_known_time

View = TypeVar("View", bound=msgspec.Struct)


def view_from(view: type[View], *sources: object, **given: Any) -> View:
    """Each field that is not `given` is read from the first source that has it.

    A source's `limit_nanos` becomes the decimal text `limit`, and its `created_at_ms` the time `created_at`.
    """
    return view(**{name: _read(name, sources) for name in view.__struct_fields__ if name not in given}, **given)


def _read(name: str, sources: tuple[object, ...]) -> Any:
    for source in sources:
        for suffix, convert in ("_nanos", format_known), ("_ms", format_known_time), ("", None):
            if hasattr(source, name + suffix):
                value = getattr(source, name + suffix)
                return convert(value) if convert else value
    raise AttributeError(name)
