"""Keeps CPU-heavy work in threads, such as reports, from delaying live streams.

The event loop needs the GIL once or twice for every event, and each time it waits behind every busy thread. A few
reports at once would add up to a visible stall. So only one of them runs at a time, for a short slice, and it sleeps
between slices if another thread wants to run.
"""

import asyncio
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from metering.core.cancellation import stop_if_cancelled

T = TypeVar("T")
Result = TypeVar("Result")

_NOTICED_S = 0.000_2
_LONGEST_REST_S = 0.003
_TICK_S = 0.005
_REST_FOR_LATE_LOOP_S = 0.01
# A shorter interval gains nothing. If it were always on, a plain request would cost a tenth more CPU.
_SHORT_SWITCH_S = 0.000_25

_turn = threading.Lock()
_switching = threading.Lock()
_earlier_switches_s: list[float] = []
_ticks_due_s: dict[object, float] = {}


@contextmanager
def watching_the_loop() -> Iterator[None]:
    """Use it on the event loop while waiting for a thread. It runs a timer, by which `turn` sees that the loop lags."""
    watcher, loop = object(), asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def tick() -> None:
        nonlocal timer
        _ticks_due_s[watcher] = time.perf_counter() + _TICK_S
        timer = loop.call_later(_TICK_S, tick)

    tick()
    try:
        yield
    finally:
        timer.cancel()
        del _ticks_due_s[watcher]


@contextmanager
def giving_way() -> Iterator[None]:
    """Shortens the interpreter's switch interval while any thread is in this block, so others get the GIL sooner."""
    with _switching:
        _earlier_switches_s.append(sys.getswitchinterval())
        sys.setswitchinterval(_SHORT_SWITCH_S)
    try:
        yield
    finally:
        with _switching:
            sys.setswitchinterval(_earlier_switches_s.pop())


@contextmanager
def turn(*, rests: bool = True) -> Iterator[None]:
    """Runs a few milliseconds of computing under one shared lock. The block must not wait, or call `turn` again.

    Work that keeps threads of its own busy would always rest for them. Without `rests` it waits only for a late loop.
    """
    stop_if_cancelled()
    with _turn:
        if any(time.perf_counter() > due_s + _TICK_S for due_s in _ticks_due_s.copy().values()):
            time.sleep(_REST_FOR_LATE_LOOP_S)
        began_s = time.perf_counter() - time.thread_time()
        yield
        # Time in which this thread did not run went to other threads. If there were none, it does not sleep.
        lost_s = time.perf_counter() - time.thread_time() - began_s
        if rests and lost_s > _NOTICED_S:
            time.sleep(min(4 * lost_s, _LONGEST_REST_S))


def paced(work: Callable[[T], Result], items: Sequence[T], slice_size: int = 200) -> list[Result]:
    """Maps `work` over the items, in one `turn` for each slice of them."""
    results: list[Result] = []
    for at in range(0, len(items), slice_size):
        with turn():
            results += map(work, items[at : at + slice_size])
    return results
