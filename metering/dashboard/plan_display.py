"""Plans as a person reads them."""

from metering.core.money import format_decimal
from metering.dashboard.blocks import Cell
from metering.dashboard.page_request import PageRequest, url
from metering.plans.store import list_plans
from metering.plans.terms import Plan


def visible_plans(request: PageRequest) -> list[Plan]:
    """By name."""
    with request.ledger.db.read() as connection:
        return sorted(list_plans(connection, request.principal.customer_id), key=lambda plan: plan.name.casefold())


def plan_choices(request: PageRequest) -> dict[str, str]:
    """Each has its id too, since a plan never changes, and so its successor often has the same name."""
    plans = visible_plans(request)
    return {plan.id: plan.name if plan.name == plan.id else f"{plan.name} ({plan.id})" for plan in plans}


def discounts_text(request: PageRequest, plan: Plan) -> str:
    return ", ".join(
        f"{format_decimal(each.percent)}% above {request.money(each.above_nanos)}" for each in plan.discounts
    )


def term_facts(request: PageRequest, plan: Plan) -> dict[str, Cell | str | None]:
    """Those that the plan has. Its own page has them as sentences."""

    def monthly(nanos: int, more: str = "") -> str | None:
        return f"{request.money(nanos)} a month{more}" if nanos else None

    return {
        "Fee": monthly(plan.fee_nanos),
        "Included usage": monthly(plan.included_nanos),
        "Discounts": discounts_text(request, plan),
        "Minimum": monthly(plan.minimum_nanos, ", besides the fee" if plan.fee_nanos else ""),
    }


def plan_cell(plan: Plan | None) -> Cell:
    return Cell(plan.name, url("plans", plan.id)) if plan else Cell("No plan")
