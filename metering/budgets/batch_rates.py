"""The rate limits and the limits on concurrency that a batch of requests competes for."""

from collections import Counter
from collections.abc import Iterator, Sequence

import sqlalchemy as sa

from metering.budgets import rate_limit
from metering.budgets.hold_requests import HoldRequest
from metering.budgets.rate_limit import Window, WindowId
from metering.budgets.rate_windows import read_windows, write_windows
from metering.core.errors import TooMany
from metering.ledger.holds import Held
from metering.ledger.owners import Owner, owners_of


class BatchRates:
    """Read once under the locks, and updated as each request is admitted."""

    def __init__(self, at_ms: int) -> None:
        """Until `read`, it knows of nothing that is used or held, which suits keys with no such limits."""
        self._at_ms = at_ms
        self._windows: dict[WindowId, Window] = {}
        self._requests: Counter[Owner] = Counter()
        self._tokens: Counter[Owner] = Counter()
        self._counted: set[WindowId] = set()

    def read(self, connection: sa.Connection, batch: Sequence[HoldRequest], held: Held) -> None:
        self._windows = read_windows(connection, (id for asked in batch for id in _windows_of(asked)))
        self._requests, self._tokens = held.requests, held.tokens

    def refusal(self, asked: HoldRequest) -> TooMany | None:
        """By what the last minute has used."""
        limits, tokens = asked.key.rate_limits(), asked.estimate.least
        return rate_limit.refusal(limits, self._windows, self._at_ms, tokens, self._tokens)

    def refusal_by_holds(self, asked: HoldRequest) -> TooMany | None:
        """By what the open requests hold."""
        limits, tokens = asked.key.rate_limits(), asked.estimate.least
        too_many = rate_limit.concurrency_refusal(limits, self._requests.__getitem__)
        return too_many or rate_limit.reservation_refusal(limits, self._windows, self._at_ms, tokens, self._tokens)

    def count(self, asked: HoldRequest) -> None:
        for each in asked.key.rate_limits():
            if each.requests_per_minute:
                id: WindowId = ("requests", each.owner)
                self._windows[id] = rate_limit.with_count(self._windows[id], self._at_ms)
                self._counted.add(id)

    def reserve(self, asked: HoldRequest) -> int:
        """For a request that gets a hold. Gives the tokens that the hold reserves."""
        limits = asked.key.rate_limits() if asked.estimate.least else ()
        room = rate_limit.tokens_left(limits, self._windows, self._at_ms, self._tokens)
        tokens = min([asked.estimate.wanted, *(left for _, left in room)])
        for owner in owners_of(asked.request):
            self._requests[owner] += 1
            self._tokens[owner] += tokens
        return tokens

    def write(self, connection: sa.Connection) -> None:
        write_windows(connection, {id: self._windows[id] for id in self._counted})


def _windows_of(asked: HoldRequest) -> Iterator[WindowId]:
    for each in () if asked.extends else asked.key.rate_limits():
        if each.requests_per_minute:
            yield "requests", each.owner
        if each.tokens_per_minute and asked.estimate.least:
            yield "tokens", each.owner
