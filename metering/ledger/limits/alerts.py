"""When budgets, balances and unpriced models are announced, and what each announcement says."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import msgspec
import sqlalchemy as sa

from metering.db import Cached, Database
from metering.ledger.limits.budgets import Budget, period_of
from metering.ledger.limits.tables import credits
from metering.ledger.webhooks import announce
from metering.money import format_nanos
from metering.times import format_known_time, format_time, month_of

if TYPE_CHECKING:
    from metering.ledger.books import Ledger

LOW_MARKS = "credits"


class LowMark(msgspec.Struct, frozen=True):
    """The balance that counts as low since a customer's latest purchase or grant."""

    credit_number: int
    nanos: int


def low_marks_of(db: Database) -> Cached[Mapping[str, LowMark]]:
    return db.cached(LOW_MARKS, _load_low_marks)


def _load_low_marks(connection: sa.Connection) -> Mapping[str, LowMark]:
    latest = sa.select(sa.func.max(credits.c.number)).where(credits.c.alert_below_nanos.is_not(None))
    query = sa.select(credits.c.customer_id, credits.c.number, credits.c.alert_below_nanos)
    rows = connection.execute(query.where(credits.c.number.in_(latest.group_by(credits.c.customer_id))))
    return {customer_id: LowMark(number, nanos) for customer_id, number, nanos in rows}


def reached(budget: Budget, spent_nanos: int) -> set[int | None]:
    """The alert percents that a total has reached, and None if it has reached the limit."""
    if spent_nanos <= 0:
        return set()
    percents: set[int | None] = {
        each for each in budget.alert_percents if spent_nanos * 100 >= budget.limit_nanos * each
    }
    return percents | {None} if spent_nanos >= budget.limit_nanos else percents


def announce_budget(
    connection: sa.Connection, ledger: "Ledger", budget: Budget, start_ms: int, spent_nanos: int, marks: set[int | None]
) -> None:
    """Announces `marks`, as `reached` gives them: once for each period, and once more if the limit is changed."""
    for percent in sorted(marks, key=lambda mark: (mark is None, mark)):
        data: dict[str, Any] = {
            "budget_id": budget.id,
            "name": budget.name,
            "key_id": budget.key_id,
            "customer_id": budget.customer_id,
            "hard": budget.hard,
            "period": budget.period,
            "period_start": None if budget.period == "total" else format_time(start_ms),
            "resets_at": format_known_time(period_of(budget.period, start_ms, ledger.zone)[1]),
            "currency": ledger.currency,
            "limit": format_nanos(budget.limit_nanos),
            "spent": format_nanos(spent_nanos),
        }
        # A budget that is deleted and made again under its id is another budget.
        once = f"{budget.id} {budget.created_at_ms} {budget.period} {start_ms} {budget.limit_nanos} {percent}"
        if percent is None:
            announce(connection, "budget.exhausted", once, data)
        else:
            announce(connection, "budget.threshold_reached", once, {**data, "percent": percent})


def announce_low_balance(
    connection: sa.Connection, ledger: "Ledger", customer_id: str, left_nanos: int, mark: LowMark
) -> None:
    """Once after each purchase or grant."""
    data = {
        "customer_id": customer_id,
        "currency": ledger.currency,
        "balance": format_nanos(left_nanos),
        "alert_below": format_nanos(mark.nanos),
    }
    announce(connection, "balance.low", str(mark.credit_number), data)


def announce_unpriced(
    connection: sa.Connection, ledger: "Ledger", model: str, upstream: str | None, key_id: str | None, at_ms: int
) -> None:
    """Once a month for each model."""
    data = {"model": model, "upstream": upstream, "key_id": key_id, "seen_at": format_time(at_ms)}
    announce(connection, "model.unpriced", f"{month_of(at_ms, ledger.zone)} {model}", data)
