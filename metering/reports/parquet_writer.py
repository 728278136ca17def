"""The program that writes one Parquet file. Its arguments are the names of the columns.

Each message on stdin is a JSON array of rows, and is answered with the bytes of the file that are ready, often none.
An empty message ends the file. A message is its length in eight bytes, and then its content.
"""

import io
import json
import signal
import sys
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import IO, Any

# A group is held whole until it is written, and the writer keeps some kilobytes for each one until the footer.
_ROWS_IN_A_GROUP = 16_000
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
    """A file that is emptied as it is written."""

    def __init__(self) -> None:
        self._written: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._written.append(bytes(data))
        return len(data)

    def take(self) -> bytes:
        taken, self._written = b"".join(self._written), []
        return taken


def _write(fields: list[str]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    # Arrow's own allocator keeps much of what it frees.
    pa.set_memory_pool(pa.system_memory_pool())
    schema = pa.schema([(field, _type_of(pa, field)) for field in fields])
    outlet = _Outlet()
    batches: list[Any] = []
    with pq.ParquetWriter(outlet, schema, compression="zstd") as writer:
        while message := _next_message():
            columns = zip(schema.types, zip(*json.loads(message), strict=True), strict=True)
            batches.append(pa.record_batch([_array(pa, kind, values) for kind, values in columns], schema=schema))
            if sum(map(len, batches)) >= _ROWS_IN_A_GROUP:
                writer.write_table(pa.Table.from_batches(batches))
                batches.clear()
            send(sys.stdout.buffer, outlet.take())
        if batches:
            writer.write_table(pa.Table.from_batches(batches))
    send(sys.stdout.buffer, outlet.take())


def _next_message() -> bytes:
    # A client that has stopped reading must not keep one of the few places for ever.
    signal.alarm(_PATIENCE_S)
    return receive(sys.stdin.buffer)


def _type_of(pa: Any, field: str) -> Any:
    if field in ("cost", "amount"):
        return pa.decimal128(38, 9)
    if field.endswith("_at"):
        return pa.timestamp("ms", tz="UTC")
    if field in _WHOLE_NUMBERS or field.endswith("_tokens"):
        return pa.int64()
    return pa.bool_() if field == "stream" else pa.string()


def _array(pa: Any, kind: Any, values: tuple[Any, ...]) -> Any:
    if pa.types.is_decimal(kind):
        values = tuple(value and Decimal(value) for value in values)
    elif pa.types.is_timestamp(kind):
        values = tuple(map(datetime.fromisoformat, values))
    return pa.array(values, kind)


if __name__ == "__main__":
    with suppress(EOFError, BrokenPipeError, KeyboardInterrupt):
        _write(sys.argv[1:])
