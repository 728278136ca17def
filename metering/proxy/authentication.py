"""Authenticates callers against caches of the API keys and of suspensions, and keeps the caches up to date."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor

from metering.accounts import tokens
from metering.accounts.cache_miss import refresh_after_miss
from metering.accounts.keys import Key, keyring_of
from metering.core.errors import Unauthorized
from metering.core.times import now_ms
from metering.db import DatabaseUnavailable
from metering.ledger.posting import Ledger
from metering.receivables.suspension import suspensions_of
from metering.upstreams.headers import Incoming

log = logging.getLogger(__name__)

REFRESH_EVERY_S = 0.25


class Keys:
    def __init__(self, ledger: Ledger) -> None:
        self._db = ledger.db
        self._keyring = keyring_of(ledger.db)
        self._suspensions = suspensions_of(ledger)
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="refresh")

    async def keep_fresh(self) -> None:
        """Brings every cache up to date: keys, tokens, prices and budgets."""
        while True:
            await asyncio.sleep(REFRESH_EVERY_S)
            try:
                await asyncio.get_running_loop().run_in_executor(self._thread, self._db.refresh)
            except DatabaseUnavailable:
                continue  # The writer reports outages.
            except Exception:
                log.exception("Keys, prices and budgets could not be reloaded.")

    def authenticate(self, incoming: Incoming) -> Key | None:
        """None if the cache has no such key. Each secret is tried, as some clients also send a placeholder."""
        for secret in incoming.secrets:
            if key := self._keyring.value.find(secret):
                self._check(key)
                incoming.adopted_secret = secret if key.adopted else None
                return key
        return None

    async def authenticate_after_reload(self, incoming: Incoming) -> Key:
        """Reloads the cache first, since another worker may have made the key a moment ago."""
        if not incoming.secrets:
            raise Unauthorized('No API key was sent. Send it as "Authorization: Bearer KEY".')
        await refresh_after_miss(self._db)
        if key := self.authenticate(incoming):
            return key
        if any(secret.startswith(f"{tokens.SECRET_PREFIX}_") for secret in incoming.secrets):
            raise Unauthorized("This is a token, for the API and the dashboard. To call a model, send an API key.")
        raise Unauthorized("This API key is not known.")

    async def by_id(self, key_id: str) -> Key:
        """For a credential that stands for a key. Raises if that is no longer active."""
        if self._keyring.value.get(key_id) is None:
            await refresh_after_miss(self._db)
        key = self._keyring.value.get(key_id)
        assert key is not None, "keys are never deleted"
        return self.current(key)

    def current(self, key: Key) -> Key:
        """The key as it is now, for a caller that stays connected. Raises if it may no longer be used."""
        key = self._keyring.value.get(key.id) or key
        self._check(key)
        return key

    def _check(self, key: Key) -> None:
        at_ms = now_ms()
        if (status := key.status(at_ms)) != "active":
            raise Unauthorized(f"This API key is {status}.")
        if (suspension := self._suspensions.value.get(key.customer_id)) and suspension.from_ms <= at_ms:
            raise suspension.refusal()

    def is_revoked(self, key_id: str) -> bool:
        key = self._keyring.value.get(key_id)
        return key is not None and key.revoked_at_ms is not None

    def named_by(self, secrets: list[str]) -> Key | None:
        """The key that the secrets name, even if it is revoked or has expired."""
        return next(filter(None, map(self._keyring.value.find, secrets)), None)
