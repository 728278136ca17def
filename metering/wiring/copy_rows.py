"""What the local copy keeps of keys, tokens and limits: enough to serve or refuse a request, and no secret or name."""

import hmac
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import TypeVar

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from metering.accounts.credentials import digest_of
from metering.accounts.customers import Customer, limited_customers
from metering.accounts.keys import Key, Keyring, keyring_of, keys_by_digest
from metering.accounts.tables import ACCOUNTS, SUSPENSIONS
from metering.accounts.tokens import Token, tokens_by_digest, tokens_of
from metering.budgets.budgets import CACHE as BUDGETS
from metering.budgets.budgets import EACH_END_USER, Budget, budgets_of, by_owner, load_budgets
from metering.budgets.funds import prepaid_of, read_prepaid
from metering.core.config import Config
from metering.db.changes import Subjects
from metering.ledger.posting import Ledger
from metering.pricing.book import PriceBook, book_of
from metering.pricing.catalogue import Catalogue
from metering.receivables.suspension import Suspension, suspensions_among, suspensions_of
from metering.wiring.copy_file import Row

T = TypeVar("T")

NAMES = frozenset((ACCOUNTS, SUSPENSIONS, BUDGETS))
_LIMITS = ("models", "upstreams", "max_output_tokens", "requests_per_minute", "tokens_per_minute", "max_concurrent")


def read_rows(connection: sa.Connection, ledger: Ledger, stale: Mapping[str, Subjects]) -> list[Row]:
    sources = {ACCOUNTS: _accounts, SUSPENSIONS: _suspensions, BUDGETS: _hard_budgets}
    return [
        (name, kind, id, msgspec.json.encode(value))
        for name, subjects in stale.items()
        if subjects is None or subjects
        for kind, id, value in sources[name](connection, ledger, subjects)
    ]


def seed_caches(ledger: Ledger, rows: Iterable[Row]) -> None:
    """Gives a value to every cache that the request path reads."""
    texts: defaultdict[tuple[str, str], dict[str, bytes]] = defaultdict(dict)
    for name, kind, id, text in rows:
        texts[name, kind][id] = text

    def decoded(name: str, kind: str, shape: type[T]) -> dict[str, T]:
        decode = msgspec.json.Decoder(shape).decode
        return {id: decode(text) for id, text in texts[name, kind].items()}

    customers = decoded(ACCOUNTS, "customer", tuple[bool, Customer | None])
    keys = dict(decoded(ACCOUNTS, "key", tuple[bytes, Key]).values())
    limited = {id: limits for id, (_, limits) in customers.items() if limits}
    owned = (found for kind in ("key", "customer") for found in decoded(BUDGETS, kind, list[Budget]).values())
    keyring_of(ledger.db).value = _CopiedKeyring(keys, limited, ledger.config)
    tokens_of(ledger.db).value = dict(decoded(ACCOUNTS, "token", tuple[bytes, Token]).values())
    prepaid_of(ledger.db).value = {id: prepaid for id, (prepaid, _) in customers.items()}
    suspensions_of(ledger).value = decoded(SUSPENSIONS, "customer", Suspension)
    budgets_of(ledger.db).value = by_owner(budget for found in owned for budget in found)
    # With list prices alone, an answer would tell its caller an amount that its entry may not have.
    book_of(ledger.db).value = PriceBook(catalogue=Catalogue(dict))


class _CopiedKeyring(Keyring):
    def __init__(self, keys: Mapping[bytes, Key], limited: Mapping[str, Customer], config: Config) -> None:
        super().__init__(keys, limited)
        self._keyed = _keyed_by(config)

    def find(self, secret: str) -> Key | None:
        return super().find(secret) or self._by_digest.get(self._keyed(digest_of(secret)))


def _keyed_by(config: Config) -> partial[bytes]:
    """An adopted secret may be guessable. The database's password is not in the file, which so confirms no guess."""
    url = sa.make_url(config.database)
    return partial(hmac.digest, str(url.password or url.query.get("password", "")).encode(), digest="sha256")


def _accounts(connection: sa.Connection, ledger: Ledger, among: Subjects) -> Iterator[tuple[str, str, object]]:
    keyed = _keyed_by(ledger.config)
    for digest, key in keys_by_digest(connection, among).items():
        bare = replace(key, name=key.id, hint="", created_by=None)
        yield "key", key.id, (keyed(digest) if key.adopted else digest, bare)
    for digest, token in tokens_by_digest(connection, among).items():
        yield "token", token.id, (digest, replace(token, name=token.id, hint=""))
    limited = limited_customers(connection, among)
    for id, prepaid in read_prepaid(connection, among).items():
        limits = {"id": id, **{name: getattr(limited[id], name) for name in _LIMITS}} if id in limited else None
        yield "customer", id, (prepaid, limits)


def _suspensions(connection: sa.Connection, ledger: Ledger, among: Subjects) -> Iterator[tuple[str, str, object]]:
    for id, suspension in suspensions_among(connection, ledger.zone, among).items():
        yield "customer", id, suspension


def _hard_budgets(connection: sa.Connection, _: Ledger, among: Subjects) -> Iterator[tuple[str, str, object]]:
    """A budget for one end user is kept as one for each, which refuses more and names nobody."""
    for (kind, id), found in load_budgets(connection, among).hard.items():
        unnamed = {"id": "", "name": None, "created_by": None}
        yield kind, id, [replace(each, end_user=each.end_user and EACH_END_USER, **unnamed) for each in found]
