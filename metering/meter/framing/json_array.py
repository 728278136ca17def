"""Cuts a JSON array into whole objects as it arrives. Gemini streams so when it is not asked for SSE."""

import re

from metering.meter.framing.framer import EventTooLarge, Framer

_OUTSIDE_STRING = re.compile(rb'(?:[^"{}\]]++|"[^"\\]*+")*')
_INSIDE_STRING = re.compile(rb'[^"\\]*+(?:\\.[^"\\]*+)*', re.DOTALL)
_END_OF_ARRAY = b"[DONE]"


class ArrayFramer(Framer):
    """One JSON array that arrives object by object. A comma is held back until the object after it is whole."""

    def __init__(self, max_event_bytes: int) -> None:
        super().__init__(max_event_bytes)
        self._scanned = 0
        self._depth = 0
        self._in_string = False
        self._opened = False

    def feed(self, chunk: bytes) -> tuple[bytes, list[bytes]]:
        held = self._held
        held += chunk
        payloads = []
        cut = 0
        while end := self._next_end():
            if end - cut > self._max_event_bytes:
                raise EventTooLarge(self._max_event_bytes)
            is_object = held.startswith(b"}", end - 1)
            payloads.append(bytes(held[held.index(b"{", cut) : end]) if is_object else _END_OF_ARRAY)
            cut = end
        if not cut and len(held) > self._max_event_bytes:
            raise EventTooLarge(self._max_event_bytes)
        whole = bytes(held[:cut])
        del held[:cut]
        self._scanned -= cut
        self._opened |= cut > 0
        return whole, payloads

    def end(self) -> tuple[bytes, list[bytes]]:
        return bytes(self._held) if self._held.isspace() else b"", []

    def last_event(self, data: bytes, *, named: bool) -> bytes:
        return b"%s%s]" % (b"\n,\r\n" if self._opened else b"[", data)

    def _next_end(self) -> int:
        """The offset just past the next whole object or the array's closing bracket, or 0."""
        held = self._held
        while True:
            skipped = (_INSIDE_STRING if self._in_string else _OUTSIDE_STRING).match(held, self._scanned)
            assert skipped is not None, "both patterns match the empty string"
            self._scanned = skipped.end()
            mark = bytes(held[self._scanned : self._scanned + 1])
            if mark in (b"", b"\\"):
                return 0
            self._scanned += 1
            if mark == b'"':
                self._in_string = not self._in_string
            elif mark == b"{":
                self._depth += 1
            elif mark == b"}" and self._depth:
                self._depth -= 1
                if not self._depth:
                    return self._scanned
            elif mark == b"]" and not self._depth:
                return self._scanned
