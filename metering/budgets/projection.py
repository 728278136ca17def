"""For each batch of entries: releases their holds, adds them to budgets and rate limits, and raises alerts."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import tzinfo
from functools import cache
from typing import NamedTuple

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from metering.budgets import alerts, rate_windows
from metering.budgets.budgets import Budget, Budgets, budgets_of, period_of
from metering.budgets.tables import budget_totals, end_user_totals
from metering.credits import low_balance
from metering.db import exact_add
from metering.db.bulk import lookup_batches
from metering.ledger import owners
from metering.ledger.entries import Entry
from metering.ledger.owners import owners_of
from metering.ledger.posting import LedgerTransaction
from metering.ledger.tables import end_users, entries, holds, tag_sets
from metering.plans.terms import TERMS

# A stream is cut a little short of the limit, since its prompt is held at the highest rate.
_CUT_PERCENT = 90

_SETTLED = holds.c.request_id.in_(
    sa.select(entries.c.request_id).where(entries.c.id.between(sa.bindparam("first"), sa.bindparam("last")))
)
_HOLDERS = sa.select(holds.c.key_id, holds.c.customer_id).where(_SETTLED).distinct()
_RELEASE = holds.delete().where(_SETTLED)


class _Total(NamedTuple):
    budget: Budget
    start_ms: int
    end_user_id: int | None = None
    """This and the name are set if the budget is for each end user separately."""
    end_user: str | None = None


def add_spending(txn: LedgerTransaction, posted: Sequence[Entry]) -> None:
    connection, ledger = txn.connection, txn.ledger
    # Budgets change only while the ledger is locked, so what is read here cannot be out of date.
    budgets = budgets_of(ledger.db).current(connection, txn.versions)
    spending, cut = _by_budget(connection, posted, budgets, ledger.zone)
    tokens = rate_windows.tokens_used(txn, posted)
    watched = low_balance.watched(txn, posted)
    batch = {"first": posted[0].id, "last": posted[-1].id}
    holders = [owner for row in connection.execute(_HOLDERS, batch) for owner in owners_of(row)]

    # Keys and customers can be locked only once in a transaction, so all that needs their locks is done here.
    spenders = [total.budget.owner for total in spending]
    owners.lock(connection, [*holders, *tokens, *spenders, *(("customer", name) for name in watched)])
    if holders:
        connection.execute(_RELEASE, batch)
    rate_windows.add_tokens(connection, tokens)
    _add_to_budgets(txn, spending, cut)
    low_balance.announce_reached(txn, watched)


def _by_budget(
    connection: sa.Connection, posted: Sequence[Entry], budgets: Budgets, zone: tzinfo
) -> tuple[Mapping[_Total, int], set[_Total]]:
    """The amounts for each total, and the totals under which a stream was cut."""
    over = [
        (entry, budget)
        for entry in (posted if budgets.every else ())
        if entry.amount_nanos and entry.category not in TERMS
        for owner in owners_of(entry)
        for budget in budgets.every.get(owner, ())
        if entry.started_at_ms >= budget.counts_from_ms
    ]
    texts = _texts(connection, tag_sets, {entry.tag_set_id for entry, budget in over if budget.tag})
    tags = {id: msgspec.json.decode(text) for id, text in texts.items()}
    names = _texts(connection, end_users, {entry.end_user_id for entry, budget in over if budget.end_user})
    spending: defaultdict[_Total, int] = defaultdict(int)
    cut = set()
    for entry, budget in over:
        name = names.get(entry.end_user_id)
        if budget.covers(tags.get(entry.tag_set_id, {}), name):
            whose = (entry.end_user_id, name) if budget.is_for_each_end_user else ()
            total = _Total(budget, period_of(budget.period, entry.started_at_ms, zone)[0], *whose)
            spending[total] += entry.amount_nanos or 0
            if budget.hard and entry.outcome == "budget_exhausted":
                cut.add(total)
    return spending, cut


def _texts(connection: sa.Connection, interned: sa.Table, ids: set[int | None]) -> dict[int | None, str]:
    """A name that was forgotten is left out."""
    query = sa.select(interned.c.id, interned.c.text).where(interned.c.text.is_not(None))
    batches = lookup_batches(list(filter(None, ids)))
    return {id: text for batch in batches for id, text in connection.execute(query.where(interned.c.id.in_(batch)))}


def _add_to_budgets(txn: LedgerTransaction, spending: Mapping[_Total, int], cut: set[_Total]) -> None:
    rows = defaultdict(list)
    for (budget, start_ms, end_user_id, _), nanos in spending.items():
        row = {"budget_id": budget.id, "period_start_ms": start_ms, "spent_nanos": nanos}
        if end_user_id is None:
            rows[budget_totals].append(row)
        else:
            rows[end_user_totals].append(row | {"end_user_id": end_user_id})
    totals = {
        (row["budget_id"], row["period_start_ms"], row.get("end_user_id")): row["spent_nanos"]
        for table, its_rows in rows.items()
        for row in txn.connection.execute(_adding(txn.connection.dialect.name, table), its_rows).mappings()
    }
    for total, nanos in spending.items():
        budget, spent = total.budget, totals[total.budget.id, total.start_ms, total.end_user_id]
        marks = alerts.reached(budget, spent) - alerts.reached(budget, spent - nanos)
        if total in cut and spent * 100 >= budget.limit_nanos * _CUT_PERCENT:
            marks.add(None)
        alerts.announce_budget(txn.connection, txn.ledger, budget, total.start_ms, spent, marks, total.end_user)


@cache
def _adding(dialect: str, table: sa.Table) -> sa.Executable:
    insert = sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)
    total = exact_add(table.c.spent_nanos, insert.excluded.spent_nanos)
    adding = insert.on_conflict_do_update(index_elements=list(table.primary_key), set_={"spent_nanos": total})
    return adding.returning(table)
