"""For each batch of entries: releases their holds, adds them to the budgets' totals, and raises alerts."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import tzinfo
from functools import cache

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from metering.budgets import alerts
from metering.budgets.budgets import Budget, Budgets, budgets_of, period_of
from metering.budgets.tables import budget_totals
from metering.credits import low_balance
from metering.db import exact_add
from metering.ledger import owners
from metering.ledger.entries import Entry
from metering.ledger.owners import owners_of
from metering.ledger.posting import LedgerTransaction
from metering.ledger.tables import entries, holds
from metering.plans.terms import TERMS

# A stream is cut a little short of the limit, since its prompt is held at the highest rate.
_CUT_PERCENT = 90

_SETTLED = holds.c.request_id.in_(
    sa.select(entries.c.request_id).where(entries.c.id.between(sa.bindparam("first"), sa.bindparam("last")))
)
_HOLDERS = sa.select(holds.c.key_id, holds.c.customer_id).where(_SETTLED).distinct()
_RELEASE = holds.delete().where(_SETTLED)


def add_spending(txn: LedgerTransaction, posted: Sequence[Entry]) -> None:
    connection, ledger = txn.connection, txn.ledger
    # Budgets change only while the ledger is locked, so what is read here cannot be out of date.
    spending, cut = _by_budget(posted, budgets_of(ledger.db).current(connection, txn.versions), ledger.zone)
    watched = low_balance.watched(txn, posted)
    batch = {"first": posted[0].id, "last": posted[-1].id}
    holders = [owner for row in connection.execute(_HOLDERS, batch) for owner in owners_of(row)]

    # Keys and customers can be locked only once in a transaction, so all that needs their locks is done here.
    owners.lock(
        connection, [*holders, *(budget.owner for budget, _ in spending), *(("customer", name) for name in watched)]
    )
    if holders:
        connection.execute(_RELEASE, batch)
    _add_to_budgets(txn, spending, cut)
    low_balance.announce_reached(txn, watched)


def _by_budget(
    posted: Sequence[Entry], budgets: Budgets, zone: tzinfo
) -> tuple[Mapping[tuple[Budget, int], int], set[tuple[Budget, int]]]:
    """The amounts for each budget and period, and those in which a stream was cut."""
    spending: defaultdict[tuple[Budget, int], int] = defaultdict(int)
    cut = set()
    for entry in posted if budgets.every else ():
        for owner in () if entry.category in TERMS else owners_of(entry):
            for budget in budgets.every.get(owner, ()):
                if entry.amount_nanos and entry.started_at_ms >= budget.counts_from_ms:
                    total = budget, period_of(budget.period, entry.started_at_ms, zone)[0]
                    spending[total] += entry.amount_nanos
                    if budget.hard and entry.outcome == "budget_exhausted":
                        cut.add(total)
    return spending, cut


def _add_to_budgets(
    txn: LedgerTransaction, spending: Mapping[tuple[Budget, int], int], cut: set[tuple[Budget, int]]
) -> None:
    if not spending:
        return
    rows = [
        {"budget_id": budget.id, "period_start_ms": start_ms, "spent_nanos": nanos}
        for (budget, start_ms), nanos in spending.items()
    ]
    added = txn.connection.execute(_adding(txn.connection.dialect.name), rows)
    totals = {(budget_id, start_ms): nanos for budget_id, start_ms, nanos in added}
    for (budget, start_ms), nanos in spending.items():
        spent = totals[budget.id, start_ms]
        marks = alerts.reached(budget, spent) - alerts.reached(budget, spent - nanos)
        if (budget, start_ms) in cut and spent * 100 >= budget.limit_nanos * _CUT_PERCENT:
            marks.add(None)
        alerts.announce_budget(txn.connection, txn.ledger, budget, start_ms, spent, marks)


@cache
def _adding(dialect: str) -> sa.Executable:
    insert = sqlite.insert(budget_totals) if dialect == "sqlite" else postgresql.insert(budget_totals)
    total = exact_add(budget_totals.c.spent_nanos, insert.excluded.spent_nanos)
    return insert.on_conflict_do_update(
        index_elements=["budget_id", "period_start_ms"], set_={"spent_nanos": total}
    ).returning(budget_totals)
