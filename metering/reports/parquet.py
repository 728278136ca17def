"""Entries as Parquet, sent on a row group at a time. It needs the `parquet` extra."""

import importlib.util
import io
from collections.abc import Iterable, Iterator
from datetime import datetime
from decimal import Decimal
from typing import Any

from metering.errors import Invalid

# The writer keeps about 30 kB for each row group until the footer, and a group is held whole until it is written.
_ROWS_IN_A_GROUP = 16_000

_WHOLE_NUMBERS = ("id", "status", "first_token_ms", "requests", "corrects")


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


def parquet_pieces(fields: list[str], pages: Iterable[list[list[Any]]]) -> Iterator[bytes]:
    """`pages` hold rows of flat values, with times and amounts as the text that the API gives."""
    if importlib.util.find_spec("pyarrow") is None:
        raise Invalid('Parquet needs an extra: pip install "metering[parquet]". CSV and JSON Lines need none.')
    return _pieces(fields, pages)


def _pieces(fields: list[str], pages: Iterable[list[list[Any]]]) -> Iterator[bytes]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    # Arrow's own allocator keeps what it frees, which a server would then hold for good.
    pool = pa.system_memory_pool()
    schema = pa.schema([(field, _type_of(pa, field)) for field in fields])
    outlet = _Outlet()
    batches: list[Any] = []
    with pq.ParquetWriter(outlet, schema, compression="zstd", memory_pool=pool) as writer:
        for page in pages:
            columns = zip(schema.types, zip(*page, strict=True), strict=True)
            batches.append(pa.record_batch([_array(pa, kind, values, pool) for kind, values in columns], schema=schema))
            if sum(map(len, batches)) >= _ROWS_IN_A_GROUP:
                writer.write_table(pa.Table.from_batches(batches))
                batches.clear()
            # Mostly empty. Each piece is a moment at which a reader that has left is noticed.
            yield outlet.take()
        if batches:
            writer.write_table(pa.Table.from_batches(batches))
    yield outlet.take()


def _type_of(pa: Any, field: str) -> Any:
    if field in ("cost", "amount"):
        return pa.decimal128(38, 9)
    if field.endswith("_at"):
        return pa.timestamp("ms", tz="UTC")
    if field in _WHOLE_NUMBERS or field.endswith("_tokens"):
        return pa.int64()
    return pa.bool_() if field == "stream" else pa.string()


def _array(pa: Any, kind: Any, values: tuple[Any, ...], pool: Any) -> Any:
    if pa.types.is_decimal(kind):
        values = tuple(value and Decimal(value) for value in values)
    elif pa.types.is_timestamp(kind):
        values = tuple(map(datetime.fromisoformat, values))
    return pa.array(values, kind, memory_pool=pool)
