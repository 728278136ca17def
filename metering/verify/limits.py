"""Checks of budgets, balances and holds."""

from collections import defaultdict
from collections.abc import Iterator

import sqlalchemy as sa

from metering.billing.periods import booked_between
from metering.budgets.budgets import read_budgets
from metering.budgets.ledger_totals import ledger_totals, stored_totals
from metering.core.money import format_nanos
from metering.core.times import bounds, format_time, month_of
from metering.credits.credits import MOVEMENT_BY_KIND
from metering.credits.movements import MOVEMENTS
from metering.credits.tables import balance_months, credits
from metering.db import exact_sum
from metering.ledger.archived import archives_in
from metering.ledger.owners import quarter_hour
from metering.ledger.posting import Ledger
from metering.ledger.rollups.removed import removed_nanos
from metering.ledger.rollups.tables import key_days
from metering.ledger.tables import entries, holds


def budgets(ledger: Ledger, connection: sa.Connection) -> Iterator[str]:
    """Each budget's total, in each of its periods and for each of its end users, is the sum of the entries."""
    for budget in read_budgets(connection):
        stored, summed = stored_totals(connection, budget), ledger_totals(connection, budget, ledger.zone)
        for total in sorted({*stored, *summed}):
            if stored.get(total, 0) != summed.get(total, 0):
                start_ms, end_user_id = total
                period = "total" if budget.period == "total" else f"the {budget.period} from {format_time(start_ms)}"
                whose = "" if end_user_id is None else f" for the end user with the id {end_user_id}"
                yield (
                    f"The budget {budget.id} has spent {format_nanos(stored.get(total, 0))} in {period}{whose}, "
                    f"but its entries add up to {format_nanos(summed.get(total, 0))}."
                )


def balances(ledger: Ledger, connection: sa.Connection) -> Iterator[str]:
    """Each customer's balance, in each month, follows from its entries and its credits."""
    summed: defaultdict[tuple[str, int, str], int] = defaultdict(int)
    earliest, end_ms = sa.select(sa.func.min(entries.c.booked_at_ms)), -(2**62)
    while (booked_ms := connection.scalar(earliest.where(entries.c.booked_at_ms >= end_ms))) is not None:
        start_ms, end_ms = bounds("month", booked_ms, ledger.zone)
        used = sa.select(entries.c.customer_id, exact_sum(entries.c.amount_nanos)).group_by(entries.c.customer_id)
        used = used.where(booked_between(start_ms, end_ms), entries.c.category.is_distinct_from("plan_fee"))
        for customer_id, nanos in connection.execute(used):
            summed[customer_id, start_ms, "used_nanos"] = nanos
    for archive in archives_in(connection):
        for (_, customer_id), nanos in removed_nanos(connection, archive, key_days, ["customer_id"]).items():
            summed[customer_id, archive.start_ms, "used_nanos"] += nanos
    groups = credits.c.customer_id, credits.c.kind, quarter_hour(credits.c.booked_at_ms)
    moved = sa.select(*groups, exact_sum(credits.c.amount_nanos)).group_by(*groups)
    for customer_id, kind, at_ms, nanos in connection.execute(moved):
        summed[customer_id, bounds("month", at_ms, ledger.zone)[0], MOVEMENT_BY_KIND[kind]] += nanos
    stored = {
        (row["customer_id"], row["start_ms"], movement): row[movement]
        for row in connection.execute(balance_months.select()).mappings()
        for movement in MOVEMENTS
    }
    for figure in sorted({*stored, *summed}):
        if stored.get(figure, 0) != summed.get(figure, 0):
            customer_id, start_ms, movement = figure
            yield (
                f'The balance of "{customer_id}" has {format_nanos(stored.get(figure, 0))} '
                f"{movement.removesuffix('_nanos')} in {month_of(start_ms, ledger.zone)}, "
                f"but the ledger has {format_nanos(summed.get(figure, 0))}."
            )


def held(ledger: Ledger, connection: sa.Connection) -> Iterator[str]:
    """No hold belongs to a request that has settled."""
    settled = sa.exists().where(entries.c.request_id == holds.c.request_id)
    for hold in connection.execute(holds.select().where(settled).order_by(holds.c.request_id)):
        yield f"The request {hold.request_id} has an entry, but still holds {format_nanos(hold.amount_nanos)}."


checks = [budgets, balances, held]
