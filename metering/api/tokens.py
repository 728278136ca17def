"""Endpoints for access tokens."""

from metering.accounts import tokens
from metering.accounts.views import TokenView, token_view
from metering.api.routing import Call, Endpoints, Page, Paging

endpoints = Endpoints()


@endpoints.get("/tokens", "admin")
def list_tokens(call: Call, query: Paging) -> Page[TokenView]:
    """List tokens, oldest first."""
    with call.ledger.db.read() as connection:
        found = tokens.list_tokens(connection, after=query.cursor, limit=query.limit + 1)
    return query.page([token_view(token) for token in found], lambda token: token.id)
