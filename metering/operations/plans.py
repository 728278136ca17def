"""Creating a plan."""

from typing import Annotated

import msgspec
import sqlalchemy as sa
from msgspec import Meta
from msgspec.structs import replace

from metering.accounts.customers import check_id
from metering.core.errors import Conflict, Invalid
from metering.core.money import parse_amount, parse_decimal
from metering.core.text import check_text
from metering.core.times import now_ms
from metering.ledger.posting import Ledger
from metering.operations.runner import Context, Preview, operation
from metering.plans import store
from metering.plans.terms import Discount, Plan
from metering.plans.views import PlanView, Tier, plan_view
from metering.plans.wording import terms_in_words

MAX_DISCOUNTS = 20


class NewPlan(msgspec.Struct, frozen=True, kw_only=True):
    """Amounts are for a whole month, and before tax."""

    id: Annotated[str, Meta(description='An id of your own, such as "pro".')]
    name: Annotated[str, Meta(description="As invoices show it. By default the id.")] = ""
    fee: Annotated[str, Meta(description="Charged whatever the usage. Credit never pays it.")] = "0"
    included: Annotated[str, Meta(description="The allowance: the amount of usage that is not charged.")] = "0"
    minimum: Annotated[str, Meta(description="The least that is charged for usage, besides the fee.")] = "0"
    discounts: Annotated[tuple[Tier, ...], Meta(description="Typed as `ABOVE=PERCENT`, such as `1000=10`.")] = ()


@operation("plans create", "POST /plans", creates=True)
def create_plan(context: Context, body: NewPlan) -> PlanView:
    """Create a plan. It never changes."""
    plan = replace(_parsed(body), created_at_ms=now_ms())
    store.add_plan(context.connection, plan)
    return plan_view(plan, context.ledger.currency)


@create_plan.on_preview
def _(ledger: Ledger, body: NewPlan) -> Preview:
    with ledger.db.read() as connection:
        if _earlier_plan(ledger, connection, body):
            return Preview()
    final = "A plan can never be changed or deleted. For other terms, create another and move its customers."
    return Preview([*terms_in_words(_parsed(body), ledger.currency), final])


def _earlier_plan(ledger: Ledger, connection: sa.Connection, body: NewPlan) -> PlanView | None:
    new = _parsed(body)
    for known in store.list_plans(connection, plan_id=new.id):
        if replace(known, created_at_ms=0) != new:
            raise Conflict(f'The plan "{new.id}" exists with other terms, and never changes. Choose another id.')
        return plan_view(known, ledger.currency)
    return None


create_plan.on_replay(_earlier_plan)


def _parsed(new: NewPlan) -> Plan:
    if check_id(new.id) != new.id.strip():
        raise Invalid("id begins or ends with a space.")
    if len(new.discounts) > MAX_DISCOUNTS:
        raise Invalid(f"discounts: there are {len(new.discounts):,}; the limit is {MAX_DISCOUNTS}.")
    discounts = sorted(map(_discount, new.discounts), key=lambda each: each.above_nanos)
    if len({each.above_nanos for each in discounts}) < len(discounts):
        raise Invalid("discounts: two have the same threshold. Keep one.")
    return Plan(
        id=new.id,
        name=check_text(new.name.strip() or new.id, "name"),
        fee_nanos=_amount(new.fee, "fee"),
        included_nanos=_amount(new.included, "included"),
        minimum_nanos=_amount(new.minimum, "minimum"),
        discounts=tuple(discounts),
    )


def _discount(tier: Tier) -> Discount:
    percent = parse_decimal(tier.percent, "discounts: percent")
    if not 0 <= percent <= 100:
        raise Invalid(f'discounts: the percent must be from 0 to 100, not "{tier.percent}".')
    return Discount(_amount(tier.above, "discounts: above"), percent)


def _amount(text: str, field: str) -> int:
    if (nanos := parse_amount(text, field)) < 0:
        raise Invalid(f"{field} cannot be negative.")
    return nanos
