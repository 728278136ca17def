"""A customer's plan, as its page, its overview and its invoices show it."""

from collections.abc import Iterator, Sequence

from metering.billing.documents import Invoice
from metering.core.errors import Invalid
from metering.core.times import bounds, month_bounds, now_ms, parse_time, to_datetime
from metering.credits.balances import Balance
from metering.dashboard import display
from metering.dashboard.blocks import Block, Cell, Facts, Field, Form, Row, Rows, Stat, Table, Tone
from metering.dashboard.folded import Folded
from metering.dashboard.form_data import FormData
from metering.dashboard.page_request import BLANK, PageRequest, idempotency_key
from metering.dashboard.plan_display import plan_cell, plan_choices, term_facts
from metering.dashboard.routing import Done
from metering.operations.subscriptions import NewSubscription, create_subscription
from metering.plans.schedule import Holding, Schedule
from metering.plans.store import list_plans, list_subscriptions, read_schedules
from metering.plans.terms import Plan, allowance_of
from metering.plans.views import Status, SubscriptionView, subscription_views

_TONES: dict[Status, Tone] = {"current": "good", "scheduled": "info", "past": "quiet", "replaced": "quiet"}


def schedule_for(request: PageRequest, customer_id: str) -> Schedule:
    with request.ledger.db.read() as connection:
        return read_schedules(connection, [customer_id]).get(customer_id, Schedule())


def plan_stats(request: PageRequest, schedule: Schedule, balance: Balance) -> Iterator[Stat]:
    """The plan that holds now, and this month's allowance under it."""
    now = now_ms()
    holdings = schedule.holdings(*bounds("month", now, request.zone), request.zone)
    for held in (each for each in holdings if each.plan == schedule.plan_at(now)):
        fee = f"{request.money(held.plan.fee_nanos)} a month" if held.plan.fee_nanos else "No fee"
        yield Stat("Plan", held.plan.name, fee, plan_cell(held.plan).href, is_name=True)
        if whole := allowance_of(held.plan, held.share, request.currency):
            used = f"{request.money(whole - balance.allowance_nanos)} of {request.money(whole)} used"
            note = f"{used}, for {_days(held)}" if held.share < 1 else f"{used} this month"
            yield Stat("Allowance left", request.money(balance.allowance_nanos), note)


def plan_facts(request: PageRequest, schedule: Schedule) -> Facts | None:
    """None if the customer has no plan now and none to come."""
    now = now_ms()
    changes: dict[str, Cell] = {}
    plan = latest = schedule.plan_at(now)
    for at_ms, coming in zip(schedule.changes_ms, schedule.plans, strict=True):
        if at_ms > now and coming != latest:
            changes[f"From {display.day(at_ms, request.zone)}"], latest = _coming_cell(request, coming), coming
    title = "Your plan" if request.principal.customer_id else "Plan"
    rows = {"Now": plan_cell(plan), **(term_facts(request, plan) if plan else {}), **changes}
    return Facts(title, rows) if plan or changes else None


def _coming_cell(request: PageRequest, plan: Plan | None) -> Cell:
    """A customer can open a plan only once it has held it."""
    return Cell(plan.name) if plan and request.principal.customer_id else plan_cell(plan)


def plan_forms(request: PageRequest, schedule: Schedule) -> list[Form]:
    if not (request.principal.is_admin and (choices := plan_choices(request))):
        return []
    now = now_ms()
    fields = [idempotency_key(), Field("plan_id", "Plan", choices={"": "Choose one", **choices}, required=True)]
    note = "It holds until the next subscription starts. A month's terms are scaled by the days that each plan held."
    title = "Change the plan" if schedule.plan_at(now) else "Put on a plan"
    start = Form(title, [*fields, start_field(request)], {"subscribe": "Subscribe"}, note)
    if not any(schedule.plan_at(at_ms) for at_ms in (now, *schedule.changes_ms) if at_ms >= now):
        return [start]
    next_month = to_datetime(bounds("month", now, request.zone)[1], request.zone).date().isoformat()
    day = Field("starts_on", "Without a plan from", next_month, "date", hint="The day after its last.", required=True)
    end = Form("End the plan", [idempotency_key(), day], {"end_plan": "End the plan"})
    return [start, end]


def start_field(request: PageRequest) -> Field:
    today = to_datetime(now_ms(), request.zone).date().isoformat()
    return Field("starts_on", "Starts on", today, "date", hint="In an open month, or later.", required=True)


def subscribe(request: PageRequest, form: FormData, id: str) -> Done:
    if not form.text("plan_id"):
        raise Invalid("plan_id is not chosen.")
    return add_subscription(request, id, form.read(NewSubscription))


def end_plan(request: PageRequest, form: FormData, id: str) -> Done:
    return add_subscription(request, id, form.read(NewSubscription, plan_id=None))


def add_subscription(request: PageRequest, customer_id: str, body: NewSubscription) -> Done:
    made = request.run(create_subscription, customer_id, body).result
    holds = f"holds the plan {plan_choices(request)[made.plan_id]}" if made.plan_id else "holds no plan"
    return Done(f"From {_date(request, made.starts_on).text}, {request.name_of('customer_id', customer_id)} {holds}.")


def subscription_table(request: PageRequest, customer_id: str) -> Table | None:
    """The latest start comes first."""
    with request.ledger.db.read() as connection:
        views = subscription_views(list_subscriptions(connection, [customer_id]), request.zone)
        plans = {plan.id: plan for plan in list_plans(connection)} if views else {}
    if request.principal.customer_id:
        views = [each for each in views if each.status != "replaced"]
    if not views:
        return None

    def named(each: SubscriptionView) -> Cell:
        plan = plans.get(each.plan_id or "")
        return _coming_cell(request, plan) if each.status == "scheduled" else plan_cell(plan)

    def make(shown: Sequence[SubscriptionView]) -> list[Row]:
        return [
            [
                named(each),
                _date(request, each.starts_on),
                _date(request, each.last_day),
                Cell(display.label(each.status), tone=_TONES[each.status]),
            ]
            for each in shown
        ]

    views = sorted(views, key=lambda each: each.starts_on)[::-1]
    rows = Rows(views, lambda each: f"{each.plan_id or ''} {each.starts_on} {each.status}", make)
    note = "Of two that start on one day, the one that was made later holds."
    summary = f"History of plans: {display.counted(len(views), 'subscription')}"
    headings = ["Plan", "First day", "Last day", "Status"]
    return Folded("subscriptions", "Subscriptions", headings, rows, note=note, most_rows=20, summary=summary)


def document_plans(request: PageRequest, invoice: Invoice) -> Iterator[Block]:
    """The plans that held in the month of an invoice or a draft."""
    if invoice.kind != "invoice":
        return
    schedule = schedule_for(request, invoice.customer_id)
    for held in schedule.holdings(*month_bounds(invoice.period, request.zone), request.zone):
        part = f"{_days(held)}, so each amount above is scaled by that share."
        rows: dict[str, Cell | str | None] = {
            "Plan": plan_cell(held.plan),
            **term_facts(request, held.plan),
            "Holds for": part if held.share < 1 else "The whole month",
        }
        yield Facts("The plan behind these lines", rows)


def _days(held: Holding) -> str:
    return f"{held.days} of {held.days_in_month} days"


def _date(request: PageRequest, day: str | None) -> Cell:
    return Cell(display.day(parse_time(day, "day", request.zone), request.zone), exact=day) if day else BLANK
