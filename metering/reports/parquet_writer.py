"""The program that writes one Parquet file. Its arguments are the names of the columns.

Each message on stdin is a JSON array of rows, and an empty one ends the file. Each is answered with the pieces of the
file that are ready, often none, and then an empty message.
A message is its length in eight bytes, and then its content.
"""

import io
import json
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from typing import IO, Any, cast

# A group is held, compressed, until it is written, and the writer keeps some kilobytes for each one until the footer.
_ROWS_IN_A_GROUP = 100_000
# Each column has buffers of its own. Gzip needs the least memory of the codecs.
_DICTIONARY_BYTES = 16_384
_PAGE_BYTES = 131_072
_PATIENCE_S = 300

_WHOLE_NUMBERS = ("id", "status", "first_token_ms", "requests", "corrects")


def send(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(len(message).to_bytes(8) + message)
    pipe.flush()


def receive(pipe: IO[bytes]) -> bytes:
    head = pipe.read(8)
    message = pipe.read(int.from_bytes(head))
    if len(head) < 8 or len(message) < int.from_bytes(head):
        raise EOFError
    return message


class _Outlet(io.RawIOBase):
    """A file whose every write is sent on as a message."""

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        if data:
            _answer(bytes(data))
        return len(data)


def _write(fields: list[str]) -> None:
    from arro3.core import Array, DataType, Field, RecordBatch, RecordBatchReader, Schema
    from arro3.io import write_parquet

    def parsed(texts: Sequence[str | None], kind: DataType) -> Array:
        array = Array(texts, DataType.string()).cast(kind)
        if array.null_count != texts.count(None):
            raise ValueError(f"A value does not fit {kind}, and would be written as null.")
        return array

    def column(field: str, values: Sequence[Any]) -> Array:
        if field in ("cost", "amount"):
            return parsed(values, DataType.decimal128(38, 9))
        if field.endswith("_at"):
            return parsed(values, DataType.timestamp("ms", tz="UTC"))
        if field in _WHOLE_NUMBERS or field.endswith("_tokens"):
            return Array(values, DataType.int64())
        return Array(values, DataType.bool() if field == "stream" else DataType.string())

    def batches() -> Iterator[RecordBatch]:
        while message := _next_message():
            yield RecordBatch(list(map(column, fields, zip(*json.loads(message), strict=True))), schema=schema)
            _answer(b"")

    schema = Schema([Field(field, column(field, []).type) for field in fields])
    write_parquet(
        RecordBatchReader.from_batches(schema, batches()),
        cast(IO[bytes], _Outlet()),
        compression="gzip(4)",
        max_row_group_size=_ROWS_IN_A_GROUP,
        dictionary_page_size_limit=_DICTIONARY_BYTES,
        data_page_size_limit=_PAGE_BYTES,
    )
    _answer(b"")


def _answer(message: bytes) -> None:
    # A client that has stopped reading must not keep one of the few places for ever.
    signal.alarm(_PATIENCE_S)
    send(sys.stdout.buffer, message)


def _next_message() -> bytes:
    try:
        return receive(sys.stdin.buffer)
    except EOFError:
        os._exit(1)


if __name__ == "__main__":
    # Arrow wraps any exception in one of its own, so ending quietly with the server must not depend on one.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.alarm(_PATIENCE_S)
    _write(sys.argv[1:])
