"""The child process that writes one Parquet file. Its arguments are the names of the columns.

Each line of stdin is a JSON array of rows, and `null` ends the file. The answer to each line is the pieces of the file
that are ready, often none, and then an empty piece. `marshal` keeps the pieces apart.
"""

import io
import json
import marshal
import os
import sys
from collections.abc import Iterator, Sequence
from typing import IO, Any, cast

from arro3.core import Array, DataType, Field, RecordBatch, RecordBatchReader, Schema
from arro3.io import write_parquet

# A row group stays in memory, compressed, until it is written. Each also costs some kilobytes until the footer.
_ROWS_IN_A_GROUP = 100_000
# Each column has buffers of its own. Gzip needs the least memory of the codecs.
_DICTIONARY_BYTES = 16_384
_PAGE_BYTES = 131_072

_WHOLE_NUMBERS = ("id", "status", "first_token_ms", "requests", "corrects")


class _Output(io.RawIOBase):
    """A file that sends each write to the parent."""

    def write(self, data: Any) -> int:
        if data:
            _send(bytes(data))
        return len(data)


def _send(piece: bytes) -> None:
    try:
        marshal.dump(piece, sys.stdout.buffer)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        os._exit(1)  # The parent has gone. Arrow would wrap an exception, even SystemExit, and print a traceback.


def _batches(schema: Schema) -> Iterator[RecordBatch]:
    try:
        while page := json.loads(sys.stdin.buffer.readline()):
            yield RecordBatch(list(map(_column, schema.names, zip(*page, strict=True))), schema=schema)
            _send(b"")
    except json.JSONDecodeError:
        os._exit(1)  # The input was cut off, so the parent has gone.


def _column(field: str, values: Sequence[Any]) -> Array:
    if field in ("cost", "amount"):
        return _parsed(values, DataType.decimal128(38, 9))
    if field.endswith("_at"):
        return _parsed(values, DataType.timestamp("ms", tz="UTC"))
    if field in _WHOLE_NUMBERS or field.endswith("_tokens"):
        return Array(values, DataType.int64())
    return Array(values, DataType.bool() if field == "stream" else DataType.string())


def _parsed(texts: Sequence[str | None], kind: DataType) -> Array:
    array = Array(texts, DataType.string()).cast(kind)
    if array.null_count != texts.count(None):
        raise ValueError(f"A value does not fit {kind}, and would be written as null.")
    return array


if __name__ == "__main__":
    schema = Schema([Field(field, _column(field, []).type) for field in sys.argv[1:]])
    write_parquet(
        RecordBatchReader.from_batches(schema, _batches(schema)),
        cast(IO[bytes], _Output()),
        compression="gzip(4)",
        max_row_group_size=_ROWS_IN_A_GROUP,
        dictionary_page_size_limit=_DICTIONARY_BYTES,
        data_page_size_limit=_PAGE_BYTES,
    )
    _send(b"")
