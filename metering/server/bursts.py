"""Spreads a burst of work over several turns of the event loop, so that open streams get theirs in between."""

import asyncio
from collections import deque
from collections.abc import Callable


class Burst:
    def __init__(self, calls_a_turn: int) -> None:
        self._calls_a_turn = self._left = calls_a_turn
        self._waiting: deque[Callable[[], None]] = deque()
        self._loop = asyncio.get_running_loop()

    def run(self, call: Callable[[], None]) -> None:
        """At once if this turn has room, and otherwise later, in order."""
        if self._left == self._calls_a_turn:
            self._loop.call_soon(self._next_turn)
        if self._left:
            self._left -= 1
            call()
        else:
            self._waiting.append(call)

    def _next_turn(self) -> None:
        self._left = self._calls_a_turn
        while self._waiting and self._left:
            self.run(self._waiting.popleft())
