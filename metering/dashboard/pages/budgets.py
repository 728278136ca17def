"""Budgets, and how near each is to its limit."""

from decimal import Decimal

from metering.dashboard import wording
from metering.dashboard.attention import NEAR_LIMIT_PERCENT
from metering.dashboard.blocks import Cell, Field, Form, Link, Page, Stat, Stats, Table, Tone
from metering.dashboard.posted import Posted
from metering.dashboard.routing import Done, screen
from metering.dashboard.visit import Visit, once, url
from metering.errors import Invalid
from metering.ledger.limits.allowance import allowance_of
from metering.ledger.limits.budgeting import BudgetChange, NewBudget, create_budget, delete_budget, update_budget
from metering.ledger.limits.budgets import Budget, Standing, get_budget, list_budgets
from metering.money import format_decimal, format_nanos, parse_amount
from metering.times import format_time

_PERIODS = {"month": "Monthly", "week": "Weekly", "day": "Daily", "total": "In total"}
_KINDS = {"month": "monthly", "week": "weekly", "day": "daily", "total": "total"}


@screen("/budgets", "any")
def budgets(visit: Visit) -> Page:
    customer_id, key_id = visit.principal.narrow()
    owners = {"": "Choose one"} | {f"customer_id:{id}": name for id, name in visit.customer_choices.items()}
    owners |= {f"key_id:{id}": f"Key: {name}" for id, name in visit.key_choices.items()}
    fields = [once(), Field("owner", "Applies to", choices=owners, required=True), *_fields(visit, None)]
    blocks = [
        Form("New budget", fields, {"create": "Create budget"}, "It starts from what its period has spent already."),
        _allowance(visit, key_id) if key_id else None,
        budget_table(visit, "This key's budgets" if key_id else "All budgets", customer_id=customer_id, key_id=key_id),
    ]
    return Page("Budgets", blocks)


@budgets.action("create")
def create(visit: Visit, posted: Posted) -> Done:
    field, _, owner = posted.text("owner").partition(":")
    if field not in ("customer_id", "key_id"):
        raise Invalid("owner is empty. Choose a customer or a key.")
    new = posted.read(NewBudget, **{field: owner}, **_settings(posted))
    standing, _ = create_budget(visit.ledger, new)
    return Done(f"Created the budget, with {visit.money(standing.remaining_nanos)} left.")


@screen("/budgets/{id}", "admin")
def budget(visit: Visit, id: str) -> Page:
    standing = get_budget(visit.ledger, id)
    found, (kind, owner) = standing.budget, standing.budget.owner
    stats = [
        Stat("Limit", visit.money(found.limit_nanos), _PERIODS[found.period]),
        Stat("Spent", visit.money(standing.spent_nanos), _used(standing).text, _requests(standing)),
        Stat("Held", visit.money(standing.held_nanos), "For requests under way"),
        Stat("Remaining", visit.money(standing.remaining_nanos)),
    ]
    blocks = [
        Stats(stats),
        Form("Edit budget", _fields(visit, found), {"update": "Save"}, folded=False),
        Form("Delete", [], {"delete": "Delete this budget"}, "Its limit ends at once. Entries stay.", is_final=True),
    ]
    subtitle = f"On the {kind} {visit.name_of(f'{kind}_id', owner)}"
    return Page(found.name or "Budget", blocks, subtitle, parent=Link("Budgets", url("budgets")))


@budget.action("update")
def update(visit: Visit, posted: Posted, id: str) -> Done:
    update_budget(visit.ledger, id, posted.read(BudgetChange, "name", **_settings(posted)))
    return Done("Saved.")


@budget.action("delete")
def delete(visit: Visit, _: Posted, id: str) -> Done:
    delete_budget(visit.ledger, id)
    return Done("Deleted the budget.", url("budgets"))


def budget_table(visit: Visit, title: str, *, customer_id: str | None = None, key_id: str | None = None) -> Table:
    rows, may_edit = [], visit.principal.is_among(budget.audience)
    for standing in list_budgets(visit.ledger, customer_id=customer_id, key_id=key_id):
        each = standing.budget
        resets = f"resets {wording.day(standing.resets_at_ms, visit.zone, year=False)}" if standing.resets_at_ms else ""
        rows.append(
            [
                Cell(each.name or "Unnamed", url("budgets", each.id) if may_edit else None),
                visit.key(each.key_id) if each.key_id else visit.customer(each.customer_id or ""),
                Cell(_PERIODS[each.period], note=resets),
                Cell("Refuses", tone="info") if each.hard else Cell("Alerts", tone="quiet"),
                _used(standing),
                visit.amount(standing.spent_nanos, _requests(standing)),
                *map(visit.amount, (standing.held_nanos, each.limit_nanos, standing.remaining_nanos)),
            ]
        )
    headings = ["Budget", "Applies to", "Period", "At the limit", "#Used", "#Spent", "#Held", "#Limit", "#Remaining"]
    return Table("budgets", title, headings, rows, "No budgets yet.")


def _used(standing: Standing) -> Cell:
    spent, limit = standing.spent_nanos, standing.budget.limit_nanos
    tone: Tone = "bad" if spent >= limit else "warn" if spent * 100 >= limit * NEAR_LIMIT_PERCENT else "good"
    return Cell(wording.percent(spent, limit), tone=tone, bar=spent / limit if limit else 1)


def _requests(standing: Standing) -> str:
    kind, owner = standing.budget.owner
    since = format_time(standing.period_start_ms) if standing.period_start_ms else None
    return url("requests", **{f"{kind}_id": owner, "from": since})


def _allowance(visit: Visit, key_id: str) -> Stats:
    allowance = allowance_of(visit.ledger, key_id)

    def shown(amount: str | None, otherwise: str) -> str:
        return otherwise if amount is None else visit.money(parse_amount(amount, "amount"))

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


def _fields(visit: Visit, budget: Budget | None) -> list[Field]:
    limit = format_decimal(Decimal(format_nanos(budget.limit_nanos))) if budget else ""
    alerts = ", ".join(map(str, budget.alert_percents if budget else (NEAR_LIMIT_PERCENT, 100)))
    is_hard = "true" * (budget is None or budget.hard)
    return [
        Field("name", "Name", (budget and budget.name) or ""),
        Field("limit", "Limit", limit, "decimal", hint=f"In {visit.currency}.", required=True),
        Field("period", "Period", budget.period if budget else "month", choices=_PERIODS),
        Field("alert_percents", "Alert at", alerts, hint="Percentages, announced by webhook."),
        Field("hard", "Refuse requests at the limit", is_hard, "check"),
    ]


def _settings(posted: Posted) -> dict[str, object]:
    return {
        "hard": bool(posted.text("hard")),
        "alert_percents": [text.rstrip("% ") for text in posted.listed("alert_percents")],
    }
