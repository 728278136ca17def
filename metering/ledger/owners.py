"""The owner of a limit, which is a key or a customer, and the lock that guards its totals."""

import zlib
from collections.abc import Iterable
from typing import Literal, Protocol

import sqlalchemy as sa

from metering.ledger.rollups.calendar import QUARTER_HOUR_MS

Owner = tuple[Literal["key", "customer"], str]


LOCK_CLASS = 0x6C696D74
# Owners share a fixed number of locks, so that no batch can fill PostgreSQL's lock table.
_LOCKS = 256
_LOCK = sa.text(f"SELECT pg_advisory_xact_lock({LOCK_CLASS}, n) FROM unnest(CAST(:locks AS integer[])) AS n")


class Owned(Protocol):
    """A request, its hold or its entry."""

    @property
    def key_id(self) -> str | None: ...

    @property
    def customer_id(self) -> str: ...


def owners_of(owned: Owned) -> tuple[Owner, ...]:
    customer: Owner = ("customer", owned.customer_id)
    return (customer,) if owned.key_id is None else (("key", owned.key_id), customer)


def lock(connection: sa.Connection, owners: Iterable[Owner]) -> None:
    """Held until the write transaction ends. Call it once, so that the order is the same for everyone.

    SQLite needs nothing, as it has one writer at a time.
    """
    if connection.dialect.name == "postgresql" and (locks := lock_numbers(owners)):
        connection.execute(_LOCK, {"locks": locks})


def lock_numbers(owners: Iterable[Owner]) -> list[int]:
    """In the order in which they must be taken."""
    return sorted({zlib.crc32(name.encode()) % _LOCKS for _, name in owners})


def quarter_hour(column: sa.ColumnElement[int]) -> sa.ColumnElement[int]:
    """The start of the quarter hour, written with no parameter, so that PostgreSQL can group by it."""
    return column - column % sa.literal_column(str(QUARTER_HOUR_MS), sa.BigInteger)
