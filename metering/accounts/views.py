"""Keys and tokens as the API and the command line show them."""

import msgspec

from metering.accounts.keys import Key
from metering.accounts.sessions import Method, StoredSession
from metering.accounts.tokens import Role, Token
from metering.core.times import now_ms
from metering.core.views import view_from


class KeyView(msgspec.Struct, frozen=True, kw_only=True):
    """`status` is active, expired or revoked. Empty `models` or `upstreams` allow all.

    The limits are the key's own, and its customer's apply as well. `created_by` is null unless a manager made it.
    """

    id: str
    name: str
    customer_id: str
    hint: str
    status: str
    adopted: bool
    tags: dict[str, str]
    models: tuple[str, ...]
    upstreams: tuple[str, ...]
    requests_per_minute: int | None
    tokens_per_minute: int | None = None
    max_concurrent: int | None
    max_output_tokens: int | None = None
    created_at: str
    created_by: str | None = None
    expires_at: str | None
    revoked_at: str | None


class KeyWithSecret(KeyView, frozen=True, kw_only=True):
    """The secret is shown this once. A repeat under the same `id` gives null, since only its digest is kept."""

    secret: str | None


class TokenView(msgspec.Struct, frozen=True, kw_only=True):
    """`status` is active, expired or revoked."""

    id: str
    name: str
    role: Role
    customer_id: str | None
    hint: str
    status: str
    created_at: str
    expires_at: str | None
    revoked_at: str | None


class TokenWithSecret(TokenView, frozen=True, kw_only=True):
    """The secret is shown this once. A repeat under the same `id` gives null, since only its digest is kept."""

    secret: str | None


class SessionView(msgspec.Struct, frozen=True, kw_only=True):
    """`id` is not the cookie. `holder` is a token's or key's id, `operator`, or `oidc:` and the provider's `sub`.

    `address` and `browser` are those of the sign-in. `last_seen_at` may be five minutes behind.
    """

    id: str
    holder: str
    name: str
    role: str
    customer_id: str | None
    method: Method
    created_at: str
    expires_at: str
    last_seen_at: str
    address: str
    browser: str


def key_view(key: Key) -> KeyView:
    return view_from(KeyView, key, status=key.status(now_ms()))


def key_with_secret(key: Key, secret: str | None) -> KeyWithSecret:
    return view_from(KeyWithSecret, key_view(key), secret=secret)


def session_view(session: StoredSession) -> SessionView:
    return view_from(SessionView, session)


def token_view(token: Token) -> TokenView:
    return view_from(TokenView, token, status=token.status(now_ms()))


def token_with_secret(token: Token, secret: str | None) -> TokenWithSecret:
    return view_from(TokenWithSecret, token_view(token), secret=secret)
