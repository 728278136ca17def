"""What an admitted request holds of its key's limits, and how a stream's hold is extended as it runs."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from metering.budgets.hold_requests import Decision, HoldRequest
from metering.budgets.unsynced_holds import UnsyncedHolds
from metering.core.errors import Unavailable
from metering.proxy.admission_queue import AdmissionQueue
from metering.proxy.quotes import UNCAPPED_TOKENS

_NEVER = sys.maxsize
_RETRY_AFTER_S = 0.25
_MIN_STEP_TOKENS = 256

Flush = Callable[[], Awaitable[None]]
"""Returns once this worker's settled requests are in the database, and so their holds are released."""


class Hold:
    """Call `extend` whenever a stream's output passes `extend_at`, and `settled` or `abandon` at the end."""

    def __init__(
        self,
        asked: HoldRequest,
        decision: Decision,
        queue: AdmissionQueue,
        unsynced: UnsyncedHolds,
        flush: Flush,
        on_end: Callable[[int], None],
    ) -> None:
        tokens = decision.tokens
        is_shortened = asked.fallback is not None and tokens < asked.wanted_tokens
        self.max_output_tokens = tokens // asked.answers - asked.extra_tokens if is_shortened else None
        """The maximum that the request must be given, if the hold covers no more than that."""
        self.caps_named_models = decision.caps_named_models
        """Whether the named models that have no maximum must be given one."""
        self.refusal = ""
        """Why the hold could not be extended."""
        self._asked = asked
        self._queue = queue
        self._unsynced = unsynced
        self._flush = flush
        self._on_end = on_end
        self._ended = False
        self._extending: asyncio.Task[None] | None = None
        self._retry_at = 0.0
        self._step = UNCAPPED_TOKENS * asked.answers
        if not (asked.quote and asked.quote.token_nanos):
            self.extend_at = self.covered_tokens = _NEVER
        elif not asked.grows:
            # The provider keeps to the maximum by its own count, and the running estimate errs on the high side. So
            # the hold of a stream with a maximum is extended only when the stream is far beyond that maximum.
            self.extend_at = self.covered_tokens = 2 * (tokens + asked.other_tokens) + 64
            self._step = min(self._step, max(tokens, _MIN_STEP_TOKENS))
        else:
            self.extend_at, self.covered_tokens = tokens // 2, tokens

    async def extend(self, output_tokens: int) -> bool:
        """Whether the hold covers this much output. It waits only if the hold is used up."""
        if output_tokens > self.extend_at:
            self._extension(output_tokens)
        while output_tokens > self.covered_tokens:
            if not (extending := self._extension(output_tokens)):
                return False
            await asyncio.shield(extending)
        return True

    def settled(self, used_tokens: int = 0) -> None:
        """The settlement is in the journal. The transaction that writes its entry releases the hold."""
        if not self._ended:
            self._ended = True
            self._on_end(used_tokens)

    def abandon(self) -> None:
        """The request was never forwarded, so no entry will come."""
        if not self._ended:
            self._unsynced.abandon(self._asked.request)
            self.settled()

    def _extension(self, output_tokens: int) -> asyncio.Task[None] | None:
        """Starts to extend the hold if need be. After a refusal it pauses, or every event would wait for a retry."""
        if not (self._extending or self._ended or time.monotonic() < self._retry_at):
            self.extend_at = self.covered_tokens
            wanted = max(output_tokens, self.covered_tokens) + self._step
            self._extending = asyncio.create_task(
                self._request_more(replace(self._asked, extends=True, wanted_tokens=wanted))
            )
        return self._extending

    async def _request_more(self, asked: HoldRequest) -> None:
        refusal = None
        try:
            decision = await self._queue.submit(asked)
            self.covered_tokens = max(self.covered_tokens, decision.tokens)
            if decision.blocked_by_holds:
                await self._flush()
                decision = await self._queue.submit(asked)
                self.covered_tokens = max(self.covered_tokens, decision.tokens)
            refusal = decision.refusal
        except Unavailable as unavailable:
            refusal = unavailable
        finally:
            self._extending = None
        if refusal:
            self.refusal = refusal.message
            self.extend_at = self.covered_tokens
            self._retry_at = time.monotonic() + _RETRY_AFTER_S
        else:
            self.extend_at = self.covered_tokens - self._step // 2
