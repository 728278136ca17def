"""Budgets, and how near each is to its limit."""

from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from functools import partial

import sqlalchemy as sa
from msgspec.structs import replace

from metering.budgets.allowance import allowance_of
from metering.budgets.budgets import PERIOD_ADJECTIVES, Budget, Standing, owned_by, read_budgets, standings
from metering.budgets.warnings import spent_warnings
from metering.core.errors import Invalid
from metering.core.money import format_decimal, format_nanos, parse_amount
from metering.core.times import format_known_time
from metering.dashboard import display
from metering.dashboard.attention import NEAR_LIMIT_PERCENT
from metering.dashboard.blocks import Cell, Field, Form, Link, Notice, Page, Row, Rows, Stat, Stats, Table, Tone
from metering.dashboard.figures import amount_cell
from metering.dashboard.form_data import FormData
from metering.dashboard.page_request import PageRequest, idempotency_key, url
from metering.dashboard.routing import Done, screen
from metering.dashboard.row_figures import figures_by
from metering.operations.budgets import NewBudget, create_budget, delete_budget, update_budget
from metering.operations.manager_rules import budget_change_refusal, visible_budget

_PERIODS = {"month": "Monthly", "week": "Weekly", "day": "Daily", "total": "In total"}


@screen("/budgets", "any")
def budgets(request: PageRequest) -> Page:
    customer_id, key_id = request.principal.narrow()
    owners = {"": "Choose one"} | {f"customer_id:{id}": name for id, name in request.customer_choices.items()}
    owners |= {f"key_id:{id}": f"Key: {name}" for id, name in request.key_choices.items()}
    chosen = request.get("new_for") or ""
    owner = Field("owner", "Applies to", chosen, choices=owners, required=True)
    fields = [idempotency_key(), owner, *_fields(request, None)]
    title = "This key's budgets" if key_id else "Your budgets" if customer_id else "All budgets"
    blocks = [
        Form(
            "New budget",
            fields,
            {"create": "Create budget"},
            "It starts from what its period has spent already.",
            folded=not chosen,
        ),
        _allowance(request, key_id) if key_id else None,
        budget_table(request, title, customer_id=customer_id, key_id=key_id),
    ]
    return Page("Budgets", blocks)


@budgets.action("create", create_budget.audience)
def create(request: PageRequest, form: FormData) -> Done:
    field, _, owner = form.text("owner").partition(":")
    if field not in ("customer_id", "key_id"):
        raise Invalid("owner is empty. Choose a customer or a key.")
    created = request.run(create_budget, form.read(NewBudget, **{field: owner})).result
    return Done(f"Created the budget. {request.money(created.spent)} of it is spent so far.", url("budgets"))


@screen("/budgets/{id}", "manager")
def budget(request: PageRequest, id: str) -> Page:
    with request.ledger.db.read() as connection:
        (standing,) = standings(connection, [visible_budget(connection, request.principal, id)], request.zone)
        spent = _spent_cells(request, connection, [standing])[id]
    found, (kind, owner) = standing.budget, standing.budget.owner
    stats = [
        Stat("Limit", request.money(found.limit_nanos), _PERIODS[found.period]),
        Stat("Spent", spent.text, " · ".join(filter(None, (_used(standing).text, spent.note))), spent.href),
        Stat("Held", request.money(standing.held_nanos), "For requests under way"),
        Stat("Remaining", request.money(standing.remaining_nanos)),
    ]
    forms = [
        Form("Edit budget", _fields(request, found), {"update": "Save"}, folded=False, edits=True),
        Form("Delete", [], {"delete": "Delete this budget"}, "Its limit ends at once. Entries stay.", is_final=True),
    ]
    refusal = budget_change_refusal(request.principal, found)
    blocks = [
        *(Notice(text, "warn") for text in spent_warnings(request.ledger, found, standing.spent_nanos)),
        Stats(stats),
        *([Notice(refusal.message)] if refusal else forms),
    ]
    subtitle = f"On the {kind} {request.name_of(f'{kind}_id', owner)}"
    return Page(found.name or "Budget", blocks, subtitle, parent=Link("Budgets", url("budgets")))


budget.runs("update", update_budget, "Saved.")
budget.runs("delete", delete_budget, "Deleted the budget.", "budgets")


def budget_table(
    request: PageRequest, title: str, *, customer_id: str | None = None, key_id: str | None = None
) -> Table:
    with request.ledger.db.read() as connection:
        found = read_budgets(connection, *owned_by(customer_id, key_id))

    def text_of(each: Budget) -> str:
        kind, owner = each.owner
        return f"{each.searched_text()} {request.name_of(f'{kind}_id', owner)}"

    owner = f"key_id:{key_id}" if key_id else customer_id and f"customer_id:{customer_id}"
    may_create = request.principal.is_among(create_budget.audience)
    links = [Link("New budget", url("budgets", new_for=owner))] if owner and may_create else []
    headings = ["Budget", "Applies to", "Period", "At the limit", "#Used", "#Spent", "#Held", "#Limit", "#Remaining"]
    empty = "This key has no budget of its own." if key_id else "No budgets yet."
    rows = Rows(found, text_of, partial(_rows, request))
    return Table("budgets", title, headings, rows, empty, links=links)


def _rows(request: PageRequest, shown: Sequence[Budget]) -> list[Row]:
    with request.ledger.db.read() as connection:
        found = standings(connection, shown, request.zone)
        spent = _spent_cells(request, connection, found)
    rows: list[Row] = []
    for standing in found:
        each, resets_at_ms = standing.budget, standing.resets_at_ms
        resets = f"resets {display.day(resets_at_ms, request.zone, year=False)}" if resets_at_ms else ""
        href = url("budgets", each.id) if request.principal.is_among(budget.audience) else None
        rows.append(
            [
                Cell(each.name or "Unnamed", href),
                request.key(each.key_id) if each.key_id else request.customer(each.customer_id or ""),
                Cell(_PERIODS[each.period], note=resets),
                Cell("Refuses", tone="info") if each.hard else Cell("Alerts", tone="quiet"),
                _used(standing),
                spent[each.id],
                *map(request.amount, (standing.held_nanos, each.limit_nanos, standing.remaining_nanos)),
            ]
        )
    return rows


def _spent_cells(request: PageRequest, connection: sa.Connection, found: Sequence[Standing]) -> dict[str, Cell]:
    """By budget. A budget counts entries by when they started, and the list of requests by when they were booked.

    The two differ by late usage of a closed month. No list then adds up to the figure, so it is not a link.
    """
    alike = defaultdict(list)
    for each in found:
        alike[f"{each.budget.owner[0]}_id", each.period_start_ms or None, each.resets_at_ms].append(each)
    cells = {}
    for (field, from_ms, to_ms), group in alike.items():
        booked = figures_by(request, field, {each.budget.owner[1] for each in group}, (from_ms, to_ms), connection)
        for each in group:
            owner = each.budget.owner[1]
            href = url("requests", **{field: owner, "from": format_known_time(from_ms), "to": format_known_time(to_ms)})
            cells[each.budget.id] = (
                amount_cell(request, booked[owner], href)
                if booked[owner].amount_nanos == each.spent_nanos
                else replace(request.amount(each.spent_nanos), note="without late usage of earlier periods")
            )
    return cells


def _used(standing: Standing) -> Cell:
    spent, limit = standing.spent_nanos, standing.budget.limit_nanos
    tone: Tone = "bad" if spent >= limit else "warn" if spent * 100 >= limit * NEAR_LIMIT_PERCENT else "good"
    return Cell(display.percent(spent, limit) if limit else "100%", tone=tone, bar=spent / limit if limit else 1)


def _allowance(request: PageRequest, key_id: str) -> Stats:
    allowance = allowance_of(request.ledger, key_id)

    def shown(amount: str | None, otherwise: str) -> str:
        return otherwise if amount is None else request.money(parse_amount(amount, "amount"))

    return Stats(
        [
            Stat(
                "Left to spend", shown(allowance.remaining, "No limit"), "Under the limits of this key and your account"
            ),
            Stat("Credit", shown(allowance.credit, "Not prepaid")),
            *(
                Stat(
                    f"Your account's {PERIOD_ADJECTIVES[each.period]} budget",
                    f"{shown(each.remaining, '')} left",
                    "Shared by all its keys" + ("" if each.hard else "; it only alerts"),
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
