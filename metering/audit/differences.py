"""What a row of the audit log changed, in words."""

import re
from typing import Any

from metering.audit.log import AuditRow
from metering.core.phrases import as_text

UNFINISHED = "It is still running, or was cut short after it had changed something."

_MOST_FIELDS = 4
_MOST_CHARS = 80
_PADDED_AMOUNT = re.compile(r"^(-?\d+\.(?=\d{9}$)\d\d+?)0*$")
# These say little of a change, or the row says them already.
_UNINFORMATIVE = ("id", "created_at", "number", "currency", "replaces")


def changed_fields(row: AuditRow) -> list[str]:
    before, after = row.before or {}, row.after or {}
    return [name for name in before | after if as_text(before.get(name)) != as_text(after.get(name))]


def summary_of(row: AuditRow) -> str:
    """The first few fields that changed, on one line."""
    if not row.finished:
        return UNFINISHED
    if row.before is None or row.after is None:
        fields = row.before or row.after or {}
        given = (name for name in changed_fields(row) if fields[name] is not False and name != "hint")
        parts = [f"{name}: {_short(fields[name])}" for name in given if _is_informative(row, name)]
        return ("Deleted. " if row.after is None else "") + _first_few(parts)
    before, after = row.before, row.after
    names = (name for name in changed_fields(row) if _is_informative(row, name))
    parts = [f"{name}: {_short(before.get(name))} → {_short(after.get(name))}" for name in names]
    parts[:0] = [f"model: {_short(after['model'])}"] if row.object_type == "price" else []
    return _first_few(parts) or ("A new secret." if row.action.endswith(".rotate") else "")


def _is_informative(row: AuditRow, name: str) -> bool:
    return name not in _UNINFORMATIVE or (name, row.object_type) == ("currency", "exchange_rate")


def _first_few(parts: list[str]) -> str:
    more = [f"and {len(parts) - _MOST_FIELDS:,} more"] if len(parts) > _MOST_FIELDS else []
    return "; ".join([*parts[:_MOST_FIELDS], *more])


def _short(value: Any) -> str:
    text = _PADDED_AMOUNT.sub(r"\1", as_text(value)) or "none"
    return text if len(text) <= _MOST_CHARS else f"{text[: _MOST_CHARS - 1]}…"
