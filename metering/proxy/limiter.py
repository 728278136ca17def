"""Checks a request against the rate and concurrency limits, hard budgets and credit of its key and its customer."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from functools import partial

from msgspec.structs import replace

from metering.accounts import Key
from metering.budgets.budgets import budgets_of
from metering.budgets.funds import prepaid_of
from metering.budgets.hold_requests import Decision, Estimate, HoldRequest, Unpriced
from metering.budgets.unsynced_holds import UnsyncedHolds
from metering.core.errors import OverBudget, Refusal, Unavailable
from metering.ledger.posting import Ledger
from metering.ledger.records import Request
from metering.meter import Call, Counter
from metering.meter.counting.prompt_count import PromptCount
from metering.pricing import PriceBook, book_of, ceiling
from metering.pricing.ceilings import may_be_free
from metering.proxy.admission_queue import AdmissionQueue
from metering.proxy.hold import Flush, Hold
from metering.proxy.offload import Offloader
from metering.proxy.own_counts import OwnCounts
from metering.proxy.quotes import estimate_of, subject_of, with_quote

# A client can have its answer a moment before the entry that releases its hold is written, here or on another replica.
_RETRY_DELAYS_S = (0, 0.02, 0.04, 0.08, 0.12, 0.2)
# Callers choose model names, so they must not be able to fill the outbox with made-up ones.
_MAX_UNPRICED_MODELS = 100

Quoting = Callable[[HoldRequest, PriceBook, str], HoldRequest]
"""Adds a quote, by a price book and in a currency."""


class Limiter:
    """Call `check_rate_limits`, `precheck` and `admit` in that order, from cheap to costly, on the event loop."""

    def __init__(self, ledger: Ledger, worker_id: str, flush: Flush, offloader: Offloader) -> None:
        self._currency = ledger.currency
        self._flush = flush
        self._offloader = offloader
        self._budgets = budgets_of(ledger.db)
        self._prepaid = prepaid_of(ledger.db)
        self._book = book_of(ledger.db)
        self._queue = AdmissionQueue(ledger, worker_id)
        self._unsynced = UnsyncedHolds(ledger, worker_id, self._queue.abandon)
        self._unpriced: set[str] = set()
        self._counts = OwnCounts()

    def is_limited(self, key: Key) -> bool:
        """Whether any of the key's requests may need `admit`. It does no I/O."""
        if key.requests_per_minute or key.tokens_per_minute or key.max_concurrent:
            return True
        return self.has_spending_limit(key) or bool(key.customer_limits and key.rate_limits())

    def applies_to(self, key: Key, request: Request) -> bool:
        """Whether this request needs `admit`. One that no budget covers may not, though others of its key do."""
        return bool(key.rate_limits()) or self.spends(request)

    def has_spending_limit(self, key: Key) -> bool:
        """Whether any of the key's requests may be under a hard budget or prepaid credit."""
        hard = self._budgets.value.hard
        # A new key may be cached before its customer is. It is then taken as prepaid, so that the database decides.
        prepaid = self._prepaid.value.get(key.customer_id, True)
        return prepaid or ("key", key.id) in hard or ("customer", key.customer_id) in hard

    def spends(self, request: Request) -> bool:
        """Whether the request is under prepaid credit or a hard budget, or lacks the end user that one needs."""
        if self._prepaid.value.get(request.customer_id, True):
            return True
        hard = self._budgets.value.hard_over(request)
        return any(budget.covers(request.tags, request.end_user) or budget.lacks_end_user(request) for budget in hard)

    @asynccontextmanager
    async def check_rate_limits(self, key: Key) -> AsyncIterator[None]:
        """Raises `TooMany` by this worker's own counts. Inside the block, the request counts as a concurrent one."""
        limits = key.rate_limits()
        if refusal := self._counts.rate_refusal(limits):
            raise refusal
        delays_s = list(_RETRY_DELAYS_S)
        while refusal := self._counts.concurrency_refusal(limits, with_admitting=True):
            if not delays_s:
                raise refusal
            await asyncio.sleep(delays_s.pop(0))
        with self._counts.admitting(limits):
            yield

    async def precheck(self, key: Key, request: Request, providers: Iterable[str | None]) -> Refusal | None:
        """Before a large body is read, raises the refusal that the request would get with any body.

        If a limit is exhausted but the body may name a free model, the refusal is returned instead, for `admit`.
        """
        if not self.applies_to(key, request):
            return None
        asked = HoldRequest(
            key=key, request=request, spends=self.spends(request), estimate=Estimate(1), is_precheck=True
        )
        refusal, book = (await self._decide_with_retries(asked)).refusal, self._book.value
        if refusal and not (isinstance(refusal, OverBudget) and may_be_free(book, key.customer_id, providers)):
            raise refusal
        return refusal

    async def admit(
        self, key: Key, request: Request, call: Call, counter: Counter, tier: str | None, exhausted: Refusal | None
    ) -> tuple[Hold, PromptCount | None]:
        """The hold, and the prompt's count if that was needed. If it is refused or cancelled, nothing stays held."""
        spends = self.spends(request) and not call.is_free
        asked, bound = HoldRequest(key=key, request=request, spends=spends, outlasts_worker=call.background), None
        if asked.spends:
            units = call.rated_units
            cheapest = ceiling(self._book.value, self._currency, subject_of(request), 0, media=False, units=units)
            if cheapest is None:
                asked = replace(asked, unpriced=Unpriced(request.model, units=units))
            elif exhausted and cheapest.most_nanos(1, 0):
                raise exhausted
            else:
                bound = await self._offloader.bound(key.id, call, counter)
                asked = with_quote(asked, call, bound, tier, self._book.value, self._currency)
        if key.lowest("tokens_per_minute"):
            bound = bound or await self._offloader.bound(key.id, call, counter)
            asked = replace(asked, estimate=estimate_of(call, bound))
            refusal = self._counts.rate_refusal(key.rate_limits(), asked.estimate.least)
            if refusal and refusal.retry_after_s:
                await self._flush()  # A request that has just ended may have used more than it reserved.
        return await self._take_hold(asked), bound.count if bound else None

    async def admit_quoted(self, key: Key, request: Request, quoting: Quoting) -> Hold:
        """`admit`, for a request whose cost is not that of one call. `quoting` runs in a thread."""
        asked = HoldRequest(key=key, request=request, spends=self.spends(request), outlasts_worker=True)
        if asked.spends:
            asked = await self._offloader.in_thread(key.id, partial(quoting, asked, self._book.value, self._currency))
        return await self._take_hold(asked)

    @asynccontextmanager
    async def admit_free(self, key: Key, request: Request) -> AsyncIterator[None]:
        hold = None
        if key.lowest("requests_per_minute") or key.lowest("max_concurrent"):
            async with self.check_rate_limits(key):
                hold = await self._take_hold(HoldRequest(key=key, request=request))
        try:
            yield
        finally:
            if hold:
                hold.abandon()

    async def _take_hold(self, asked: HoldRequest) -> Hold:
        if asked.unpriced and asked.unpriced.model:
            asked = self._announcing_unpriced(asked, asked.unpriced.model)
        decision = await self._decide_with_retries(asked)
        if decision.refusal:
            raise decision.refusal
        self._counts.opened(asked)
        return Hold(asked, decision, self._queue, self._unsynced, self._flush, partial(self._counts.ended, asked))

    async def count(self, key: Key, request: Request) -> None:
        """Counts a request against `requests_per_minute`, apart from its hold. Raises `TooMany`."""
        asked = HoldRequest(key=key.loosened("max_concurrent"), request=request)
        if refusal := (await self._decide(asked)).refusal:
            raise refusal
        self._counts.count(key.rate_limits())

    def has_rate(self, request: Request, unit: str) -> bool:
        """Whether the price of the request's model has a rate for a named unit."""
        rates = ceiling(self._book.value, self._currency, subject_of(request), 0, units=(unit,))
        return rates is not None and unit in rates.units

    async def run(self) -> None:
        await asyncio.gather(self._queue.run(), self._unsynced.run())

    async def close(self) -> None:
        """Lets what is under way commit, so that no hold is taken after the worker has been retired."""
        await self._queue.drain()
        self._offloader.close()

    def _announcing_unpriced(self, asked: HoldRequest, model: str) -> HoldRequest:
        if model not in self._unpriced and len(self._unpriced) >= _MAX_UNPRICED_MODELS:
            return asked
        self._unpriced.add(model)
        return replace(asked, announces_unpriced=True)

    async def _decide_with_retries(self, asked: HoldRequest) -> Decision:
        decision = await self._decide(asked)
        for delay_s in _RETRY_DELAYS_S:
            if not decision.blocked_by_holds:
                break
            if asked.fallback:
                asked = replace(asked, fallback=replace(asked.fallback, waits=False))
            await asyncio.sleep(delay_s)
            await self._flush()
            decision = await self._decide(asked)
        return decision

    async def _decide(self, asked: HoldRequest) -> Decision:
        try:
            return await self._unsynced.decide(asked, self._queue.submit)
        except Unavailable:
            if asked.spends:
                raise
        return Decision(refusal=self._counts.refusal(asked))
