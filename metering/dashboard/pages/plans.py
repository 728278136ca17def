"""Plans, with their terms, prices and subscribers."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from metering.core.errors import Invalid
from metering.core.times import now_ms
from metering.dashboard.blocks import Cell, Facts, Field, Form, Link, Page, Row, Rows, Table
from metering.dashboard.form_data import FormData
from metering.dashboard.page_request import BLANK, PageRequest, idempotency_key, number, url
from metering.dashboard.plan_blocks import add_subscription, start_field
from metering.dashboard.plan_display import discounts_text, plan_cell, visible_plans
from metering.dashboard.price_tables import plan_price_table
from metering.dashboard.routing import Done, screen
from metering.operations.plans import create_plan
from metering.operations.subscriptions import NewSubscription
from metering.plans.schedule import Schedule
from metering.plans.store import get_plan, read_schedules
from metering.plans.terms import Plan
from metering.plans.wording import terms_in_words


class _Subscriber(NamedTuple):
    """A customer, and a time for which it holds the plan."""

    customer_id: str
    from_ms: int
    until_ms: int | None


@screen("/plans", "token")
def plans(request: PageRequest) -> Page:
    is_own, now = request.principal.customer_id is not None, now_ms()
    holders = Counter(plan.id for each in _schedules(request).values() if (plan := each.plan_at(now)))

    def row(plan: Plan) -> Row:
        holds = Cell("Current", tone="good") if holders[plan.id] else BLANK
        amounts = plan.minimum_nanos, plan.included_nanos, plan.fee_nanos
        return [
            plan_cell(plan),
            Cell(plan.id, code=True),
            discounts_text(request, plan) or BLANK,
            holds if is_own else number(holders[plan.id]),
            *map(request.amount, amounts),
        ]

    headings = ["Plan", "Id", "Discounts", "Status" if is_own else "#Subscribers", "#Minimum", "#Included", "#Fee"]
    rows = Rows(visible_plans(request), Plan.searched_text, lambda shown: list(map(row, shown)))
    empty = "You have no plan, so you pay for what you use."
    if not is_own:
        empty = "No plans yet. A plan gives a customer a fee, an allowance, a minimum, discounts or prices of its own."
    note = "Amounts are for a whole month, before tax." if rows.items else ""
    table = Table("plans", "Plans", headings, rows, empty, note=note)
    return Page("Your plans" if is_own else "Plans", [_new_form(request, is_first=not rows.items), table])


plans.runs("create", create_plan, "Created the plan {name}.", "plans/{id}")


@screen("/plans/{id}", "token")
def plan(request: PageRequest, id: str) -> Page:
    with request.ledger.db.read() as connection:
        found = get_plan(connection, id, request.principal.customer_id)
    terms: dict[str, Cell | str | None] = {
        "Each month": "\n".join(terms_in_words(found, request.currency)),
        "Part of a month": "Each amount is scaled by the days for which the plan holds.",
        "Credit": "It pays for usage and a minimum, but never for the fee." if found.fee_nanos else None,
        "Tax": "It is added to these amounts.",
    }
    customers = Field("customer_id", "Customer", choices={"": "Choose one", **request.customer_choices}, required=True)
    fields, note = (
        [idempotency_key(), customers, start_field(request)],
        "It takes the place of any plan that they hold.",
    )
    blocks = [
        Facts("Terms", terms),
        plan_price_table(request, found.id),
        _subscriber_table(request, found),
        Form("Put a customer on this plan", fields, {"subscribe": "Subscribe"}, note),
    ]
    return Page(found.name, blocks, found.id, parent=Link("Plans", url("plans")))


@plan.action("subscribe")
def subscribe(request: PageRequest, form: FormData, id: str) -> Done:
    if not (customer_id := form.text("customer_id")):
        raise Invalid("customer_id is not chosen.")
    return add_subscription(request, customer_id, form.read(NewSubscription, plan_id=id))


def _schedules(request: PageRequest) -> dict[str, Schedule]:
    """Of the customers that the visitor may see."""
    own = request.principal.customer_id
    with request.ledger.db.read() as connection:
        return read_schedules(connection, None if own is None else [own])


def _held_by(customer_id: str, schedule: Schedule, plan: Plan) -> Iterator[_Subscriber]:
    for from_ms, until_ms, held in zip_longest(schedule.changes_ms, schedule.changes_ms[1:], schedule.plans):
        if held == plan:
            yield _Subscriber(customer_id, from_ms, until_ms)


def _subscriber_table(request: PageRequest, plan: Plan) -> Table:
    """Those who hold it now come first, then those who will, and then those who did."""
    now = now_ms()
    statuses = [Cell("Current", tone="good"), Cell("Scheduled", tone="info"), Cell("Past", tone="quiet")]

    def place(each: _Subscriber) -> int:
        return 1 if each.from_ms > now else 2 if each.until_ms and each.until_ms <= now else 0

    def text_of(each: _Subscriber) -> str:
        return f"{request.name_of('customer_id', each.customer_id)} {each.customer_id} {statuses[place(each)].text}"

    def make(shown: Sequence[_Subscriber]) -> list[Row]:
        return [
            [
                request.customer(each.customer_id),
                request.day(each.from_ms),
                request.day(each.until_ms and each.until_ms - 1),
                statuses[place(each)],
            ]
            for each in shown
        ]

    found = [each for id, schedule in _schedules(request).items() for each in _held_by(id, schedule, plan)]
    found.sort(key=lambda each: (place(each), text_of(each).casefold()))
    title = "Your subscriptions" if request.principal.customer_id else "Subscribers"
    headings = ["Customer", "First day", "Last day", "Status"]
    return Table("subscribers", title, headings, Rows(found, text_of, make), "There are none yet.", most_rows=50)


def _new_form(request: PageRequest, *, is_first: bool) -> Form:
    fields = [
        Field("id", "Id", hint="Short, such as pro.", required=True),
        Field("name", "Name", hint="As invoices show it."),
        Field("fee", "Fee", kind="decimal", hint="Charged whatever the usage."),
        Field("included", "Included usage", kind="decimal", hint="The allowance, which is not charged."),
        Field("minimum", "Minimum", kind="decimal", hint="The least for usage, besides the fee."),
        Field("discounts", "Volume discounts", hint="1000=10, 5000=20 is 10% off above 1,000, then 20% above 5,000."),
    ]
    note = f"Amounts are for a whole month, in {request.currency} before tax. Empty means none. A plan never changes."
    return Form("New plan", fields, {"create": "Create plan"}, note, folded=not is_first)
