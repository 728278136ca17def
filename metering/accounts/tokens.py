"""Access tokens, which open the API and the dashboard but not the proxy."""

from collections.abc import Mapping
from datetime import UTC, tzinfo
from typing import Annotated, Any, Literal

import msgspec
import sqlalchemy as sa
from msgspec import Meta
from msgspec.structs import asdict

from metering.accounts.credentials import digest_of, hint_of, id_of, new_secret, oldest_first
from metering.accounts.customers import get_customer
from metering.accounts.tables import ACCOUNTS, access_tokens
from metering.core.errors import Conflict, Invalid, NotFound
from metering.core.search import matching
from metering.core.text import check_text
from metering.core.times import format_time, now_ms, parse_time
from metering.db import Cached, Database, changed
from metering.db.caches import Patch, replacing
from metering.db.changes import Subject, Subjects, select_changed

SECRET_PREFIX = "mt"

Role = Literal["admin", "manager", "reader"]
TokenId = Annotated[str, Meta(description="An id of your own, after `tok_`. Sending it again changes nothing.")]


class Token(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    hint: str
    name: str
    role: Role
    customer_id: str | None
    created_at_ms: int
    expires_at_ms: int | None = None
    revoked_at_ms: int | None = None

    def status(self, at_ms: int) -> str:
        """`active`, `revoked` or `expired`."""
        if self.revoked_at_ms is not None:
            return "revoked"
        return "expired" if self.expires_at_ms is not None and self.expires_at_ms <= at_ms else "active"

    def searched_text(self) -> str:
        return " ".join((self.id, self.name, self.role, self.customer_id or "", self.hint, self.status(now_ms())))


class NewToken(msgspec.Struct, frozen=True, kw_only=True):
    id: TokenId | None = None
    name: Annotated[str, Meta(description="Who or what uses it.")]
    role: Annotated[Role, Meta(description="A reader changes nothing. A manager looks after one customer.")] = "reader"
    customer_id: Annotated[str, Meta(description="Binds the token to this customer, and hides costs.")] | None = None
    expires_at: Annotated[str, Meta(description="A date or a time, from which it is refused.")] | None = None


def tokens_of(db: Database) -> Cached[Mapping[bytes, Token]]:
    """Every token, by the digest of its secret."""
    return db.cached(ACCOUNTS, tokens_by_digest, update=_update)


def tokens_by_digest(connection: sa.Connection, among: Subjects = None) -> Mapping[bytes, Token]:
    rows = select_changed(connection, access_tokens.select(), access_tokens.c.id, "token", among)
    return {row.digest: _token_of(row) for row in rows}


def create_token(connection: sa.Connection, new: NewToken, zone: tzinfo = UTC) -> tuple[Token, str]:
    """The token and its secret. An `expires_at` with no offset is read in `zone`."""
    check_text(new.name, "name")
    expires_at_ms = _expiry_of(new, zone)
    if expires_at_ms is not None and expires_at_ms <= now_ms():
        raise Invalid(f"expires_at is {format_time(expires_at_ms)}, which has passed. Choose a later one, or none.")
    if new.role == "manager" and new.customer_id is None:
        raise Invalid("customer_id is missing. A manager looks after one customer's keys and budgets.")
    if new.customer_id is not None:
        if new.role == "admin":
            raise Invalid("An admin cannot be bound to a customer. Leave out customer_id, or choose another role.")
        get_customer(connection, new.customer_id)
    secret = new_secret(SECRET_PREFIX)
    token = Token(
        id=id_of("tok", new.id),
        hint=hint_of(secret),
        name=new.name,
        role=new.role,
        customer_id=new.customer_id,
        created_at_ms=now_ms(),
        expires_at_ms=expires_at_ms,
    )
    connection.execute(access_tokens.insert().values(digest=digest_of(secret), **asdict(token)))
    changed(connection, ACCOUNTS, ("token", token.id))
    return token, secret


def earlier_token(connection: sa.Connection, new: NewToken, zone: tzinfo) -> Token | None:
    """The token that already has this id. Raises `Conflict` if it differs, or has been revoked."""
    if not (row := connection.execute(access_tokens.select().filter_by(id=id_of("tok", new.id))).first()):
        return None
    if row.revoked_at_ms is not None:
        raise Conflict(f'The token "{row.id}" is revoked, and stays so. Use another id.')
    wanted = (new.name, new.role, new.customer_id, _expiry_of(new, zone))
    if (row.name, row.role, row.customer_id, row.expires_at_ms) != wanted:
        raise Conflict(f'The token "{row.id}" exists with other settings. Use another id.')
    return _token_of(row)


def get_token(connection: sa.Connection, token_id: str) -> Token:
    if row := connection.execute(access_tokens.select().filter_by(id=check_text(token_id, "id"))).first():
        return _token_of(row)
    raise NotFound('There is no token with that id. A token\'s id begins with "tok_".')


def list_tokens(
    connection: sa.Connection, *, after: str | None = None, limit: int | None = None, search: str | None = None
) -> list[Token]:
    """Oldest first, revoked ones too."""
    with connection.execute(oldest_first(access_tokens, after).limit(None if search else limit)) as rows:
        return matching(map(_token_of, rows), Token.searched_text, search, limit)


def active_admins(connection: sa.Connection) -> list[Token]:
    admins = map(_token_of, connection.execute(access_tokens.select().filter_by(role="admin")))
    return [token for token in admins if token.status(now_ms()) == "active"]


def revoke_token(connection: sa.Connection, token_id: str) -> Token:
    """Idempotent."""
    revoke = (
        access_tokens.update()
        .where(access_tokens.c.id == check_text(token_id, "id"))
        .values(revoked_at_ms=sa.func.coalesce(access_tokens.c.revoked_at_ms, now_ms()))
    )
    connection.execute(revoke)
    changed(connection, ACCOUNTS, ("token", token_id))
    return get_token(connection, token_id)


def _expiry_of(new: NewToken, zone: tzinfo) -> int | None:
    return None if new.expires_at is None else parse_time(new.expires_at, "expires_at", zone)


def _token_of(row: sa.Row[*tuple[Any, ...]]) -> Token:
    return msgspec.convert(row, Token, from_attributes=True)


def _update(connection: sa.Connection, subjects: set[Subject]) -> Patch[Mapping[bytes, Token]]:
    fresh = tokens_by_digest(connection, subjects)
    return replacing(fresh, fresh)  # A token keeps its digest for good.
