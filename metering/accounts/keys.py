"""API keys: what callers show the proxy, and what their usage is booked to."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, tzinfo
from operator import attrgetter
from typing import Annotated, Any, Literal

import msgspec
import sqlalchemy as sa
from msgspec import UNSET, Meta, UnsetType
from msgspec.structs import asdict, replace

from metering.accounts.credentials import digest_of, hint_of, id_of, new_secret, oldest_first
from metering.accounts.customers import DEFAULT_CUSTOMER, Customer, get_customer, given, limited_customers
from metering.accounts.limits import (
    AtOnce,
    Models,
    MostOutput,
    PerMinute,
    RateLimits,
    TokensPerMinute,
    Upstreams,
    check_names,
    matches,
)
from metering.accounts.tables import ACCOUNTS, access_tokens, api_keys
from metering.core.errors import Conflict, Invalid, NotFound
from metering.core.search import matching
from metering.core.text import check_tags, check_text
from metering.core.times import now_ms, parse_time
from metering.db import Cached, Database, changed
from metering.db.caches import Patch
from metering.db.changes import Subject, Subjects, ids_of, select_changed

MIN_SECRET_CHARS = 12
MAX_SECRET_CHARS = 4096

_SECRET_IN_USE = "secret is already in use, or belongs to a revoked key. Each key needs its own."
_COLUMNS = [str(column.name) for column in api_keys.columns]
_RATES = attrgetter("requests_per_minute", "tokens_per_minute", "max_concurrent")

NumericLimit = Literal["max_output_tokens", "requests_per_minute", "tokens_per_minute", "max_concurrent"]
KeyId = Annotated[str, Meta(description="An id of your own, after `key_`. Sending it again changes nothing.")]
Name = Annotated[str, Meta(description="What reports call the key.")]
Tags = Annotated[dict[str, str], Meta(description="Added to each of its entries, such as team=search.")]
Expiry = Annotated[str, Meta(description="A date or a time.")]
Secret = Annotated[str, Meta(description="Adopt a secret that callers already have.")]


class Key(msgspec.Struct, frozen=True, kw_only=True):
    """Empty `models` or `upstreams` allow all. An `adopted` key has a secret that was made elsewhere."""

    id: str
    name: str
    customer_id: str = DEFAULT_CUSTOMER
    hint: str = ""
    adopted: bool = False
    tags: dict[str, str] = {}
    models: tuple[str, ...] = ()
    upstreams: tuple[str, ...] = ()
    requests_per_minute: int | None = None
    tokens_per_minute: int | None = None
    max_concurrent: int | None = None
    max_output_tokens: int | None = None
    created_at_ms: int = 0
    expires_at_ms: int | None = None
    revoked_at_ms: int | None = None
    created_by: str | None = None
    """The `Principal.id` of the manager who made it. None if an admin did."""
    customer_limits: Customer | None = None
    """Its customer, if that has limits and the key comes from a `Keyring` or `under`. It is not stored with the key."""

    def under(self, customer: Customer) -> "Key":
        return replace(self, customer_limits=customer if customer.has_limits else None)

    def allows_model(self, name: str) -> bool:
        return self.who_forbids_model(name) is None

    def who_forbids_model(self, name: str | None) -> str | None:
        """The start of a refusal, if there is one. No name stands for any model that the provider may choose."""
        if self.models and not _allows(self.models, name):
            return "This key"
        if (customer := self.customer_limits) and not _allows(customer.models, name):
            return f'The customer "{customer.id}"'
        return None

    def allows_upstream(self, name: str) -> bool:
        return self.who_forbids_upstream(name) is None

    def who_forbids_upstream(self, name: str) -> str | None:
        if self.upstreams and name not in self.upstreams:
            return "This key"
        if (customer := self.customer_limits) and customer.upstreams and name not in customer.upstreams:
            return f'The customer "{customer.id}"'
        return None

    def lowest(self, limit: NumericLimit) -> int | None:
        """The lower of its own limit and its customer's."""
        own: int | None = getattr(self, limit)
        if self.customer_limits is None:
            return own
        return min(filter(None, (own, getattr(self.customer_limits, limit))), default=None)

    def rate_limits(self) -> list[RateLimits]:
        """Its own and its customer's, as far as they have any."""
        found = []
        if self.requests_per_minute or self.tokens_per_minute or self.max_concurrent:
            found.append(RateLimits(("key", self.id), *_RATES(self)))
        if self.customer_limits and any(rates := _RATES(self.customer_limits)):
            found.append(RateLimits(("customer", self.customer_id), *rates))
        return found

    def loosened(self, limit: NumericLimit, by: int | None = None) -> "Key":
        """With that limit raised `by` so much, or else lifted, for the key and for its customer."""

        def changes(limited: Key | Customer) -> dict[str, int | None]:
            most = getattr(limited, limit)
            return {limit: None if most is None or by is None else most + by}

        customer = self.customer_limits
        return replace(self, **changes(self), customer_limits=customer and replace(customer, **changes(customer)))

    def status(self, at_ms: int) -> str:
        """`active`, `revoked` or `expired`."""
        if self.revoked_at_ms is not None:
            return "revoked"
        return "expired" if self.expires_at_ms is not None and self.expires_at_ms <= at_ms else "active"

    def searched_text(self) -> str:
        tags = (f"{name}={value}" for name, value in self.tags.items())
        return " ".join((self.id, self.name, self.customer_id, self.hint, self.status(now_ms()), *tags))


class NewKey(msgspec.Struct, frozen=True, kw_only=True):
    id: KeyId | None = None
    name: Name
    customer_id: Annotated[str, Meta(description="Who pays.")] = DEFAULT_CUSTOMER
    tags: Tags | None = None
    models: Models | None = None
    upstreams: Upstreams | None = None
    expires_at: Expiry | None = None
    requests_per_minute: PerMinute | None = None
    tokens_per_minute: TokensPerMinute | None = None
    max_concurrent: AtOnce | None = None
    max_output_tokens: MostOutput | None = None
    secret: Secret | None = None


class KeyChange(msgspec.Struct, frozen=True, kw_only=True):
    """A field that is left out stays as it is, and null clears one. A key cannot move to another customer."""

    name: Name | UnsetType = UNSET
    tags: Tags | UnsetType | None = UNSET
    models: Models | UnsetType | None = UNSET
    upstreams: Upstreams | UnsetType | None = UNSET
    expires_at: Expiry | UnsetType | None = UNSET
    requests_per_minute: PerMinute | UnsetType | None = UNSET
    tokens_per_minute: TokensPerMinute | UnsetType | None = UNSET
    max_concurrent: AtOnce | UnsetType | None = UNSET
    max_output_tokens: MostOutput | UnsetType | None = UNSET


class Keyring:
    """Every key, revoked and expired ones too, so that a refusal can say why. Each has its customer's limits.

    It is changed in place, a key at a time, so that a change takes no longer among many keys than among few.
    """

    def __init__(self, keys: Mapping[bytes, Key], limited: Mapping[str, Customer]) -> None:
        """`keys` are by digest, and `limited` are the customers that have limits."""
        self._by_digest: dict[bytes, Key] = {}
        self._by_id: dict[str, Key] = {}
        self._digests: dict[str, bytes] = {}
        self._limited = dict(limited)
        self.put_keys(keys)

    def find(self, secret: str) -> Key | None:
        return self._by_digest.get(digest_of(secret))

    def get(self, key_id: str) -> Key | None:
        return self._by_id.get(key_id)

    @property
    def by_id(self) -> dict[str, Key]:
        """A copy, which later changes leave alone."""
        return self._by_id.copy()

    def put_keys(self, keys: Mapping[bytes, Key]) -> None:
        for digest, stored in keys.items():
            key = replace(stored, customer_limits=self._limited.get(stored.customer_id))
            earlier = self._digests.get(key.id, digest)
            self._by_id[key.id] = self._by_digest[digest] = key
            self._digests[key.id] = digest
            # Another key may have adopted the secret that this one gave up.
            if earlier != digest and (holder := self._by_digest.get(earlier)) and holder.id == key.id:
                del self._by_digest[earlier]

    def put_limits(self, customer_ids: Iterable[str], limited: Mapping[str, Customer]) -> None:
        """Those of the customers that are not in `limited` have no limits."""
        if stale := {id for id in customer_ids if self._limited.get(id) != limited.get(id)}:
            self._limited = {id: each for id, each in self._limited.items() if id not in stale} | dict(limited)
            self.put_keys({digest: key for digest, key in self._by_digest.items() if key.customer_id in stale})


def keyring_of(db: Database) -> Cached[Keyring]:
    return db.cached(ACCOUNTS, _load_keyring, update=_update_keyring)


def keys_by_digest(connection: sa.Connection, among: Subjects = None) -> dict[bytes, Key]:
    rows = select_changed(connection, api_keys.select(), api_keys.c.id, "key", among)
    return {row.digest: _key_of(row) for row in rows}


def _load_keyring(connection: sa.Connection) -> Keyring:
    return Keyring(keys_by_digest(connection), limited_customers(connection))


def _update_keyring(connection: sa.Connection, subjects: set[Subject]) -> Patch[Keyring]:
    keys, limited = keys_by_digest(connection, subjects), limited_customers(connection, subjects)

    def apply(keyring: Keyring) -> Keyring:
        keyring.put_limits(ids_of("customer", subjects), limited)
        keyring.put_keys(keys)
        return keyring

    return apply


def create_key(
    connection: sa.Connection, new: NewKey, zone: tzinfo = UTC, created_by: str | None = None
) -> tuple[Key, str]:
    """The key and its secret. An `expires_at` with no offset is read in `zone`."""
    key, secret = draft_key(connection, new, zone)
    key = replace(key, created_by=created_by)
    with _refusing_secret_in_use():
        stored = {field: value for field, value in asdict(key).items() if field != "customer_limits"}
        connection.execute(api_keys.insert().values(digest=digest_of(secret), **stored))
    changed(connection, ACCOUNTS, ("key", key.id))
    return key, secret


def draft_key(connection: sa.Connection, new: NewKey, zone: tzinfo) -> tuple[Key, str]:
    """What `create_key` would give. Nothing is stored."""
    settings, customer = _settings_of(new, zone), get_customer(connection, new.customer_id)
    key = Key(id=id_of("key", new.id), customer_id=customer.id, created_at_ms=now_ms(), **settings)
    return _with_secret(connection, key, new.secret)


def earlier_key(connection: sa.Connection, new: NewKey, zone: tzinfo) -> Key | None:
    """The key that already has this id. Raises `Conflict` if it differs, or has been revoked."""
    if new.id is None or not (row := connection.execute(api_keys.select().filter_by(id=id_of("key", new.id))).first()):
        return None
    known = _key_of(row)
    if known.revoked_at_ms is not None:
        raise Conflict(f'The key "{known.id}" is revoked, and stays so. Use another id.')
    wanted = replace(known, customer_id=new.customer_id, adopted=new.secret is not None, **_settings_of(new, zone))
    if wanted != known or (new.secret is not None and digest_of(new.secret) != row.digest):
        raise Conflict(f'The key "{known.id}" exists with other settings. Change it, or use another id.')
    return known


def get_key(connection: sa.Connection, key_id: str, *, lock: bool = False) -> Key:
    """Raises `NotFound` if there is none."""
    query = api_keys.select().where(api_keys.c.id == check_text(key_id, "key_id"))
    row = connection.execute(query.with_for_update(key_share=True) if lock else query).first()
    if row is None:
        raise no_such_key()
    return _key_of(row)


def no_such_key() -> NotFound:
    # The id is not repeated, because people pass a secret in its place.
    return NotFound('There is no key with that id. A key\'s id begins with "key_".')


def list_keys(
    connection: sa.Connection,
    customer_id: str | None = None,
    *,
    after: str | None = None,
    limit: int | None = None,
    search: str | None = None,
) -> list[Key]:
    """Oldest first, revoked ones too."""
    query = oldest_first(api_keys, after).limit(None if search else limit)
    if customer_id is not None:
        query = query.where(api_keys.c.customer_id == check_text(customer_id, "customer_id"))
    with connection.execute(query) as rows:
        return matching(map(_key_of, rows), Key.searched_text, search, limit)


def keys_where(connection: sa.Connection, *where: sa.ColumnElement[bool], limit: int | None = None) -> list[Key]:
    """In order of id."""
    return list(map(_key_of, connection.execute(api_keys.select().where(*where).order_by(api_keys.c.id).limit(limit))))


def stored_status() -> sa.ColumnElement[str]:
    """`Key.status` at this moment, of a row."""
    revoked, expired = api_keys.c.revoked_at_ms.is_not(None), api_keys.c.expires_at_ms <= now_ms()
    return sa.case((revoked, "revoked"), (expired, "expired"), else_="active")


def has_other_active_key(connection: sa.Connection, key: Key) -> bool:
    """Whether its customer has."""
    others = api_keys.c.customer_id == key.customer_id, api_keys.c.id != key.id
    return bool(keys_where(connection, *others, stored_status() == "active", limit=1))


def update_key(connection: sa.Connection, key_id: str, change: KeyChange, zone: tzinfo = UTC) -> Key:
    settings = _checked(given(change), zone)
    key = get_key(connection, key_id, lock=True)
    if settings:
        _store(connection, key_id, **settings)
    return replace(key, **settings)


def changed_key(key: Key, change: KeyChange, zone: tzinfo) -> Key:
    return replace(key, **_checked(given(change), zone))


def rotate_key(connection: sa.Connection, key_id: str, secret: str | None = None) -> tuple[Key, str]:
    """Gives the key a new secret, or adopts `secret`. It keeps its id, and so its history and its budgets."""
    key, secret = rotated_key(connection, get_key(connection, key_id, lock=True), secret)
    with _refusing_secret_in_use():
        _store(connection, key_id, digest=digest_of(secret), hint=key.hint, adopted=key.adopted)
    return key, secret


def rotated_key(connection: sa.Connection, key: Key, secret: str | None) -> tuple[Key, str]:
    """What `rotate_key` would give. Nothing is stored."""
    if key.revoked_at_ms is not None:
        raise Conflict(f"The key {key.id} is revoked, and stays so. Create a new one.")
    return _with_secret(connection, key, secret)


def revoke_key(connection: sa.Connection, key_id: str) -> Key:
    """Idempotent."""
    key = get_key(connection, key_id, lock=True)
    if key.revoked_at_ms is None:
        key = replace(key, revoked_at_ms=now_ms())
        _store(connection, key_id, revoked_at_ms=key.revoked_at_ms)
    return key


def _allows(patterns: tuple[str, ...], model: str | None) -> bool:
    return (not patterns or "*" in patterns) if model is None else matches(patterns, model)


def _key_of(row: sa.Row[*tuple[Any, ...]]) -> Key:
    return msgspec.convert(dict(zip(_COLUMNS, row, strict=True)), Key)


def _store(connection: sa.Connection, key_id: str, **columns: Any) -> None:
    connection.execute(api_keys.update().where(api_keys.c.id == key_id).values(columns))
    changed(connection, ACCOUNTS, ("key", key_id))


def _with_secret(connection: sa.Connection, key: Key, adopted: str | None) -> tuple[Key, str]:
    """Refuses a secret that a token or another key already has."""
    secret = new_secret("mk") if adopted is None else adopted
    if not MIN_SECRET_CHARS <= len(secret) <= MAX_SECRET_CHARS:
        raise Invalid(f"secret must have {MIN_SECRET_CHARS} to {MAX_SECRET_CHARS:,} characters.")
    if not re.fullmatch("[!-~]+", secret):
        raise Invalid("secret must be printable ASCII with no spaces, since it travels in a header.")
    for table in (access_tokens, api_keys):
        if connection.scalar(sa.select(table.c.id).filter_by(digest=digest_of(secret))) not in (None, key.id):
            raise Conflict(_SECRET_IN_USE)
    return replace(key, hint=hint_of(secret), adopted=adopted is not None), secret


@contextmanager
def _refusing_secret_in_use() -> Iterator[None]:
    """Another transaction may have taken the secret since it was checked."""
    try:
        yield
    except sa.exc.IntegrityError:
        raise Conflict(_SECRET_IN_USE) from None


def _settings_of(new: NewKey, zone: tzinfo) -> dict[str, Any]:
    return _checked({field: getattr(new, field) for field in KeyChange.__struct_fields__}, zone)


def _checked(settings: dict[str, Any], zone: tzinfo) -> dict[str, Any]:
    """Validates the fields of a `KeyChange`, and converts them to those of a `Key`."""
    checked: dict[str, Any] = {}
    for field, value in settings.items():
        match field:
            case "name":
                checked[field] = check_text(value, field)
            case "tags":
                checked[field] = check_tags(value or {})
            case "models" | "upstreams":
                checked[field] = check_names(value, field)
            case "expires_at":
                checked["expires_at_ms"] = None if value is None else parse_time(value, field, zone)
            case _:
                checked[field] = value
    return checked
