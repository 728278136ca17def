"""Creating, changing and deleting budgets."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
import sqlalchemy as sa
from msgspec import UNSET, Meta, UnsetType
from msgspec.structs import asdict, replace

from metering.accounts import get_customer, get_key
from metering.accounts.credentials import new_id
from metering.accounts.customers import check_id, given
from metering.budgets import alerts
from metering.budgets.budgets import (
    CACHE,
    Budget,
    Period,
    Standing,
    period_of,
    read_budget,
    read_budgets,
    standings,
)
from metering.budgets.end_users import nearest_to_limit
from metering.budgets.ledger_totals import Totals, first_period_nanos, ledger_totals, store_totals
from metering.budgets.tables import budgets
from metering.budgets.views import BudgetView, budget_view
from metering.budgets.warnings import spent_warnings
from metering.core.errors import Conflict, Invalid
from metering.core.money import parse_amount
from metering.core.text import check_tags, check_text
from metering.core.times import now_ms
from metering.db import changed
from metering.ledger import owners, tables
from metering.ledger.entries import last_entry_id
from metering.ledger.posting import Ledger, LedgerTransaction
from metering.operations import budget_previews, manager_rules
from metering.operations.inputs import IdempotencyKey
from metering.operations.manager_warnings import without_budget_warnings
from metering.operations.runner import Context, Preview, operation

MAX_ALERTS = 20
MAX_ALERT_PERCENT = 1_000
MAX_BUDGETS_EACH = 50
MAX_ANNOUNCED = 100
"""The end users for whom a new or changed budget announces what they have already passed."""

_FORGOTTEN = sa.select(sa.func.count()).where(tables.end_users.c.digest.is_(None))

_TAKEN_OVER = (
    "A manager made this budget. It is now yours: they can no longer change it, and it counts as a limit that you set."
)

Name = Annotated[str, Meta(description="What refusals and alerts call it.")]
Limit = Annotated[str, Meta(description='The most to spend in a period, such as "25.00".')]
Resets = Annotated[Period, Meta(description="When it starts again. Weeks begin on Monday.")]
Hard = Annotated[bool, Meta(description="A hard budget refuses requests. A soft one only alerts.")]
Tag = Annotated[str, Meta(description="Cover only requests with this tag, such as team:search.")]
EndUser = Annotated[str, Meta(description="Cover only this end user's requests. With *, each end user has the limit.")]
Percents = Annotated[tuple[int, ...], Meta(description="Announced by webhook when they are reached, such as 50,80.")]


class NewBudget(msgspec.Struct, frozen=True, kw_only=True):
    """On a key or on a customer. With `tag`, `end_user` or both, it covers only the requests that match."""

    id: IdempotencyKey | None = None
    name: Name | None = None
    key_id: Annotated[str, Meta(description="The key that it limits.")] | None = None
    customer_id: Annotated[str, Meta(description="The customer whose keys it limits together.")] | None = None
    tag: Tag | None = None
    end_user: EndUser | None = None
    limit: Limit
    period: Resets
    hard: Hard = True
    alert_percents: Percents = ()


class BudgetChange(msgspec.Struct, frozen=True, kw_only=True):
    """A field that is left out stays as it is. With another period, what is spent is read from the ledger again."""

    name: Name | UnsetType | None = UNSET
    limit: Limit | UnsetType = UNSET
    period: Resets | UnsetType = UNSET
    hard: Hard | UnsetType = UNSET
    alert_percents: Percents | UnsetType = UNSET


@operation("budgets create", "POST /budgets", audience="manager", creates=True)
def create_budget(context: Context, body: NewBudget) -> BudgetView:
    """Put a budget on a key or a customer. It starts from what the ledger already holds for its period."""
    budget = replace(_budget_of(body, context.ledger), created_by=_manager_id(context))
    with context.ledger.db.read() as connection:
        _check_owner(connection, budget)
        _check_room(connection, budget, of_managers=[budget.created_by is not None])
        owner_warnings = budget_previews.owner_warnings(connection, context.ledger, budget)
    totals, txn = _totals_under_lock(context, budget), context.txn
    manager_rules.recheck(context, manager_rules.check_new_budget, body.end_user)
    _check_room(txn.connection, budget, of_managers=[budget.created_by is not None])
    txn.connection.execute(budgets.insert().values(asdict(budget)))
    store_totals(txn.connection, budget, totals)
    context.warnings += spent_warnings(txn.ledger, budget, first_period_nanos(budget, totals)) + owner_warnings
    return _published(txn, budget, None)


@create_budget.on_preview
def _(ledger: Ledger, body: NewBudget) -> Preview:
    budget = _budget_of(body, ledger)
    with ledger.db.read() as connection:
        if _earlier_budget(ledger, connection, body):
            return Preview()
        _check_owner(connection, budget)
        # A preview does not know who asks, so it refuses only if there is room for nobody.
        _check_room(connection, budget, of_managers=[False, True])
        return budget_previews.of_change(connection, ledger, None, budget)


def _earlier_budget(ledger: Ledger, connection: sa.Connection, body: NewBudget) -> BudgetView | None:
    budget = _budget_of(body, ledger)
    for known in read_budgets(connection, budgets.c.id == budget.id):
        made = {field: getattr(known, field) for field in ("counts_from_ms", "created_at_ms", "created_by")}
        if replace(budget, **made) != known:
            raise Conflict(f'The budget "{budget.id}" exists with other settings. Change it, or use another id.')
        return budget_view(standings(connection, [known], ledger.zone)[0], ledger.currency)
    return None


create_budget.on_replay(_earlier_budget)


@operation("budgets update", "PATCH /budgets/{id}", audience="manager")
def update_budget(context: Context, id: str, body: BudgetChange) -> BudgetView:
    """Change a budget. One that an admin changes is the admin's from then on."""
    with context.ledger.db.read() as connection:
        seen = read_budget(connection, id)
        settings = _settings_of(body, seen, context.ledger)
        context.warnings += budget_previews.of_change(
            connection, context.ledger, seen, replace(seen, **settings)
        ).warnings
    if context.actor.principal.is_admin:
        settings["created_by"] = None
        context.warnings += [_TAKEN_OVER] if seen.created_by else []
    if "period" not in settings:
        manager_rules.recheck(context, manager_rules.check_budget_change, id)
        return _change(context.txn, id, settings)
    totals = _totals_under_lock(context, replace(seen, **settings))
    manager_rules.recheck(context, manager_rules.check_budget_change, id)
    now = read_budget(context.connection, id)
    if (now.owner, now.tag, now.end_user) != (seen.owner, seen.tag, seen.end_user):
        raise Conflict(f'The budget "{id}" was replaced meanwhile. Try again.')
    return _change(context.txn, id, settings, totals)


@update_budget.on_preview
def _(ledger: Ledger, id: str, body: BudgetChange) -> Preview:
    with ledger.db.read() as connection:
        seen = read_budget(connection, id)
        return budget_previews.of_change(connection, ledger, seen, replace(seen, **_settings_of(body, seen, ledger)))


@operation("budgets delete", "DELETE /budgets/{id}", audience="manager")
def delete_budget(context: Context, id: str) -> BudgetView:
    """Delete a budget. Entries are not touched."""
    txn = context.txn
    manager_rules.recheck(context, manager_rules.check_budget_change, id)
    standing = _standing(txn, read_budget(txn.connection, id))
    context.warnings += without_budget_warnings(txn.connection, standing.budget)
    owners.lock(txn.connection, [standing.budget.owner])
    txn.connection.execute(budgets.delete().where(budgets.c.id == id))
    store_totals(txn.connection, standing.budget, {})
    changed(txn.connection, CACHE, standing.budget.owner)
    return budget_view(standing, txn.ledger.currency)


@delete_budget.on_preview
def _(ledger: Ledger, id: str) -> Preview:
    with ledger.db.read() as connection:
        return budget_previews.of_deletion(connection, ledger, read_budget(connection, id))


def _manager_id(context: Context) -> str | None:
    principal = context.actor.principal
    return principal.id if principal.is_manager else None


def _check_owner(connection: sa.Connection, budget: Budget) -> None:
    (get_key if budget.key_id is not None else get_customer)(connection, budget.owner[1])


def _check_room(connection: sa.Connection, budget: Budget, *, of_managers: Sequence[bool]) -> None:
    """Managers' and admins' budgets are counted apart, so that a manager cannot leave an admin no room."""
    kind, name = budget.owner
    found = read_budgets(connection, budgets.c[f"{kind}_id"] == name)
    counts = Counter(each.created_by is not None for each in found)
    if all(counts[whose] >= MAX_BUDGETS_EACH for whose in of_managers):
        raise Conflict(f"A {kind} can have {MAX_BUDGETS_EACH} budgets. Delete one first.")


def _settings_of(change: BudgetChange, budget: Budget, ledger: Ledger) -> dict[str, Any]:
    """The fields of `Budget` that the change sets. The period is among them only if it is another."""
    settings = given(change)
    if "name" in settings:
        settings["name"] = _checked_name(settings["name"])
    if "limit" in settings:
        settings["limit_nanos"] = _checked_limit(settings.pop("limit"))
    if "alert_percents" in settings:
        settings["alert_percents"] = _checked_percents(settings["alert_percents"])
    if (period := settings.pop("period", budget.period)) != budget.period:
        settings |= {"period": period, "counts_from_ms": period_of(period, now_ms(), ledger.zone)[0]}
    return settings


def _budget_of(new: NewBudget, ledger: Ledger) -> Budget:
    if (new.key_id is None) == (new.customer_id is None):
        raise Invalid("A budget is on a key or on a customer. Give one of key_id and customer_id.")
    at_ms = now_ms()
    return Budget(
        id=new_id("bud") if new.id is None else check_id(new.id),
        name=_checked_name(new.name),
        key_id=new.key_id,
        customer_id=new.customer_id,
        tag=_checked_tag(new.tag),
        end_user=_checked_end_user(new.end_user),
        limit_nanos=_checked_limit(new.limit),
        period=new.period,
        hard=new.hard,
        alert_percents=_checked_percents(new.alert_percents),
        counts_from_ms=period_of(new.period, at_ms, ledger.zone)[0],
        created_at_ms=at_ms,
    )


def _totals_under_lock(context: Context, budget: Budget) -> Totals:
    """Sums the ledger for each of the budget's periods. Only the newest entries are read while the ledger is locked."""
    zone = context.ledger.zone
    with context.ledger.db.read() as connection:
        last_id = last_entry_id(connection)
        totals, forgotten = ledger_totals(connection, budget, zone), connection.scalar(_FORGOTTEN)
    later = ledger_totals(context.txn.connection, budget, zone, after_entry_id=last_id)
    if budget.end_user is not None and context.connection.scalar(_FORGOTTEN) != forgotten:
        raise Conflict("An end user was forgotten while the ledger was being read. Try again.")
    return {total: totals.get(total, 0) + later.get(total, 0) for total in {*totals, *later}}


def _change(
    txn: LedgerTransaction, budget_id: str, settings: dict[str, object], totals: Totals | None = None
) -> BudgetView:
    before = read_budget(txn.connection, budget_id)
    budget = replace(before, **settings)
    if totals is not None:
        store_totals(txn.connection, budget, totals)
    # Admission waits from here on, so the totals, which may be many, come first.
    owners.lock(txn.connection, [budget.owner])
    txn.connection.execute(budgets.update().where(budgets.c.id == budget_id).values(asdict(budget)))
    return _published(txn, budget, before if totals is None else None)


def _published(txn: LedgerTransaction, budget: Budget, before: Budget | None) -> BudgetView:
    """Makes the workers read its owner's budgets again, and announces the thresholds that it has passed."""
    connection, standing = txn.connection, _standing(txn, budget)
    changed(connection, CACHE, budget.owner)
    spent: dict[str | None, int] = {None: standing.spent_nanos}
    if budget.is_for_each_end_user:
        spent = {each.end_user: each.spent_nanos for each in nearest_to_limit(connection, standing, MAX_ANNOUNCED)}
    for end_user, nanos in spent.items():
        marks = alerts.reached(budget, nanos) - (alerts.reached(before, nanos) if before else set())
        alerts.announce_budget(connection, txn.ledger, budget, standing.period_start_ms, nanos, marks, end_user)
    return budget_view(standing, txn.ledger.currency)


def _standing(txn: LedgerTransaction, budget: Budget) -> Standing:
    return standings(txn.connection, [budget], txn.ledger.zone)[0]


def _checked_name(name: str | None) -> str | None:
    return check_text(name, "name") if name else None


def _checked_tag(tag: str | None) -> str | None:
    if tag is None:
        return None
    name, colon, value = tag.partition(":")
    if not colon:
        raise Invalid('tag needs a name and a value with ":" between them, such as team:search.')
    if (name, value) != (name.strip(), value.strip()):
        raise Invalid("tag has a space around its name or value, as no request's tag has. Write it like team:search.")
    check_tags({name: value}, "tag")
    return tag


def _checked_end_user(name: str | None) -> str | None:
    return None if name is None else check_text(name, "end_user")


def _checked_limit(text: str) -> int:
    if (nanos := parse_amount(text, "limit")) < 0:
        raise Invalid("limit cannot be negative. A hard limit of 0 refuses everything that is not free.")
    return nanos


def _checked_percents(percents: Sequence[int]) -> tuple[int, ...]:
    if len(percents) > MAX_ALERTS or not all(1 <= percent <= MAX_ALERT_PERCENT for percent in percents):
        raise Invalid(f"alert_percents takes up to {MAX_ALERTS} whole numbers from 1 to {MAX_ALERT_PERCENT:,}.")
    return tuple(sorted(set(percents)))
