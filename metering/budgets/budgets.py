"""Reads budgets, and what each has spent and held in its current period."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import tzinfo
from typing import Literal, cast

import msgspec
import sqlalchemy as sa

from metering.accounts.tables import api_keys
from metering.budgets.end_user_totals import highest_totals, read_shares
from metering.budgets.tables import budget_totals, budgets
from metering.core.errors import NotFound
from metering.core.search import matching
from metering.core.text import check_text
from metering.core.times import now_ms
from metering.db import Cached, Database
from metering.db.bulk import lookup_batches
from metering.db.caches import Patch, replacing
from metering.db.changes import Subject, Subjects, ids_of
from metering.ledger.holds import Held, labelled_holds
from metering.ledger.owners import Owned, Owner, owners_of
from metering.ledger.posting import Ledger
from metering.ledger.records import Request
from metering.ledger.rollups.calendar import cached_bounds

CACHE = "budgets"
EACH_END_USER = "*"

Period = Literal["day", "week", "month", "total"]
PERIOD_ADJECTIVES = {"day": "daily", "week": "weekly", "month": "monthly", "total": "total"}
TotalId = tuple[str, int]
"""A budget's id and the start of one of its periods."""
Scope = tuple[str, int, str | None]
"""What shares one limit: a `TotalId` and, if the budget is for each end user separately, an end user's name."""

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
    def is_for_each_end_user(self) -> bool:
        return self.end_user == EACH_END_USER

    def covers_tags(self, tags: Mapping[str, str]) -> bool:
        if self.tag is None:
            return True
        name, _, value = self.tag.partition(":")
        return tags.get(name) == value

    def covers(self, tags: Mapping[str, str], end_user: str | None) -> bool:
        """Whether it counts a request, a hold or an entry of its owner."""
        is_its_end_user = bool(end_user) if self.is_for_each_end_user else self.end_user in (None, end_user)
        return is_its_end_user and self.covers_tags(tags)

    def lacks_end_user(self, request: Request) -> bool:
        """Whether the request would escape it by naming no end user."""
        return self.is_for_each_end_user and not request.end_user and self.covers_tags(request.tags)

    def scope(self, start_ms: int, end_user: str | None) -> Scope:
        return self.id, start_ms, end_user if self.is_for_each_end_user else None

    @property
    def owner(self) -> Owner:
        return ("key", self.key_id) if self.key_id else ("customer", self.customer_id or "")

    def searched_text(self) -> str:
        kind = "hard" if self.hard else "soft"
        words = self.id, self.name, self.owner[1], self.tag, self.end_user, PERIOD_ADJECTIVES[self.period], kind
        return " ".join(filter(None, words))


class Standing(msgspec.Struct, frozen=True):
    """A budget with what it has spent and held in one period.

    If it is for each end user separately, the figures are those of the end user who has the least left.
    """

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

    def hard_over(self, owned: Owned) -> Iterator[Budget]:
        """Those on its key and on its customer, whatever they cover."""
        for owner in owners_of(owned):
            yield from self.hard.get(owner, ())


def budgets_of(db: Database) -> Cached[Budgets]:
    return db.cached(CACHE, load_budgets, update=_update)


def load_budgets(connection: sa.Connection, among: Subjects = None) -> Budgets:
    """`among` names owners."""
    if among is None:
        return by_owner(read_budgets(connection))
    owned = budgets.c.key_id.in_(ids_of("key", among)) | budgets.c.customer_id.in_(ids_of("customer", among))
    return by_owner(read_budgets(connection, owned))


def by_owner(found: Iterable[Budget]) -> Budgets:
    every, hard = defaultdict(list), defaultdict(list)
    for budget in found:
        every[budget.owner].append(budget)
        if budget.hard:
            hard[budget.owner].append(budget)
    return Budgets(dict(every), dict(hard))


def _update(connection: sa.Connection, subjects: set[Subject]) -> Patch[Budgets]:
    fresh, owners = load_budgets(connection, subjects), cast("set[Owner]", subjects)
    return lambda known: Budgets(replacing(owners, fresh.every)(known.every), replacing(owners, fresh.hard)(known.hard))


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


def held_in_scopes(
    connection: sa.Connection,
    periods: Iterable[tuple[Budget, int, int | None]],
    customer_ids: Collection[str] | None = None,
    end_users: Collection[str] | None = None,
) -> Counter[Scope]:
    """What is held under budgets that cover only some requests, each in a period with this start and end."""
    by_owner, held = defaultdict(list), Counter[Scope]()
    for period in periods:
        by_owner[period[0].owner].append(period)
    for hold in labelled_holds(connection, customer_ids, end_users) if by_owner else ():
        for owner in owners_of(hold) if hold.amount_nanos else ():
            for budget, start_ms, end_ms in by_owner.get(owner, ()):
                is_within = start_ms <= hold.started_at_ms and (end_ms is None or hold.started_at_ms < end_ms)
                if is_within and budget.covers(hold.tags or {}, hold.end_user):
                    held[budget.scope(start_ms, hold.end_user)] += hold.amount_nanos
    return held


def standings(connection: sa.Connection, found: Iterable[Budget], zone: tzinfo) -> list[Standing]:
    at_ms = now_ms()
    periods = [(budget, *period_of(budget.period, at_ms, zone)) for budget in found]
    held = Held(connection)
    scoped = held_in_scopes(connection, [period for period in periods if not period[0].covers_all_requests])
    totals = read_totals(connection, [(budget.id, start_ms) for budget, start_ms, _ in periods])
    starts = {budget.id: start_ms for budget, start_ms, _ in periods if budget.is_for_each_end_user}
    nearest = _nearest_to_limit(connection, starts, scoped)

    def figures(budget: Budget, start_ms: int, end_ms: int | None) -> tuple[int, int]:
        if budget.is_for_each_end_user:
            return nearest.get(budget.id, (0, 0))
        if budget.covers_all_requests:
            return totals[budget.id, start_ms], held.nanos(budget.owner, start_ms, end_ms)
        return totals[budget.id, start_ms], scoped[budget.id, start_ms, None]

    return [Standing(*period, *figures(*period)) for period in periods]


def _nearest_to_limit(
    connection: sa.Connection, starts: Mapping[str, int], held: Mapping[Scope, int]
) -> dict[str, tuple[int, int]]:
    """By budget: what the end user with the least left has spent and holds. That one holds something or spent most."""
    nearest = {id: (nanos, 0) for id, nanos in highest_totals(connection, starts).items()}
    holding = [(id, start_ms, name) for id, start_ms, name in held if name is not None]
    spent = read_shares(connection, holding)
    for share in holding:
        figures = spent[share], held[share]
        nearest[share[0]] = max(figures, nearest.get(share[0], figures), key=sum)
    return nearest


def budgets_over(
    connection: sa.Connection, zone: tzinfo, customer_id: str, key_id: str | None, tags: Mapping[str, str] = {}
) -> list[Standing]:
    """Those that count all that a customer spends: with that key if there is one, and with those tags."""
    found = read_budgets(connection, on_either(customer_id, key_id))
    return standings(connection, [budget for budget in found if budget.covers(tags, None)], zone)


def on_either(customer_id: str, key_id: str | None) -> sa.ColumnElement[bool]:
    """True of the budgets on the customer itself, and of those on the key."""
    return (sa.false() if key_id is None else budgets.c.key_id == key_id) | (budgets.c.customer_id == customer_id)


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
