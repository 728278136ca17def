"""Budgets, and how near each is to its limit."""

from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from functools import partial

import sqlalchemy as sa
from msgspec.structs import replace

from metering.accounts.tables import api_keys, customers
from metering.budgets.allowance import BudgetLeft, allowance_of
from metering.budgets.budgets import (
    EACH_END_USER,
    PERIOD_ADJECTIVES,
    Budget,
    Standing,
    owned_by,
    read_budgets,
    standings,
)
from metering.budgets.end_users import EndUserStanding, nearest_to_limit
from metering.budgets.tables import budgets as budget_rows
from metering.budgets.warnings import coverage, spent_warnings
from metering.core.errors import Invalid
from metering.core.money import format_decimal, format_nanos, parse_amount
from metering.core.times import format_known_time
from metering.dashboard import display
from metering.dashboard.attention import NEAR_LIMIT_PERCENT
from metering.dashboard.blocks import Block, Cell, Field, Form, Link, Notice, Page, Row, Rows, Stat, Stats, Table, Tone
from metering.dashboard.figures import amount_cell
from metering.dashboard.form_data import FormData
from metering.dashboard.page_request import PageRequest, idempotency_key, url
from metering.dashboard.routing import Done, screen
from metering.dashboard.row_figures import figures_by
from metering.dashboard.stored_rows import Condition, Found, Word, stored_rows
from metering.db.bulk import lookup_batches
from metering.operations.budgets import NewBudget, create_budget, delete_budget, update_budget
from metering.operations.manager_rules import budget_change_refusal, visible_budget

_PERIODS = {"month": "Monthly", "week": "Weekly", "day": "Daily", "total": "In total"}
# Callers make up end users, so a page reads only so many.
_MOST_END_USERS = 2_000


@screen("/budgets", "any")
def budgets(request: PageRequest) -> Page:
    customer_id, key_id = request.principal.narrow()
    owners = {"": "Choose one"} | request.customer_choices.prefixed("customer_id:")
    owners |= request.key_choices.prefixed("key_id:", "Key: ")
    chosen = request.get("new_for") or ""
    owner = Field("owner", "Applies to", chosen, choices=owners, required=True)
    tag = Field("tag", "Only for the tag", hint="Such as team:search. Empty covers all.")
    end_user = Field("end_user", "Only for the end user", hint="A name, or * for each end user separately.")
    fields = [idempotency_key(), owner, tag, end_user, *_fields(request, None)]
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
    if created.end_user == EACH_END_USER:
        return Done("Created the budget. Each end user has its limit.", url("budgets", created.id))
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
        *(_each_end_user(request, standing) if found.is_for_each_end_user else [Stats(stats)]),
        *([Notice(refusal.message)] if refusal else forms),
    ]
    subtitle = f"On the {kind} {request.name_of(f'{kind}_id', owner)}{coverage(found)}"
    return Page(found.name or "Budget", blocks, subtitle, parent=Link("Budgets", url("budgets")))


def _each_end_user(request: PageRequest, standing: Standing) -> list[Block]:
    found = standing.budget
    with request.ledger.db.read() as connection:
        nearest = nearest_to_limit(connection, standing, _MOST_END_USERS, request.get("end_users_search") or "")

    def rows(shown: Sequence[EndUserStanding]) -> list[Row]:
        return [
            [
                Cell(each.end_user),
                _used(replace(standing, spent_nanos=each.spent_nanos)),
                *map(request.amount, (each.spent_nanos, each.held_nanos, each.remaining_nanos)),
            ]
            for each in shown
        ]

    stats = [
        Stat(
            "Limit for each end user",
            request.money(found.limit_nanos),
            " · ".join(filter(None, (_PERIODS[found.period], _resets(request, standing)))),
        ),
        Stat("Least remaining", request.money(standing.remaining_nanos), "Of the end user nearest the limit"),
    ]
    note = "Those with the least left come first."
    if len(nearest) == _MOST_END_USERS:
        note += f" These are the first {_MOST_END_USERS:,}. A search finds any other, and the API lists them all."
    headings = ["End user", "#Used", "#Spent", "#Held", "#Remaining"]
    listed = Rows(nearest, lambda each: each.end_user, rows)
    empty = "No end user has spent anything in this period."
    return [Stats(stats), Table("end_users", "End users", headings, listed, empty, note=note, most_rows=25)]


budget.runs("update", update_budget, "Saved.")
budget.runs("delete", delete_budget, "Deleted the budget.", "budgets")


def budget_table(
    request: PageRequest, title: str, *, customer_id: str | None = None, key_id: str | None = None
) -> Table:
    row = budget_rows.c
    found = sa.select(row.id).where(*owned_by(customer_id, key_id)).order_by(row.id)
    owners = budget_rows.outerjoin(api_keys, api_keys.c.id == row.key_id)
    owners = owners.outerjoin(customers, customers.c.id == row.customer_id)
    terms = sa.case(PERIOD_ADJECTIVES, value=row.period), sa.case((row.hard, "hard"), else_="soft")
    own = row.id.label(None), row.name, row.key_id, row.customer_id, row.tag, row.end_user, *terms
    searched = found.select_from(owners).add_columns(*own, api_keys.c.name, customers.c.name)
    with request.ledger.db.read() as connection:
        scoped = found.where(row.tag.is_not(None) | row.end_user.is_not(None)).order_by(None)
        has_scopes = connection.scalar(scoped.limit(1)) is not None
    owner = f"key_id:{key_id}" if key_id else customer_id and f"customer_id:{customer_id}"
    may_create = request.principal.is_among(create_budget.audience)
    links = [Link("New budget", url("budgets", new_for=owner))] if owner and may_create else []
    headings = ["Budget", "Applies to", "Period", "At the limit", "#Used", "#Spent", "#Held", "#Limit", "#Remaining"]
    if has_scopes:
        headings.insert(2, "Covers")
    empty = "This key has no budget of its own." if key_id else "No budgets yet."
    make = partial(_rows, request, has_scopes)
    rows = stored_rows(request.ledger.db, found, searched, make, None if owner else _may_have)
    return Table("budgets", title, headings, rows, empty, links=links)


def _may_have(word: Word) -> Condition:
    row, own, keys = budget_rows.c, budget_rows.alias().c, api_keys.alias().c
    in_own = word.in_text(own.id, own.key_id, own.name, own.tag, own.end_user)
    return sa.or_(
        word.in_any(*PERIOD_ADJECTIVES.values(), "hard", "soft"),
        row.id.in_(sa.select(own.id).where(in_own)),
        row.key_id.in_(sa.select(keys.id).where(word.in_text(keys.name))),
        row.customer_id.in_(word.in_customers()),
    )


def _rows(request: PageRequest, has_scopes: bool, listed: Sequence[Found]) -> list[Row]:
    with request.ledger.db.read() as connection:
        batches = lookup_batches([each.id for each in listed])
        shown = [each for ids in batches for each in read_budgets(connection, budget_rows.c.id.in_(ids))]
        found = standings(connection, shown, request.zone)
        spent = _spent_cells(request, connection, found)
    request.look_up("key_id", (each.key_id for each in shown))
    request.look_up("customer_id", (each.customer_id for each in shown))
    rows: list[Row] = []
    for standing in found:
        each = standing.budget
        covers = coverage(each).removeprefix(" for ") or "all requests"
        href = url("budgets", each.id) if request.principal.is_among(budget.audience) else None
        rows.append(
            [
                Cell(each.name or "Unnamed", href),
                request.key(each.key_id) if each.key_id else request.customer(each.customer_id or ""),
                *([Cell(covers[0].upper() + covers[1:])] if has_scopes else []),
                Cell(_PERIODS[each.period], note=_resets(request, standing)),
                Cell("Refuses", tone="info") if each.hard else Cell("Alerts", tone="quiet"),
                _used(standing),
                spent[each.id],
                *map(request.amount, (standing.held_nanos, each.limit_nanos, standing.remaining_nanos)),
            ]
        )
    return rows


def _resets(request: PageRequest, standing: Standing) -> str:
    return f"resets {display.day(standing.resets_at_ms, request.zone, year=False)}" if standing.resets_at_ms else ""


def _spent_cells(request: PageRequest, connection: sa.Connection, found: Sequence[Standing]) -> dict[str, Cell]:
    """By budget. A budget counts entries by when they started, and the list of requests by when they were booked.

    The two differ by late usage of a closed month. No list then adds up to the figure, so it is not a link.
    """
    alike, cells = defaultdict(list), {}
    for each in found:
        if each.budget.covers_all_requests:
            alike[f"{each.budget.owner[0]}_id", each.period_start_ms or None, each.resets_at_ms].append(each)
        else:
            note = "nearest the limit" if each.budget.is_for_each_end_user else ""
            cells[each.budget.id] = replace(request.amount(each.spent_nanos), note=note)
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

    def shared(each: BudgetLeft) -> Stat:
        title = f"Your account's {PERIOD_ADJECTIVES[each.period]} budget{f' for {each.tag}' if each.tag else ''}"
        left = (
            f"{shown(each.limit, '')} for each end user"
            if each.remaining is None
            else f"{shown(each.remaining, '')} left"
        )
        return Stat(title, left, "Shared by all its keys" + ("" if each.hard else "; it only alerts"))

    note = "Under the limits of this key and your account"
    if any(each.hard and (each.end_user or each.tag) for each in allowance.budgets):
        note = "In all. A budget for a tag or an end user may leave less"
    return Stats(
        [
            Stat("Left to spend", shown(allowance.remaining, "No limit"), note),
            Stat("Credit", shown(allowance.credit, "Not prepaid")),
            *(shared(each) for each in allowance.budgets if each.on == "customer"),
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
