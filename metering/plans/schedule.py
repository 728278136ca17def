"""Which plan a customer holds when."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping
from datetime import tzinfo
from fractions import Fraction
from itertools import pairwise

import msgspec

from metering.core.times import to_datetime
from metering.plans.terms import Plan


class Subscription(msgspec.Struct, frozen=True, kw_only=True):
    """One row of `subscriptions`. It holds until the next one starts."""

    number: int = 0
    id: str
    customer_id: str
    plan_id: str | None
    """Null ends the plan."""
    starts_at_ms: int
    """The start of a day."""
    created_at_ms: int = 0


class Holding(msgspec.Struct, frozen=True):
    """How long a plan held in one month."""

    plan: Plan
    days: int
    days_in_month: int

    @property
    def share(self) -> Fraction:
        return Fraction(self.days, self.days_in_month)


class Schedule(msgspec.Struct, frozen=True):
    changes_ms: tuple[int, ...] = ()
    """The instants at which a subscription starts, in order."""
    plans: tuple[Plan | None, ...] = ()
    """What holds from each of them."""

    def plan_at(self, at_ms: int) -> Plan | None:
        place = bisect_right(self.changes_ms, at_ms)
        return self.plans[place - 1] if place else None

    def holdings(self, start_ms: int, end_ms: int, zone: tzinfo) -> list[Holding]:
        """One for each plan that held in a month, in the order in which they first did."""

        def days(from_ms: int, to_ms: int) -> int:
            return (to_datetime(to_ms, zone).date() - to_datetime(from_ms, zone).date()).days

        held: dict[Plan, int] = {}
        for from_ms, to_ms in pairwise([start_ms, *(at for at in self.changes_ms if start_ms < at < end_ms), end_ms]):
            if plan := self.plan_at(from_ms):
                held[plan] = held.get(plan, 0) + days(from_ms, to_ms)
        return [Holding(plan, count, days(start_ms, end_ms)) for plan, count in held.items()]


def in_effect(subscriptions: Iterable[Subscription]) -> list[Subscription]:
    """In order of their start. Of those that start on one day, only the last made has any effect."""
    ordered = sorted(subscriptions, key=lambda each: (each.starts_at_ms, each.number))
    return list({each.starts_at_ms: each for each in ordered}.values())


def schedule_of(subscriptions: Iterable[Subscription], plans: Mapping[str, Plan]) -> Schedule:
    found = in_effect(subscriptions)
    return Schedule(
        tuple(each.starts_at_ms for each in found),
        tuple(plans[each.plan_id] if each.plan_id else None for each in found),
    )
