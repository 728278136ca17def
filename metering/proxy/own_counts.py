"""What one worker knows of each key's and customer's requests, with no I/O.

These counts refuse a flood before its bodies are read, and they alone apply while the database is unavailable.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from metering.accounts.limits import RateLimits
from metering.budgets import rate_limit
from metering.budgets.hold_requests import HoldRequest
from metering.budgets.rate_limit import Window, WindowId
from metering.core.errors import TooMany
from metering.core.times import now_ms
from metering.ledger.owners import Owner, owners_of


class OwnCounts:
    """It keeps nothing by tag or end user, so its size depends only on the number of keys and customers."""

    def __init__(self) -> None:
        self._admitting: Counter[Owner] = Counter()
        self._open: Counter[Owner] = Counter()
        self._reserved: Counter[Owner] = Counter()
        self._windows: defaultdict[WindowId, Window] = defaultdict(list)

    def rate_refusal(self, limits: Sequence[RateLimits], tokens: int = 0) -> TooMany | None:
        return rate_limit.refusal(limits, self._windows, now_ms(), tokens, self._reserved)

    def concurrency_refusal(self, limits: Sequence[RateLimits], *, with_admitting: bool) -> TooMany | None:
        return rate_limit.concurrency_refusal(
            limits, lambda who: self._open[who] + with_admitting * self._admitting[who]
        )

    def refusal(self, asked: HoldRequest) -> TooMany | None:
        """In place of the database's decision."""
        limits, tokens = asked.key.rate_limits(), asked.estimate.least
        return (
            self.concurrency_refusal(limits, with_admitting=False)
            or self.rate_refusal(limits, tokens)
            or rate_limit.reservation_refusal(limits, self._windows, now_ms(), tokens, self._reserved)
        )

    @contextmanager
    def admitting(self, limits: Sequence[RateLimits]) -> Iterator[None]:
        owners = [each.owner for each in limits]
        self._admitting.update(owners)
        try:
            yield
        finally:
            self._admitting.subtract(owners)

    def count(self, limits: Sequence[RateLimits]) -> None:
        for each in limits:
            if each.requests_per_minute:
                self._add(("requests", each.owner), 1)

    def opened(self, asked: HoldRequest) -> None:
        self.count(asked.key.rate_limits())
        for owner in owners_of(asked.request):
            self._open[owner] += 1
            self._reserved[owner] += asked.estimate.wanted

    def ended(self, asked: HoldRequest, used_tokens: int) -> None:
        for owner in owners_of(asked.request):
            self._open[owner] -= 1
            self._reserved[owner] -= asked.estimate.wanted
        for each in asked.key.rate_limits() if used_tokens else ():
            if each.tokens_per_minute:
                self._add(("tokens", each.owner), used_tokens)

    def _add(self, id: WindowId, count: int) -> None:
        self._windows[id] = rate_limit.with_count(self._windows[id], now_ms(), count)
