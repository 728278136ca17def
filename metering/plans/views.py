"""Plans and subscriptions as the API and the command line show them."""

from collections.abc import Sequence
from datetime import tzinfo
from itertools import zip_longest
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from metering.core.money import format_decimal, format_nanos
from metering.core.times import now_ms, to_datetime
from metering.core.views import view_from
from metering.plans.schedule import Subscription, in_effect
from metering.plans.terms import Plan

Status = Literal["past", "current", "scheduled", "replaced"]


class Tier(msgspec.Struct, frozen=True):
    """A volume discount. It applies to the usage beyond the allowance that lies between this and the next threshold."""

    above: Annotated[str, Meta(description='An amount, such as "1000".')]
    percent: Annotated[str, Meta(description="From 0 to 100.")]


class PlanView(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    name: str
    currency: str
    fee: str
    included: str
    minimum: str
    discounts: list[Tier]
    created_at: str


class SubscriptionView(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    customer_id: str
    plan_id: str | None
    starts_on: str
    last_day: Annotated[str | None, Meta(description="The day before the next subscription starts.")]
    status: Annotated[Status, Meta(description="It is `replaced` if one that was made later starts on the same day.")]
    created_at: str


def plan_view(plan: Plan, currency: str) -> PlanView:
    tiers = [Tier(format_nanos(each.above_nanos), format_decimal(each.percent)) for each in plan.discounts]
    return view_from(PlanView, plan, currency=currency, discounts=tiers)


def subscription_views(own: Sequence[Subscription], zone: tzinfo) -> list[SubscriptionView]:
    """`own` are all of one customer's."""
    effective, at_ms = in_effect(own), now_ms()
    ends = dict(zip_longest(effective, (each.starts_at_ms for each in effective[1:])))

    def day(at_ms: int) -> str:
        return to_datetime(at_ms, zone).date().isoformat()

    def view(each: Subscription) -> SubscriptionView:
        end_ms = ends.get(each)
        status = "scheduled" if each.starts_at_ms > at_ms else "past" if end_ms and end_ms <= at_ms else "current"
        return view_from(
            SubscriptionView,
            each,
            starts_on=day(each.starts_at_ms),
            last_day=day(end_ms - 1) if end_ms else None,
            status=status if each in ends else "replaced",
        )

    return [view(each) for each in own]
