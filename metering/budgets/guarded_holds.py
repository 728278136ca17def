"""Takes holds in one round trip to PostgreSQL, through its function `take_holds_if_room`, which a migration makes.

The function takes admission's locks, and inserts the holds only if each fund has the room that is asked of it. It
decides nothing else, and errs on the safe side: it counts a hold against a budget whatever its period and its tags.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from metering.budgets.funds import Fund
from metering.core.times import now_ms
from metering.db.engine import LOCK_TIMEOUT
from metering.db.interning import digest
from metering.db.loop_connection import LoopConnection
from metering.ledger import owners


async def take_holds_if_room(
    connection: LoopConnection,
    locked: Iterable[owners.Owner],
    versions: Mapping[str, int],
    rooms: Iterable[tuple[Fund, int]],
    holds: Sequence[Mapping[str, Any]],
    unsynced_worker_id: str | None,
) -> bool:
    """Whether it took them all. It takes none if a fund has less available, or one of the `versions` is out of date.

    The commit does not wait for the disk if `unsynced_worker_id` is one of `intact_workers`.
    """
    asked = {
        "lock_timeout": LOCK_TIMEOUT,
        "lock_class": owners.LOCK_CLASS,
        "locks": owners.lock_numbers(locked),
        "versions": versions,
        "unsynced_worker_id": unsynced_worker_id,
        "at_ms": now_ms(),
        "funds": [_described(fund, room_nanos) for fund, room_nanos in rooms],
        # Tags are stored as text, which `jsonb` would reorder.
        "holds": [{**hold, "tags": hold["tags"] and msgspec.json.encode(hold["tags"]).decode()} for hold in holds],
    }
    return await connection.write(b"SELECT take_holds_if_room($1)", msgspec.json.encode(asked)) == b"t"


def _described(fund: Fund, room_nanos: int) -> dict[str, Any]:
    described: dict[str, Any] = {"customer_id": fund.customer_id, "room_nanos": room_nanos}
    if budget := fund.budget:
        described |= {
            "budget_id": budget.id,
            "key_id": budget.key_id,
            "limit_nanos": budget.limit_nanos,
            "start_ms": fund.start_ms,
            "end_user": fund.end_user,
            "end_user_digest": digest(fund.end_user).hex() if fund.end_user and budget.is_for_each_end_user else None,
        }
    return described
