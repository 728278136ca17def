"""Brings balances, budget totals, holds and alerts along with each batch of entries."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import tzinfo
from functools import cache
from typing import TYPE_CHECKING

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from metering.db import exact_add
from metering.db.caches import read_versions
from metering.ledger.entries import Entry
from metering.ledger.limits import alerts, balances, owners
from metering.ledger.limits.budgets import Budget, Budgets, budgets_of, period_of
from metering.ledger.limits.owners import owners_of
from metering.ledger.limits.tables import budget_totals, holds
from metering.ledger.tables import entries
from metering.ledger.webhooks.outbox import wanted_types_of

if TYPE_CHECKING:
    from metering.ledger.books import Books

# A stream is cut a little short of the limit, since its prompt is held at the dearest rate.
_CUT_PERCENT = 90

_SETTLED = holds.c.request_id.in_(
    sa.select(entries.c.request_id).where(entries.c.id.between(sa.bindparam("first"), sa.bindparam("last")))
)
_HOLDERS = sa.select(holds.c.key_id, holds.c.customer_id).where(_SETTLED).distinct()
_RELEASE = holds.delete().where(_SETTLED)


def add(books: "Books", posted: Sequence[Entry]) -> None:
    connection, ledger = books.connection, books.ledger
    # Budgets, credit and their versions change only under the books, so what is read here cannot be out of date.
    versions = read_versions(connection)
    spending, cut = _by_budget(posted, budgets_of(ledger.db).current(connection, versions), ledger.zone)
    used: defaultdict[tuple[str, int], int] = defaultdict(int)
    for entry in posted:
        if entry.amount_nanos:
            used[entry.customer_id, period_of("month", entry.booked_at_ms, ledger.zone)[0]] += entry.amount_nanos
    wanted = wanted_types_of(ledger.db).current(connection, versions)
    marks = alerts.low_marks_of(ledger.db).current(connection, versions) if "balance.low" in wanted else {}
    falling = {customer_id for (customer_id, _), nanos in used.items() if nanos > 0 and customer_id in marks}
    batch = {"first": posted[0].id, "last": posted[-1].id}
    holders = [owner for row in connection.execute(_HOLDERS, batch) for owner in owners_of(row)]

    # What comes before the lock is not yet visible to admission, which waits only for the rest.
    balances.move(connection, "used_nanos", used)
    owners.lock(
        connection, [*holders, *(budget.owner for budget, _ in spending), *(("customer", name) for name in falling)]
    )
    if holders:
        connection.execute(_RELEASE, batch)
    _add_to_budgets(books, spending, cut)
    for customer_id, months in balances.read_months(connection, falling).items():
        if (left := balances.left_nanos(months)) <= marks[customer_id].nanos:
            alerts.announce_low_balance(connection, ledger, customer_id, left, marks[customer_id])
    if "model.unpriced" in wanted:
        unpriced = {each.model or "": each for each in posted if each.kind == "usage" and "unpriced" in each.flag_list}
        # In one order, as admission announces them too, and each waits for the other's repeat of an event.
        for model, entry in sorted(unpriced.items()):
            alerts.announce_unpriced(connection, ledger, model, entry.upstream, entry.key_id, entry.settled_at_ms)


def _by_budget(
    posted: Sequence[Entry], budgets: Budgets, zone: tzinfo
) -> tuple[Mapping[tuple[Budget, int], int], set[tuple[Budget, int]]]:
    """The amounts for each budget and period, and those in which a stream was cut."""
    spending: defaultdict[tuple[Budget, int], int] = defaultdict(int)
    cut = set()
    for entry in posted if budgets.every else ():
        for owner in owners_of(entry):
            for budget in budgets.every.get(owner, ()):
                if entry.amount_nanos and entry.started_at_ms >= budget.counts_from_ms:
                    total = budget, period_of(budget.period, entry.started_at_ms, zone)[0]
                    spending[total] += entry.amount_nanos
                    if budget.hard and entry.outcome == "budget_exhausted":
                        cut.add(total)
    return spending, cut


def _add_to_budgets(books: "Books", spending: Mapping[tuple[Budget, int], int], cut: set[tuple[Budget, int]]) -> None:
    if not spending:
        return
    rows = [
        {"budget_id": budget.id, "period_start_ms": start_ms, "spent_nanos": nanos}
        for (budget, start_ms), nanos in spending.items()
    ]
    added = books.connection.execute(_adding(books.connection.dialect.name), rows)
    totals = {(budget_id, start_ms): nanos for budget_id, start_ms, nanos in added}
    for (budget, start_ms), nanos in spending.items():
        spent = totals[budget.id, start_ms]
        marks = alerts.reached(budget, spent) - alerts.reached(budget, spent - nanos)
        if (budget, start_ms) in cut and spent * 100 >= budget.limit_nanos * _CUT_PERCENT:
            marks.add(None)
        alerts.announce_budget(books.connection, books.ledger, budget, start_ms, spent, marks)


@cache
def _adding(dialect: str) -> sa.Executable:
    insert = sqlite.insert(budget_totals) if dialect == "sqlite" else postgresql.insert(budget_totals)
    total = exact_add(budget_totals.c.spent_nanos, insert.excluded.spent_nanos)
    return insert.on_conflict_do_update(
        index_elements=["budget_id", "period_start_ms"], set_={"spent_nanos": total}
    ).returning(budget_totals)
