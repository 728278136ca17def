"""Adding, withdrawing and listing our own prices."""

from collections.abc import Iterable, Sequence
from datetime import tzinfo

import sqlalchemy as sa
from msgspec.structs import asdict, replace

from metering.core.errors import Conflict, NotFound
from metering.core.money import format_decimal
from metering.core.text import check_text
from metering.core.times import format_time, now_ms
from metering.db import changed
from metering.plans.store import list_plans
from metering.pricing import tables
from metering.pricing.book import CACHE, Price, read_prices, select_prices
from metering.pricing.forms import BadField, PriceForm, PriceView, price_from, price_view
from metering.pricing.status import superseded_prices
from metering.usage.named_units import METERED_UNITS
from metering.usage.quantities import format_units

# The table is declared again here, because `pricing` may not import `accounts`.
_customers = sa.table("customers", sa.column("id", sa.Text))


def add_price(connection: sa.Connection, currency: str, zone: tzinfo, form: PriceForm) -> Price:
    """Validates and stores a price. `currency` and `zone` are the ledger's."""
    return store_price(connection, price_from(form, currency, zone))


def store_price(connection: sa.Connection, price: Price) -> Price:
    lock_prices(connection)
    check_buyer(connection, price)
    (number,) = insert_prices(connection, [price])
    return replace(price, id=number)


def withdraw_price(connection: sa.Connection, price_id: int, at_ms: int | None = None) -> Price:
    """Withdraws a price, by default from its own start, as if it had never been added. It is idempotent."""
    lock_prices(connection)
    price = get_price(connection, price_id)
    at_ms = withdrawal_time(price, at_ms)
    if at_ms != price.withdrawn_from_ms:
        withdrawal = {"price_id": price_id, "effective_from_ms": at_ms, "created_at_ms": now_ms()}
        connection.execute(tables.price_withdrawals.insert(), withdrawal)
        changed(connection, CACHE)
    return replace(price, withdrawn_from_ms=at_ms)


def withdrawal_time(price: Price, wanted_ms: int | None) -> int:
    """It is never before the price's start, and a second withdrawal can only move it earlier."""
    at_ms = max(price.effective_from_ms, wanted_ms or 0)
    if price.withdrawn_from_ms is not None and at_ms > price.withdrawn_from_ms:
        raise Conflict(
            f"Price {price.id} is withdrawn from {format_time(price.withdrawn_from_ms)} already. "
            "To bring it back, add it again."
        )
    return at_ms


def stored_view(connection: sa.Connection, price: Price) -> PriceView:
    """With its status among the prices that this transaction sees."""
    same_model = list_prices(connection, model=price.model, customer_id=price.customer_id)
    return price_view(price, superseded_prices(same_model, now_ms()).get(price.id))


def predecessor(connection: sa.Connection, price: Price) -> Price | None:
    """The price of the same scope that would otherwise apply when this one starts."""
    others = (
        each
        for each in list_prices(connection, model=price.model, customer_id=price.customer_id)
        if each.id != price.id
    )
    applying = (each for each in others if each.scope == price.scope and each.in_force(price.effective_from_ms))
    return max(applying, key=lambda each: (each.effective_from_ms, each.id), default=None)


def get_price(connection: sa.Connection, price_id: int) -> Price:
    found = 0 < price_id < 2**63 and read_prices(connection, select_prices().where(tables.prices.c.id == price_id))
    if not found:
        raise NotFound(f"There is no price {price_id}.")
    return found[0]


def list_prices(
    connection: sa.Connection,
    *,
    model: str | None = None,
    side: str | None = None,
    customer_id: str | None = None,
    plan_id: str | None = None,
) -> list[Price]:
    """Lists prices in the order in which they were added, including withdrawn ones."""
    query = select_prices().order_by(tables.prices.c.id)
    for column, value in {"model": model, "side": side, "customer_id": customer_id, "plan_id": plan_id}.items():
        if value is not None:
            query = query.where(tables.prices.c[column] == check_text(value, column))
    return read_prices(connection, query)


def known_units(connection: sa.Connection) -> set[str]:
    """The named units that the meter fills, or that any price has had a rate for."""
    rates: Iterable[dict[str, str]] = connection.scalars(sa.select(tables.prices.c.units).distinct())
    return set(METERED_UNITS).union(*rates)


def lock_prices(connection: sa.Connection) -> None:
    """Blocks other writers of prices, so that what this transaction reads is still true when it commits."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("LOCK TABLE prices IN SHARE ROW EXCLUSIVE MODE")


def check_buyer(connection: sa.Connection, price: Price) -> None:
    check_customer(connection, price.customer_id)
    check_plan(connection, price.plan_id)


def check_plan(connection: sa.Connection, plan_id: str | None) -> None:
    if plan_id is not None and not list_plans(connection, plan_id=plan_id):
        raise BadField("plan_id", f'there is no plan "{plan_id}". Create the plan first.')


def check_customer(connection: sa.Connection, customer_id: str | None) -> None:
    """A price for a misspelt customer would never apply, and nothing would show it."""
    if customer_id is not None and not connection.scalar(sa.select(_customers).filter_by(id=customer_id)):
        raise BadField("customer_id", f'there is no customer "{customer_id}". Create the customer first.')


def insert_prices(connection: sa.Connection, prices: Sequence[Price]) -> list[int]:
    if not prices:
        return []
    rows = [
        {column: value for column, value in asdict(price).items() if column not in ("id", "withdrawn_from_ms")}
        | {
            "rates": {unit: format_decimal(rate) for unit, rate in price.rates.items()},
            "units": format_units(price.units),
            "markup_percent": None if price.markup_percent is None else format_decimal(price.markup_percent),
        }
        for price in prices
    ]
    changed(connection, CACHE)
    ids: list[int] = sorted(connection.scalars(tables.prices.insert().returning(tables.prices.c.id), rows))
    withdrawals = [
        {"price_id": number, "effective_from_ms": price.withdrawn_from_ms, "created_at_ms": price.created_at_ms}
        for number, price in zip(ids, prices, strict=True)
        if price.withdrawn_from_ms is not None
    ]
    if withdrawals:
        connection.execute(tables.price_withdrawals.insert(), withdrawals)
    return ids
