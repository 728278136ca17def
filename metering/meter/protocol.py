"""What the meter must know of a protocol."""

import re
from collections.abc import Callable
from typing import Any

import msgspec

from metering.meter.answer import Answer
from metering.meter.fields import BadCall, Fields
from metering.meter.figures import MAX_TOKENS
from metering.meter.prompt import Prompt


class Protocol(msgspec.Struct, frozen=True, kw_only=True, eq=False):
    name: str
    key_header: str
    path: re.Pattern[str]
    """Its POST paths. Optional groups: `model`, `stream`, and `free` for a token-counting route."""
    fields: tuple[str, ...]
    """The top-level request fields that the meter relies on."""
    read_limits: Callable[[Fields], tuple[int | None, int]]
    """The most output tokens that one answer may have, and the number of answers."""
    read_prompt: Callable[[dict[str, Any]], Prompt]
    answer: type[Answer]
    envelope: Callable[[int, str, str], dict[str, Any]]
    """An error, from its status, code and message."""
    stream_envelope: Callable[[int, str, str], dict[str, Any]] | None = None
    """The error within a stream, where that differs."""
    names_events: bool = False
    streams_arrays: bool = False
    has_terminator: bool = True
    """A stream has a last event of its own, after the finish reason."""

    def error_body(self, status: int, code: str, message: str) -> bytes:
        return msgspec.json.encode(self.envelope(status, code, message))


def output_limit(*values: Any) -> int | None:
    """The largest limit among `values`. Some hosts read 0 and -1 as no limit, so those are none."""
    limits = [int(min(value, MAX_TOKENS)) for value in values if type(value) in (int, float) and value >= 1]
    return max(limits, default=None)


def answer_count(name: str, value: Any) -> int:
    """Some hosts read "8" as 8, so a count that is no number cannot be taken for 1."""
    if value is not None and type(value) not in (int, float):
        raise BadCall("invalid_field", f'The field "{name}" must be a whole number.')
    return output_limit(value) or 1
