"""Money, tokens and concurrency slots set aside for requests that have not settled yet."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import Any

import sqlalchemy as sa

from metering.core.times import now_ms
from metering.db import exact_sum
from metering.ledger.owners import Owner, owners_of, quarter_hour
from metering.ledger.posting import LedgerTransaction
from metering.ledger.records import Request
from metering.ledger.rollups.calendar import MINUTE_MS
from metering.ledger.tables import holds, intact_workers, unsynced_bounds

# No worker has this id, so none releases the hold when it retires. Nor does the work count as an open request.
_DEFERRED = "deferred"
_OPEN = sa.func.count(sa.func.nullif(holds.c.worker_id, _DEFERRED))
_QUARTER = quarter_hour(holds.c.started_at_ms)
# Deferred work may wait for days, so its tokens stay reserved only for its first minute.
_RESERVES = (holds.c.worker_id != _DEFERRED) | (holds.c.started_at_ms > sa.bindparam("minute_ago_ms"))
_TOKENS = sa.func.coalesce(sa.func.sum(sa.case((_RESERVES, holds.c.tokens))), 0)
_GROUPS = holds.c.key_id, holds.c.customer_id, _QUARTER
_SUMS = sa.select(*_GROUPS, exact_sum(holds.c.amount_nanos), _OPEN, _TOKENS).group_by(*_GROUPS)
_ARE_THEIRS = holds.c.customer_id.in_(sa.bindparam("customers", expanding=True))
_THEIR_SUMS = _SUMS.where(_ARE_THEIRS)
_LABELLED = holds.select().where(holds.c.tags.is_not(None) | holds.c.end_user.is_not(None))
_OF_CUSTOMERS = _LABELLED.where(_ARE_THEIRS)
_OF_END_USERS = _OF_CUSTOMERS.where(holds.c.end_user.in_(sa.bindparam("end_users", expanding=True)))
_BOUNDS = unsynced_bounds.c
_MAYBE_LOST = (
    sa.select(_BOUNDS.customer_id, exact_sum(_BOUNDS.amount_nanos))
    .where(~sa.exists().where(intact_workers.c.worker_id == _BOUNDS.worker_id))
    .group_by(_BOUNDS.customer_id)
)
_THEIR_MAYBE_LOST = _MAYBE_LOST.where(_BOUNDS.customer_id.in_(sa.bindparam("customers", expanding=True)))
_RELEASE = holds.delete().where(holds.c.request_id == sa.bindparam("released"))


class Held:
    """What each key and customer holds, as read at one moment."""

    def __init__(self, connection: sa.Connection, customer_ids: Collection[str] | None = None) -> None:
        """With `customer_ids`, it reads only the holds of those customers and their keys."""
        self._nanos: defaultdict[Owner, list[tuple[int, int]]] = defaultdict(list)
        self.requests: Counter[Owner] = Counter()
        self.tokens: Counter[Owner] = Counter()
        """Reserved under `tokens_per_minute`."""
        query, theirs = (_SUMS, {}) if customer_ids is None else (_THEIR_SUMS, {"customers": list(customer_ids)})
        self.maybe_lost_nanos: Counter[str] = Counter()
        """By customer, the most that a crash of PostgreSQL has lost of holds which are not restored yet."""
        if connection.dialect.name == "postgresql":
            # This is read before the holds, which may replace it meanwhile.
            lost = connection.execute(_MAYBE_LOST if customer_ids is None else _THEIR_MAYBE_LOST, theirs)
            self.maybe_lost_nanos.update(dict(lost.all()))
        for row in connection.execute(query, {"minute_ago_ms": now_ms() - MINUTE_MS, **theirs}):
            _, _, quarter_ms, nanos, count, tokens = row
            for owner in owners_of(row):
                self.requests[owner] += count
                self.tokens[owner] += tokens
                self._nanos[owner].append((quarter_ms, nanos))

    def nanos(self, owner: Owner, start_ms: int = 0, end_ms: int | None = None) -> int:
        """For the requests that started in a range."""
        found = self._nanos.get(owner, ())
        return sum(nanos for at_ms, nanos in found if start_ms <= at_ms and (end_ms is None or at_ms < end_ms))

    def of_balance(self, customer_id: str) -> int:
        return self.nanos(("customer", customer_id)) + self.maybe_lost_nanos[customer_id]


def row_of(request: Request, worker_id: str, amount_nanos: int, tokens: int) -> dict[str, Any]:
    return {
        "request_id": request.id,
        "worker_id": worker_id,
        "key_id": request.key_id,
        "customer_id": request.customer_id,
        "started_at_ms": request.started_at_ms,
        "amount_nanos": amount_nanos,
        # Every hold has these, so that a budget which is made while the request is open counts it.
        "tags": request.tags or None,
        "end_user": request.end_user or None,
        "tokens": tokens,
    }


def labelled_holds(
    connection: sa.Connection, customer_ids: Collection[str] | None = None, end_users: Collection[str] | None = None
) -> Iterable[sa.Row[*tuple[Any, ...]]]:
    """Those that have tags or an end user: all of them, or some customers', or some of those customers' end users'."""
    if customer_ids is None:
        return connection.execute(_LABELLED)
    if end_users is None:
        return connection.execute(_OF_CUSTOMERS, {"customers": list(customer_ids)})
    return connection.execute(_OF_END_USERS, {"customers": list(customer_ids), "end_users": list(end_users)})


def release(connection: sa.Connection, request_ids: Collection[str]) -> None:
    """For requests that will get no entry, such as one whose record was set aside."""
    if request_ids:
        connection.execute(_RELEASE, [{"released": request_id} for request_id in sorted(request_ids)])


def keep_for_deferred_work(connection: sa.Connection, request_id: str) -> None:
    connection.execute(holds.update().where(holds.c.request_id == request_id).values(worker_id=_DEFERRED))


def release_worker(txn: LedgerTransaction, worker_id: str) -> None:
    """Releases a retired worker's holds. Post its open requests first, or their money could be spent twice.

    It locks no key or customer, so it may follow `post`: admission can only find more room than it read.
    """
    txn.connection.execute(holds.delete().where(holds.c.worker_id == worker_id))
