"""Where a body's fields are, so that some can be set and every other byte left as it is."""

from collections.abc import Mapping
from typing import Any

import msgspec

Pieces = list[bytes | memoryview]
"""A body in parts, so that a large one need not be copied."""
Edit = tuple[int, int, bytes]
"""A range of the body, and what replaces it."""


class Layout(msgspec.Struct, frozen=True):
    """Offsets in a body, by the path of each field, such as `a.b`. The body's own path is the empty string."""

    spans: dict[str, tuple[int, int]] = {}
    closings: dict[str, tuple[int, bool]] = {}
    """For each object, the offset of its closing brace and whether it has members."""

    def edits(self, values: Mapping[str, Any]) -> list[Edit]:
        """The edits that set these fields. A missing one goes at the end of its object, which is made if need be."""
        edits: list[Edit] = []
        added: dict[str, dict[str, Any]] = {}
        for path, value in values.items():
            while path not in self.spans:
                path, _, name = path.rpartition(".")
                value = {name: value}
                if path in self.closings:
                    added.setdefault(path, {}).update(value)
                    break
            else:
                edits.append((*self.spans[path], msgspec.json.encode(value)))
        for path, members in added.items():
            end, has_members = self.closings[path]
            edits.append((end, end, b"," * has_members + msgspec.json.encode(members)[1:-1]))
        return edits


def edited(body: bytes, edits: list[Edit]) -> Pieces:
    pieces: Pieces = []
    view, kept_from = memoryview(body), 0
    for start, end, replacement in sorted(edits):
        pieces += (view[kept_from:start], replacement)
        kept_from = end
    return [*pieces, view[kept_from:]]
