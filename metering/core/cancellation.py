"""Stops work in a thread that nobody waits for any more.

A thread cannot be stopped from outside, so the work looks for itself: before each SQL statement, and before each slice
of `pacing`. Work that runs under no `Cancellation`, as the command line's does, is never stopped.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

_INTERRUPT_EVERY_S = 0.05


class Cancelled(Exception):
    """Ends work that was cancelled."""


class Cancellation:
    def __init__(self, *, allowed: bool = True) -> None:
        self.allowed = allowed
        """While this is false, the work goes on even if it is cancelled."""
        self._requested = False
        self._interrupts: list[Callable[[], None]] = []
        self._interrupting = threading.Lock()

    @property
    def is_due(self) -> bool:
        return self._requested and self.allowed

    def run(self, work: Callable[[], T]) -> T:
        token = _current.set(self)
        try:
            self.check()
            return work()
        finally:
            _current.reset(token)

    def request(self) -> None:
        """From any thread. It does not wait."""
        was_requested, self._requested = self._requested, True
        if self._interrupts and not was_requested:
            threading.Thread(target=self._interrupt, name="cancelling", daemon=True).start()

    def check(self) -> None:
        if self.is_due:
            raise Cancelled

    @contextmanager
    def interrupting(self, interrupt: Callable[[], None]) -> Iterator[None]:
        """For a block that waits outside Python. Another thread calls `interrupt`, and never after the block's end."""
        self._interrupts.append(interrupt)
        try:
            self.check()
            yield
        except Exception:
            self.check()  # Each driver has its own error for an interrupted statement.
            raise
        finally:
            with self._interrupting:
                self._interrupts.remove(interrupt)

    def _interrupt(self) -> None:
        # Again and again, because a database ignores an interrupt that comes just before its statement.
        while self._interrupts and self.allowed:
            with self._interrupting:
                for interrupt in self._interrupts if self.allowed else ():
                    interrupt()
            time.sleep(_INTERRUPT_EVERY_S)


_current: ContextVar[Cancellation | None] = ContextVar("cancellation", default=None)


def current_cancellation() -> Cancellation | None:
    return _current.get()


def stop_if_cancelled() -> None:
    if cancellation := _current.get():
        cancellation.check()


def set_cancellable(allowed: bool) -> None:
    """For work that finds out on its way whether it only reads."""
    if cancellation := _current.get():
        cancellation.allowed = allowed
