"""Lets a request through its key's limits, or refuses it."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial

from msgspec.structs import replace

from metering.accounts import Key
from metering.errors import Unavailable
from metering.ledger.books import Ledger
from metering.ledger.limits import windows
from metering.ledger.limits.budgets import budgets_of
from metering.ledger.limits.claims import Claim, Verdict, too_many_at_once
from metering.ledger.limits.funds import prepaid_of
from metering.ledger.records import Request
from metering.meter import Call, Counter
from metering.pricing import book_of
from metering.proxy.claim_queue import ClaimQueue
from metering.proxy.permit import Permit
from metering.proxy.quoting import quoted
from metering.times import now_ms

_COUNT_ON_LOOP_BYTES = 16_384
# A client can have its answer a moment before the entry that releases its hold is written, here or on another replica.
_PAUSES_S = (0, 0.02, 0.04, 0.08, 0.12, 0.2)
# Callers choose model names, so they must not be able to fill the outbox with made-up ones.
_MOST_UNPRICED_MODELS = 100


class Gate:
    """One worker's admission. Everything here belongs to its event loop."""

    def __init__(self, ledger: Ledger, worker_id: str, flush: Callable[[], Awaitable[None]]) -> None:
        """`flush` returns once this worker's settled requests are in the database."""
        self._currency = ledger.currency
        self._flush = flush
        self._budgets = budgets_of(ledger.db)
        self._prepaid = prepaid_of(ledger.db)
        self._book = book_of(ledger.db)
        self._queue = ClaimQueue(ledger, worker_id)
        self._unpriced: set[str] = set()
        # This worker's own share of each key's requests, which is all it has to go by while the database is away.
        self._open: defaultdict[str, int] = defaultdict(int)
        self._windows: defaultdict[str, windows.Window] = defaultdict(list)

    def limits(self, key: Key) -> bool:
        """Whether the key's requests need `admit`. It does no I/O."""
        return bool(key.requests_per_minute or key.max_concurrent) or self._spends(key)

    async def admit(self, key: Key, request: Request, call: Call, counter: Counter) -> Permit:
        """Raises `OverBudget`, `Forbidden`, `TooMany` or `Unavailable`. If it is cancelled, nothing stays held."""
        claim = Claim(key=key, request=request, spends=self._spends(key))
        if claim.spends:
            claim = await self._quoted(claim, call, counter)
        verdict = await self._verdict(claim)
        for pause_s in _PAUSES_S:
            if not verdict.for_holds:
                break
            await asyncio.sleep(pause_s)
            await self._flush()
            verdict = await self._verdict(claim)
        if verdict.refusal:
            raise verdict.refusal
        self._open[key.id] += 1
        if key.requests_per_minute:
            self._windows[key.id] = windows.counting(self._windows[key.id], now_ms())
        return Permit(claim, verdict.tokens, self._queue, self._flush, partial(self._ended, key.id))

    async def run(self) -> None:
        await self._queue.run()

    async def close(self) -> None:
        """Lets what is under way commit, so that no hold is taken after the worker has been retired."""
        await self._queue.drain()

    def _spends(self, key: Key) -> bool:
        hard = self._budgets.value.hard
        # A key can reach its cache just before its new customer reaches this one. The database then decides.
        prepaid = self._prepaid.value.get(key.customer_id, True)
        return prepaid or ("key", key.id) in hard or ("customer", key.customer_id) in hard

    async def _quoted(self, claim: Claim, call: Call, counter: Counter) -> Claim:
        quote = partial(quoted, claim, call, counter, self._book.value, self._currency)
        quick = len(call.body) <= _COUNT_ON_LOOP_BYTES and counter.is_loaded(call.model)
        claim = quote() if quick else await asyncio.to_thread(quote)
        if claim.quote is None and (call.model in self._unpriced or len(self._unpriced) < _MOST_UNPRICED_MODELS):
            self._unpriced.add(call.model)
            return replace(claim, announces_unpriced=True)
        return claim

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
            return Verdict(refusal=windows.refusal(self._windows[key.id], key.requests_per_minute, now_ms()))
        return Verdict()

    def _ended(self, key_id: str) -> None:
        self._open[key_id] -= 1
