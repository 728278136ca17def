"""A plan's terms, as docs/plans.md gives them."""

from collections import Counter
from dataclasses import dataclass
from datetime import timedelta
from fractions import Fraction
from functools import cache

from tests.reselling.model.calendar import NEVER, cents, first_day

TERMS = ("included_usage", "volume_discount", "minimum", "plan_fee")


@dataclass(frozen=True, eq=False)
class Plan:
    id: str
    fee: int = 0
    included: int = 0
    minimum: int = 0
    discounts: tuple = ()
    """Pairs of a threshold and a percentage, lowest first."""


@cache
def plan_on(subscriptions, day):
    """`subscriptions` are pairs of a first day and a plan, in the order in which they were made."""
    begun = sorted((each for each in subscriptions if each[0] <= day), key=lambda each: each[0])
    return begun[-1][1] if begun else None


@cache
def shares(subscriptions, month):
    """The part of the month for which each plan holds."""
    days = (first_day(month + 1) - first_day(month)).days
    held = Counter(plan_on(subscriptions, first_day(month) + timedelta(days=each)) for each in range(days))
    return {plan: Fraction(count, days) for plan, count in held.items() if plan}


@cache
def terms(plan, share, usage):
    included = min(usage, cents(plan.included * share))
    rest = max(usage - plan.included * share, 0)
    ends = [above * share for above, _ in plan.discounts[1:]] + [NEVER]
    tiers = zip(plan.discounts, ends, strict=False)
    discount = cents(sum(max(0, min(rest, end) - above * share) * Fraction(off, 100) for (above, off), end in tiers))
    return {
        "included_usage": -included,
        "volume_discount": -discount,
        "minimum": cents(max(0, plan.minimum * share - (usage - included - discount))),
        "plan_fee": cents(plan.fee * share),
    }
