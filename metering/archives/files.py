"""An archive's Parquet file. It has each column of `entries` as it is stored, in the order of the ids."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from arro3.core import Array, DataType, Field, RecordBatch, RecordBatchReader, Schema
from arro3.io import read_parquet, write_parquet

from metering.core.disk import sync
from metering.core.errors import Conflict, Invalid, NotFound, Refusal
from metering.db import Json, Nanos
from metering.ledger.tables import entries

FORMAT = "1"
BATCH_ROWS = 2_000

Row = Sequence[Any]
"""The values of `STORED_COLUMNS`."""

STORED_COLUMNS = [
    sa.cast(each, sa.Text)
    if isinstance(each.type, Nanos)
    else sa.type_coerce(each, sa.Text)
    if isinstance(each.type, Json)
    else each
    for each in entries.columns
]
"""JSON as its text and amounts as their digits, so that a row is the same from either database and from a file."""

_MAGIC = b"PAR1"
_AMOUNT = DataType.decimal128(38, 0)
# A row group stays in memory, compressed, until it is written.
_ROWS_IN_A_GROUP = 100_000


def file_name(period: str) -> str:
    return f"entries-{period}.parquet"


def write_file(path: Path, ledger_id: str, period: str, batches: Iterable[Sequence[Row]]) -> None:
    labels = {"metering_archive": FORMAT, "ledger_id": ledger_id, "period": period}
    schema = Schema([Field(each.name, _type_of(each)) for each in entries.columns], metadata=labels)
    failures: list[BaseException] = []

    def converted() -> Iterator[RecordBatch]:
        try:
            for rows in batches:
                yield RecordBatch(list(map(_array, schema.types, zip(*rows, strict=True))), schema=schema)
        except BaseException as failure:  # Arrow would hide it in an error of its own.
            failures.append(failure)

    path.touch(mode=0o600)
    with _failing_as(lambda error: Invalid(f"{path} could not be written: {error}")):
        data = RecordBatchReader.from_batches(schema, converted())
        write_parquet(data, path, compression="zstd(3)", max_row_group_size=_ROWS_IN_A_GROUP, key_value_metadata=labels)
    if failures:
        raise failures[0]
    sync(path)


def read_file(path: Path) -> Iterator[list[Row]]:
    with _refusing_damage(path):
        for batch in read_parquet(path, batch_size=BATCH_ROWS):
            columns = (each.cast(DataType.string()) if each.type == _AMOUNT else each for each in batch.columns)
            yield list(zip(*(each.to_pylist() for each in columns), strict=True))


def check_labels(path: Path, ledger_id: str, period: str) -> None:
    """Refuses a file that is not this ledger's archive of that month."""
    if not path.is_file():
        raise NotFound(
            f"There is no file {path}. Put {file_name(period)} back there, or name its folder on the command line: "
            "with --from to restore it, or with --to to archive."
        )
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - len(_MAGIC), 0))
        if file.read() != _MAGIC:
            raise damaged(path, "it is cut short, or is not Parquet")
    with _refusing_damage(path):
        labels = read_parquet(path).schema.metadata_str
    if "metering_archive" not in labels:
        raise Conflict(f"{path} is a Parquet file, but no archive of metering.", "foreign_archive")
    if labels["metering_archive"] != FORMAT:
        raise Conflict(f"{path} was written by a later release. Upgrade metering to read it.", "foreign_archive")
    if labels.get("ledger_id") != ledger_id:
        raise Conflict(f"{path} is an archive of another ledger.", "foreign_archive")
    if labels.get("period") != period:
        raise Conflict(f"{path} is the archive of {labels.get('period', '')[:20]}, not of {period}.", "foreign_archive")


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def damaged(path: Path, cause: str) -> Conflict:
    return Conflict(f"{path} is damaged: {cause}.", "damaged_archive")


@contextmanager
def advising(advice: str) -> Iterator[None]:
    """Adds the way out to the refusal of a damaged or foreign file."""
    try:
        yield
    except Conflict as refusal:
        raise Conflict(f"{refusal.message} {advice}", refusal.code) from None


def _refusing_damage(path: Path) -> AbstractContextManager[None]:
    return _failing_as(lambda error: damaged(path, "it cannot be read as Parquet"))


@contextmanager
def _failing_as(refusal: Callable[[BaseException], Refusal]) -> Iterator[None]:
    """arro3's errors have no class of their own, and some are panics, which are no `Exception`."""
    try:
        yield
    except (KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    except BaseException as error:
        raise refusal(error) from None


def _type_of(column: sa.Column[Any]) -> DataType:
    if isinstance(column.type, Nanos):
        return _AMOUNT
    if isinstance(column.type, sa.Boolean):
        return DataType.bool()
    return DataType.int64() if isinstance(column.type, sa.Integer) else DataType.string()


def _array(kind: DataType, values: Sequence[Any]) -> Array:
    return Array(values, DataType.string()).cast(kind) if kind == _AMOUNT else Array(values, kind)
