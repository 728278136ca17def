"""Putting a customer on a plan, changing it and ending it."""

import secrets
from typing import Annotated

import msgspec
import sqlalchemy as sa
from msgspec import UNSET, Meta, UnsetType

from metering.accounts import get_customer
from metering.billing.periods import closed_until_ms, months_between
from metering.core.errors import Conflict, Invalid
from metering.core.phrases import counted, money
from metering.core.text import check_text
from metering.core.times import bounds, month_bounds, month_of, now_ms, parse_time, to_datetime
from metering.credits import cache
from metering.ledger.entries import IS_REQUEST
from metering.ledger.posting import Ledger
from metering.ledger.tables import entries
from metering.operations.inputs import IdempotencyKey
from metering.operations.runner import Context, Preview, operation
from metering.plans import store
from metering.plans.schedule import Schedule, Subscription, schedule_of
from metering.plans.terms import terms_of
from metering.plans.views import SubscriptionView, subscription_views
from metering.plans.wording import terms_in_words
from metering.pricing.plan_prices import has_prices

MAX_BACKDATED_MONTHS = 120


class NewSubscription(msgspec.Struct, frozen=True, kw_only=True):
    """It holds until the next one starts. The `id` is unique within the customer."""

    id: IdempotencyKey | None = None
    plan_id: (
        Annotated[str, Meta(description="Required. Null, or empty when typed, ends the plan.")] | UnsetType | None
    ) = UNSET
    starts_on: Annotated[str, Meta(description="A date in an open month or later. By default today.")] | None = None


@operation("subscriptions create", "POST /customers/{id}/subscriptions", creates=True)
def create_subscription(context: Context, id: str, body: NewSubscription) -> SubscriptionView:
    """Put a customer on a plan from a date, or end its plan."""
    ledger, txn = context.ledger, context.txn
    new = _parsed(ledger, id, body)
    context.warnings += _preview(ledger, txn.connection, new).warnings
    store.add_subscription(txn.connection, new)
    cache.track(txn, new.customer_id)
    return subscription_views(store.list_subscriptions(txn.connection, [id]), ledger.zone)[-1]


@create_subscription.on_preview
def _(ledger: Ledger, id: str, body: NewSubscription) -> Preview:
    with ledger.db.read() as connection:
        if _earlier_subscription(ledger, connection, id, body):
            return Preview()
        return _preview(ledger, connection, _parsed(ledger, id, body))


def _earlier_subscription(
    ledger: Ledger, connection: sa.Connection, id: str, body: NewSubscription
) -> SubscriptionView | None:
    new = _parsed(ledger, id, body)
    own = store.list_subscriptions(connection, [new.customer_id])
    for known, view in zip(own, subscription_views(own, ledger.zone), strict=True):
        if known.id == new.id:
            if known.plan_id != new.plan_id or (body.starts_on and known.starts_at_ms != new.starts_at_ms):
                raise Conflict(
                    f'The subscription "{new.id}" exists with other content. Give this one an id of its own.'
                )
            return view
    return None


create_subscription.on_replay(_earlier_subscription)


def _parsed(ledger: Ledger, customer_id: str, new: NewSubscription) -> Subscription:
    if new.plan_id is UNSET:
        raise Invalid("plan_id is required. To end the plan, give null, or an empty text on the command line.")
    at_ms = now_ms() if new.starts_on is None else parse_time(new.starts_on, "starts_on", ledger.zone)
    day_ms = bounds("day", at_ms, ledger.zone)[0]
    if new.starts_on is not None and at_ms != day_ms:
        raise Invalid("starts_on: a plan holds for whole days, so give a date such as 2026-11-16, with no time.")
    return Subscription(
        id=f"sub_{secrets.token_hex(12)}" if new.id is None else check_text(new.id, "id"),
        customer_id=check_text(customer_id, "customer_id"),
        plan_id=new.plan_id,
        starts_at_ms=day_ms,
        created_at_ms=now_ms(),
    )


def _preview(ledger: Ledger, connection: sa.Connection, new: Subscription) -> Preview:
    zone, currency, customer = ledger.zone, ledger.currency, get_customer(connection, new.customer_id)
    plans = {plan.id: plan for plan in store.list_plans(connection)}
    plan = None if new.plan_id is None else store.get_plan(connection, new.plan_id)
    months = _checked_months(ledger, connection, new)
    own = store.list_subscriptions(connection, [customer.id])
    before = schedule_of(own, plans)
    last = msgspec.structs.replace(new, number=max((each.number for each in own), default=0) + 1)
    after = schedule_of([*own, last], plans)
    end_ms = next((at_ms for at_ms in after.changes_ms if at_ms > new.starts_at_ms), None)

    since = to_datetime(new.starts_at_ms, zone).date()
    until = f", until its subscription of {to_datetime(end_ms, zone).date()} starts" if end_ms else ""
    holds = f'holds the plan "{plan.name}"' if plan else "holds no plan"
    effects = [f'From {since}, "{customer.name}" {holds}{until}.', *(terms_in_words(plan, currency) if plan else [])]
    old, changed = (_least(ledger, schedule, months) for schedule in (before, after))
    if old != changed:
        span = months[0] if len(months) == 1 else f"{months[0]} to {months[-1]}"
        effects.append(
            f"Its fees and minimums for {span}, each for the days that a plan holds, go from "
            f"{money(old, currency)} to {money(changed, currency)}."
        )
    effects.append("Until its month is closed, another subscription for the same day replaces this one.")
    named = [each.id for each in (plan, before.plan_at(new.starts_at_ms)) if each]
    return Preview(effects, _rerate_warnings(ledger, connection, new, named))


def _checked_months(ledger: Ledger, connection: sa.Connection, new: Subscription) -> list[str]:
    """From the subscription's first month to the present one."""
    if new.starts_at_ms < (opens_ms := closed_until_ms(connection)):
        raise Conflict(
            f"starts_on: {month_of(new.starts_at_ms, ledger.zone)} is closed. "
            f"Start it on {to_datetime(opens_ms, ledger.zone).date()} or later.",
            "period_closed",
        )
    months = list(months_between(new.starts_at_ms, max(now_ms(), new.starts_at_ms) + 1, ledger.zone))
    if len(months) > MAX_BACKDATED_MONTHS:
        raise Invalid(f"starts_on is {counted(len(months), 'month')} ago; the limit is {MAX_BACKDATED_MONTHS}.")
    return months


def _least(ledger: Ledger, schedule: Schedule, months: list[str]) -> int:
    """What the months would cost with no usage."""
    holdings = (each for month in months for each in schedule.holdings(*month_bounds(month, ledger.zone), ledger.zone))
    return sum(sum(terms_of(each.plan, each.share, 0, ledger.currency).values()) for each in holdings)


def _rerate_warnings(ledger: Ledger, connection: sa.Connection, new: Subscription, plan_ids: list[str]) -> list[str]:
    if new.starts_at_ms >= bounds("day", now_ms(), ledger.zone)[0]:
        since = sa.select(entries.c.id).filter_by(customer_id=new.customer_id).limit(1)
        since = since.where(entries.c.booked_at_ms >= new.starts_at_ms, IS_REQUEST)
        if not (has_prices(connection, plan_ids) and connection.scalar(since)):
            return []
    day = to_datetime(new.starts_at_ms, ledger.zone).date()
    return [
        f"The subscription is backdated. Its terms apply from {day}, but the requests since then keep their prices. "
        f"To apply prices by plan to them, rerate this customer's requests from {day}."
    ]
