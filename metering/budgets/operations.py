"""Creating, changing and deleting budgets."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated

import msgspec
from msgspec import UNSET, Meta, UnsetType
from msgspec.structs import asdict, replace

from metering.accounts import get_customer, get_key
from metering.accounts.credentials import new_id
from metering.accounts.customers import given
from metering.budgets import alerts
from metering.budgets.budgets import (
    CACHE,
    Budget,
    Period,
    Standing,
    ledger_totals,
    period_of,
    read_budget,
    read_budgets,
    standings,
)
from metering.budgets.tables import budget_totals, budgets
from metering.core.errors import Conflict, Invalid
from metering.core.money import parse_amount
from metering.core.text import check_text
from metering.core.times import now_ms
from metering.db import changed
from metering.ledger import owners, tables
from metering.ledger.posting import Ledger, LedgerTransaction

MAX_ALERTS = 20
MAX_ALERT_PERCENT = 1_000
MAX_BUDGETS_EACH = 50

Amount = Annotated[str, Meta(description='A decimal string, such as "25.00".')]


class NewBudget(msgspec.Struct, frozen=True, kw_only=True):
    """On a key or on a customer. A soft budget only alerts. An `id` makes the creation idempotent."""

    id: str | None = None
    name: str | None = None
    key_id: str | None = None
    customer_id: str | None = None
    limit: Amount
    period: Period
    hard: bool = True
    alert_percents: tuple[int, ...] = ()


class BudgetChange(msgspec.Struct, frozen=True, kw_only=True):
    """A field that is left out stays as it is. With another period, what is spent is read from the ledger again."""

    name: str | UnsetType | None = UNSET
    limit: Amount | UnsetType = UNSET
    period: Period | UnsetType = UNSET
    hard: bool | UnsetType = UNSET
    alert_percents: tuple[int, ...] | UnsetType = UNSET


def create_budget(ledger: Ledger, new: NewBudget) -> tuple[Standing, bool]:
    """The budget, and whether this call made it. It starts from what the ledger holds for its period."""
    if (new.key_id is None) == (new.customer_id is None):
        raise Invalid("A budget is on a key or on a customer. Give one of key_id and customer_id.")
    at_ms = now_ms()
    budget = Budget(
        id=new_id("bud") if new.id is None else _checked_id(new.id),
        name=_checked_name(new.name),
        key_id=new.key_id,
        customer_id=new.customer_id,
        limit_nanos=_checked_limit(new.limit),
        period=new.period,
        hard=new.hard,
        alert_percents=_checked_percents(new.alert_percents),
        counts_from_ms=period_of(new.period, at_ms, ledger.zone)[0],
        created_at_ms=at_ms,
    )
    with ledger.db.read() as connection:
        if new.key_id is not None:
            get_key(connection, new.key_id)
        else:
            get_customer(connection, new.customer_id or "")
    with _counted(ledger, budget) as (txn, totals):
        for known in read_budgets(txn.connection, budgets.c.id == budget.id):
            if replace(known, counts_from_ms=budget.counts_from_ms, created_at_ms=at_ms) != budget:
                raise Conflict(f'The budget "{budget.id}" exists with other settings. Change it, or use another id.')
            return _standing(txn, known), False
        kind, name = budget.owner
        if len(read_budgets(txn.connection, budgets.c[f"{kind}_id"] == name)) >= MAX_BUDGETS_EACH:
            raise Conflict(f"A {kind} can have {MAX_BUDGETS_EACH} budgets. Delete one first.")
        txn.connection.execute(budgets.insert().values(asdict(budget)))
        _store_totals(txn, budget, totals)
        return _published(txn, budget, set()), True


def update_budget(ledger: Ledger, budget_id: str, change: BudgetChange) -> Standing:
    settings = given(change)
    if "name" in settings:
        settings["name"] = _checked_name(settings["name"])
    if "limit" in settings:
        settings["limit_nanos"] = _checked_limit(settings.pop("limit"))
    if "alert_percents" in settings:
        settings["alert_percents"] = _checked_percents(settings["alert_percents"])
    with ledger.db.read() as connection:
        seen = read_budget(connection, budget_id)
    if settings.get("period", seen.period) == seen.period:
        settings.pop("period", None)
        with ledger.transaction() as txn:
            return _change(txn, budget_id, settings)
    settings["counts_from_ms"] = period_of(settings["period"], now_ms(), ledger.zone)[0]
    with _counted(ledger, replace(seen, **settings)) as (txn, totals):
        if read_budget(txn.connection, budget_id).owner != seen.owner:
            raise Conflict(f'The budget "{budget_id}" was replaced meanwhile. Try again.')
        return _change(txn, budget_id, settings, totals)


def delete_budget(ledger: Ledger, budget_id: str) -> Standing:
    """Gives the budget as it last stood. Entries are not touched."""
    with ledger.transaction() as txn:
        standing = _standing(txn, read_budget(txn.connection, budget_id))
        owners.lock(txn.connection, [standing.budget.owner])
        txn.connection.execute(budgets.delete().where(budgets.c.id == budget_id))
        _store_totals(txn, standing.budget, {})
        changed(txn.connection, CACHE)
    return standing


@contextmanager
def _counted(ledger: Ledger, budget: Budget) -> Iterator[tuple[LedgerTransaction, dict[int, int]]]:
    """The books, and the budget's totals by the ledger. The long part of the sum is done before they are locked."""
    with ledger.db.read() as connection:
        last_entry_id = connection.execute(tables.books.select()).one().last_entry_id
        totals = ledger_totals(connection, budget, ledger.zone)
    with ledger.transaction() as txn:
        later = ledger_totals(txn.connection, budget, ledger.zone, after_entry_id=last_entry_id)
        yield txn, {start_ms: totals.get(start_ms, 0) + later.get(start_ms, 0) for start_ms in {*totals, *later}}


def _change(
    txn: LedgerTransaction, budget_id: str, settings: dict[str, object], totals: dict[int, int] | None = None
) -> Standing:
    before = _standing(txn, read_budget(txn.connection, budget_id))
    budget = replace(before.budget, **settings)
    owners.lock(txn.connection, [budget.owner])
    txn.connection.execute(budgets.update().where(budgets.c.id == budget_id).values(asdict(budget)))
    if totals is None:
        return _published(txn, budget, alerts.reached(before.budget, before.spent_nanos))
    _store_totals(txn, budget, totals)
    return _published(txn, budget, set())


def _store_totals(txn: LedgerTransaction, budget: Budget, totals: dict[int, int]) -> None:
    txn.connection.execute(budget_totals.delete().where(budget_totals.c.budget_id == budget.id))
    rows = [{"budget_id": budget.id, "period_start_ms": start, "spent_nanos": nanos} for start, nanos in totals.items()]
    if rows:
        txn.connection.execute(budget_totals.insert(), rows)


def _published(txn: LedgerTransaction, budget: Budget, reached_before: set[int | None]) -> Standing:
    """Tells the workers, and announces the thresholds that the new settings put behind."""
    changed(txn.connection, CACHE)
    standing = _standing(txn, budget)
    marks = alerts.reached(budget, standing.spent_nanos) - reached_before
    alerts.announce_budget(txn.connection, txn.ledger, budget, standing.period_start_ms, standing.spent_nanos, marks)
    return standing


def _standing(txn: LedgerTransaction, budget: Budget) -> Standing:
    return standings(txn.connection, [budget], txn.ledger.zone)[0]


def _checked_id(budget_id: str) -> str:
    check_text(budget_id, "id", max_chars=128)
    if "/" in budget_id or budget_id in (".", "..") or not budget_id.isprintable():
        raise Invalid('id cannot be "." or "..", nor hold "/" or a control character.')
    return budget_id


def _checked_name(name: str | None) -> str | None:
    return check_text(name, "name") if name else None


def _checked_limit(text: str) -> int:
    if (nanos := parse_amount(text, "limit")) < 0:
        raise Invalid("limit cannot be negative. A hard limit of 0 refuses everything that is not free.")
    return nanos


def _checked_percents(percents: Sequence[int]) -> tuple[int, ...]:
    if len(percents) > MAX_ALERTS or not all(1 <= percent <= MAX_ALERT_PERCENT for percent in percents):
        raise Invalid(f"alert_percents takes up to {MAX_ALERTS} whole numbers from 1 to {MAX_ALERT_PERCENT:,}.")
    return tuple(sorted(set(percents)))
