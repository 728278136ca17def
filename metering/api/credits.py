"""Endpoints for prepaid credit and balances."""

from typing import Annotated

from msgspec import Meta

from metering.accounts import Customer, get_customer
from metering.api.routing import Call, Endpoints, Page, Paging
from metering.core.search import Search
from metering.credits import balances, credits
from metering.credits.history import read_standing
from metering.credits.views import BalanceView, CreditView, RollView, balance_view, credit_view, roll_view

endpoints = Endpoints()


class CreditQuery(Paging, frozen=True):
    """`search` looks in the id, kind, reason and amount."""

    search: Search | None = None
    billed: Annotated[bool, Meta(description="Also what invoices and credit notes settled in money.")] = False


@endpoints.get("/customers/{id}/credits", "token")
def list_credits(call: Call, id: str, query: CreditQuery) -> Page[CreditView]:
    """List a customer's credits, oldest first."""
    _visible(call, id)
    with call.ledger.db.read() as connection:
        found = credits.list_credits(
            connection,
            id,
            billed=query.billed,
            after=query.after_number or 0,
            limit=query.limit + 1,
            search=query.search,
        )
        standing = read_standing(connection, id)
    page = query.page(found, lambda credit: credit.number)
    return Page([credit_view(credit, standing, call.ledger.currency) for credit in page.data], page.next_cursor)


@endpoints.get("/customers/{id}/balance", "token")
def get_balance(call: Call, id: str) -> BalanceView:
    """Show a customer's balance as it stands now."""
    customer = _visible(call, id)
    with call.ledger.db.read() as connection:
        return balance_view(balances.balance_of(connection, id), customer.prepaid, call.ledger.currency)


@endpoints.get("/customers/{id}/roll-forward", "token")
def get_roll_forward(call: Call, id: str, query: Paging) -> Page[RollView]:
    """Show how a customer's balance moved in each month, oldest first."""
    _visible(call, id)
    rolls = [roll_view(roll) for roll in balances.roll_forward(call.ledger, id) if roll.period > (query.cursor or "")]
    return query.page(rolls, lambda roll: roll.period)


def _visible(call: Call, customer_id: str) -> Customer:
    call.principal.narrow(customer_id)
    with call.ledger.db.read() as connection:
        return get_customer(connection, customer_id)
