"""Cuts a stream of bytes into whole SSE events. It works on bytes, since Unicode has more line ends than SSE."""

import re
from collections.abc import Collection

from metering.meter.framing.framer import EventTooLarge, Framer

_CR = ord("\r")
_USUAL_EVENT = re.compile(rb"(?:event: (?!error)[a-z_.]++\n)?data: (.++)\n\n")
_EVENT = re.compile(rb"(?:[^\r\n]++(?:\r\n?+|\n|\Z))*+(?:\r\n?+|\n|\Z)")
_ERROR = b'{"error":true}'
"""Stands in for the name of an `event: error`, whose data need not look like an error."""


class SseFramer(Framer):
    """Server-sent events, with LF, CRLF or CR line ends."""

    def __init__(self, max_event_bytes: int) -> None:
        super().__init__(max_event_bytes)
        self._last_byte = b"\n"
        self._withheld_last = False

    def feed(self, chunk: bytes) -> tuple[bytes, list[bytes]]:
        if not self._held and self._last_byte == b"\n" and _CR not in chunk and len(chunk) <= self._max_event_bytes:
            first_line, _, rest = chunk.partition(b"\n")
            if rest == b"\n" and first_line[:7] == b"data: {":  # The commonest event needs no regular expression.
                return chunk, [first_line[6:]]
            if usual := _USUAL_EVENT.fullmatch(chunk):
                return chunk, [usual[1]]
            if chunk.endswith(b"\n\n"):
                return chunk, payloads_of(chunk)
        whole = self._take_whole(chunk) if chunk else b""
        return whole, payloads_of(whole) if whole else []

    def end(self) -> tuple[bytes, list[bytes]]:
        """The last event has no blank line after it, so it may or may not be whole."""
        rest = bytes(self._held) if len(self._held) <= self._max_event_bytes else b""
        self._held.clear()
        return rest, payloads_of(rest)

    def without(self, whole: bytes, payloads: Collection[bytes]) -> bytes:
        first, *others = payloads
        before, found, after = whole.partition(b"data: %s\n\n" % first)
        if found and not others and before[-2:] in (b"", b"\n\n") and first not in before and first not in after:
            return before + after
        kept = []
        for event in filter(None, _EVENT.findall(whole)):
            withheld = any(payload in payloads for payload in payloads_of(event))
            self._withheld_last = withheld and event[-1] == _CR
            if not withheld:
                kept.append(event)
        return b"".join(kept)

    def last_event(self, data: bytes, *, named: bool) -> bytes:
        return b"%sdata: %s\n\n" % (b"event: error\n" if named else b"", data)

    def _take_whole(self, chunk: bytes) -> bytes:
        # The last byte of the chunk before may be the first half of a blank line.
        seen = self._last_byte + chunk
        self._last_byte = chunk[-1:]
        cut = max(seen.rfind(b"\n\n"), seen.rfind(b"\n\r"), seen.rfind(b"\r\r")) + 1
        start = 0
        if not self._held and seen.startswith(b"\r\n"):
            # An event is whole at its last CR, so an LF that follows is sent or withheld along with it.
            start, cut = int(self._withheld_last), max(cut, 1)
        elif cut == 0:
            self._held += chunk
            if len(self._held) > self._max_event_bytes:
                raise EventTooLarge(self._max_event_bytes)
            return b""
        self._withheld_last = False
        if seen[cut : cut + 2] == b"\r\n":
            cut += 1
        whole = b"".join((self._held, chunk[start:cut]))
        self._held = bytearray(chunk[cut:])
        limit = self._max_event_bytes
        if len(whole) > limit and any(event.end() - event.start() > limit for event in _EVENT.finditer(whole)):
            raise EventTooLarge(limit)
        return whole


def payloads_of(events: bytes) -> list[bytes]:
    """The data of each server-sent event in `events`."""
    if _CR in events:
        events = events.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    payloads = []
    start = 0
    while start < len(events):
        if usual := _USUAL_EVENT.match(events, start):
            payloads.append(usual[1])
            start = usual.end()
        else:
            end = events.find(b"\n\n", start) + 1 or len(events)
            payloads += _unusual_payloads(events[start:end])
            start = end + 1
    return payloads


def _unusual_payloads(event: bytes) -> list[bytes]:
    event = event.lstrip(b"\n").removeprefix(b"\xef\xbb\xbf")
    if event.startswith(b"{"):
        # Google ends a failed stream with bare JSON.
        return [event]
    lines = [line.partition(b":") for line in event.split(b"\n")]
    data = b"\n".join(value.removeprefix(b" ") for field, _, value in lines if field == b"data")
    # llama.cpp sends an error in a field of that name, which SSE does not have.
    is_error = any(field == b"error" or (field == b"event" and value.strip() == b"error") for field, _, value in lines)
    return [data] * bool(data) + [_ERROR] * is_error
