"""The changes to our own prices, exchange rates and subscriptions that took effect before they were made."""

from typing import NamedTuple

import sqlalchemy as sa

from metering.plans.tables import subscriptions
from metering.pricing.book import ANY_MODEL
from metering.pricing.tables import exchange_rates, price_withdrawals, prices


class Backdated(NamedTuple):
    """The changes for one model, and one customer or plan. An exchange rate is for every model and customer."""

    model: str
    customer_id: str | None
    effective_from_ms: int
    """The earliest of them."""
    created_at_ms: int
    """The latest."""
    plan_id: str | None = None


def backdated_into(connection: sa.Connection, from_ms: int, to_ms: int) -> list[Backdated]:
    """Those that were made after a range began, and take effect before it ends."""
    scope = prices.c.model, prices.c.customer_id, prices.c.plan_id
    changes = sa.union_all(
        sa.select(*scope, *prices.c["effective_from_ms", "created_at_ms"]),
        sa.select(*scope, *price_withdrawals.c["effective_from_ms", "created_at_ms"]).join_from(
            price_withdrawals, prices
        ),
        sa.select(sa.literal(ANY_MODEL), sa.null(), sa.null(), *exchange_rates.c["effective_from_ms", "created_at_ms"]),
    ).subquery()
    model, customer_id, plan_id, effective, created = changes.c
    query = sa.select(model, customer_id, sa.func.min(effective), sa.func.max(created), plan_id)
    query = query.group_by(model, customer_id, plan_id)
    rows = connection.execute(query.where(effective < created, effective < to_ms, created >= from_ms))
    return [Backdated(*row) for row in rows]


def backdated_subscriptions(from_ms: int, to_ms: int) -> sa.Subquery:
    """As `backdated_into`, for customers that have ever subscribed to a plan that has prices."""
    every, its = subscriptions.alias().c, subscriptions.c
    concerned = sa.select(every.customer_id).where(every.plan_id.in_(sa.select(prices.c.plan_id)))
    is_backdated = (its.starts_at_ms < its.created_at_ms) & (its.starts_at_ms < to_ms) & (its.created_at_ms >= from_ms)
    return subscriptions.select().where(is_backdated, its.customer_id.in_(concerned)).subquery()
