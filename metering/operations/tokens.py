"""Creating and revoking access tokens."""

import sqlalchemy as sa

from metering.accounts import get_customer, tokens
from metering.accounts.access import Principal
from metering.accounts.authentication import ADMIN_TOKEN_ENV, admin_secret
from metering.accounts.tokens import NewToken, Token
from metering.accounts.views import TokenView, TokenWithSecret, token_view, token_with_secret
from metering.core.times import format_time, now_ms
from metering.ledger.posting import Ledger
from metering.operations.runner import Context, Preview, operation


@operation("tokens create", "POST /tokens", creates=True)
def create_token(context: Context, body: NewToken) -> TokenWithSecret:
    """Create a token, and show its secret once."""
    return token_with_secret(*tokens.create_token(context.connection, body, context.ledger.zone))


@create_token.on_replay
def _(ledger: Ledger, connection: sa.Connection, body: NewToken) -> TokenWithSecret | None:
    known = tokens.earlier_token(connection, body, ledger.zone)
    return token_with_secret(known, None) if known else None


@operation("tokens revoke", "DELETE /tokens/{id}")
def revoke_token(context: Context, id: str) -> TokenView:
    """Revoke a token for good."""
    token = tokens.get_token(context.connection, id)
    context.warnings += own_token_warnings(context.actor.principal, id)
    context.warnings += _last_admin_warnings(context.ledger, context.connection, token)
    return token_view(tokens.revoke_token(context.connection, id))


@revoke_token.on_preview
def _(ledger: Ledger, id: str) -> Preview:
    with ledger.db.read() as connection:
        if (token := tokens.get_token(connection, id)).revoked_at_ms is not None:
            return Preview()
        of = f" of {get_customer(connection, token.customer_id).name}" if token.customer_id else ""
        effects = [
            f'The {token.role} token "{token.name}"{of} ({token.hint}) stops working at once, and for good.',
            "Whoever has signed in with it is signed out, and programs that use it are refused. Keys keep working.",
        ]
        return Preview(effects, _last_admin_warnings(ledger, connection, token))


def own_token_warnings(principal: Principal, token_id: str) -> list[str]:
    if principal.token_id != token_id:
        return []
    return ["This is your own token. Revoking it signs you out, and you need another to sign in again."]


def _last_admin_warnings(ledger: Ledger, connection: sa.Connection, token: Token) -> list[str]:
    if token.role != "admin" or token.status(now_ms()) != "active":
        return []
    expiries = [other.expires_at_ms for other in tokens.active_admins(connection) if other.id != token.id]
    if not expiries:
        lead = "This is the last admin token. Without it,"
    elif token.expires_at_ms is None and None not in expiries:
        lead = f"This is the last admin token that never expires. From {format_time(max(filter(None, expiries)))},"
    else:
        return []
    if admin_secret():
        return [f"{lead} only the secret in {ADMIN_TOKEN_ENV} opens the API to an admin."]
    if ledger.config.oidc and any(row.role == "admin" for row in ledger.config.oidc.roles):
        return [f"{lead} no admin can use the API, or sign in while the identity provider is down."]
    return [
        f"{lead} nobody can change anything in the dashboard or the API. To get another, run on the server: "
        "metering tokens create --name Admin --role admin"
    ]
