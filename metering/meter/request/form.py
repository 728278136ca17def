"""Reads a `multipart/form-data` body as it arrives. It keeps the fields that the proxy needs, and none of a file."""

import logging
import re
from collections.abc import Collection

import msgspec

from metering.meter.request.fields import BadCall

MAX_PARTS = 1_000
MAX_PART_HEADERS = 8
MAX_PART_HEADER_BYTES = 4_096
MAX_FIELDS_BYTES = 256 * 1024

# A file may quote the boundary, but the parser is slow on one that does little else.
_MAX_BOUNDARIES = 2 * MAX_PARTS
_CHARSET = rb'(?:\s*;\s*charset="?[\w-]+"?)?'
_CONTENT_TYPE = re.compile(
    rb'multipart/form-data%s\s*;\s*boundary=(?:"([\w\'()+,./:=? -]{1,200})"|([\w\'()+./:=?*-]{1,200}))%s\s*;?'
    % (_CHARSET, _CHARSET),
    re.IGNORECASE,
)
_PARAMETER = re.compile(rb'\s*;\s*([\w*-]+)=(?:"((?:[^"\\]|\\.)*+)"|([^\s";]*+))')
# Before Python 3.11.5, `(?:…)++` would keep the part of a parameter that it had read before failing.
_DISPOSITION = re.compile(rb"form-data((?>(?:%s)+))\s*;?\s*" % _PARAMETER.pattern, re.IGNORECASE)
_UNENCODED = (b"binary", b"8bit", b"7bit")

# The parser's warnings quote the body.
_SILENT = logging.Logger(__name__, logging.CRITICAL)


class Part(msgspec.Struct, eq=False):
    name: str
    is_file: bool
    start: int = 0
    """Where its data begins in the body."""
    size: int = 0


class Form(msgspec.Struct, frozen=True):
    fields: dict[str, str]
    """The values of the fields that were asked for."""
    parts: list[Part]


def is_form(content_type: bytes) -> bool:
    return content_type[:10].lower() == b"multipart/"


class FormReader:
    """Call `feed` for each chunk, and then `end`. Both raise `BadCall`, also if a host could read the form otherwise.

    Each field in `names`, which are in lower case, may appear once.
    """

    def __init__(self, content_type: bytes, names: Collection[str]) -> None:
        from python_multipart import MultipartParser

        if not (match := _CONTENT_TYPE.fullmatch(content_type)):
            raise _malformed("The Content-Type must be multipart/form-data, with one boundary")
        boundary = match[1] or match[2]
        self.form = Form({}, [])
        """What has been read so far."""
        self._names = names
        self._boundaries, self._dispositions = _Occurrences(b"--" + boundary), _Occurrences(b"content-disposition")
        self._chunk = self._tail = self._header_name = self._header_value = b""
        self._offset = self._last_header_at = self._fields_bytes = 0
        self._headers: dict[bytes, bytes] = {}
        self._value: bytearray | None = None
        self._data: list[tuple[Part, bytes]] = []
        self._has_ended = False
        self._parser = MultipartParser(
            boundary,
            {
                "on_header_field": self._on_header_name,
                "on_header_value": self._on_header_value,
                "on_header_end": self._on_header_end,
                "on_headers_finished": self._on_headers,
                "on_part_data": self._on_data,
                "on_part_end": self._on_part_end,
                "on_end": self._on_end,
            },
            max_header_count=MAX_PART_HEADERS,
            max_header_size=MAX_PART_HEADER_BYTES,
        )
        self._parser.logger = _SILENT

    def feed(self, chunk: bytes) -> list[tuple[Part, bytes]]:
        """The data of files that this chunk brings, each piece with its part."""
        from python_multipart.exceptions import MultipartParseError

        self._dispositions.add(chunk.lower())
        if self._boundaries.add(chunk) > _MAX_BOUNDARIES:
            raise _too_many_parts()
        self._chunk = self._tail + chunk
        try:
            self._parser.write(chunk)
        except MultipartParseError:
            limits = f"A part may have {MAX_PART_HEADERS} headers of {MAX_PART_HEADER_BYTES:,} bytes"
            raise _malformed(f"A boundary or a part's header is invalid. {limits}") from None
        self._offset += len(chunk)
        self._tail = self._chunk[-2:]
        data, self._data, self._chunk = self._data, [], b""
        return data

    def end(self) -> Form:
        if not self._has_ended:
            raise _malformed("It ends before its closing boundary")
        # Some hosts also take a boundary after a bare line feed, within a line, or after the closing one.
        parts = len(self.form.parts)
        if self._boundaries.count > parts + 1 and self._dispositions.count > parts:
            raise _malformed("Its boundary also appears outside the lines that divide its parts")
        return self.form

    def _on_header_name(self, data: bytes, start: int, end: int) -> None:
        self._header_name += data[start:end].lower()
        self._last_header_at = self._offset + start

    def _on_header_value(self, data: bytes, start: int, end: int) -> None:
        self._header_value += data[start:end]

    def _on_header_end(self) -> None:
        if self._header_name in self._headers:
            raise _malformed("A part has the same header twice")
        self._headers[self._header_name] = self._header_value.strip()
        self._header_name = self._header_value = b""

    def _on_headers(self) -> None:
        headers, self._headers = self._headers, {}
        if len(self.form.parts) == MAX_PARTS:
            raise _too_many_parts()
        part = _part_of(headers.get(b"content-disposition", b""))
        # The parser gives no offset for the blank line after the headers, which may begin in the chunk before.
        chunk_at = self._offset - len(self._tail)
        part.start = chunk_at + self._chunk.index(b"\n\r\n", max(self._last_header_at - chunk_at, 0)) + 3
        self.form.parts.append(part)
        if headers.get(b"content-transfer-encoding", b"binary").lower() not in _UNENCODED:
            raise _malformed("A part has a Content-Transfer-Encoding other than binary")
        # Web frameworks variously ignore case, spaces and brackets in a name.
        name = part.name.strip().casefold()
        name = name if name in self._names else name.partition("[")[0].rstrip()
        if name in self._names:
            if part.name != name or part.is_file or name in self.form.fields:
                message = f'Send the field "{name}" only once, in this letter case, and with no file name.'
                raise BadCall("ambiguous_field", message)
            self._value = bytearray()

    def _on_data(self, data: bytes, start: int, end: int) -> None:
        part = self.form.parts[-1]
        part.size += end - start
        if part.is_file:
            self._data.append((part, data[start:end]))
        elif self._value is not None:
            self._fields_bytes += end - start
            if self._fields_bytes > MAX_FIELDS_BYTES:
                message = f'The field "{part.name}" takes the text of the form over {MAX_FIELDS_BYTES:,} bytes.'
                raise BadCall("invalid_field", message)
            self._value += data[start:end]

    def _on_part_end(self) -> None:
        if self._value is not None:
            self.form.fields[self.form.parts[-1].name] = self._value.decode(errors="replace")
            self._value = None

    def _on_end(self) -> None:
        self._has_ended = True


class _Occurrences:
    """Counts a string in a body that comes in chunks."""

    def __init__(self, wanted: bytes) -> None:
        self.count = 0
        self._wanted = wanted
        self._tail = b""

    def add(self, chunk: bytes) -> int:
        text = self._tail + chunk
        *before, rest = text.split(self._wanted, _MAX_BOUNDARIES + 1)
        self.count += len(before)
        self._tail = rest[1 - len(self._wanted) :]
        return self.count


def _part_of(disposition: bytes) -> Part:
    match = _DISPOSITION.fullmatch(disposition)
    parameters = [(key.lower(), quoted or bare) for key, quoted, bare in _PARAMETER.findall(match[1] if match else b"")]
    names = [(key, value) for key, value in parameters if key.partition(b"*")[0] == b"name"]
    # Hosts differ on which of two names counts, and on what the escapes in one mean.
    if len(names) != 1 or names[0][0] != b"name" or re.search(rb"\\|%(?!5[BDbd])|=\?|\0", names[0][1]):
        raise _malformed("Each part needs a Content-Disposition of form-data, with one name that has no escapes")
    name = re.sub("%5[Bb]", "[", re.sub("%5[Dd]", "]", names[0][1].decode(errors="replace")))
    return Part(name, is_file=any(key.startswith(b"filename") for key, _ in parameters))


def _malformed(cause: str) -> BadCall:
    return BadCall("invalid_form", f"The multipart body cannot be read. {cause}.")


def _too_many_parts() -> BadCall:
    return BadCall("too_many_parts", f"The multipart body has more than {MAX_PARTS:,} parts.")
