"""Access tokens, which open the API and the dashboard but not the proxy."""

from typing import Annotated, Any, Literal

import msgspec
import sqlalchemy as sa
from msgspec import Meta
from msgspec.structs import asdict

from metering.accounts.credentials import digest_of, hint_of, new_id, new_secret
from metering.accounts.customers import get_customer
from metering.accounts.tables import ACCOUNTS, access_tokens
from metering.core.errors import Invalid, NotFound
from metering.core.text import check_text
from metering.core.times import now_ms
from metering.db import Cached, Database, changed

SECRET_PREFIX = "mt"

Role = Literal["admin", "reader"]


class Token(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    hint: str
    name: str
    role: Role
    customer_id: str | None
    created_at_ms: int
    revoked_at_ms: int | None = None


class NewToken(msgspec.Struct, frozen=True, kw_only=True):
    name: Annotated[str, Meta(description="Who or what uses it.")]
    role: Annotated[Role, Meta(description="A reader changes nothing.")] = "reader"
    customer_id: Annotated[str, Meta(description="Binds a reader to this customer, and hides costs.")] | None = None


def tokens_of(db: Database) -> Cached[dict[bytes, Token]]:
    """Every token, by the digest of its secret."""
    return db.cached(ACCOUNTS, _load)


def create_token(connection: sa.Connection, new: NewToken) -> tuple[Token, str]:
    """The token and its secret."""
    check_text(new.name, "name")
    if new.customer_id is not None:
        if new.role == "admin":
            raise Invalid("Only a reader can be bound to a customer. Leave out customer_id, or make the role reader.")
        get_customer(connection, new.customer_id)
    secret = new_secret(SECRET_PREFIX)
    token = Token(id=new_id("tok"), hint=hint_of(secret), created_at_ms=now_ms(), **asdict(new))
    connection.execute(access_tokens.insert().values(digest=digest_of(secret), **asdict(token)))
    changed(connection, ACCOUNTS)
    return token, secret


def list_tokens(connection: sa.Connection, *, after: str | None = None, limit: int | None = None) -> list[Token]:
    """Oldest first, revoked ones too."""
    query = access_tokens.select().order_by(access_tokens.c.id).limit(limit)
    if after is not None:
        query = query.where(access_tokens.c.id > after)
    return [_token_of(row) for row in connection.execute(query)]


def revoke_token(connection: sa.Connection, token_id: str) -> Token:
    """Idempotent."""
    revoke = (
        access_tokens.update()
        .where(access_tokens.c.id == check_text(token_id, "id"))
        .values(revoked_at_ms=sa.func.coalesce(access_tokens.c.revoked_at_ms, now_ms()))
    )
    row = connection.execute(revoke.returning(access_tokens)).first()
    if row is None:
        raise NotFound('There is no token with that id. A token\'s id begins with "tok_".')
    changed(connection, ACCOUNTS)
    return _token_of(row)


def _token_of(row: sa.Row[*tuple[Any, ...]]) -> Token:
    return msgspec.convert(row, Token, from_attributes=True)


def _load(connection: sa.Connection) -> dict[bytes, Token]:
    return {row.digest: _token_of(row) for row in connection.execute(access_tokens.select())}
