"""Checks of budgets, balances and holds."""

from collections import defaultdict
from collections.abc import Iterator

import sqlalchemy as sa

from metering.budgets.budgets import ledger_totals, read_budgets
from metering.budgets.tables import budget_totals
from metering.core.money import format_nanos
from metering.core.times import bounds, format_time, month_of
from metering.credits.balances import MOVEMENTS
from metering.credits.credits import MOVEMENT_BY_KIND
from metering.credits.tables import balance_months, credits
from metering.db import exact_sum
from metering.ledger.owners import quarter_hour
from metering.ledger.posting import Ledger
from metering.ledger.tables import entries, holds
from metering.verify.checks import Checks

checks = Checks()


@checks.add
def budgets(ledger: Ledger, connection: sa.Connection) -> Iterator[str]:
    """Each budget's total, in each of its periods, is the sum of the entries."""
    for budget in read_budgets(connection):
        rows = connection.execute(budget_totals.select().where(budget_totals.c.budget_id == budget.id))
        kept = {row.period_start_ms: row.spent_nanos for row in rows}
        summed = ledger_totals(connection, budget, ledger.zone)
        for start_ms in sorted({*kept, *summed}):
            if kept.get(start_ms, 0) != summed.get(start_ms, 0):
                period = (
                    "in total" if budget.period == "total" else f"in the {budget.period} from {format_time(start_ms)}"
                )
                yield (
                    f"The budget {budget.id} has spent {format_nanos(kept.get(start_ms, 0))} {period}, "
                    f"but its entries add up to {format_nanos(summed.get(start_ms, 0))}."
                )


@checks.add
def balances(ledger: Ledger, connection: sa.Connection) -> Iterator[str]:
    """Each customer's balance, in each month, follows from its entries and its credits."""
    summed: defaultdict[tuple[str, int, str], int] = defaultdict(int)
    booked_ms = connection.scalar(sa.select(sa.func.min(entries.c.booked_at_ms)))
    while booked_ms is not None:
        start_ms, end_ms = bounds("month", booked_ms, ledger.zone)
        used = sa.select(entries.c.customer_id, exact_sum(entries.c.amount_nanos)).group_by(entries.c.customer_id)
        for customer_id, nanos in connection.execute(used.where(entries.c.booked_at_ms.between(start_ms, end_ms - 1))):
            summed[customer_id, start_ms, "used_nanos"] = nanos
        booked_ms = connection.scalar(
            sa.select(sa.func.min(entries.c.booked_at_ms)).where(entries.c.booked_at_ms >= end_ms)
        )
    groups = credits.c.customer_id, credits.c.kind, quarter_hour(credits.c.booked_at_ms)
    for customer_id, kind, at_ms, nanos in connection.execute(
        sa.select(*groups, exact_sum(credits.c.amount_nanos)).group_by(*groups)
    ):
        summed[customer_id, bounds("month", at_ms, ledger.zone)[0], MOVEMENT_BY_KIND[kind]] += nanos
    kept = {
        (row["customer_id"], row["start_ms"], movement): row[movement]
        for row in connection.execute(balance_months.select()).mappings()
        for movement in MOVEMENTS
    }
    for figure in sorted({*kept, *summed}):
        if kept.get(figure, 0) != summed.get(figure, 0):
            customer_id, start_ms, movement = figure
            yield (
                f'The balance of "{customer_id}" has {format_nanos(kept.get(figure, 0))} '
                f"{movement.removesuffix('_nanos')} in {month_of(start_ms, ledger.zone)}, "
                f"but the ledger has {format_nanos(summed.get(figure, 0))}."
            )


@checks.add
def held(ledger: Ledger, connection: sa.Connection) -> Iterator[str]:
    """No hold belongs to a request that has settled."""
    settled = sa.exists().where(entries.c.request_id == holds.c.request_id)
    for hold in connection.execute(holds.select().where(settled).order_by(holds.c.request_id)):
        yield f"The request {hold.request_id} has an entry, but still holds {format_nanos(hold.amount_nanos)}."
