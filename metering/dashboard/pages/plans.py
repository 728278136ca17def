"""Plans, with their terms, prices and subscribers."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from metering.accounts.tables import customers
from metering.core.errors import Invalid
from metering.core.times import now_ms
from metering.dashboard.blocks import Cell, Facts, Field, Form, Link, Page, Row, Rows, Table
from metering.dashboard.form_data import FormData
from metering.dashboard.page_request import BLANK, PageRequest, idempotency_key, number, url
from metering.dashboard.plan_blocks import add_subscription, start_field
from metering.dashboard.plan_display import discounts_text, plan_cell, visible_plans
from metering.dashboard.price_tables import plan_price_table
from metering.dashboard.routing import Done, screen
from metering.dashboard.stored_rows import Found, Query, stored_rows
from metering.operations.plans import create_plan
from metering.operations.subscriptions import NewSubscription
from metering.plans.store import get_plan
from metering.plans.tables import subscriptions
from metering.plans.terms import Plan
from metering.plans.wording import terms_in_words

_HELD, _OTHER = subscriptions.c, subscriptions.alias().c
_OF_THE_SAME_CUSTOMER = _OTHER.customer_id == _HELD.customer_id
_IS_REPLACED = sa.exists().where(
    _OF_THE_SAME_CUSTOMER, _OTHER.starts_at_ms == _HELD.starts_at_ms, _OTHER.number > _HELD.number
)
_UNTIL_MS = (
    sa.select(sa.func.min(_OTHER.starts_at_ms))
    .where(_OF_THE_SAME_CUSTOMER, _OTHER.starts_at_ms > _HELD.starts_at_ms)
    .scalar_subquery()
)
_STATUSES = [Cell("Current", tone="good"), Cell("Scheduled", tone="info"), Cell("Past", tone="quiet")]


@screen("/plans", "token")
def plans(request: PageRequest) -> Page:
    is_own = request.principal.customer_id is not None
    counting = _subscriptions(request, _HELD.plan_id, sa.func.count()).where(_status() == 0).group_by(_HELD.plan_id)
    with request.ledger.db.read() as connection:
        holders = Counter({row[0]: row[1] for row in connection.execute(counting)})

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
    picker = Field("customer_id", "Customer", choices={"": "Choose one"} | request.customer_choices, required=True)
    fields, note = (
        [idempotency_key(), picker, start_field(request)],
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


def _subscriptions(request: PageRequest, *columns: sa.ColumnElement[Any]) -> Query:
    """Those that have any effect, of the customers that the visitor may see."""
    query, own = sa.select(*columns).select_from(subscriptions).where(~_IS_REPLACED), request.principal.customer_id
    return query if own is None else query.where(_HELD.customer_id == own)


def _status() -> sa.ColumnElement[int]:
    """A place in `_STATUSES`."""
    return sa.case((_HELD.starts_at_ms > now_ms(), 1), (now_ms() >= _UNTIL_MS, 2), else_=0)


def _subscriber_table(request: PageRequest, plan: Plan) -> Table:
    """Those who hold it now come first, then those who will, and then those who did."""

    def make(shown: Sequence[Found]) -> list[Row]:
        request.look_up("customer_id", (each.customer_id for each in shown))
        return [
            [request.customer(id), request.day(from_ms), request.day(until_ms and until_ms - 1), _STATUSES[place]]
            for id, from_ms, until_ms, place, *_ in shown
        ]

    status = _status()
    found = _subscriptions(request, _HELD.customer_id, _HELD.starts_at_ms, _UNTIL_MS, status)
    found = found.join(customers, customers.c.id == _HELD.customer_id).where(_HELD.plan_id == plan.id)
    found = found.order_by(status, sa.func.lower(customers.c.name), _HELD.customer_id, _HELD.starts_at_ms)
    status_text = sa.case({place: cell.text for place, cell in enumerate(_STATUSES)}, value=status)
    rows = stored_rows(request.ledger.db, found, found.add_columns(customers.c.name, customers.c.id, status_text), make)
    title = "Your subscriptions" if request.principal.customer_id else "Subscribers"
    headings = ["Customer", "First day", "Last day", "Status"]
    return Table("subscribers", title, headings, rows, "There are none yet.", most_rows=50)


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
