"""Drops end users' totals of past periods, which would otherwise pile up by a row for each end user and period."""

import sqlalchemy as sa

from metering.budgets.budgets import CACHE, budgets_of, period_of
from metering.budgets.end_user_totals import of_budget
from metering.budgets.tables import budgets, end_user_totals
from metering.core.times import DAY_MS, now_ms
from metering.db import changed
from metering.ledger.posting import Ledger

# A batch counts in the period in which it began, and a clock that is wrong by days must not cost the present totals.
KEPT_DAYS = 7
_ROWS_AT_ONCE = 5_000


def drop_past_totals(ledger: Ledger) -> None:
    """The budget's first period moves up before any row goes, so that nothing counts on what is dropped."""
    kept_from_ms = now_ms() - KEPT_DAYS * DAY_MS
    due = [
        {"due": budget.id, "its_period": budget.period, "start_ms": start_ms}
        for found in budgets_of(ledger.db).value.every.values()
        for budget in found
        if budget.is_for_each_end_user
        and budget.counts_from_ms < (start_ms := period_of(budget.period, kept_from_ms, ledger.zone)[0])
    ]
    if not due:
        return
    move_up = budgets.update().filter_by(id=sa.bindparam("due"), period=sa.bindparam("its_period"))
    move_up = move_up.where(budgets.c.counts_from_ms < sa.bindparam("start_ms"))
    with ledger.transaction() as txn:
        txn.connection.execute(move_up.values(counts_from_ms=sa.bindparam("start_ms")), due)
        changed(txn.connection, CACHE)
    for each in due:
        while _drop_some(ledger, str(each["due"])) == _ROWS_AT_ONCE:
            pass


def _drop_some(ledger: Ledger, budget_id: str) -> int:
    first_ms = sa.select(budgets.c.counts_from_ms).filter_by(id=budget_id).scalar_subquery()
    past = sa.select(*end_user_totals.primary_key).where(*of_budget(budget_id))
    past = past.where(end_user_totals.c.period_start_ms < first_ms).limit(_ROWS_AT_ONCE).correlate(None)
    # The ledger's lock keeps two workers from deleting the same rows in different orders.
    with ledger.transaction() as txn:
        dropping = end_user_totals.delete().where(sa.tuple_(*end_user_totals.primary_key).in_(past))
        return txn.connection.execute(dropping).rowcount
