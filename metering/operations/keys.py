"""Creating, changing and revoking API keys."""

import msgspec

from metering.accounts import keys
from metering.accounts.keys import KeyChange, NewKey, Secret
from metering.accounts.views import KeyView, KeyWithSecret, key_view, key_with_secret
from metering.operations.runner import Context, operation
from metering.reports.warnings import key_warnings


class Rotation(msgspec.Struct, frozen=True):
    secret: Secret | None = None


@operation("keys create", "POST /keys", creates=True)
def create_key(context: Context, body: NewKey) -> KeyWithSecret:
    """Create a key, and show its secret once."""
    key, secret = keys.create_key(context.connection, body, context.ledger.zone)
    context.warnings += key_warnings(key, context.ledger.config)
    return key_with_secret(key, secret)


@operation("keys update", "PATCH /keys/{id}")
def update_key(context: Context, id: str, body: KeyChange) -> KeyView:
    """Change a key. Past entries keep the tags that they had."""
    key = keys.update_key(context.connection, id, body, context.ledger.zone)
    context.warnings += key_warnings(key, context.ledger.config)
    return key_view(key)


@operation("keys rotate", "POST /keys/{id}/rotate")
def rotate_key(context: Context, id: str, body: Rotation) -> KeyWithSecret:
    """Replace a key's secret, and keep its id, history and budgets."""
    return key_with_secret(*keys.rotate_key(context.connection, id, body.secret))


@operation("keys revoke", "DELETE /keys/{id}")
def revoke_key(context: Context, id: str) -> KeyView:
    """Revoke a key for good, and keep its history."""
    return key_view(keys.revoke_key(context.connection, id))
