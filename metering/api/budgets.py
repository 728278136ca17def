"""Endpoints for budgets."""

import msgspec

from metering.accounts import get_customer, get_key
from metering.accounts.keys import no_such_key
from metering.api.routing import Call, Endpoints, Only, Page, Paging
from metering.budgets import budgets, end_users
from metering.budgets.allowance import Allowance, allowance_of
from metering.budgets.views import BudgetView, EndUserView, budget_view
from metering.core.errors import Invalid
from metering.core.search import Search
from metering.core.views import view_from
from metering.operations.manager_rules import visible_budget

endpoints = Endpoints()


class BudgetQuery(Paging, frozen=True):
    """`customer_id` gives the budgets on a customer and those on its keys.

    `search` looks in the id, name, tag, end user, period and the id of the key or customer.
    """

    key_id: Only | None = None
    customer_id: Only | None = None
    search: Search | None = None


class EndUserQuery(Paging, frozen=True):
    """`end_user` gives that one, even if they have spent nothing."""

    end_user: Only | None = None


class AllowanceQuery(msgspec.Struct, frozen=True):
    """An API key need not name itself."""

    key_id: str | None = None


@endpoints.get("/budgets", "any")
def list_budgets(call: Call, query: BudgetQuery) -> Page[BudgetView]:
    """List budgets, with what is spent, held and remaining."""
    customer_id, key_id = call.principal.narrow(query.customer_id, query.key_id)
    with call.ledger.db.read() as connection:
        if customer_id is not None:
            get_customer(connection, customer_id)
        # A customer's reader must not learn which of the others' keys exist.
        if key_id is not None and call.principal.is_among("unbound"):
            get_key(connection, key_id)
    found = budgets.list_budgets(
        call.ledger,
        key_id=key_id,
        customer_id=customer_id,
        after=query.cursor,
        limit=query.limit + 1,
        search=query.search,
    )
    return query.page([budget_view(standing, call.ledger.currency) for standing in found], lambda budget: budget.id)


@endpoints.get("/budgets/{id}", "any")
def get_budget(call: Call, id: str) -> BudgetView:
    """Show a budget."""
    return budget_view(_standing(call, id), call.ledger.currency)


@endpoints.get("/budgets/{id}/end-users", "any")
def list_end_users(call: Call, id: str, query: EndUserQuery) -> Page[EndUserView]:
    """List, by name, the end users who have spent or hold something in the present period of a `*` budget.

    Any other budget keeps no figures by end user, so its list is empty.
    """
    standing = _standing(call, id)
    if not standing.budget.is_for_each_end_user:
        return Page([], None)
    with call.ledger.db.read() as connection:
        found = end_users.by_name(connection, standing, after=query.cursor, limit=query.limit + 1, only=query.end_user)
    return query.page([view_from(EndUserView, each) for each in found], lambda each: each.end_user)


@endpoints.get("/allowance", "any")
def get_allowance(call: Call, query: AllowanceQuery) -> Allowance:
    """Show what a key has left, under its own limits and its customer's."""
    _, key_id = call.principal.narrow(None, query.key_id)
    if key_id is None:
        raise Invalid("key_id is needed, unless the request is made with the key itself.")
    with call.ledger.db.read() as connection:
        key = get_key(connection, key_id)
    if not call.principal.may_see(key.customer_id, key.id):
        raise no_such_key()
    return allowance_of(call.ledger, key.id)


def _standing(call: Call, id: str) -> budgets.Standing:
    with call.ledger.db.read() as connection:
        visible_budget(connection, call.principal, id)
    return budgets.get_budget(call.ledger, id)
