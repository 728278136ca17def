"""The sell prices that are for a plan."""

from collections.abc import Collection

import sqlalchemy as sa

from metering.pricing.book import Price, read_prices, select_prices
from metering.pricing.tables import prices


def has_prices(connection: sa.Connection, plan_ids: Collection[str | None]) -> bool:
    """Whether holding one of these plans can change what a request is charged, at any time."""
    return any(price.ever_in_force for price in _prices_of(connection, plan_ids))


def prices_of_plan(connection: sa.Connection, plan_id: str) -> list[Price]:
    """In the order in which they were added, including withdrawn ones."""
    return _prices_of(connection, [plan_id])


def is_for_subscribers(price: Price) -> bool:
    """Whether the plan's customers may read it. A markup would show them the cost."""
    return price.markup_percent is None and price.ever_in_force


def _prices_of(connection: sa.Connection, plan_ids: Collection[str | None]) -> list[Price]:
    return read_prices(connection, select_prices().where(prices.c.plan_id.in_(plan_ids)).order_by(prices.c.id))
