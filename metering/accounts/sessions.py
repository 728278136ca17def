"""Sessions of the dashboard. Each is a row that is read at every request, so its end holds on all replicas at once.

No worker caches a session, and so none reloads anything when one begins or ends.
"""

import hmac
from typing import Any, Literal

import msgspec
import sqlalchemy as sa

from metering.accounts.access import Principal
from metering.accounts.authentication import admin_secret
from metering.accounts.credentials import digest_of, new_id, new_secret
from metering.accounts.oidc_roles import Person, principal_of
from metering.accounts.tables import access_tokens, api_keys, customers
from metering.core.config import Oidc, lower_ascii
from metering.core.errors import Forbidden, NotFound, Unauthorized
from metering.core.search import matching
from metering.core.text import check_text
from metering.core.times import now_ms
from metering.db import Database, Json, metadata

SECRET_PREFIX = "ms"
LIFETIME_MS = 12 * 3_600_000
SEEN_EVERY_MS = 5 * 60_000
MAX_PER_HOLDER = 50
MAX_BROWSER_CHARS = 200
ENDED = "Your session has ended. Sign in again."

_OPERATOR = "operator"

Method = Literal["token", "key", "admin_token", "oidc"]

sessions = sa.Table(
    "sessions",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("digest", sa.LargeBinary, nullable=False, unique=True),
    sa.Column("holder", sa.Text, nullable=False, index=True),
    sa.Column("method", sa.Text, nullable=False),
    # Of the key, admin token or identity provider that opened it. A token has none, since its secret never changes.
    sa.Column("fingerprint", sa.LargeBinary),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("role", sa.Text, nullable=False),
    sa.Column("customer_id", sa.Text, sa.ForeignKey(customers.c.id)),
    sa.Column("groups", Json),
    sa.Column("created_at_ms", sa.BigInteger, nullable=False),
    sa.Column("expires_at_ms", sa.BigInteger, nullable=False),
    sa.Column("last_seen_at_ms", sa.BigInteger, nullable=False),
    sa.Column("address", sa.Text, nullable=False),
    sa.Column("browser", sa.Text, nullable=False),
)


class Client(msgspec.Struct, frozen=True):
    address: str
    browser: str


class StoredSession(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    holder: str
    """The principal's id, or `operator`."""
    method: Method
    name: str
    role: Literal["admin", "manager", "reader", "key"]
    customer_id: str | None
    created_at_ms: int
    expires_at_ms: int
    """Its own expiry, or its credential's if that is earlier."""
    last_seen_at_ms: int
    address: str
    browser: str

    @property
    def principal(self) -> Principal:
        return Principal(
            role=self.role,
            name=self.name,
            customer_id=self.customer_id,
            key_id=self.holder if self.method == "key" else None,
            token_id=self.holder if self.method == "token" else None,
            subject=self.holder.removeprefix("oidc:") if self.method == "oidc" else None,
        )

    def searched_text(self) -> str:
        who = (self.id, self.holder, self.name, self.role, self.customer_id or "")
        return " ".join((*who, self.method, self.address, self.browser))


def begin_with_credential(connection: sa.Connection, principal: Principal, credential: str, client: Client) -> str:
    """Gives the cookie's secret. `credential` is the secret that was found to be the principal's."""
    secret = new_secret(SECRET_PREFIX)
    if principal.token_id:
        _insert(connection, secret, principal, client, method="token")
    elif principal.key_id:
        # The same digest as in the key's own row, by which a rotation shows.
        _insert(connection, secret, principal, client, method="key", fingerprint=digest_of(credential))
    else:
        _insert(
            connection, secret, principal, client, method="admin_token", fingerprint=_fingerprint(secret, credential)
        )
    return secret


def begin_with_person(connection: sa.Connection, settings: Oidc, person: Person, client: Client) -> str:
    """Gives the cookie's secret, or raises `Forbidden` if the person has no role."""
    principal, secret = principal_of(settings, person), new_secret(SECRET_PREFIX)
    fingerprint = _fingerprint(secret, _provider_of(settings))
    _insert(connection, secret, principal, client, method="oidc", fingerprint=fingerprint, groups=person.groups)
    return secret


def resume(connection: sa.Connection, settings: Oidc | None, secret: str) -> StoredSession:
    """Raises `Unauthorized`, with the reason if it is still known."""
    query = _select().add_columns(sessions.c.fingerprint, sessions.c.groups, _ending().label("ending"))
    row = connection.execute(query.where(sessions.c.digest == digest_of(secret))).first()
    if row is None:
        raise Unauthorized(ENDED)
    if row.ending:
        raise Ended(row.ending)
    session = _session_of(row)
    if session.method == "admin_token" and row.fingerprint != _fingerprint(secret, admin_secret()):
        raise Ended("The admin token has changed. Sign in again.")
    if session.method == "oidc" and not _has_same_role(settings, secret, row):
        raise Ended("Your access has changed. Sign in again.")
    return session


class Ended(Unauthorized):
    """The session is over, but its row is still there."""


def mark_seen(connection: sa.Connection, session_id: str) -> None:
    connection.execute(sessions.update().filter_by(id=session_id).values(last_seen_at_ms=now_ms()))


def sign_out(connection: sa.Connection, secret: str) -> None:
    connection.execute(sessions.delete().filter_by(digest=digest_of(secret)))


def list_sessions(
    connection: sa.Connection, *, before: str | None = None, limit: int | None = None, search: str | None = None
) -> list[StoredSession]:
    """The open ones, newest first."""
    query = _open() if before is None else _open().where(sessions.c.id < before)
    with connection.execute(query.limit(None if search else limit)) as rows:
        return matching(map(_session_of, rows), StoredSession.searched_text, search, limit)


def get_session(connection: sa.Connection, session_id: str) -> StoredSession:
    if row := connection.execute(_open().where(sessions.c.id == check_text(session_id, "id"))).first():
        return _session_of(row)
    raise NotFound('There is no open session with that id. It may have ended. A session\'s id begins with "ses_".')


def sessions_of(connection: sa.Connection, holder: str) -> list[StoredSession]:
    """`holder` may also be a person's email address, which finds their sessions under an earlier address too."""
    named = sessions.alias()
    email = lower_ascii(check_text(holder, "holder", max_chars=300))
    by_email = sa.select(named.c.holder).where(named.c.method == "oidc", named.c.name == email)
    rows = connection.execute(_open().where((sessions.c.holder == holder) | sessions.c.holder.in_(by_email)))
    return list(map(_session_of, rows))


def end_sessions(connection: sa.Connection, ending: list[StoredSession]) -> None:
    connection.execute(sessions.delete().where(sessions.c.id.in_([session.id for session in ending])))


def remove_ended(db: Database) -> None:
    ended = _select().with_only_columns(sessions.c.id).where(_ending().is_not(None)).correlate(None)
    with db.read() as connection:
        if not connection.scalar(ended.limit(1)):
            return
    with db.write() as connection:
        connection.execute(sessions.delete().where(sessions.c.id.in_(ended)))


def _insert(connection: sa.Connection, secret: str, principal: Principal, client: Client, **columns: Any) -> None:
    holder, now = principal.id or _OPERATOR, now_ms()
    recent_first = sessions.c.last_seen_at_ms.desc(), sessions.c.id.desc()
    surplus = sa.select(sessions.c.id).filter_by(holder=holder).order_by(*recent_first).offset(MAX_PER_HOLDER - 1)
    connection.execute(sessions.delete().where(sessions.c.id.in_(surplus.correlate(None))))
    row = {
        "id": new_id("ses"),
        "digest": digest_of(secret),
        "holder": holder,
        "name": principal.name,
        "role": principal.role,
        "customer_id": principal.customer_id,
        "created_at_ms": now,
        "expires_at_ms": now + LIFETIME_MS,
        "last_seen_at_ms": now,
        "address": _printable(client.address[:64]),
        "browser": _printable(client.browser[:MAX_BROWSER_CHARS]),
    }
    connection.execute(sessions.insert().values(row | columns))


def _select() -> sa.Select[*tuple[Any, ...]]:
    """Sessions, each beside its token or key if it has one."""
    own, credentials = (
        sessions.c.expires_at_ms,
        sa.func.coalesce(access_tokens.c.expires_at_ms, api_keys.c.expires_at_ms),
    )
    derived = {
        "name": sa.func.coalesce(api_keys.c.name, sessions.c.name),
        "expires_at_ms": sa.case((credentials < own, credentials), else_=own),
    }
    columns = (derived.get(name, sessions.c[name]).label(name) for name in StoredSession.__struct_fields__)
    with_tokens = sessions.outerjoin(access_tokens, access_tokens.c.id == sessions.c.holder)
    return sa.select(*columns).select_from(with_tokens.outerjoin(api_keys, api_keys.c.id == sessions.c.holder))


def _ending() -> sa.ColumnElement[str]:
    """Why a session is over, or null if it is open."""
    now = now_ms()
    return sa.case(
        (access_tokens.c.revoked_at_ms.is_not(None), "This token is revoked."),
        (access_tokens.c.expires_at_ms <= now, "This token is expired."),
        (api_keys.c.revoked_at_ms.is_not(None), "This key is revoked."),
        (api_keys.c.expires_at_ms <= now, "This key is expired."),
        (api_keys.c.digest != sessions.c.fingerprint, "This key has a new secret. Sign in with that."),
        (sessions.c.expires_at_ms <= now, "Your session has expired. Sign in again."),
    )


def _open() -> sa.Select[*tuple[Any, ...]]:
    return _select().where(_ending().is_(None)).order_by(sessions.c.id.desc())


def _has_same_role(settings: Oidc | None, secret: str, row: sa.Row[*tuple[Any, ...]]) -> bool:
    """Whether today's settings give the person what those at the sign-in did."""
    if settings is None or row.fingerprint != _fingerprint(secret, _provider_of(settings)):
        return False
    principal = _session_of(row).principal
    try:
        return principal_of(settings, Person(principal.subject or "", principal.name, row.groups)) == principal
    except Forbidden:
        return False


def _provider_of(settings: Oidc) -> str:
    return "\n".join((settings.issuer, settings.client_id, settings.groups_claim, settings.email_verified_claim))


def _fingerprint(secret: str, text: str) -> bytes:
    """Shows whether `text` has changed. Its key is the cookie, so the table alone cannot test a guess at `text`."""
    return hmac.digest(secret.encode(), b"fingerprint " + digest_of(text), "sha256")


def _printable(text: str) -> str:
    return "".join(filter(str.isprintable, text))


def _session_of(row: sa.Row[*tuple[Any, ...]]) -> StoredSession:
    return msgspec.convert(row, StoredSession, from_attributes=True)
