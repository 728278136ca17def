"""Finds who is asking, from the secret of a token or a key."""

import hmac
import os

from metering.accounts.access import OPERATOR, Principal
from metering.accounts.cache_miss import refresh_after_miss
from metering.accounts.credentials import digest_of
from metering.accounts.keys import keyring_of
from metering.accounts.tokens import tokens_of
from metering.core.errors import Unauthorized
from metering.core.times import now_ms
from metering.db import Database

ADMIN_TOKEN_ENV = "METERING_ADMIN_TOKEN"


async def authenticate(db: Database, secret: str) -> Principal:
    """Raises `Unauthorized`, or `DatabaseUnavailable` if the secret is unknown and the database cannot be asked."""
    if principal := _find(db, secret):
        return principal
    await refresh_after_miss(db)
    if principal := _find(db, secret):
        return principal
    raise Unauthorized("The token or key is not known.")


def admin_secret() -> str:
    """The admin token in the environment, or an empty text."""
    return os.environ.get(ADMIN_TOKEN_ENV, "").strip()


def _find(db: Database, secret: str) -> Principal | None:
    digest = digest_of(secret)
    if (admins := admin_secret()) and hmac.compare_digest(digest, digest_of(admins)):
        return OPERATOR
    if token := tokens_of(db).value.get(digest):
        if (status := token.status(now_ms())) != "active":
            raise Unauthorized(f"This token is {status}.")
        return Principal(role=token.role, name=token.name, customer_id=token.customer_id, token_id=token.id)
    if key := keyring_of(db).value.find(secret):
        if (status := key.status(now_ms())) != "active":
            raise Unauthorized(f"This key is {status}.")
        return Principal(role="key", name=key.name, customer_id=key.customer_id, key_id=key.id)
    return None
