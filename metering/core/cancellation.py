"""Cancels work in a thread when nobody is waiting for its result any more.

A thread cannot be stopped from outside, so the work checks a flag before each SQL statement and between batches of
rows. Work that runs without a `Cancellation`, such as a command of the command line, is never stopped.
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
    """Raised inside work that has been cancelled."""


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
        """Asks the work to stop, without waiting for it. Any thread may call this."""
        was_requested, self._requested = self._requested, True
        if self._interrupts and not was_requested:
            threading.Thread(target=self._interrupt, name="cancelling", daemon=True).start()

    def check(self) -> None:
        if self.is_due:
            raise Cancelled

    @contextmanager
    def interrupting(self, interrupt: Callable[[], None]) -> Iterator[None]:
        """Wraps a blocking call. On cancellation, another thread calls `interrupt`, but only while the block runs."""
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
        # This repeats, because a database ignores an interrupt that arrives just before the statement starts.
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
    """Lets running work say whether it may be cancelled. Work that has begun to write may not."""
    if cancellation := _current.get():
        cancellation.allowed = allowed
