"""The arithmetic of a plan's terms, with no database."""

from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from metering.core.currency import round_minor
from metering.core.times import month_bounds, parse_time
from metering.plans.schedule import Subscription, schedule_of
from metering.plans.terms import TERMS, Discount, Plan, terms_of
from tests.support.limits import nanos

TIERS = Discount(nanos("1000"), Decimal(10)), Discount(nanos("5000"), Decimal(20))
PRO = Plan(
    id="pro", name="Pro", fee_nanos=nanos("99"), included_nanos=nanos("50"), minimum_nanos=nanos("200"), discounts=TIERS
)


@pytest.mark.parametrize(
    ("share", "usage", "currency", "expected"),
    [
        ("1", "6050", "USD", "-50 -600 0 99"),
        ("1", "80", "USD", "-50 0 170 99"),
        ("1/2", "80", "USD", "-25 0 45 49.5"),
        ("1", "0", "USD", "0 0 200 99"),
        ("1", "1050", "USD", "-50 0 0 99"),
        ("1/2", "3025", "USD", "-25 -300 0 49.5"),
        ("10/31", "80", "USD", "-16.13 0 0.65 31.94"),
        ("1/2", "80", "JPY", "-25 0 45 50"),
        ("1", "30.004", "USD", "-30 0 200 99"),
        ("1", "30.005", "USD", "-30.005 0 200 99"),
    ],
)
def test_terms_apply_in_order_and_scale_with_the_days(share, usage, currency, expected):
    terms = terms_of(PRO, Fraction(share), nanos(usage), currency)
    assert [terms[term] for term in TERMS] == list(map(nanos, expected.split()))


@given(st.integers(0, 40_000), st.integers(1, 31), st.sampled_from([0, 10, 100]), st.sampled_from(["0", "3.33"]))
def test_rounding_never_takes_a_bill_below_its_minimum_or_below_zero(half_cents, days, percent, minimum):
    tier = Discount(0, Decimal(percent))
    plan = Plan(id="p", name="p", included_nanos=nanos("50"), minimum_nanos=nanos(minimum), discounts=(tier,))
    usage, share = half_cents * 5_000_000, Fraction(days, 31)
    terms = terms_of(plan, share, usage, "USD")
    billed, least = round_minor(usage + sum(terms.values()), "USD"), round_minor(plan.minimum_nanos * share, "USD")
    assert billed == least if terms["minimum"] else billed >= least
    assert terms["volume_discount"] <= 0


def test_days_are_those_of_the_calendar_and_the_later_subscription_of_a_day_wins():
    zone, basic = ZoneInfo("Europe/Berlin"), Plan(id="basic", name="Basic")
    starts = [("2025-10-20", "pro"), ("2025-09-01", "pro"), ("2025-10-11", None), ("2025-10-11", "basic")]
    made = [
        Subscription(number=number, id="s", customer_id="c", plan_id=plan, starts_at_ms=parse_time(day, "day", zone))
        for number, (day, plan) in enumerate(starts)
    ]
    held = schedule_of(made, {"pro": PRO, "basic": basic}).holdings(*month_bounds("2025-10", zone), zone)
    assert [(each.plan.id, each.days, each.days_in_month) for each in held] == [("pro", 22, 31), ("basic", 9, 31)]
