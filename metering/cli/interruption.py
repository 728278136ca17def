"""Ends a long command on Ctrl-C with a line that says how to go on."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Interrupted(Exception):
    def __init__(self, message: str, exit_status: int) -> None:
        super().__init__(message)
        self.message = message
        self.exit_status = exit_status


@contextmanager
def resumable(advice: str) -> Iterator[None]:
    """`advice` is printed if Ctrl-C or SIGTERM ends the block."""
    received: list[int] = []

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    # Only the main thread gets signals, or may ask for them.
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    earlier = {number: signal.signal(number, interrupt) for number in numbers}
    try:
        yield
    except BaseException:
        # SQLite turns an interrupt within one of our SQL functions into an error of its own, so the type says nothing.
        if not received:
            raise
        raise Interrupted(f"Interrupted. {advice}", 128 + received[0]) from None
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
