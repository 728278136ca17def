"""Lets work that is about to wait on a mail server give its place among a worker's threads to other changes."""

from collections.abc import Callable
from contextvars import ContextVar

slot_mover: ContextVar[Callable[[], None]] = ContextVar("slot_mover", default=lambda: None)
"""Set by the pool that runs the work. A command of the command line has no pool."""


def move_to_mail_pool() -> None:
    """Waits for a slot there. Call it with no transaction open."""
    slot_mover.get()()
