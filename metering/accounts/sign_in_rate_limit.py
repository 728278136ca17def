"""Slows down guessing at the dashboard's sign-in."""

import ipaddress
import math
import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager

from metering.accounts.access import Principal
from metering.accounts.authentication import authenticate
from metering.core.errors import TooMany, Unavailable
from metering.db import Database

WINDOW_S = 60
MAX_ADDRESSES = 10_000


class SignInRateLimit:
    """Counts failed sign-ins by client address, for a minute from the first. Each worker keeps its own count."""

    def __init__(self, failures_per_minute: int) -> None:
        self._allowed = failures_per_minute
        self._failures: OrderedDict[str, tuple[float, int]] = OrderedDict()

    async def authenticate(self, db: Database, secret: str, address: str) -> Principal:
        """Like `authenticate`, but rate-limits an address that has failed often, even if its secret is right."""
        with self.attempt(address):
            return await authenticate(db, secret)

    @contextmanager
    def attempt(self, address: str) -> Iterator[None]:
        """The sign-in has failed if the block raises, unless an outage is the cause."""
        client, now = network_of(address), time.time_ns() / 1e9
        since, count = self._window(client, now)
        if count >= self._allowed:
            wait_s = math.ceil(since + WINDOW_S - now)
            raise TooMany(f"Too many failed sign-ins. Try again in {wait_s} seconds.", retry_after_s=wait_s)
        # Counted in advance, or any number of guesses could be sent while the first one waits for the database.
        self._count(client, now, 1)
        try:
            yield
        except Unavailable:
            self._count(client, now, -1)
            raise
        self._count(client, now, -1)

    def _count(self, client: str, now: float, change: int) -> None:
        since, count = self._window(client, now)
        self._failures.pop(client, None)
        if count + change > 0:
            self._failures[client] = since, count + change
        if len(self._failures) > MAX_ADDRESSES:
            self._failures.popitem(last=False)

    def _window(self, client: str, now: float) -> tuple[float, int]:
        since, count = self._failures.get(client, (now, 0))
        return (since, count) if abs(now - since) < WINDOW_S else (now, 0)


def network_of(address: str) -> str:
    """An IPv6 client has a whole /64 to choose its address from."""
    try:
        ip = ipaddress.IPv6Address(address)
    except ValueError:
        return address[:64]
    return str(ip.ipv4_mapped or ipaddress.IPv6Network((int(ip), 64), strict=False))
