"""Opens operations to a customer's manager, under the rules of `manager_rules.py`."""

import hashlib
from typing import Any

import sqlalchemy as sa
from msgspec.structs import asdict, replace

from metering.accounts.access import Principal
from metering.accounts.credentials import id_of
from metering.accounts.tables import api_keys
from metering.budgets.budgets import owned_by, read_budgets
from metering.budgets.tables import budgets
from metering.core.text import check_text
from metering.operations import manager_rules as rules
from metering.operations.budgets import BudgetChange, NewBudget, create_budget, delete_budget, update_budget
from metering.operations.keys import ManagersKey, NewKey, Rotation, create_key, revoke_key, rotate_key

MAX_CHOSEN_ID_CHARS = 100


def as_meant_by(principal: Principal, argument: Any) -> Any:
    """A front end passes each argument of an operation through this. It changes only what a manager creates.

    A customer that is left out is the manager's own, and a chosen id gets an ending that is that customer's alone.
    """
    if not principal.is_manager or not isinstance(argument, NewKey | NewBudget):
        return argument
    body = replace(argument, id=_own_id(principal, argument.id))
    if body.customer_id is None and not (isinstance(body, NewBudget) and body.key_id is not None):
        body = replace(body, customer_id=principal.customer_id)
    return ManagersKey(**asdict(body)) if isinstance(body, NewKey) else body


def _own_id(manager: Principal, chosen: str | None) -> str | None:
    """All customers share one space of ids, in which a manager could otherwise find another's, or take it first."""
    if chosen is None:
        return None
    ending = f".{hashlib.sha256(rules.customer_of(manager).encode()).hexdigest()[:12]}"
    return check_text(chosen.removesuffix(ending), "id", max_chars=MAX_CHOSEN_ID_CHARS) + ending


@create_key.on_authorize
def _(connection: sa.Connection, manager: Principal, body: NewKey) -> None:
    assert isinstance(body, ManagersKey), "as_meant_by comes first"
    rules.check_key_request(manager, body)
    earlier = sa.select(api_keys.c.id).filter_by(id=id_of("key", body.id), customer_id=manager.customer_id)
    # A replay changes nothing, so no limit stands in its way.
    if body.id is None or not connection.scalar(earlier):
        rules.check_new_key(connection, manager)


@rotate_key.on_authorize
def _(connection: sa.Connection, manager: Principal, id: str, body: Rotation) -> None:
    rules.check_no_secret(body.secret)
    rules.check_rotation(connection, manager, id)


@revoke_key.on_authorize
def _(connection: sa.Connection, manager: Principal, id: str) -> None:
    # A key never moves to another customer, so this needs no second check. A leaked key cannot wait for a rate limit.
    rules.own_key(connection, manager, id)


@create_budget.on_authorize
def _(connection: sa.Connection, manager: Principal, body: NewBudget) -> None:
    assert body.id == _own_id(manager, body.id), "as_meant_by comes first"
    rules.check_alerts(body.alert_percents)
    rules.check_budget_owner(connection, manager, body.customer_id, body.key_id)
    if body.id is None or not read_budgets(connection, budgets.c.id == body.id, *owned_by(manager.customer_id, None)):
        rules.check_new_budget(connection, manager, body.end_user)


@update_budget.on_authorize
def _(connection: sa.Connection, manager: Principal, id: str, body: BudgetChange) -> None:
    rules.check_alerts(body.alert_percents or ())
    rules.check_budget_change(connection, manager, id)


@delete_budget.on_authorize
def _(connection: sa.Connection, manager: Principal, id: str) -> None:
    rules.check_budget_change(connection, manager, id)
