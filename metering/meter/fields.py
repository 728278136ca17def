"""Finds the top-level fields of a request body without decoding their values."""

import re
from collections.abc import Collection
from contextvars import ContextVar
from functools import cache
from typing import Any

import msgspec

from metering.meter.decoding import loads

MAX_JSON_DEPTH = 128
MAX_FIELDS = 1000

_STRING = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_BEFORE_VALUE = re.compile(rb"\s*[{,]\s*" + _STRING + rb"\s*:\s*")
_SQUARE = bytes.maketrans(b"{}", b"[]")
_ALL_BUT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_USUAL_DEPTH = 8


class BadCall(Exception):
    """A request to refuse with a 400. The message never quotes the body."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message


class _Key:
    """Hashes by identity, so that a dict keeps both of two equal keys."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name


class Fields:
    """The fields of one JSON object that are named in `names`. Each may appear once, in that spelling."""

    def __init__(self, document: bytes, names: Collection[str]) -> None:
        self._document = document
        self.spans: dict[str, tuple[int, int]] = {}
        spellings = _spellings(tuple(names))
        end = 0
        for key, value in _members(document).items():
            before = _BEFORE_VALUE.match(document, end)
            assert before is not None, "the document was decoded as an object"
            end = before.end() + len(value)
            if (name := spellings.get(key.name.casefold())) is None:
                continue
            if name != key.name or name in self.spans:
                raise BadCall("ambiguous_field", f'Send the field "{name}" only once, and in this letter case.')
            self.spans[name] = (before.end(), end)

    def raw(self, name: str) -> bytes:
        span = self.spans.get(name)
        return self._document[span[0] : span[1]] if span else b"null"

    def get(self, name: str) -> Any:
        if name not in self.spans:
            return None
        try:
            return loads(self.raw(name))
        except ValueError:
            raise BadCall("invalid_json", f'The field "{name}" is not valid JSON.') from None


def strict_copy(document: bytes) -> bytes:
    """Overwrites what hosts accept and msgspec refuses. Values are spoilt, but each stays at its offset."""
    without_surrogates = document.replace(b"\\ud", b"\\ue").replace(b"\\uD", b"\\ue")
    return without_surrogates.replace(b"NaN", b"0.0").replace(b"Infinity", b"0.000000")


def _members(document: bytes) -> dict[_Key, msgspec.Raw]:
    try:
        try:
            members = _decode(document)
        except msgspec.DecodeError:
            members = _decode(strict_copy(document))
    except msgspec.ValidationError:
        raise BadCall("invalid_json", "The body must be a JSON object.") from None
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise BadCall("invalid_json", "The body is not valid JSON in UTF-8.") from None
    if _looks_deep(document) and not _within_depth().fullmatch(document):
        raise too_deep()
    return members


def _looks_deep(document: bytes) -> bool:
    """Spares nearly all bodies the exact look. Brackets in strings can fool it, up to the parser's own limit."""
    if len(document) <= 2 * MAX_JSON_DEPTH:
        return False
    brackets = document.translate(_SQUARE, _ALL_BUT_BRACKETS)
    for _ in range(_USUAL_DEPTH):
        brackets = brackets.replace(b"[]", b"")
    return _USUAL_DEPTH + brackets.count(b"[") > MAX_JSON_DEPTH


def _decode(document: bytes) -> dict[_Key, msgspec.Raw]:
    _fields_seen.set(0)
    return _DECODER.decode(document)


def _key(_: type, name: str) -> _Key:
    _fields_seen.set(seen := _fields_seen.get() + 1)
    if seen > MAX_FIELDS:
        raise BadCall("too_many_fields", f"The body has more than {MAX_FIELDS} top-level fields.")
    return _Key(name)


# Making a decoder costs more than using one, so there is one, and its hook counts outside itself.
_fields_seen: ContextVar[int] = ContextVar("fields_seen")
_DECODER = msgspec.json.Decoder(dict[_Key, msgspec.Raw], dec_hook=_key)


def too_deep() -> BadCall:
    return BadCall("json_too_deep", f"The body nests more than {MAX_JSON_DEPTH} levels deep. Flatten it.")


@cache
def _spellings(names: tuple[str, ...]) -> dict[str, str]:
    return {name.casefold(): name for name in names}


@cache
def _within_depth() -> re.Pattern[bytes]:
    flat = rb'[^"\[\]{}]++|' + _STRING
    pattern = rb"(?:%s)*+" % flat
    for _ in range(MAX_JSON_DEPTH):
        pattern = rb"(?:%s|[\[{]%s[\]}])*+" % (flat, pattern)
    return re.compile(pattern)
