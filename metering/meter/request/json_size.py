"""How deep and how large a JSON document is, found without decoding it and in little memory."""

from collections.abc import Iterator
from itertools import accumulate

import msgspec

_SHORT_BYTES = 4096
_SLICE_BYTES = 256 * 1024
_NOT_PUNCTUATION = bytes(set(range(256)) - set(b"[]{},:"))
# As signed bytes, these are the steps up and down.
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_SQUARE = bytes.maketrans(b"{}", b"[]")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_USUAL_DEPTH = 8
_BYTES_PER_VALUE = 30


class Size(msgspec.Struct, frozen=True):
    values: int
    """At most one too many for each empty array or object."""
    members: int
    """The members of all its objects. A repeated name counts each time."""


def size_of(document: bytes) -> Size:
    values, members = 1, 0
    for marks in _punctuation(document):
        values += marks.count(b",") + marks.count(b"[") + marks.count(b"{")
        members += marks.count(b":")
    return Size(values, members)


def weight_of(document: bytes) -> int:
    """The work of decoding it and counting its tokens, as the bytes of plain text that take as long."""
    return len(document) + _BYTES_PER_VALUE * (document.count(b",") + document.count(b"{"))


def nests_deeper(document: bytes, most: int) -> bool:
    if _opens_at_most(document, most) or not _looks_deeper(document, most):
        return False
    depth = 0
    for marks in _punctuation(document):
        depths = list(accumulate(memoryview(marks.translate(_STEPS, b",:")).cast("b"), initial=depth))
        if max(depths) > most:
            return True
        depth = depths[-1]
    return False


def _opens_at_most(document: bytes, most: int) -> bool:
    if len(document) <= _SHORT_BYTES:
        return document.count(b"[") + document.count(b"{") <= most
    # Searching skips long prose and base64 many times faster than counting does.
    for bracket in b"[{":
        at = -1
        while (at := document.find(bracket, at + 1)) >= 0:
            if (most := most - 1) < 0:
                return False
    return True


def _looks_deeper(document: bytes, most: int) -> bool:
    """A quick check that clears most bodies. Brackets in strings can hide depth, up to the parser's own limit."""
    brackets = document.translate(_SQUARE, _NOT_BRACKETS)
    for _ in range(_USUAL_DEPTH):
        brackets = brackets.replace(b"[]", b"")
    return _USUAL_DEPTH + brackets.count(b"[") > most


def _punctuation(document: bytes) -> Iterator[bytes]:
    """The brackets, commas and colons that are outside strings, a slice at a time."""
    start, in_string = 0, 0
    while start < len(document):
        piece = document[start : start + _SLICE_BYTES].replace(b"\\\\", b"").replace(b'\\"', b"")
        # A backslash at the end of the slice escapes the first byte of the next.
        start += _SLICE_BYTES + piece.endswith(b"\\")
        parts = piece.split(b'"')
        yield b"".join(parts[in_string::2]).translate(None, _NOT_PUNCTUATION)
        in_string = (in_string + len(parts) - 1) % 2
