"""Endpoints for API keys."""

import msgspec

from metering.accounts import keys
from metering.accounts.keys import KeyChange, NewKey
from metering.accounts.views import KeyView, KeyWithSecret, key_view, key_with_secret
from metering.api.routing import Call, Created, Endpoints, Page, Paging

endpoints = Endpoints()


class KeyQuery(Paging, frozen=True):
    customer_id: str | None = None


class Rotation(msgspec.Struct, frozen=True):
    """`secret` adopts one that was made elsewhere."""

    secret: str | None = None


@endpoints.post("/keys")
def create_key(call: Call, body: NewKey) -> Created[KeyWithSecret]:
    """Create a key, or adopt an existing secret."""
    return Created(key_with_secret(*keys.create_key(call.ledger.db, body, call.ledger.zone)))


@endpoints.get("/keys", "token")
def list_keys(call: Call, query: KeyQuery) -> Page[KeyView]:
    """List keys, oldest first."""
    customer_id, _ = call.principal.narrow(query.customer_id)
    with call.ledger.db.read() as connection:
        found = keys.list_keys(connection, customer_id, after=query.cursor, limit=query.limit + 1)
    return query.page([key_view(key) for key in found], lambda key: key.id)


@endpoints.get("/keys/{id}", "any")
def get_key(call: Call, id: str) -> KeyView:
    """Show a key."""
    with call.ledger.db.read() as connection:
        key = keys.get_key(connection, id)
    if not call.principal.may_see(key.customer_id, key.id):
        raise keys.no_such_key()
    return key_view(key)


@endpoints.patch("/keys/{id}")
def update_key(call: Call, id: str, body: KeyChange) -> KeyView:
    """Change a key. Past entries keep the tags that they had."""
    return key_view(keys.update_key(call.ledger.db, id, body, call.ledger.zone))


@endpoints.delete("/keys/{id}")
def revoke_key(call: Call, id: str) -> KeyView:
    """Revoke a key, and keep its history."""
    return key_view(keys.revoke_key(call.ledger.db, id))


@endpoints.post("/keys/{id}/rotate")
def rotate_key(call: Call, id: str, body: Rotation) -> KeyWithSecret:
    """Replace a key's secret, and keep its id, history and budgets."""
    return key_with_secret(*keys.rotate_key(call.ledger.db, id, body.secret))
