"""What moved each customer's balance in each month, kept in the transaction that writes the entry or the credit."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import tzinfo
from functools import cache

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

from metering.credits.tables import balance_months
from metering.db import exact_add
from metering.db.bulk import as_json, insert_from_json, lookup_batches
from metering.ledger.entries import Entry
from metering.ledger.posting import LedgerTransaction
from metering.ledger.rollups.calendar import cached_bounds

MOVEMENTS = ("bought_nanos", "granted_nanos", "used_nanos", "refunded_nanos", "billed_nanos")

_MONTHS = (
    balance_months.select()
    .where(balance_months.c.customer_id.in_(sa.bindparam("ids", expanding=True)))
    .order_by(balance_months.c.start_ms)
)


class Month(msgspec.Struct, frozen=True):
    """What was booked in one month."""

    start_ms: int
    bought_nanos: int = 0
    granted_nanos: int = 0
    used_nanos: int = 0
    """The sum of the customer's entries, of every kind but plans' fees."""
    refunded_nanos: int = 0
    billed_nanos: int = 0
    """Usage that invoices settled in money, which no longer counts against the credit."""
    expired_nanos: int = 0
    """It is not stored, since late usage can lower it: see `credits.standing`."""

    @property
    def credited_nanos(self) -> int:
        return self.bought_nanos + self.granted_nanos - self.refunded_nanos

    @property
    def change_nanos(self) -> int:
        return self.credited_nanos - self.used_nanos + self.billed_nanos - self.expired_nanos


def read_months(connection: sa.Connection, customer_ids: Collection[str]) -> Mapping[str, list[Month]]:
    """Oldest first. A month with no movement is left out."""
    months: defaultdict[str, list[Month]] = defaultdict(list)
    for ids in lookup_batches(list(customer_ids)):
        for customer_id, *figures in connection.execute(_MONTHS, {"ids": ids}):
            months[customer_id].append(Month(*figures))
    return months


def months_of(connection: sa.Connection, customer_id: str) -> list[Month]:
    return read_months(connection, [customer_id])[customer_id]


def left_nanos(months: Iterable[Month]) -> int:
    """The balance before holds, and before any terms that are not booked yet."""
    return sum(month.change_nanos for month in months)


def add_usage(txn: LedgerTransaction, posted: Sequence[Entry]) -> None:
    move(txn.connection, "used_nanos", used_by_month(posted, txn.ledger.zone))


def used_by_month(posted: Sequence[Entry], zone: tzinfo) -> Mapping[tuple[str, int], int]:
    """The entries' amounts, for each customer and start of a month."""
    used: defaultdict[tuple[str, int], int] = defaultdict(int)
    start_ms = end_ms = 0
    for entry in posted:
        if entry.amount_nanos and entry.category != "plan_fee":
            if not start_ms <= entry.booked_at_ms < end_ms:
                start_ms, end_ms = cached_bounds("month", entry.booked_at_ms, zone)
            used[entry.customer_id, start_ms] += entry.amount_nanos
    return used


def move(connection: sa.Connection, movement: str, amounts: Mapping[tuple[str, int], int]) -> None:
    """Adds to one of `MOVEMENTS`, for each customer and start of a month. The ledger must be locked."""
    rows = [
        {"customer_id": customer_id, "start_ms": start_ms, **dict.fromkeys(MOVEMENTS, 0), movement: nanos}
        for (customer_id, start_ms), nanos in amounts.items()
    ]
    if rows:
        dialect = connection.dialect.name
        values = rows if dialect == "sqlite" else [{"rows": as_json(tuple(row.values()) for row in rows)}]
        connection.execute(_moving(dialect, movement), values)


@cache
def _moving(dialect: str, movement: str) -> sa.Insert:
    insert = sqlite.insert(balance_months) if dialect == "sqlite" else insert_from_json(balance_months)
    total = exact_add(balance_months.c[movement], insert.excluded[movement])
    return insert.on_conflict_do_update(index_elements=["customer_id", "start_ms"], set_={movement: total})
