"""Sums a customer's usage between its boundaries: the instants at which a plan changes or a lot stops paying.

Only usage that is late, or started after a boundary within its month, is stored. The rest of a month's usage follows
from the month's total, so a customer's first plan or expiry needs no scan of its entries.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import tzinfo

import sqlalchemy as sa

from metering.core.times import bounds
from metering.credits.tables import usage_spans
from metering.db import exact_add, exact_sum, upsert
from metering.ledger.entries import IS_REQUEST, Entry
from metering.ledger.posting import LedgerTransaction
from metering.ledger.rollups.calendar import cached_bounds
from metering.ledger.tables import entries

SpanId = tuple[str, int, int]
"""A customer, the start of the month in which the usage is booked, and the start of the span in which it started."""


def span_of(boundaries_ms: Sequence[int], started_ms: int, booked_ms: int, zone: tzinfo) -> tuple[int, int]:
    """The starts of the month and of the span. Late usage from before the first boundary is in one span, from 0."""
    month_ms = cached_bounds("month", booked_ms, zone)[0]
    if place := bisect_right(boundaries_ms, started_ms):
        return month_ms, max(boundaries_ms[place - 1], cached_bounds("month", started_ms, zone)[0])
    return month_ms, month_ms if started_ms >= month_ms else 0


def add_entries(txn: LedgerTransaction, posted: Sequence[Entry], boundaries: Mapping[str, Sequence[int]]) -> None:
    amounts: Counter[SpanId] = Counter()
    for entry in posted:
        if entry.sign:
            span = span_of(boundaries[entry.customer_id], entry.started_at_ms, entry.booked_at_ms, txn.ledger.zone)
            amounts[entry.customer_id, *span] += entry.amount_nanos or 0
    _add(txn.connection, amounts)


def begin(txn: LedgerTransaction, customer_id: str) -> None:
    """Sets apart the late usage that the first open month has so far."""
    month_ms = txn.closed_until_ms
    late = (entries.c.booked_at_ms == month_ms) & (entries.c.started_at_ms < month_ms)
    _add(txn.connection, {(customer_id, month_ms, 0): _sum(txn.connection, customer_id, late)})


def split(txn: LedgerTransaction, customer_id: str, boundaries_ms: Sequence[int], new_ms: int) -> None:
    """Adds a boundary in an open month. It reads the entries from there to the next, so a future one costs nothing."""
    assert new_ms >= txn.closed_until_ms
    month_ms, end_ms = bounds("month", new_ms, txn.ledger.zone)
    if new_ms > month_ms:
        next_ms = min([end_ms, *(at_ms for at_ms in boundaries_ms if at_ms > new_ms)])
        nanos = _sum(txn.connection, customer_id, entries.c.booked_at_ms.between(new_ms, next_ms - 1))
        before = span_of(boundaries_ms, new_ms, new_ms, txn.ledger.zone)
        _add(txn.connection, {(customer_id, *before): -nanos, (customer_id, month_ms, new_ms): nanos})


def _sum(connection: sa.Connection, customer_id: str, condition: sa.ColumnElement[bool]) -> int:
    query = sa.select(exact_sum(entries.c.amount_nanos)).filter_by(customer_id=customer_id)
    return connection.execute(query.where(condition, IS_REQUEST)).scalar_one()


def _add(connection: sa.Connection, amounts: Mapping[SpanId, int]) -> None:
    rows = [
        {"customer_id": customer_id, "month_ms": month_ms, "start_ms": start_ms, "amount_nanos": nanos}
        for (customer_id, month_ms, start_ms), nanos in amounts.items()
        if nanos and start_ms != month_ms
    ]
    if rows:
        insert = upsert(connection, usage_spans)
        total = {"amount_nanos": exact_add(usage_spans.c.amount_nanos, insert.excluded.amount_nanos)}
        connection.execute(insert.on_conflict_do_update(index_elements=usage_spans.primary_key, set_=total), rows)
