"""The child process that writes one Parquet file. Its arguments are the names of the columns.

Each message on stdin is a page, as the fields of each `export_pages.Column`, and None ends the file. The answer to each
is the pieces of the file that are ready, often none, and then an empty piece. `marshal` keeps them all apart.

It imports nothing of metering, to stay small. The sizes below decide the file's bytes, which a closed month keeps.
"""

import io
import marshal
import os
import sys
from collections.abc import Iterator, Sequence
from typing import IO, Any, cast

import msgspec
from arro3.core import Array, DataType, Field, RecordBatch, RecordBatchReader, Schema
from arro3.io import write_parquet

# A row group stays in memory, compressed, until it is written. Each also costs some kilobytes until the footer.
_ROWS_IN_A_GROUP = 100_000
# Each column has buffers of its own. Gzip needs the least memory of the codecs.
_DICTIONARY_BYTES = 16_384
_PAGE_BYTES = 131_072
_ROWS_IN_A_BATCH = 125

_SEPARATOR, _NULL = b"\xff", b"\xfe"
_Column = tuple[str, bytes, dict[bytes, str | None]]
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
    # Many columns are the same from one page to the next, such as those that are null throughout.
    earlier: dict[int, tuple[_Column, int, Array]] = {}
    while page := _receive():
        count = page[0][1].count(b",") + 1
        for place, column in enumerate(page):
            if earlier.get(place, ())[:2] != (column, count):
                array = _array(schema.field(place).type, *column)
                if len(array) < count:
                    array = array.take(Array([0] * count, DataType.int32()))
                earlier[place] = column, count, array
        whole = RecordBatch([array for *_, array in earlier.values()], schema=schema)
        for at in range(0, whole.num_rows, _ROWS_IN_A_BATCH):
            yield whole.slice(at, min(_ROWS_IN_A_BATCH, whole.num_rows - at))
        _send(b"")


def _receive() -> Any:
    try:
        return marshal.load(sys.stdin.buffer)
    except EOFError:
        os._exit(1)  # The input was cut off, so the parent has gone.


def _array(arrow_type: DataType, kind: str, joined: bytes, values: dict[bytes, str | None]) -> Array:
    if kind == "coded":
        places = {code: place for place, code in enumerate(values)}
        codes = Array(list(map(places.__getitem__, joined.split(_SEPARATOR))), DataType.int32())
        return Array(list(values.values()), arrow_type).take(codes)
    if kind == "text":
        cells = joined.split(_SEPARATOR)
        texts = [None if cell == _NULL else cell for cell in cells] if _NULL in joined else cells
        return _cast(texts, DataType.binary(), arrow_type)
    if kind == "amount":
        return _cast([_decimal(nanos) for nanos in joined.decode().split(",")], DataType.string(), arrow_type)
    numbers = msgspec.json.decode(b"[%b]" % joined)
    return _cast(numbers, DataType.int64(), arrow_type) if kind == "time" else Array(numbers, arrow_type)


def _decimal(nanos: str) -> str | None:
    if nanos == "null":
        return None
    digits = nanos.zfill(11)
    return f"{digits[:-9]}.{digits[-9:]}"


def _cast(values: Sequence[Any], given: DataType, wanted: DataType) -> Array:
    array = Array(values, given)
    converted = array.cast(wanted)
    if converted.null_count != array.null_count:
        raise ValueError(f"A value does not fit {wanted}, and would be written as null.")
    return converted


def _type(field: str) -> DataType:
    if field in ("cost", "amount"):
        return DataType.decimal128(38, 9)
    if field.endswith("_at"):
        return DataType.timestamp("ms", tz="UTC")
    if field in _WHOLE_NUMBERS or field.endswith("_tokens"):
        return DataType.int64()
    return DataType.bool() if field == "stream" else DataType.string()


if __name__ == "__main__":
    schema = Schema([Field(field, _type(field)) for field in sys.argv[1:]])
    write_parquet(
        RecordBatchReader.from_batches(schema, _batches(schema)),
        cast(IO[bytes], _Output()),
        compression="gzip(4)",
        max_row_group_size=_ROWS_IN_A_GROUP,
        dictionary_page_size_limit=_DICTIONARY_BYTES,
        data_page_size_limit=_PAGE_BYTES,
    )
    _send(b"")
