"""What each end user has spent under the budgets that are for each end user separately.

A row names its end user by id, so it never holds a name. An end user who is forgotten has no row.
"""

from collections.abc import Collection, Mapping

import sqlalchemy as sa

from metering.budgets.tables import BY_BUDGET, budgets, end_user_totals
from metering.db.bulk import lookup_batches
from metering.db.interning import digest
from metering.ledger.tables import end_users

Share = tuple[str, int, str]
"""A budget's id, the start of one of its periods, and an end user's name."""

_TOTAL = end_user_totals.c
_NAMED = end_user_totals.join(end_users, end_users.c.id == _TOTAL.end_user_id)
_READ = (
    sa.select(_TOTAL.budget_id, _TOTAL.period_start_ms, end_users.c.text, _TOTAL.spent_nanos)
    .select_from(_NAMED)
    .where(end_users.c.digest.in_(sa.bindparam("digests", expanding=True)))
    .where(_TOTAL.budget_id.in_(sa.bindparam("ids", expanding=True)))
    .where(_TOTAL.period_start_ms.in_(sa.bindparam("starts", expanding=True)))
)


def read_shares(connection: sa.Connection, wanted: Collection[Share]) -> dict[Share, int]:
    """It reads only these end users' rows, however many others there are."""
    spent = dict.fromkeys(wanted, 0)
    for batch in lookup_batches(list(spent)):
        ids, starts, names = (list(set(column)) for column in zip(*batch, strict=True))
        rows = connection.execute(_READ, {"ids": ids, "starts": starts, "digests": list(map(digest, names))})
        spent.update({(id, start_ms, name): nanos for id, start_ms, name, nanos in rows})
    return spent


def highest_totals(connection: sa.Connection, starts: Mapping[str, int]) -> dict[str, int]:
    """The most that any end user has spent under each budget, in the period with the start that is given for it."""
    found = {}
    for start_ms in set(starts.values()):
        highest = sa.select(_TOTAL.spent_nanos).where(*in_period(budgets.c.id, start_ms))
        highest = highest.order_by(_TOTAL.spent_nanos.desc()).limit(1)
        for ids in lookup_batches([id for id, its_start_ms in starts.items() if its_start_ms == start_ms]):
            rows = connection.execute(sa.select(budgets.c.id, highest.scalar_subquery()).where(budgets.c.id.in_(ids)))
            found.update({id: nanos for id, nanos in rows if nanos is not None})
    return found


def named_totals(budget_id: str, start_ms: int) -> sa.Select[str, int]:
    """Each end user's name and total."""
    return sa.select(end_users.c.text, _TOTAL.spent_nanos).select_from(_NAMED).where(*in_period(budget_id, start_ms))


def in_period(budget_id: str | sa.ColumnElement[str], start_ms: int) -> list[sa.ColumnElement[bool]]:
    return [*of_budget(budget_id), _TOTAL.period_start_ms == start_ms]


def of_budget(budget_id: str | sa.ColumnElement[str]) -> list[sa.ColumnElement[bool]]:
    return [BY_BUDGET, _TOTAL.budget_id == budget_id]


def has_totals(connection: sa.Connection, name: str) -> bool:
    return bool(connection.scalar(sa.select(sa.exists().select_from(_NAMED).where(end_users.c.digest == digest(name)))))


def end_user_id(connection: sa.Connection, name: str) -> int | None:
    found: int | None = connection.scalar(sa.select(end_users.c.id).filter_by(digest=digest(name)))
    return found
