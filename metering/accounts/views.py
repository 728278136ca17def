"""Keys and tokens as the API and the command line show them."""

import msgspec

from metering.accounts.keys import Key
from metering.accounts.tokens import Role, Token
from metering.core.times import format_known_time, format_time, now_ms


class KeyView(msgspec.Struct, frozen=True, kw_only=True):
    """`status` is active, expired or revoked. Empty `models` or `upstreams` allow all."""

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
    max_concurrent: int | None
    max_output_tokens: int | None = None
    created_at: str
    expires_at: str | None
    revoked_at: str | None


class KeyWithSecret(KeyView, frozen=True, kw_only=True):
    """The secret is shown this once."""

    secret: str


class TokenView(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    name: str
    role: Role
    customer_id: str | None
    hint: str
    created_at: str
    revoked_at: str | None


class TokenWithSecret(TokenView, frozen=True, kw_only=True):
    """The secret is shown this once."""

    secret: str


def key_view(key: Key) -> KeyView:
    return KeyView(
        **{field: getattr(key, field) for field in KeyView.__struct_fields__ if field in Key.__struct_fields__},
        status=key.status(now_ms()),
        created_at=format_time(key.created_at_ms),
        expires_at=format_known_time(key.expires_at_ms),
        revoked_at=format_known_time(key.revoked_at_ms),
    )


def key_with_secret(key: Key, secret: str) -> KeyWithSecret:
    return KeyWithSecret(**msgspec.structs.asdict(key_view(key)), secret=secret)


def token_view(token: Token) -> TokenView:
    return TokenView(
        id=token.id,
        name=token.name,
        role=token.role,
        customer_id=token.customer_id,
        hint=token.hint,
        created_at=format_time(token.created_at_ms),
        revoked_at=format_known_time(token.revoked_at_ms),
    )


def token_with_secret(token: Token, secret: str) -> TokenWithSecret:
    return TokenWithSecret(**msgspec.structs.asdict(token_view(token)), secret=secret)
