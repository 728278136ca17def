"""Budgets, and how near each is to its limit."""

from decimal import Decimal

from metering.budgets.allowance import allowance_of
from metering.budgets.budgets import Budget, Standing, get_budget, list_budgets
from metering.core.errors import Invalid
from metering.core.money import format_decimal, format_nanos, parse_amount
from metering.core.times import format_time
from metering.dashboard import display
from metering.dashboard.attention import NEAR_LIMIT_PERCENT
from metering.dashboard.blocks import Cell, Field, Form, Link, Page, Stat, Stats, Table, Tone
from metering.dashboard.form_data import FormData
from metering.dashboard.page_request import PageRequest, idempotency_key, url
from metering.dashboard.routing import Done, screen
from metering.operations.budgets import NewBudget, create_budget, delete_budget, update_budget

_PERIODS = {"month": "Monthly", "week": "Weekly", "day": "Daily", "total": "In total"}
_KINDS = {"month": "monthly", "week": "weekly", "day": "daily", "total": "total"}


@screen("/budgets", "any")
def budgets(request: PageRequest) -> Page:
    customer_id, key_id = request.principal.narrow()
    owners = {"": "Choose one"} | {f"customer_id:{id}": name for id, name in request.customer_choices.items()}
    owners |= {f"key_id:{id}": f"Key: {name}" for id, name in request.key_choices.items()}
    fields = [idempotency_key(), Field("owner", "Applies to", choices=owners, required=True), *_fields(request, None)]
    blocks = [
        Form("New budget", fields, {"create": "Create budget"}, "It starts from what its period has spent already."),
        _allowance(request, key_id) if key_id else None,
        budget_table(
            request, "This key's budgets" if key_id else "All budgets", customer_id=customer_id, key_id=key_id
        ),
    ]
    return Page("Budgets", blocks)


@budgets.action("create")
def create(request: PageRequest, form: FormData) -> Done:
    field, _, owner = form.text("owner").partition(":")
    if field not in ("customer_id", "key_id"):
        raise Invalid("owner is empty. Choose a customer or a key.")
    created = request.run(create_budget, form.read(NewBudget, **{field: owner})).result
    return Done(f"Created the budget, with {request.money(created.remaining)} left.")


@screen("/budgets/{id}", "admin")
def budget(request: PageRequest, id: str) -> Page:
    standing = get_budget(request.ledger, id)
    found, (kind, owner) = standing.budget, standing.budget.owner
    stats = [
        Stat("Limit", request.money(found.limit_nanos), _PERIODS[found.period]),
        Stat("Spent", request.money(standing.spent_nanos), _used(standing).text, _requests(standing)),
        Stat("Held", request.money(standing.held_nanos), "For requests under way"),
        Stat("Remaining", request.money(standing.remaining_nanos)),
    ]
    blocks = [
        Stats(stats),
        Form("Edit budget", _fields(request, found), {"update": "Save"}, folded=False),
        Form("Delete", [], {"delete": "Delete this budget"}, "Its limit ends at once. Entries stay.", is_final=True),
    ]
    subtitle = f"On the {kind} {request.name_of(f'{kind}_id', owner)}"
    return Page(found.name or "Budget", blocks, subtitle, parent=Link("Budgets", url("budgets")))


budget.runs("update", update_budget, "Saved.")
budget.runs("delete", delete_budget, "Deleted the budget.", "budgets")


def budget_table(
    request: PageRequest, title: str, *, customer_id: str | None = None, key_id: str | None = None
) -> Table:
    rows, may_edit = [], request.principal.is_among(budget.audience)
    for standing in list_budgets(request.ledger, customer_id=customer_id, key_id=key_id):
        each = standing.budget
        resets = (
            f"resets {display.day(standing.resets_at_ms, request.zone, year=False)}" if standing.resets_at_ms else ""
        )
        rows.append(
            [
                Cell(each.name or "Unnamed", url("budgets", each.id) if may_edit else None),
                request.key(each.key_id) if each.key_id else request.customer(each.customer_id or ""),
                Cell(_PERIODS[each.period], note=resets),
                Cell("Refuses", tone="info") if each.hard else Cell("Alerts", tone="quiet"),
                _used(standing),
                request.amount(standing.spent_nanos, _requests(standing)),
                *map(request.amount, (standing.held_nanos, each.limit_nanos, standing.remaining_nanos)),
            ]
        )
    headings = ["Budget", "Applies to", "Period", "At the limit", "#Used", "#Spent", "#Held", "#Limit", "#Remaining"]
    return Table("budgets", title, headings, rows, "No budgets yet.")


def _used(standing: Standing) -> Cell:
    spent, limit = standing.spent_nanos, standing.budget.limit_nanos
    tone: Tone = "bad" if spent >= limit else "warn" if spent * 100 >= limit * NEAR_LIMIT_PERCENT else "good"
    return Cell(display.percent(spent, limit), tone=tone, bar=spent / limit if limit else 1)


def _requests(standing: Standing) -> str:
    kind, owner = standing.budget.owner
    since = format_time(standing.period_start_ms) if standing.period_start_ms else None
    return url("requests", **{f"{kind}_id": owner, "from": since})


def _allowance(request: PageRequest, key_id: str) -> Stats:
    allowance = allowance_of(request.ledger, key_id)

    def shown(amount: str | None, otherwise: str) -> str:
        return otherwise if amount is None else request.money(parse_amount(amount, "amount"))

    return Stats(
        [
            Stat("Left to spend", shown(allowance.remaining, "No limit"), "Under this key's and its customer's limits"),
            Stat("Credit", shown(allowance.credit, "Not prepaid")),
            *(
                Stat(
                    f"Customer's {_KINDS[each.period]} budget",
                    f"{shown(each.remaining, '')} left",
                    "Shared by its keys" + ("" if each.hard else "; it only alerts"),
                )
                for each in allowance.budgets
                if each.on == "customer"
            ),
        ]
    )


def _fields(request: PageRequest, budget: Budget | None) -> list[Field]:
    limit = format_decimal(Decimal(format_nanos(budget.limit_nanos))) if budget else ""
    alerts = ", ".join(map(str, budget.alert_percents if budget else (NEAR_LIMIT_PERCENT, 100)))
    is_hard = "true" * (budget is None or budget.hard)
    return [
        Field("name", "Name", (budget and budget.name) or ""),
        Field("limit", "Limit", limit, "decimal", hint=f"In {request.currency}.", required=True),
        Field("period", "Period", budget.period if budget else "month", choices=_PERIODS),
        Field("alert_percents", "Alert at", alerts, hint="Percentages, announced by webhook."),
        Field("hard", "Refuse requests at the limit", is_hard, "check"),
    ]
