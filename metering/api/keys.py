"""Endpoints for API keys."""

import sqlalchemy as sa

from metering.accounts import get_customer, keys
from metering.accounts.tables import api_keys
from metering.accounts.views import KeyView, key_view
from metering.api.routing import Call, Endpoints, Only, Page, Paging
from metering.core.search import Search

endpoints = Endpoints()


class KeyQuery(Paging, frozen=True):
    """`search` looks in the id, name, customer's id, hint, status and tags."""

    customer_id: Only | None = None
    search: Search | None = None


@endpoints.get("/keys", "token")
def list_keys(call: Call, query: KeyQuery) -> Page[KeyView]:
    """List keys, oldest first."""
    customer_id, _ = call.principal.narrow(query.customer_id)
    with call.ledger.db.read() as connection:
        if customer_id is not None:
            get_customer(connection, customer_id)
        # Where the list goes on after another customer's key would show that it exists, and when it was made.
        last = sa.select(api_keys.c.customer_id).filter_by(id=query.cursor)
        if query.cursor is not None and not call.principal.may_see(connection.scalar(last)):
            return Page([], None)
        found = keys.list_keys(connection, customer_id, after=query.cursor, limit=query.limit + 1, search=query.search)
    return query.page([key_view(key) for key in found], lambda key: key.id)


@endpoints.get("/keys/{id}", "any")
def get_key(call: Call, id: str) -> KeyView:
    """Show a key."""
    with call.ledger.db.read() as connection:
        key = keys.get_key(connection, id)
    if not call.principal.may_see(key.customer_id, key.id):
        raise keys.no_such_key()
    return key_view(key)
