"""A Stripe account, and calls to it that are idempotent.

The SDK's own retries are off: it does not retry a 429, and it cannot look for an object between two tries.
"""

import hashlib
import os
import time
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
import stripe

from metering.core.errors import Invalid, Unavailable

KEY_ENV = "STRIPE_API_KEY"
TRIES = 6
FIRST_WAIT_S = 0.5
MAX_SPENT_KEYS = 25
PAGE_SIZE = 100

T = TypeVar("T")


def mode_of_key() -> str:
    """`test` for a test key, and otherwise `live`."""
    return "test" if os.environ.get(KEY_ENV, "").strip()[3:].startswith("test_") else "live"


class Account:
    def __init__(self, base_url: str | None = None) -> None:
        self._key = os.environ.get(KEY_ENV, "").strip()
        if not (self._key.isascii() and self._key.isprintable() and self._key.startswith(("sk_", "rk_"))):
            raise Invalid(f"Set {KEY_ENV} to a secret or restricted key, which starts with sk_ or rk_.")
        self.mode = mode_of_key()
        addresses: Any = {"api": base_url.rstrip("/").removesuffix("/v1")} if base_url else {}
        # Otherwise the SDK writes an id of this machine into the home directory, and sends it along.
        stripe.enable_telemetry = False
        self.api = stripe.StripeClient(self._key, base_addresses=addresses, max_network_retries=0).v1

    def call(self, request: Callable[[], T]) -> T:
        """Retries while Stripe is rate-limiting or unavailable. Its other errors are raised as they are."""
        for attempt in range(TRIES):
            try:
                return request()
            except (stripe.AuthenticationError, stripe.PermissionError) as error:
                # Stripe's message quotes part of the key.
                raise Unavailable(
                    f"Stripe answered {error.http_status}: {KEY_ENV} must be a key that may write customers, "
                    "invoices and credit notes."
                ) from None
            except stripe.StripeError as error:
                status = error.http_status
                passing = status is None or status == 409 or status >= 500 or isinstance(error, stripe.RateLimitError)
                if not passing or _replayed(error):
                    raise
            if attempt < TRIES - 1:
                time.sleep(FIRST_WAIT_S * 2**attempt)
        trouble = f"answered {status}" if status else "could not be reached"
        raise Unavailable(f"Stripe {trouble} on the last of {TRIES} tries. Run it again: it goes on where it stopped.")

    def every(self, service: Any, **params: Any) -> list[Any]:
        """All pages of a list. Unlike Stripe's search, a list shows an object as soon as it is made."""
        found: list[Any] = []
        params["limit"] = PAGE_SIZE
        while True:
            page = self.call(lambda: service.list(params))
            found += page.data
            if not page.has_more:
                return found
            params["starting_after"] = found[-1].id

    def make(self, create: Callable[[Any, Any], T], params: dict[str, Any], find: Callable[[], T | None]) -> T:
        """Makes an object that the caller has looked for and not found.

        For a day, Stripe answers a key with its first answer, even a 500 after which the object may exist. So a
        failure that is replayed means looking again, and only then moving on to the next key.
        """
        digest = hashlib.sha256(msgspec.json.encode(params, order="sorted")).hexdigest()
        options = {}
        for spent in range(MAX_SPENT_KEYS):
            options["idempotency_key"] = f"metering-{digest}-{spent}"
            try:
                return self.call(lambda: create(params, options))
            except stripe.StripeError as error:
                if not _replayed(error):
                    raise
            if (found := find()) is not None:
                return found
        raise Unavailable(f"Stripe has failed the same call {MAX_SPENT_KEYS} times within a day. Try again tomorrow.")

    def explain(self, error: stripe.StripeError) -> str:
        return f"Stripe refused it: {(error.user_message or 'no reason given').replace(self._key, '***')[:500]}"


def _replayed(error: stripe.StripeError) -> bool:
    headers = {name.lower(): value for name, value in (error.headers or {}).items()}
    return headers.get("idempotent-replayed") == "true"
