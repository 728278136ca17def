"""The one figure that admission reads for a customer whose balance depends on a plan, or on a lot that can end.

Usage lowers it in the transaction that posts it. Anything else that moves it has it worked out again, and so does a
job, once a boundary or the month's end has passed.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import sqlalchemy as sa

from metering.core.times import bounds, now_ms
from metering.credits import spans
from metering.credits.history import read_activities, read_activity, read_standings
from metering.credits.movements import left_nanos, read_months
from metering.credits.standing import standing_of
from metering.credits.tables import cached_balances
from metering.db import Cached, Database, changed
from metering.db.bulk import lookup_batches
from metering.ledger.entries import Entry
from metering.ledger.posting import LedgerTransaction
from metering.plans.terms import TERMS

BOUNDARIES = "boundaries"

_ROWS = sa.select(*cached_balances.c["customer_id", "balance_nanos", "from_ms", "until_ms", "is_linear"]).where(
    cached_balances.c.customer_id.in_(sa.bindparam("ids", expanding=True))
)
_UPDATE = cached_balances.update().where(cached_balances.c.customer_id == sa.bindparam("id"))


def boundaries_of(db: Database) -> Cached[Mapping[str, Sequence[int]]]:
    """Of each customer that has a cached balance."""
    return db.cached(BOUNDARIES, _load_boundaries)


def _load_boundaries(connection: sa.Connection) -> Mapping[str, Sequence[int]]:
    return dict(connection.execute(sa.select(*cached_balances.c["customer_id", "boundaries_ms"])).all())


def cached_customers(connection: sa.Connection, customer_ids: Collection[str]) -> list[str]:
    return list(_read(connection, customer_ids))


def spendable(
    connection: sa.Connection, db: Database, versions: dict[str, int], customer_ids: Collection[str]
) -> dict[str, int]:
    """Each customer's balance before holds."""
    if not customer_ids:
        return {}
    cached, at_ms = boundaries_of(db).current(connection, versions), now_ms()
    plain = [id for id in customer_ids if id not in cached]
    months = read_months(connection, plain)
    found = {id: left_nanos(months[id]) for id in plain}
    for id, row in _read(connection, [id for id in customer_ids if id in cached]).items():
        if row.from_ms <= at_ms < row.until_ms:
            found[id] = row.balance_nanos
    # Between a boundary and the job's next run, the cached figure would admit requests on credit that has expired.
    stale = read_standings(connection, [id for id in customer_ids if id not in found])
    return found | {id: standing.balance_nanos for id, standing in stale.items()}


def follow_entries(txn: LedgerTransaction, posted: Sequence[Entry]) -> None:
    """A projection. It passes over plans' terms, which the balance counted before they were booked."""
    boundaries = boundaries_of(txn.ledger.db).current(txn.connection, txn.versions)
    by_customer: defaultdict[str, list[Entry]] = defaultdict(list)
    for entry in posted if boundaries else ():
        if entry.amount_nanos and entry.customer_id in boundaries and entry.category not in TERMS:
            by_customer[entry.customer_id].append(entry)
    spans.add_entries(txn, [entry for own in by_customer.values() for entry in own], boundaries)
    lowered, others = [], []
    for id, row in _read(txn.connection, by_customer).items():
        own = by_customer[id]
        if row.is_linear and all(each.sign > 0 and row.from_ms <= each.started_at_ms < row.until_ms for each in own):
            lowered.append({"id": id, "balance_nanos": row.balance_nanos - sum(each.amount_nanos or 0 for each in own)})
        else:
            others.append(id)
    if lowered:
        txn.connection.execute(_UPDATE, lowered)
    refresh(txn, others)


def track(txn: LedgerTransaction, customer_id: str) -> None:
    """Call it after adding a subscription, a lot that can end, or an event of such a lot."""
    connection = txn.connection
    own = sa.select(cached_balances.c.boundaries_ms).filter_by(customer_id=customer_id)
    known: list[int] | None = connection.scalar(own)
    if known is None:
        blank = {"balance_nanos": 0, "from_ms": 0, "until_ms": 0, "is_linear": False, "boundaries_ms": []}
        connection.execute(
            cached_balances.insert(), blank | {"customer_id": customer_id, "since_ms": txn.closed_until_ms}
        )
        spans.begin(txn, customer_id)
    boundaries = known or []
    for at_ms in sorted({*read_activity(connection, customer_id).boundaries_ms} - {*boundaries}):
        spans.split(txn, customer_id, boundaries, at_ms)
        boundaries = sorted([*boundaries, at_ms])
    if boundaries != known:
        connection.execute(_UPDATE, {"id": customer_id, "boundaries_ms": boundaries})
        changed(connection, BOUNDARIES)
    refresh(txn, [customer_id])


def refresh(txn: LedgerTransaction, customer_ids: Collection[str]) -> None:
    """Works out the balances again, of those customers that have a cached one."""
    at_ms, rows = now_ms(), []
    month = bounds("month", at_ms, txn.ledger.zone)
    for id, activity in read_activities(txn.connection, cached_customers(txn.connection, customer_ids)).items():
        standing, boundaries = standing_of(activity, at_ms), [*month, *activity.boundaries_ms]
        rows.append(
            {
                "id": id,
                "balance_nanos": standing.balance_nanos,
                "from_ms": max(each for each in boundaries if each <= at_ms),
                "until_ms": min(each for each in boundaries if each > at_ms),
                "is_linear": standing.is_linear,
            }
        )
    if rows:
        txn.connection.execute(_UPDATE, rows)


def _read(connection: sa.Connection, customer_ids: Collection[str]) -> dict[str, sa.Row[str, int, int, int, bool]]:
    batches = lookup_batches(list(customer_ids))
    return {row.customer_id: row for ids in batches for row in connection.execute(_ROWS, {"ids": ids})}
