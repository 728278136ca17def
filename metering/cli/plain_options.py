"""Converts the options of `metering` and `serve`. Typer would import Pydantic, whose 7 MB would stay in the server."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import typer


def convert_plainly(command: Any) -> None:
    """No option may be required, and a number needs both bounds. Typer still gets flags and doubtful values."""
    for option in command.get_params(typer.Context(command)):
        option.process_value = partial(_converted, option, option.process_value)


def _converted(option: Any, by_typer: Callable[[Any, Any], Any], context: Any, value: Any) -> Any:
    kind = option.type_descriptor.annotation
    if value is option.default or value is None:
        return value
    if kind in (str, Path) or (kind is int and value.isdecimal() and option.min <= int(value) <= option.max):
        return kind(value)
    return by_typer(context, value)
