"""How fast a customer's managers may make changes. It is counted in the database, and so is exact across replicas."""

import sqlalchemy as sa

from metering.core.errors import TooMany
from metering.core.times import now_ms
from metering.db import Json, metadata, upsert

# Each change takes the ledger's lock, and every worker then reads what it touched.
CHANGES_PER_MINUTE = 30

_MINUTE_MS = 60_000

manager_changes = sa.Table(
    "manager_changes",
    metadata,
    sa.Column("customer_id", sa.Text, primary_key=True),
    sa.Column("times_ms", Json, nullable=False),
)


def check_change_rate(connection: sa.Connection, customer_id: str) -> list[int]:
    """Raises `TooMany` if there is no room for another change. Gives the times of those in the last minute."""
    stored = connection.scalar(sa.select(manager_changes.c.times_ms).filter_by(customer_id=customer_id))
    at_ms = now_ms()
    # Another replica's clock may be a little ahead. After a step back by hours, old changes must not count for hours.
    recent = sorted(each for each in stored or () if abs(at_ms - each) < _MINUTE_MS)
    if len(recent) >= CHANGES_PER_MINUTE:
        wait_s = -((at_ms - recent[0] - _MINUTE_MS) // 1000)
        raise TooMany(
            f"Your account's managers may make {CHANGES_PER_MINUTE} changes a minute, and have none left. "
            f"Try again in {wait_s} s. A key can be revoked at any time.",
            retry_after_s=wait_s,
        )
    return recent


def count_change(connection: sa.Connection, customer_id: str) -> None:
    """Raises `TooMany` instead, if there is no room. The caller holds a lock that all the customer's changes take."""
    times = {"times_ms": [*check_change_rate(connection, customer_id), now_ms()]}
    insert = upsert(connection, manager_changes).values(customer_id=customer_id, **times)
    connection.execute(insert.on_conflict_do_update(index_elements=["customer_id"], set_=times))
