"""Lets a request through its key's limits, or refuses it."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from functools import partial

from msgspec.structs import replace

from metering.accounts import Key
from metering.budgets import rate_limit
from metering.budgets.budgets import budgets_of
from metering.budgets.claims import Claim, Verdict, too_many_at_once
from metering.budgets.funds import prepaid_of
from metering.core.errors import OverBudget, Refusal, Unavailable
from metering.core.times import now_ms
from metering.ledger.posting import Ledger
from metering.ledger.records import Request
from metering.meter import Call, Counter
from metering.pricing import book_of, ceiling
from metering.pricing.ceilings import may_be_free
from metering.proxy.admission import Admission
from metering.proxy.claim_queue import ClaimQueue
from metering.proxy.decoder import Decoder
from metering.proxy.quotes import quoted, subject_of

# A client can have its answer a moment before the entry that releases its hold is written, here or on another replica.
_PAUSES_S = (0, 0.02, 0.04, 0.08, 0.12, 0.2)
# Callers choose model names, so they must not be able to fill the outbox with made-up ones.
_MOST_UNPRICED_MODELS = 100


class Limiter:
    """One worker's admission, from cheap checks to costly: `entering`, `screen`, `admit`. It belongs to the loop."""

    def __init__(
        self, ledger: Ledger, worker_id: str, flush: Callable[[], Awaitable[None]], decoder: Decoder | None = None
    ) -> None:
        """`flush` returns once this worker's settled requests are in the database."""
        self._currency = ledger.currency
        self._flush = flush
        self._decoder = decoder or Decoder()
        self._budgets = budgets_of(ledger.db)
        self._prepaid = prepaid_of(ledger.db)
        self._book = book_of(ledger.db)
        self._queue = ClaimQueue(ledger, worker_id)
        self._unpriced: set[str] = set()
        # This worker's own share of each key's requests. It is all there is to go by while the database is unavailable.
        self._entering: defaultdict[str, int] = defaultdict(int)
        self._open: defaultdict[str, int] = defaultdict(int)
        self._windows: defaultdict[str, rate_limit.Window] = defaultdict(list)

    def limits(self, key: Key) -> bool:
        """Whether the key's requests need `admit`. It does no I/O."""
        return bool(key.requests_per_minute or key.max_concurrent) or self.spends(key)

    def spends(self, key: Key) -> bool:
        """Whether the key is under a hard budget or prepaid credit."""
        hard = self._budgets.value.hard
        # A key can reach its cache just before its new customer reaches this one. The database then decides.
        prepaid = self._prepaid.value.get(key.customer_id, True)
        return prepaid or ("key", key.id) in hard or ("customer", key.customer_id) in hard

    @asynccontextmanager
    async def entering(self, key: Key) -> AsyncIterator[None]:
        """Wraps all that comes before a request is admitted, and raises `TooMany` by what this worker has seen."""
        if key.requests_per_minute and (refusal := self._over_rate(key, key.requests_per_minute)):
            raise refusal
        pauses_s = list(_PAUSES_S)
        while key.max_concurrent and self._entering[key.id] + self._open[key.id] >= key.max_concurrent:
            if not pauses_s:
                raise too_many_at_once(key.max_concurrent)
            await asyncio.sleep(pauses_s.pop(0))
        self._entering[key.id] += 1
        try:
            yield
        finally:
            self._entering[key.id] -= 1

    async def screen(self, key: Key, request: Request, providers: Iterable[str | None]) -> Refusal | None:
        """Before a large body is read, raises the refusal that it would get whatever it holds.

        If a limit is exhausted but the body may name a free model, the refusal is returned instead, for `admit`.
        """
        refusal = (await self._decided(Claim(key=key, request=request, spends=self.spends(key), screens=True))).refusal
        if refusal and not (
            isinstance(refusal, OverBudget) and may_be_free(self._book.value, key.customer_id, providers)
        ):
            raise refusal
        return refusal

    async def admit(
        self,
        key: Key,
        request: Request,
        call: Call,
        counter: Counter,
        *,
        header_tier: str | None = None,
        exhausted: Refusal | None = None,
    ) -> Admission:
        """Raises `OverBudget`, `Forbidden`, `TooMany` or `Unavailable`. If it is cancelled, nothing stays held."""
        claim, prompt = Claim(key=key, request=request, spends=self.spends(key)), None
        if claim.spends:
            cheapest = ceiling(self._book.value, self._currency, subject_of(request), 0, media=False)
            if cheapest is None:
                claim = self._unpriced_claim(claim)
            elif exhausted and cheapest.most_nanos(1, 0):
                raise exhausted
            else:
                bound = await self._decoder.bound(key.id, call, counter)
                claim, prompt = quoted(claim, call, bound, header_tier, self._book.value, self._currency), bound.count
        verdict = await self._decided(claim)
        if verdict.refusal:
            raise verdict.refusal
        self._open[key.id] += 1
        if key.requests_per_minute:
            self._windows[key.id] = rate_limit.counting(self._windows[key.id], now_ms())
        return Admission(claim, verdict.tokens, self._queue, self._flush, partial(self._ended, key.id), prompt)

    async def run(self) -> None:
        await self._queue.run()

    async def close(self) -> None:
        """Lets what is under way commit, so that no hold is taken after the worker has been retired."""
        await self._queue.drain()
        self._decoder.close()

    def _unpriced_claim(self, claim: Claim) -> Claim:
        model = claim.request.model
        if model not in self._unpriced and len(self._unpriced) >= _MOST_UNPRICED_MODELS:
            return claim
        self._unpriced.add(model)
        return replace(claim, announces_unpriced=True)

    async def _decided(self, claim: Claim) -> Verdict:
        verdict = await self._verdict(claim)
        for pause_s in _PAUSES_S:
            if not verdict.for_holds:
                break
            if claim.fallback:
                claim = replace(claim, fallback=replace(claim.fallback, waits=False))
            await asyncio.sleep(pause_s)
            await self._flush()
            verdict = await self._verdict(claim)
        return verdict

    async def _verdict(self, claim: Claim) -> Verdict:
        try:
            return await self._queue.ask(claim)
        except Unavailable:
            if claim.spends:
                raise
        key = claim.key
        if key.max_concurrent and self._open[key.id] >= key.max_concurrent:
            return Verdict(refusal=too_many_at_once(key.max_concurrent))
        if key.requests_per_minute:
            return Verdict(refusal=self._over_rate(key, key.requests_per_minute))
        return Verdict()

    def _over_rate(self, key: Key, per_minute: int) -> Refusal | None:
        return rate_limit.refusal(self._windows[key.id], per_minute, now_ms())

    def _ended(self, key_id: str) -> None:
        self._open[key_id] -= 1
