"""Endpoints for access tokens."""

from metering.accounts import tokens
from metering.accounts.tokens import NewToken
from metering.accounts.views import TokenView, TokenWithSecret, token_view, token_with_secret
from metering.api.routing import Call, Created, Endpoints, Page, Paging

endpoints = Endpoints()


@endpoints.post("/tokens")
def create_token(call: Call, body: NewToken) -> Created[TokenWithSecret]:
    """Create an admin or reader token."""
    return Created(token_with_secret(*tokens.create_token(call.ledger.db, body)))


@endpoints.get("/tokens", "admin")
def list_tokens(call: Call, query: Paging) -> Page[TokenView]:
    """List tokens, oldest first."""
    with call.ledger.db.read() as connection:
        found = tokens.list_tokens(connection, after=query.cursor, limit=query.limit + 1)
    return query.page([token_view(token) for token in found], lambda token: token.id)


@endpoints.delete("/tokens/{id}")
def revoke_token(call: Call, id: str) -> TokenView:
    """Revoke a token."""
    return token_view(tokens.revoke_token(call.ledger.db, id))
