"""Reads budgets, and what each has spent and held in its current period."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import tzinfo
from typing import Literal

import msgspec
import sqlalchemy as sa

from metering.accounts.tables import api_keys
from metering.budgets.tables import budget_totals, budgets
from metering.core.errors import NotFound
from metering.core.search import matching
from metering.core.text import check_text
from metering.core.times import now_ms
from metering.db import Cached, Database, exact_sum
from metering.db.bulk import lookup_batches
from metering.ledger.holds import Held
from metering.ledger.owners import Owner, quarter_hour
from metering.ledger.posting import Ledger
from metering.ledger.rollups.calendar import cached_bounds
from metering.ledger.tables import entries
from metering.plans.terms import TERMS

CACHE = "budgets"
EACH_END_USER = "*"

Period = Literal["day", "week", "month", "total"]
PERIOD_ADJECTIVES = {"day": "daily", "week": "weekly", "month": "monthly", "total": "total"}
TotalId = tuple[str, int]
"""A budget's id and the start of one of its periods."""

_TOTALS = sa.select(budget_totals).where(
    budget_totals.c.budget_id.in_(sa.bindparam("ids", expanding=True)),
    budget_totals.c.period_start_ms.in_(sa.bindparam("starts", expanding=True)),
)


class Budget(msgspec.Struct, frozen=True, kw_only=True):
    """One row of `budgets`. It has a `key_id` or a `customer_id`, never both."""

    id: str
    name: str | None
    key_id: str | None
    customer_id: str | None
    limit_nanos: int
    period: Period
    hard: bool
    alert_percents: tuple[int, ...]
    counts_from_ms: int
    """The start of its first period. It keeps no totals for earlier ones."""
    created_at_ms: int
    tag: str | None = None
    """Such as `team:search`."""
    end_user: str | None = None
    """A name, or `EACH_END_USER`."""
    created_by: str | None = None
    """The `Principal.id` of the manager whose budget it is. None if it is an admin's."""

    @property
    def covers_all_requests(self) -> bool:
        return self.tag is None and self.end_user is None

    @property
    def owner(self) -> Owner:
        return ("key", self.key_id) if self.key_id else ("customer", self.customer_id or "")

    def searched_text(self) -> str:
        kind = "hard" if self.hard else "soft"
        return " ".join((self.id, self.name or "", self.owner[1], PERIOD_ADJECTIVES[self.period], kind))


class Standing(msgspec.Struct, frozen=True):
    """A budget with what it has spent and held in one period."""

    budget: Budget
    period_start_ms: int
    resets_at_ms: int | None
    spent_nanos: int
    held_nanos: int

    @property
    def remaining_nanos(self) -> int:
        """Negative once the budget is overspent."""
        return self.budget.limit_nanos - self.spent_nanos - self.held_nanos


class Budgets(msgspec.Struct, frozen=True):
    """Every budget, by what it is on."""

    every: Mapping[Owner, list[Budget]]
    hard: Mapping[Owner, list[Budget]]


def budgets_of(db: Database) -> Cached[Budgets]:
    return db.cached(CACHE, _load)


def _load(connection: sa.Connection) -> Budgets:
    every, hard = defaultdict(list), defaultdict(list)
    for budget in read_budgets(connection):
        every[budget.owner].append(budget)
        if budget.hard:
            hard[budget.owner].append(budget)
    return Budgets(dict(every), dict(hard))


def period_of(period: Period, at_ms: int, zone: tzinfo) -> tuple[int, int | None]:
    """The start and the end of the period that holds an instant."""
    return (0, None) if period == "total" else cached_bounds(period, at_ms, zone)


def read_budgets(connection: sa.Connection, *where: sa.ColumnElement[bool], limit: int | None = None) -> list[Budget]:
    rows = connection.execute(budgets.select().where(*where).order_by(budgets.c.id).limit(limit))
    return [msgspec.convert(row, Budget, from_attributes=True) for row in rows]


def read_budget(connection: sa.Connection, budget_id: str) -> Budget:
    for budget in read_budgets(connection, budgets.c.id == check_text(budget_id, "The budget's id")):
        return budget
    raise no_such_budget(budget_id)


def no_such_budget(budget_id: str) -> NotFound:
    return NotFound(f'There is no budget "{budget_id}".')


def read_totals(connection: sa.Connection, wanted: Collection[TotalId]) -> dict[TotalId, int]:
    totals = dict.fromkeys(wanted, 0)
    for batch in lookup_batches(list(totals)):
        ids, starts = zip(*batch, strict=True)
        for budget_id, start_ms, nanos in connection.execute(_TOTALS, {"ids": ids, "starts": list(set(starts))}):
            totals[budget_id, start_ms] = nanos
    return totals


def ledger_totals(
    connection: sa.Connection, budget: Budget, zone: tzinfo, *, after_entry_id: int | None = None
) -> dict[int, int]:
    """What the entries themselves add up to, by the start of each of the budget's periods."""
    kind, name = budget.owner
    quarter = quarter_hour(entries.c.started_at_ms)
    query = sa.select(quarter, exact_sum(entries.c.amount_nanos)).group_by(quarter)
    query = query.where(entries.c[f"{kind}_id"] == name, entries.c.started_at_ms >= budget.counts_from_ms)
    query = query.where(sa.func.coalesce(entries.c.category, "").not_in(TERMS))
    # An entry is never booked before it started, so the first condition only points the database to an index.
    if after_entry_id is None:
        query = query.where(entries.c.booked_at_ms >= budget.counts_from_ms)
    else:
        query = query.where(entries.c.id > after_entry_id)
    totals: defaultdict[int, int] = defaultdict(int)
    for quarter_ms, nanos in connection.execute(query):
        totals[period_of(budget.period, quarter_ms, zone)[0]] += nanos
    return totals


def standings(connection: sa.Connection, found: Iterable[Budget], zone: tzinfo) -> list[Standing]:
    at_ms = now_ms()
    periods = {budget: period_of(budget.period, at_ms, zone) for budget in found}
    held = Held(connection)
    totals = read_totals(connection, [(budget.id, start_ms) for budget, (start_ms, _) in periods.items()])
    return [
        Standing(budget, start_ms, end_ms, totals[budget.id, start_ms], held.nanos(budget.owner, start_ms, end_ms))
        for budget, (start_ms, end_ms) in periods.items()
    ]


def budgets_over(connection: sa.Connection, zone: tzinfo, customer_id: str, key_id: str | None) -> list[Standing]:
    """Those that count what a customer spends, with that key if there is one."""
    on_key = sa.false() if key_id is None else budgets.c.key_id == key_id
    return standings(connection, read_budgets(connection, on_key | (budgets.c.customer_id == customer_id)), zone)


def get_budget(ledger: Ledger, budget_id: str) -> Standing:
    with ledger.db.read() as connection:
        return standings(connection, [read_budget(connection, budget_id)], ledger.zone)[0]


def list_budgets(
    ledger: Ledger,
    *,
    key_id: str | None = None,
    customer_id: str | None = None,
    after: str | None = None,
    limit: int | None = None,
    search: str | None = None,
) -> list[Standing]:
    """In the order of their ids."""
    conditions = owned_by(customer_id, key_id)
    if after is not None:
        conditions.append(budgets.c.id > check_text(after, "cursor"))
    with ledger.db.read() as connection:
        found = read_budgets(connection, *conditions, limit=None if search else limit)
        return standings(connection, matching(found, Budget.searched_text, search, limit), ledger.zone)


def owned_by(customer_id: str | None, key_id: str | None) -> list[sa.ColumnElement[bool]]:
    """Conditions on `budgets`. A customer's are those on it and those on its keys."""
    conditions = []
    if key_id is not None:
        conditions.append(budgets.c.key_id == check_text(key_id, "key_id"))
    if customer_id is not None:
        its_keys = sa.select(api_keys.c.id).where(api_keys.c.customer_id == check_text(customer_id, "customer_id"))
        conditions.append((budgets.c.customer_id == customer_id) | budgets.c.key_id.in_(its_keys))
    return conditions
