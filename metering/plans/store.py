"""Reads and adds plans and subscriptions."""

from collections import defaultdict
from collections.abc import Collection

import msgspec
import sqlalchemy as sa

from metering.core.errors import NotFound
from metering.core.search import matching
from metering.core.text import check_text
from metering.core.times import now_ms
from metering.db import changed
from metering.db.bulk import lookup_batches
from metering.plans.schedule import Schedule, Subscription, in_effect, schedule_of
from metering.plans.tables import SUBSCRIPTIONS, plans, subscriptions
from metering.plans.terms import Plan


def add_plan(connection: sa.Connection, plan: Plan) -> None:
    connection.execute(plans.insert(), msgspec.to_builtins(plan))


def get_plan(connection: sa.Connection, plan_id: str, customer_id: str | None = None) -> Plan:
    """With `customer_id`, a plan that the customer has never held is not found."""
    for plan in list_plans(connection, customer_id, plan_id=plan_id):
        return plan
    raise NotFound(f'There is no plan "{plan_id}".')


def list_plans(
    connection: sa.Connection,
    customer_id: str | None = None,
    *,
    plan_id: str | None = None,
    after: str | None = None,
    limit: int | None = None,
    search: str | None = None,
) -> list[Plan]:
    """In order of id. `customer_id` narrows the list to those that the customer holds or has held."""
    query = plans.select().order_by(plans.c.id).limit(None if search else limit)
    if customer_id is not None:
        own = in_effect(list_subscriptions(connection, [customer_id]))
        query = query.where(plans.c.id.in_({each.plan_id for each in own if each.starts_at_ms <= now_ms()} - {None}))
    if plan_id is not None:
        query = query.where(plans.c.id == check_text(plan_id, "plan_id"))
    if after is not None:
        query = query.where(plans.c.id > after)
    found = msgspec.convert(connection.execute(query).all(), list[Plan], from_attributes=True)
    return matching(found, Plan.searched_text, search, limit)


def add_subscription(connection: sa.Connection, subscription: Subscription) -> Subscription:
    """The ledger must be locked."""
    row = msgspec.structs.asdict(subscription)
    del row["number"]
    number = connection.execute(subscriptions.insert().returning(subscriptions.c.number), row).scalar_one()
    changed(connection, SUBSCRIPTIONS, ("customer", subscription.customer_id))
    return msgspec.structs.replace(subscription, number=number)


def list_subscriptions(connection: sa.Connection, customer_ids: Collection[str] | None = None) -> list[Subscription]:
    """Each customer's in the order in which they were made. By default those of all customers."""
    every = subscriptions.select().order_by(subscriptions.c.number)
    batches = lookup_batches(list(customer_ids or ()))
    queries = [every] if customer_ids is None else [every.where(subscriptions.c.customer_id.in_(b)) for b in batches]
    return [Subscription(**row) for query in queries for row in connection.execute(query).mappings()]


def read_schedules(connection: sa.Connection, customer_ids: Collection[str] | None = None) -> dict[str, Schedule]:
    """Of those customers, by default all, that have a subscription."""
    own: defaultdict[str, list[Subscription]] = defaultdict(list)
    for subscription in list_subscriptions(connection, customer_ids):
        own[subscription.customer_id].append(subscription)
    named = {each.plan_id for found in own.values() for each in found if each.plan_id}
    known = {
        row.id: msgspec.convert(row, Plan, from_attributes=True)
        for ids in lookup_batches(list(named))
        for row in connection.execute(plans.select().where(plans.c.id.in_(ids)))
    }
    return {customer_id: schedule_of(found, known) for customer_id, found in own.items()}
