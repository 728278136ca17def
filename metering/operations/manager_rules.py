"""What a customer's manager may do. `self_service.py` attaches these rules to the operations.

Each rule is checked twice: before the preview and the replay, and again in the transaction, since an admin may have
changed something meanwhile. Another customer's key or budget is refused in the words for one that does not exist.
"""

from collections.abc import Callable, Iterable, Sequence

import sqlalchemy as sa

from metering.accounts import Customer, get_customer, get_key
from metering.accounts.access import Principal
from metering.accounts.change_rate import check_change_rate, count_change
from metering.accounts.keys import Key, NewKey, no_such_key
from metering.accounts.tables import api_keys
from metering.budgets.budgets import EACH_END_USER, Budget, no_such_budget, owned_by, read_budget, read_budgets
from metering.budgets.tables import budgets
from metering.core.errors import Conflict, Forbidden, Invalid, Refusal
from metering.operations.runner import Context

# Every worker keeps each key in memory, revoked ones too, and each budget.
MAX_KEYS = 500
MAX_BUDGETS = 100
MAX_NAMES = 20
# Alerts go to the operator's webhooks, and a budget for each end user sends them for every name that callers make up.
MAX_ALERTS = 5
MAX_FOR_EACH_END_USER = 5


def recheck(context: Context, rule: Callable[..., None], *inputs: object) -> None:
    """For a manager, checks `rule` inside the transaction, and counts the change. For an admin it does nothing."""
    principal = context.actor.principal
    if principal.is_manager:
        # Every change of a budget holds the ledger's lock, and every change of a customer its row's.
        connection = context.txn.connection
        get_customer(connection, customer_of(principal), lock=True)
        rule(connection, principal, *inputs)
        count_change(connection, customer_of(principal))


def customer_of(manager: Principal) -> str:
    assert manager.customer_id is not None
    return manager.customer_id


def covering_budgets(connection: sa.Connection, customer_id: str) -> list[Budget]:
    """The admins' hard budgets that every request of the customer must fit into."""
    return list(filter(_covers, read_budgets(connection, budgets.c.customer_id == customer_id)))


def unlimited_customers(connection: sa.Connection, customers: Iterable[Customer]) -> set[str]:
    """The ids of those that are neither prepaid nor under a covering budget."""
    on_customers = read_budgets(connection, budgets.c.customer_id.is_not(None))
    return {each.id for each in customers if not each.prepaid} - {
        each.customer_id for each in on_customers if _covers(each)
    }


def _covers(budget: Budget) -> bool:
    return budget.hard and budget.covers_all_requests and budget.created_by is None


def keys_by_managers(connection: sa.Connection, customer_id: str, *where: sa.ColumnElement[bool]) -> int:
    theirs = (api_keys.c.customer_id == customer_id, api_keys.c.created_by.is_not(None))
    return connection.execute(sa.select(sa.func.count()).where(*theirs, *where)).scalar_one()


def new_key_refusal(connection: sa.Connection, customer_id: str) -> Refusal | None:
    """Why the customer's managers can create no key at present."""
    if not get_customer(connection, customer_id).prepaid and not covering_budgets(connection, customer_id):
        return Forbidden(
            "You can create a key only while your account has a spending limit that the operator set. Ask the "
            "operator for prepaid credit, or for a hard budget that covers all your account's requests.",
            "no_spending_limit",
        )
    if keys_by_managers(connection, customer_id) >= MAX_KEYS:
        return Conflict(
            f"Your account's managers have created {MAX_KEYS} keys, revoked ones included, which is the limit. "
            "Replace the secret of a key that you have, or ask the operator to create one.",
            "too_many_keys",
        )
    return None


def rotation_refusal(key: Key) -> Refusal | None:
    # An adopted secret may be the customer's own at the provider. With any other, the operator's account would pay.
    if key.adopted:
        return Forbidden("This key has an adopted secret, which only an admin can replace. You can revoke it.")
    return None


def check_key_request(manager: Principal, new: NewKey) -> None:
    _check_customer(manager, new.customer_id)
    check_no_secret(new.secret)
    for field, names in (("models", new.models), ("upstreams", new.upstreams)):
        if names and len(names) > MAX_NAMES:
            raise Invalid(f"{field} has {len(names):,} names; a manager's limit is {MAX_NAMES}.")


def check_no_secret(secret: str | None) -> None:
    if secret is not None:
        raise Forbidden("secret can be adopted only by an admin. Leave it out, and a new one is made.")


def check_new_key(connection: sa.Connection, manager: Principal) -> None:
    if refusal := new_key_refusal(connection, customer_of(manager)):
        raise refusal
    check_change_rate(connection, customer_of(manager))


def own_key(connection: sa.Connection, manager: Principal, key_id: str, *, lock: bool = False) -> Key:
    key = get_key(connection, key_id, lock=lock)
    if not manager.may_see(key.customer_id):
        raise no_such_key()
    return key


def check_rotation(connection: sa.Connection, manager: Principal, key_id: str, *, lock: bool = False) -> None:
    if refusal := rotation_refusal(own_key(connection, manager, key_id, lock=lock)):
        raise refusal
    check_change_rate(connection, customer_of(manager))


def check_budget_owner(
    connection: sa.Connection, manager: Principal, customer_id: str | None, key_id: str | None
) -> None:
    if customer_id is not None:
        _check_customer(manager, customer_id)
    if key_id is not None:
        own_key(connection, manager, key_id)


def check_alerts(percents: Sequence[int]) -> None:
    if len(percents) > MAX_ALERTS:
        raise Invalid(f"alert_percents has {len(percents):,} numbers; a manager's limit is {MAX_ALERTS}.")


def check_new_budget(connection: sa.Connection, manager: Principal, end_user: str | None) -> None:
    customer_id = customer_of(manager)
    theirs = read_budgets(connection, *owned_by(customer_id, None), budgets.c.created_by.is_not(None))
    if end_user == EACH_END_USER and sum(each.is_for_each_end_user for each in theirs) >= MAX_FOR_EACH_END_USER:
        raise Conflict(
            f"Your account's managers have {MAX_FOR_EACH_END_USER} budgets for each end user, which is the limit. "
            "Delete one first."
        )
    if len(theirs) >= MAX_BUDGETS:
        raise Conflict(f"Your account's managers have {MAX_BUDGETS} budgets, which is the limit. Delete one first.")
    check_change_rate(connection, customer_id)


def visible_budget(connection: sa.Connection, principal: Principal, budget_id: str) -> Budget:
    budget = read_budget(connection, budget_id)
    customer_id = get_key(connection, budget.key_id).customer_id if budget.key_id else budget.customer_id
    if not principal.may_see(customer_id, budget.key_id):
        raise no_such_budget(budget_id)
    return budget


def budget_change_refusal(principal: Principal, budget: Budget) -> Refusal | None:
    """For a budget that the admin or manager may see."""
    if principal.is_admin or (budget.created_by is not None and budget.created_by == principal.id):
        return None
    if budget.created_by is None:
        return Forbidden("The operator set this budget, or has since changed it. Ask the operator to change it.")
    return Forbidden("Another manager made this budget. Ask them or the operator to change it.")


def check_budget_change(connection: sa.Connection, manager: Principal, budget_id: str) -> None:
    if refusal := budget_change_refusal(manager, visible_budget(connection, manager, budget_id)):
        raise refusal
    check_change_rate(connection, customer_of(manager))


def _check_customer(manager: Principal, customer_id: str) -> None:
    if customer_id != manager.customer_id:
        raise Forbidden(f'customer_id must be "{manager.customer_id}", which this credential manages, or be left out.')
