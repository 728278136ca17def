"""Our own prices, exchange rates, the catalogue and who holds which plan, held in memory."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping
from copy import copy
from decimal import Decimal
from typing import Any, Literal, NamedTuple

import msgspec
import sqlalchemy as sa

from metering.db import Cached, Database
from metering.db.caches import Patch
from metering.db.changes import Subject, ids_of
from metering.plans.schedule import Schedule
from metering.plans.store import read_schedules
from metering.plans.tables import SUBSCRIPTIONS
from metering.pricing import tables
from metering.pricing.catalogue import BUNDLED, Catalogue, load_catalogue
from metering.pricing.model_names import undated

CACHE = "prices"
ANY_MODEL = "*"
UNSTORED_ID = 2**62
"""From here on are the ids of prices and rates that are only tried out. They rank as the latest added."""

Side = Literal["cost", "sell"]

_NO_PLAN = Schedule()


class Scope(NamedTuple):
    """Which requests a price is for. After the side, the fields are in the order in which they decide who wins."""

    side: Side
    customer_id: str | None
    plan_id: str | None
    model: str
    upstream: str | None
    service_tier: str | None
    region: str | None
    above_input_tokens: int | None


class Price(msgspec.Struct, frozen=True, kw_only=True):
    """One row of `prices`, with the time from which it is withdrawn."""

    id: int = 0
    side: Side = "cost"
    model: str
    customer_id: str | None = None
    plan_id: str | None = None
    upstream: str | None = None
    service_tier: str | None = None
    region: str | None = None
    above_input_tokens: int | None = None
    currency: str
    rates: dict[str, Decimal] = {}
    units: dict[str, Decimal] = {}
    """The rate for one of each named unit."""
    markup_percent: Decimal | None = None
    effective_from_ms: int = 0
    created_at_ms: int = 0
    withdrawn_from_ms: int | None = None

    @property
    def has_only_units(self) -> bool:
        """Such a price adds its rates to those of another, and takes none away."""
        return bool(self.units) and not self.rates

    @property
    def scope(self) -> Scope:
        tier, region = (name and name.lower() for name in (self.service_tier, self.region))
        buyer = self.customer_id, self.plan_id
        return Scope(self.side, *buyer, self.model, self.upstream, tier, region, self.above_input_tokens)

    @property
    def terms(self) -> tuple[Any, ...]:
        """What it charges."""
        return self.currency, frozenset(self.rates.items()), frozenset(self.units.items()), self.markup_percent

    @property
    def ever_in_force(self) -> bool:
        """False if it is withdrawn from its own start."""
        return self.in_force(self.effective_from_ms)

    def in_force(self, at_ms: int) -> bool:
        return self.effective_from_ms <= at_ms and (self.withdrawn_from_ms is None or at_ms < self.withdrawn_from_ms)


class ExchangeRate(msgspec.Struct, frozen=True, kw_only=True):
    """`rate` units of `ledger_currency` buy one of `currency`."""

    id: int = 0
    currency: str
    ledger_currency: str
    rate: Decimal
    effective_from_ms: int = 0
    created_at_ms: int = 0


class PriceBook:
    """The book at one moment. It is replaced, never changed, so its `memo` of results cannot go stale."""

    def __init__(
        self,
        prices: Iterable[Price] = (),
        exchange_rates: Iterable[ExchangeRate] = (),
        catalogue: Catalogue = BUNDLED,
        schedules: Mapping[str, Schedule] | None = None,
    ) -> None:
        self.prices, self.exchange_rates, self.catalogue = tuple(prices), tuple(exchange_rates), catalogue
        self.schedules = schedules or {}
        """By customer, for those that have a subscription."""
        self.memo: dict[tuple[Any, ...], Any] = {}
        self._prices: dict[tuple[str | None, str | None, str], list[Price]] = defaultdict(list)
        self._dated: dict[str, set[str]] = defaultdict(set)
        self._exchange: dict[tuple[str, str], list[ExchangeRate]] = defaultdict(list)
        self._with_own_free_prices: set[str | None] = set()
        self._with_own_prices = {price.customer_id for price in self.prices}
        self._free_plans: set[str] = set()
        for price in self.prices:
            if not any((price.rates or price.units).values()) and price.markup_percent in (None, -100):
                if price.plan_id:
                    self._free_plans.add(price.plan_id)
                else:
                    self._with_own_free_prices.add(price.customer_id)
            self._prices[price.customer_id, price.plan_id, price.model].append(price)
            self._dated[undated(price.model)].add(price.model)
        self.with_free_prices = self._with_own_free_prices | self._on_free_plans()
        """The customers for whom some price is zero. Null is everyone."""
        for rate in sorted(self.exchange_rates, key=lambda rate: (rate.effective_from_ms, rate.id)):
            self._exchange[rate.currency, rate.ledger_currency].append(rate)

    def changed_by(self, prices: Iterable[Price] = (), exchange_rates: Iterable[ExchangeRate] = ()) -> "PriceBook":
        """The book as it would be with these. A price takes the place of the one that has its id."""
        by_id = {price.id: price for price in (*self.prices, *prices)}
        return PriceBook(by_id.values(), (*self.exchange_rates, *exchange_rates), self.catalogue, self.schedules)

    def with_schedules(self, schedules: Mapping[str, Schedule]) -> "PriceBook":
        """The book with these customers' schedules replaced. It shares the index of prices with this one."""
        book = copy(self)
        book.schedules, book.memo = {**self.schedules, **schedules}, {}
        book.with_free_prices = self._with_own_free_prices | book._on_free_plans()
        return book

    def _on_free_plans(self) -> set[str]:
        return {id for id in self.schedules if self._free_plans & self.plans_held(id)} if self._free_plans else set()

    def prices_named(self, customer_id: str | None, model: str, plan_id: str | None = None) -> list[Price]:
        """Cost and sell prices, in force or not. With no customer and no plan, those that are for everyone."""
        return self._prices.get((customer_id, plan_id, model), [])

    def has_own_terms(self, customer_id: str | None) -> bool:
        """Whether it has a price or a plan of its own. All other customers are priced alike."""
        return customer_id in self._with_own_prices or customer_id in self.schedules

    def schedule(self, customer_id: str | None) -> Schedule:
        return self.schedules.get(customer_id or "", _NO_PLAN)

    def plans_held(self, customer_id: str | None, since_ms: int = 0) -> set[str]:
        """The ids of those that the customer holds at that time or later."""
        schedule = self.schedule(customer_id)
        first = max(bisect_right(schedule.changes_ms, since_ms) - 1, 0)
        return {plan.id for plan in schedule.plans[first:] if plan}

    def dated_names(self, model: str) -> set[str]:
        """The priced model names that equal this one, with or without a date suffix."""
        return self._dated.get(model, set())

    def exchange(self, currency: str, ledger_currency: str, at_ms: int) -> tuple[Decimal | None, list[int]]:
        """The rate in force, and the nearest times on either side at which it changes."""
        history = self._exchange.get((currency, ledger_currency), [])
        index = bisect_right(history, at_ms, key=lambda rate: rate.effective_from_ms)
        changes = [rate.effective_from_ms for rate in history[max(index - 1, 0) : index + 1]]
        return history[index - 1].rate if index else None, changes


def select_prices() -> sa.Select[*tuple[Any, ...]]:
    withdrawals = tables.price_withdrawals.c
    earliest = sa.select(sa.func.min(withdrawals.effective_from_ms)).where(withdrawals.price_id == tables.prices.c.id)
    return sa.select(tables.prices, earliest.scalar_subquery().label("withdrawn_from_ms"))


def read_prices(connection: sa.Connection, query: sa.Select[*tuple[Any, ...]]) -> list[Price]:
    return [msgspec.convert(row, Price, from_attributes=True) for row in connection.execute(query)]


def read_exchange_rates(connection: sa.Connection, query: sa.Select[*tuple[Any, ...]]) -> list[ExchangeRate]:
    return [msgspec.convert(row, ExchangeRate, from_attributes=True) for row in connection.execute(query)]


def load_book(connection: sa.Connection) -> PriceBook:
    return PriceBook(
        read_prices(connection, select_prices()),
        read_exchange_rates(connection, sa.select(tables.exchange_rates)),
        load_catalogue(connection),
        read_schedules(connection),
    )


def book_of(db: Database) -> Cached[PriceBook]:
    return db.cached(CACHE, load_book, SUBSCRIPTIONS, update=_update_schedules)


def _update_schedules(connection: sa.Connection, subjects: set[Subject]) -> Patch[PriceBook]:
    """Only a subscription names what it changes. Any other change loads the book anew."""
    fresh = read_schedules(connection, ids_of("customer", subjects))
    return lambda book: book.with_schedules(fresh)


def current_book(db: Database) -> PriceBook:
    """With every change that has been committed, which `book_of(db).value` may not have yet."""
    cache = book_of(db)
    with db.read() as connection:
        return cache.current(connection)


def catalogue_of(db: Database) -> Cached[Catalogue]:
    """The book's catalogue, without our own prices."""
    return db.cached(CACHE, load_catalogue)
