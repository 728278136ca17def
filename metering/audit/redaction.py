"""What is taken out of a value before the audit log stores it, since nothing can be removed later."""

import re
from typing import Any

HIDDEN = "(hidden)"
MAX_ITEMS = 300

# A URL's user, path and query may each hold a token.
_URL = re.compile(r"(https?://)(?:[^/?#\s]*@)?([^/?#\s]*)/?(\S*)", re.IGNORECASE)


def redacted(value: Any) -> Any:
    """`value` is made of JSON's types. A long list is cut too, so that no row is large."""
    if isinstance(value, dict):
        return {name: _field(name, item) for name, item in value.items() if name != "secret"}
    if isinstance(value, list | tuple):
        more = [f"and {len(value) - MAX_ITEMS:,} more"] if len(value) > MAX_ITEMS else []
        return [*map(redacted, value[:MAX_ITEMS]), *more]
    return value


def _field(name: str, value: Any) -> Any:
    if name == "end_user" and value not in (None, "*"):
        return HIDDEN
    if name in ("url", "source") and isinstance(value, str):
        return _URL.sub(lambda url: url[1] + url[2] + (f"/{HIDDEN}" if url[3] else ""), value)
    return redacted(value)
