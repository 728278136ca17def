"""When budgets and unpriced models are announced, and what each announcement says."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from metering.budgets.budgets import Budget, period_of
from metering.budgets.end_user_totals import end_user_id
from metering.core.money import format_nanos
from metering.core.times import format_known_time, format_time, month_of
from metering.ledger.entries import Entry
from metering.ledger.posting import Ledger, LedgerTransaction
from metering.webhooks import announce
from metering.webhooks.outbox import wanted_types_of


def reached(budget: Budget, spent_nanos: int) -> set[int | None]:
    """The alert percents that a total has reached, and None if it has reached the limit."""
    if spent_nanos <= 0:
        return set()
    percents: set[int | None] = {
        each for each in budget.alert_percents if spent_nanos * 100 >= budget.limit_nanos * each
    }
    return percents | {None} if spent_nanos >= budget.limit_nanos else percents


def announce_budget(
    connection: sa.Connection,
    ledger: Ledger,
    budget: Budget,
    start_ms: int,
    spent_nanos: int,
    marks: set[int | None],
    end_user: str | None = None,
) -> None:
    """Announces `marks`, as `reached` gives them: once for each period, and once more if the limit is changed.

    `end_user` is whose total it is, if the budget is for each end user separately.
    """
    # An id leaves no trace of a name that is forgotten, and tells it from the same name afterwards.
    whose = f" {end_user_id(connection, end_user)}" if marks and end_user and budget.is_for_each_end_user else ""
    for percent in sorted(marks, key=lambda mark: (mark is None, mark)):
        data: dict[str, Any] = {
            "budget_id": budget.id,
            "name": budget.name,
            "key_id": budget.key_id,
            "customer_id": budget.customer_id,
            "tag": budget.tag,
            "end_user": end_user if budget.is_for_each_end_user else budget.end_user,
            "hard": budget.hard,
            "period": budget.period,
            "period_start": None if budget.period == "total" else format_time(start_ms),
            "resets_at": format_known_time(period_of(budget.period, start_ms, ledger.zone)[1]),
            "currency": ledger.currency,
            "limit": format_nanos(budget.limit_nanos),
            "spent": format_nanos(spent_nanos),
        }
        # A budget that is deleted and made again under its id is another budget.
        once = f"{budget.id} {budget.created_at_ms} {budget.period} {start_ms} {budget.limit_nanos} {percent}{whose}"
        if percent is None:
            announce(connection, "budget.exhausted", once, data)
        else:
            announce(connection, "budget.threshold_reached", once, {**data, "percent": percent})


def announce_unpriced(
    connection: sa.Connection, ledger: Ledger, model: str, upstream: str | None, key_id: str | None, at_ms: int
) -> None:
    """Once a month for each model."""
    data = {"model": model, "upstream": upstream, "key_id": key_id, "seen_at": format_time(at_ms)}
    announce(connection, "model.unpriced", f"{month_of(at_ms, ledger.zone)} {model}", data)


def announce_unpriced_entries(txn: LedgerTransaction, posted: Sequence[Entry]) -> None:
    connection, ledger = txn.connection, txn.ledger
    if "model.unpriced" in wanted_types_of(ledger.db).current(connection, txn.versions):
        unpriced = {each.model or "": each for each in posted if each.kind == "usage" and "unpriced" in each.flag_list}
        # Sorted, because admission announces them too, and two transactions that insert in other orders can deadlock.
        for model, entry in sorted(unpriced.items()):
            announce_unpriced(connection, ledger, model, entry.upstream, entry.key_id, entry.settled_at_ms)
