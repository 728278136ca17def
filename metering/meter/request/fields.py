"""Finds fields in a request body without decoding the rest, and decodes only those that are small."""

import re
from collections.abc import Collection
from contextvars import ContextVar
from functools import cache
from typing import Any

import msgspec

from metering.meter.lenient_json import loads
from metering.meter.request.json_size import nests_deeper
from metering.meter.request.layout import Layout

MAX_JSON_DEPTH = 128
MAX_FIELDS = 1000
MAX_FIELD_BYTES = 4096

_STRING = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_BEFORE_VALUE = re.compile(rb"\s*[{,]\s*" + _STRING + rb"\s*:\s*")
# Enough for 512 characters however they are written, and never half an escape.
_START_OF_STRING = re.compile(rb'"(?:[^"\\]|\\u.{4}|\\.){0,2048}+')
_LONGEST_NAME_CHARS = 64


class BadCall(Exception):
    """A request to refuse with a 400. The message never quotes the body."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message


class _Key:
    """Hashes by identity, so that a dict keeps both of two equal keys."""

    __slots__ = ("name",)
    name: str


class _Wanted(msgspec.Struct):
    path: str
    spellings: tuple[str, ...]
    inner: dict[str, "_Wanted"] = {}


class Fields:
    """The fields of a JSON object that are named in `names`, where `a.b` is the field `b` of the object `a`.

    Each may appear once, and in that letter case. With `snake_case`, `a_b` is another spelling of `aB`, as in protobuf.
    """

    def __init__(self, document: bytes, names: Collection[str], *, snake_case: bool = False) -> None:
        self._document = document
        self.spans: dict[str, tuple[int, int]] = {}
        self.layout = Layout(self.spans, {})
        members = _members(document)
        if nests_deeper(document, MAX_JSON_DEPTH):
            raise too_deep()
        self._find(_wanted(tuple(names), snake_case), members, 0)
        self.layout.closings[""] = (document.rindex(b"}"), bool(members))

    def raw(self, name: str) -> bytes:
        span = self.spans.get(name)
        return self._document[span[0] : span[1]] if span else b"null"

    def starts_with(self, name: str, *prefixes: bytes) -> bool:
        return name in self.spans and self._document.startswith(prefixes, self.spans[name][0])

    def check_objects(self, *names: str) -> None:
        """A lenient parser takes a list of objects in place of one, and so would find what is not read here."""
        for name in names:
            if name in self.spans and not self.starts_with(name, b"{", b"null"):
                raise BadCall("invalid_field", f'The field "{name}" must be an object.')

    def count(self, name: str, text: bytes) -> int:
        """How often `text` is in the field as it is written, however long that is."""
        return self._document.count(text, *self.spans.get(name, (0, 0)))

    def get(self, name: str, max_bytes: int = MAX_FIELD_BYTES) -> Any:
        if (span := self.spans.get(name)) is None:
            return None
        if span[1] - span[0] > max_bytes:
            raise BadCall("invalid_field", f'The field "{name}" is over {max_bytes:,} bytes long.')
        return decoded(name, self._document[span[0] : span[1]])

    def text(self, name: str) -> str | None:
        """The field if it is a string, of any length. A long one is cut, after 512 characters or more."""
        span = self.spans.get(name)
        start = span and _START_OF_STRING.match(self._document, span[0])
        return decoded(name, start[0] + b'"') if start else None

    def _find(self, wanted: dict[str, _Wanted], members: dict[_Key, msgspec.Raw], end: int) -> None:
        for key, value in members.items():
            before = _BEFORE_VALUE.match(self._document, end)
            assert before is not None, "the document was decoded as an object"
            start = before.end()
            end = start + len(value)
            if (field := wanted.get(key.name[:_LONGEST_NAME_CHARS].casefold())) is None:
                continue
            if key.name not in field.spellings or field.path in self.spans:
                raise BadCall("ambiguous_field", f'Send the field "{field.path}" only once, and in this letter case.')
            self.spans[field.path] = (start, end)
            if field.inner and self._document.startswith(b"{", start):
                inner = _members(value)
                self.layout.closings[field.path] = (end - 1, bool(inner))
                self._find(field.inner, inner, start)


def strict_copy(document: bytes) -> bytes:
    """Overwrites what hosts accept and msgspec refuses. This changes those values, but no offsets."""
    without_surrogates = document.replace(b"\\ud", b"\\ue").replace(b"\\uD", b"\\ue")
    return without_surrogates.replace(b"NaN", b"0.0").replace(b"Infinity", b"0.000000")


def too_deep() -> BadCall:
    return BadCall("json_too_deep", f"The body nests more than {MAX_JSON_DEPTH} levels deep. Flatten it.")


def snake(name: str) -> str:
    return re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), name)


def decoded(name: str, raw: bytes) -> Any:
    try:
        return loads(raw)
    except ValueError:
        raise BadCall("invalid_json", f'The field "{name}" is not valid JSON.') from None


def _members(document: bytes | msgspec.Raw) -> dict[_Key, msgspec.Raw]:
    try:
        try:
            return _decode(document)
        except msgspec.DecodeError:
            return _decode(strict_copy(bytes(document)))
    except msgspec.ValidationError:
        raise BadCall("invalid_json", "The body must be a JSON object.") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        # msgspec gives the kind of fault and its offset, and quotes nothing.
        cause = f" {error}." if isinstance(error, msgspec.DecodeError) else ""
        raise BadCall("invalid_json", f"The body is not valid JSON in UTF-8.{cause}") from None


def _decode(document: bytes | msgspec.Raw) -> dict[_Key, msgspec.Raw]:
    _fields_seen.set(0)
    return _DECODER.decode(document)


def _key(_: type, name: str) -> _Key:
    _fields_seen.set(seen := _fields_seen.get() + 1)
    if seen > MAX_FIELDS:
        raise BadCall("too_many_fields", f"The body, or an object of its settings, has more than {MAX_FIELDS} fields.")
    key = _Key()
    key.name = name
    return key


# Making a decoder costs more than using one, so it is shared, and its hook keeps the count in a context variable.
_fields_seen: ContextVar[int] = ContextVar("fields_seen")
_DECODER = msgspec.json.Decoder(dict[_Key, msgspec.Raw], dec_hook=_key)


@cache
def _wanted(names: tuple[str, ...], snake_case: bool) -> dict[str, _Wanted]:
    """The names as a tree, by each spelling in lower case."""
    root: dict[str, _Wanted] = {}
    for name in names:
        level, path = root, ""
        for part in name.split("."):
            path = f"{path}.{part}" if path else part
            field = level.get(part.casefold()) or _Wanted(path, (part, snake(part)) if snake_case else (part,))
            level |= dict.fromkeys(map(str.casefold, field.spellings), field)
            level = field.inner
    return root
