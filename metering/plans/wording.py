"""A plan's terms in words, the same in a preview and on a page."""

from metering.core.money import format_decimal
from metering.core.phrases import money
from metering.plans.terms import Plan


def terms_in_words(plan: Plan, currency: str) -> list[str]:
    """One sentence for each term that the plan has, and at least one."""
    sentences = []
    if plan.fee_nanos:
        sentences.append(f"The fee is {money(plan.fee_nanos, currency)} a month.")
    if plan.included_nanos:
        sentences.append(f"The first {money(plan.included_nanos, currency)} of a month's usage is included.")
    usage = "usage beyond the allowance" if plan.included_nanos else "usage"
    if plan.discounts:
        tiers = (
            f"{format_decimal(each.percent)}% above {money(each.above_nanos, currency)}" for each in plan.discounts
        )
        sentences.append(f"A month's {usage} is discounted by {', then '.join(tiers)}.")
    if plan.minimum_nanos:
        besides = ", besides the fee" if plan.fee_nanos else ""
        sentences.append(f"At least {money(plan.minimum_nanos, currency)} a month is charged for {usage}{besides}.")
    return sentences or ["It has no fee, allowance, discount or minimum."]
