"""A plan, and what its terms make of a month's usage."""

from decimal import Decimal
from fractions import Fraction
from typing import Literal, get_args

import msgspec

from metering.core.currency import round_minor

Term = Literal["included_usage", "volume_discount", "minimum", "plan_fee"]
TERMS: tuple[Term, ...] = get_args(Term)
"""In the order in which they apply. They are also the categories of the adjustments that book them."""


class Discount(msgspec.Struct, frozen=True):
    """Stored as JSON, so the field names are a file format."""

    above_nanos: int
    percent: Decimal


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    """One row of `plans`. Its amounts are for a whole month."""

    id: str
    name: str
    fee_nanos: int = 0
    included_nanos: int = 0
    minimum_nanos: int = 0
    discounts: tuple[Discount, ...] = ()
    """By rising threshold."""
    created_at_ms: int = 0

    def searched_text(self) -> str:
        return f"{self.id} {self.name}"


def allowance_of(plan: Plan, share: Fraction, currency: str) -> int:
    return round_minor(plan.included_nanos * share, currency)


def terms_of(plan: Plan, share: Fraction, usage_nanos: int, currency: str) -> dict[Term, int]:
    """What each term adds to the bill, if the plan held for this share of the month's days."""
    usage = max(usage_nanos, 0)
    covered = min(Fraction(usage), plan.included_nanos * share)
    included = round_minor(covered, currency)
    # Half a minor unit is rounded up here and away from zero in the subtotal, which would pay the customer one.
    if round_minor(usage - included, currency) < 0:
        included = usage
    rest, discount = usage - covered, Fraction(0)
    for tier in reversed(plan.discounts):
        above = max(rest - tier.above_nanos * share, Fraction(0))
        discount += above * Fraction(tier.percent) / 100
        rest -= above
    charged = round_minor(usage - included, currency)
    discounted = min(round_minor(discount, currency), charged)
    if round_minor(usage - included - discounted, currency) < 0:
        discounted = usage - included
    charged = round_minor(usage - included - discounted, currency)
    return {
        "included_usage": -included,
        "volume_discount": -discounted,
        "minimum": max(round_minor(plan.minimum_nanos * share, currency) - charged, 0),
        "plan_fee": round_minor(plan.fee_nanos * share, currency),
    }
