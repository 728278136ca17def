"""Long work in a thread, done so that it does not delay live streams.

The event loop needs the interpreter once or twice for every event, and each time it waits behind every busy thread.
A few reports at once would add up to a visible stall. So they take turns, a slice at a time, and stand back between
slices when something else wants to run.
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
# Any shorter gains nothing. Left on for good, it costs a plain request a tenth more CPU.
_SHORT_SWITCH_S = 0.000_25

_turn = threading.Lock()
_switching = threading.Lock()
_earlier_switches_s: list[float] = []
_ticks_due_s: dict[object, float] = {}


@contextmanager
def watching_the_loop() -> Iterator[None]:
    """On the event loop, around the wait for a thread. It lets `turn` see when the loop falls behind."""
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
    """While any thread is in this block, whoever asks for the interpreter gets it sooner."""
    with _switching:
        _earlier_switches_s.append(sys.getswitchinterval())
        sys.setswitchinterval(_SHORT_SWITCH_S)
    try:
        yield
    finally:
        with _switching:
            sys.setswitchinterval(_earlier_switches_s.pop())


@contextmanager
def turn() -> Iterator[None]:
    """For a few milliseconds of computing. The block must not wait for anything, or take another turn."""
    stop_if_cancelled()
    with _turn:
        if any(time.perf_counter() > due_s + _TICK_S for due_s in _ticks_due_s.copy().values()):
            time.sleep(_REST_FOR_LATE_LOOP_S)
        began_s = time.perf_counter() - time.thread_time()
        yield
        # Time that passed without this thread running went to others. With nobody else about, nothing is slowed.
        lost_s = time.perf_counter() - time.thread_time() - began_s
        if lost_s > _NOTICED_S:
            time.sleep(min(4 * lost_s, _LONGEST_REST_S))


def paced(work: Callable[[T], Result], items: Sequence[T], slice_size: int = 200) -> list[Result]:
    """`work` for each item, with a turn for each slice of them."""
    results: list[Result] = []
    for at in range(0, len(items), slice_size):
        with turn():
            results += map(work, items[at : at + slice_size])
    return results
