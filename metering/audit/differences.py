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
_UNINFORMATIVE = ("id", "created_at", "number")


def changed_fields(row: AuditRow) -> list[str]:
    before, after = row.before or {}, row.after or {}
    return [name for name in before | after if as_text(before.get(name)) != as_text(after.get(name))]


def summary_of(row: AuditRow) -> str:
    """The first few fields that changed, on one line."""
    if not row.finished:
        return UNFINISHED
    if row.after is None:
        return "Deleted."
    before, after = row.before, row.after
    names = [name for name in changed_fields(row) if name not in _UNINFORMATIVE]
    if not before:
        names = [name for name in names if after[name] is not False and name not in ("hint", "currency")]
    parts = [
        f"{name}: {_short(before.get(name)) + ' → ' if before else ''}{_short(after.get(name))}"
        for name in names[:_MOST_FIELDS]
    ]
    return "; ".join(parts) + (f"; and {len(names) - _MOST_FIELDS:,} more" if len(names) > _MOST_FIELDS else "")


def _short(value: Any) -> str:
    text = _PADDED_AMOUNT.sub(r"\1", as_text(value)) or "none"
    return text if len(text) <= _MOST_CHARS else f"{text[: _MOST_CHARS - 1]}…"
