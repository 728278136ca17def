"""An admitted request's right to go on, and a stream's hold as it grows."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from metering.budgets.claims import Claim
from metering.core.errors import Unavailable
from metering.meter.counting.prompt_count import PromptCount
from metering.proxy.claim_queue import ClaimQueue
from metering.proxy.quotes import UNCAPPED_TOKENS

_NEVER = sys.maxsize
_ASK_AGAIN_AFTER_S = 0.25
_LEAST_STEP_TOKENS = 256


class Admission:
    """Call `extend` whenever a stream's output passes `mark`, and `settled` or `abandon` at the end."""

    def __init__(
        self,
        claim: Claim,
        tokens: int,
        queue: ClaimQueue,
        flush: Callable[[], Awaitable[None]],
        on_end: Callable[[], None],
        prompt: PromptCount | None = None,
    ) -> None:
        self.prompt = prompt
        """The prompt's count, if the hold needed one."""
        is_shortened = claim.fallback is not None and tokens < claim.wanted_tokens
        self.max_output_tokens = tokens // claim.answers - claim.extra_tokens if is_shortened else None
        """The maximum that the request must be given, if the hold covers no more than that."""
        self.refusal = ""
        """Why the hold could not be extended."""
        self._claim = claim
        self._queue = queue
        self._flush = flush
        self._on_end = on_end
        self._ended = False
        self._extending: asyncio.Task[None] | None = None
        self._short_until = 0.0
        self._step = UNCAPPED_TOKENS * claim.answers
        if not (claim.quote and claim.quote.token_nanos):
            self.mark = self._covered = _NEVER
        elif not claim.grows:
            # The provider keeps to the maximum by its own count, and the running estimate errs on the high side. So a
            # stream with a maximum is doubted only when it is far beyond it.
            self.mark = self._covered = 2 * tokens + 64
            self._step = min(self._step, max(tokens, _LEAST_STEP_TOKENS))
        else:
            self.mark, self._covered = tokens // 2, tokens

    @property
    def covered_tokens(self) -> int:
        return self._covered

    async def extend(self, output_tokens: int) -> bool:
        """Whether the hold covers this much output. It waits only if the hold is used up."""
        if output_tokens > self.mark:
            self._start(output_tokens)
        while output_tokens > self._covered:
            if not (extending := self._start(output_tokens)):
                return False
            await asyncio.shield(extending)
        return True

    def settled(self) -> None:
        """The settlement is in the journal. The transaction that writes its entry releases the hold."""
        if not self._ended:
            self._ended = True
            self._on_end()

    def abandon(self) -> None:
        """The request was never forwarded, so no entry will come."""
        if not self._ended:
            self._queue.give_up(self._claim.request)
            self.settled()

    def _start(self, output_tokens: int) -> asyncio.Task[None] | None:
        """The extension under way. None starts just after one fell short, or the stream would stall at its end."""
        if not (self._extending or self._ended or time.monotonic() < self._short_until):
            self.mark = self._covered
            wanted = max(output_tokens, self._covered) + self._step
            self._extending = asyncio.create_task(self._ask(replace(self._claim, extends=True, wanted_tokens=wanted)))
        return self._extending

    async def _ask(self, claim: Claim) -> None:
        refusal = None
        try:
            verdict = await self._queue.ask(claim)
            self._covered = max(self._covered, verdict.tokens)
            if verdict.for_holds:
                await self._flush()
                verdict = await self._queue.ask(claim)
                self._covered = max(self._covered, verdict.tokens)
            refusal = verdict.refusal
        except Unavailable as unavailable:
            refusal = unavailable
        finally:
            self._extending = None
        if refusal:
            self.refusal = refusal.message
            self.mark = self._covered
            self._short_until = time.monotonic() + _ASK_AGAIN_AFTER_S
        else:
            self.mark = self._covered - self._step // 2
