"""A budget's totals as the entries themselves give them: what a new budget starts from, and what `verify` expects."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import tzinfo
from functools import partial

import sqlalchemy as sa

from metering.budgets.budgets import Budget, period_of
from metering.budgets.end_user_totals import of_budget
from metering.budgets.tables import budget_totals, end_user_totals
from metering.db import exact_sum
from metering.db.bulk import insert_rows
from metering.db.interning import digest
from metering.ledger.archived import archives_in
from metering.ledger.owners import quarter_hour
from metering.ledger.rollups.removed import removed_nanos
from metering.ledger.rollups.tables import key_days, tag_days
from metering.ledger.tables import end_users, entries, tag_values
from metering.plans.terms import TERMS

Totals = dict[tuple[int, int | None], int]
"""By the start of each period and, if the budget is for each end user separately, the end user's id."""


def ledger_totals(
    connection: sa.Connection, budget: Budget, zone: tzinfo, *, after_entry_id: int | None = None
) -> Totals:
    is_usage = sa.func.coalesce(entries.c.category, "").not_in(TERMS)
    archived = _archived_totals(connection, budget, zone) if after_entry_id is None else {}

    def counted(from_ms: int) -> list[sa.ColumnElement[bool]]:
        # An entry is never booked before it started, so the first condition only points the database to an index.
        indexed = entries.c.booked_at_ms >= from_ms if after_entry_id is None else entries.c.id > after_entry_id
        return [indexed, entries.c.started_at_ms >= from_ms, is_usage, *_covered(budget, entries)]

    quarter, amount = quarter_hour(entries.c.started_at_ms), exact_sum(entries.c.amount_nanos)
    by_quarter = sa.select(quarter, amount).where(*counted(budget.counts_from_ms)).group_by(quarter)
    by_period: defaultdict[tuple[int, int | None], int] = defaultdict(int)
    for quarter_ms, nanos in connection.execute(by_quarter):
        by_period[period_of(budget.period, quarter_ms, zone)] += nanos
    if not budget.is_for_each_end_user:
        return _added({(start_ms, None): nanos for (start_ms, _), nanos in by_period.items()}, archived)
    totals: Totals = {}
    for start_ms, end_ms in by_period:
        query = sa.select(entries.c.end_user_id, amount).where(*counted(start_ms)).group_by(entries.c.end_user_id)
        rows = connection.execute(query if end_ms is None else query.where(entries.c.started_at_ms < end_ms))
        totals.update({(start_ms, id): nanos for id, nanos in rows if nanos})
    return _added(totals, archived)


def _archived_totals(connection: sa.Connection, budget: Budget, zone: tzinfo) -> Totals:
    by = ["end_user_id"] if budget.is_for_each_end_user else []
    tier = key_days if budget.covers_all_requests else tag_days
    totals: Counter[tuple[int, int | None]] = Counter()
    for archive in archives_in(connection, budget.counts_from_ms):
        for (at_ms, *ids), nanos in removed_nanos(connection, archive, tier, by, partial(_covered, budget)).items():
            if at_ms >= budget.counts_from_ms:
                totals[period_of(budget.period, at_ms, zone)[0], ids[0] if ids else None] += nanos
    return {total: nanos for total, nanos in totals.items() if nanos}


def _added(totals: Totals, more: Totals) -> Totals:
    return totals | {total: totals.get(total, 0) + nanos for total, nanos in more.items()}


def first_period_nanos(budget: Budget, totals: Totals) -> int:
    """What is spent in the budget's first period: by the end user who has spent most, if each has the limit."""
    return max((nanos for (start_ms, _), nanos in totals.items() if start_ms == budget.counts_from_ms), default=0)


def stored_totals(connection: sa.Connection, budget: Budget) -> Totals:
    if not budget.is_for_each_end_user:
        rows = connection.execute(budget_totals.select().where(budget_totals.c.budget_id == budget.id))
        return {(row.period_start_ms, None): row.spent_nanos for row in rows}
    kept = end_user_totals.c.period_start_ms >= budget.counts_from_ms
    rows = connection.execute(end_user_totals.select().where(*of_budget(budget.id), kept))
    return {(row.period_start_ms, row.end_user_id): row.spent_nanos for row in rows}


def store_totals(connection: sa.Connection, budget: Budget, totals: Mapping[tuple[int, int | None], int]) -> None:
    """In place of all that the budget had."""
    if budget.is_for_each_end_user:
        connection.execute(end_user_totals.delete().where(*of_budget(budget.id)))
        shares = [(id, budget.id, start_ms, nanos) for (start_ms, id), nanos in totals.items()]
        insert_rows(connection, end_user_totals, sorted(shares))  # In the key's order it is quicker.
    else:
        connection.execute(budget_totals.delete().where(budget_totals.c.budget_id == budget.id))
        insert_rows(connection, budget_totals, [(budget.id, start, nanos) for (start, _), nanos in totals.items()])


def _covered(budget: Budget, table: sa.Table) -> list[sa.ColumnElement[bool]]:
    """`Budget.covers`, as conditions on `entries` or a rollup."""
    kind, owner = budget.owner
    conditions = [table.c[f"{kind}_id"] == owner]
    if budget.tag is not None:
        name, _, value = budget.tag.partition(":")
        conditions.append(table.c.tag_set_id.in_(sa.select(tag_values.c.tag_set_id).filter_by(name=name, value=value)))
    if budget.is_for_each_end_user:
        forgotten = sa.select(end_users.c.id).filter_by(digest=None)
        conditions += [table.c.end_user_id > 0, table.c.end_user_id.not_in(forgotten)]
    elif budget.end_user is not None:
        conditions.append(table.c.end_user_id.in_(sa.select(end_users.c.id).filter_by(digest=digest(budget.end_user))))
    return conditions
