"""Lets the database work on the next parts of a long job while Python works on the last."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from metering.core.cancellation import Cancellation

Part = TypeVar("Part")
Result = TypeVar("Result")

_THREADS = 2


@contextmanager
def reading_ahead(read: Callable[[Part], Result], parts: Iterable[Part]) -> Iterator[Iterator[Result]]:
    """`map(read, parts)`, with a few results held at once. Leaving the block stops the statements that still run."""
    cancellation = Cancellation()

    def results(pool: ThreadPoolExecutor) -> Iterator[Result]:
        pending: deque[Future[Result]] = deque()
        for part in parts:
            pending.append(pool.submit(cancellation.run, partial(read, part)))
            if len(pending) > _THREADS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    with ThreadPoolExecutor(_THREADS, "read-ahead") as pool:
        try:
            yield results(pool)
        finally:
            cancellation.request()
