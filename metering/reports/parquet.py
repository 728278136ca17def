"""Entries as Parquet. It needs the `parquet` extra.

Arrow runs in a child process, because it holds the GIL while it compresses, which would stall live streams. The child
is not a `multiprocessing.Process`, which would import the whole command line again and double an export's memory.
"""

import importlib.util
import marshal
import os
import sys
import threading
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from subprocess import PIPE, Popen

from metering.accounts.access import OPERATOR, Principal
from metering.accounts.quotas import Quota, Shares
from metering.core.errors import Invalid, Unavailable
from metering.reports.export_pages import Column, Page, flat

MAX_AT_ONCE = 4
"""The limit for one admin token, and for all keys and readers together."""
_SHARES = Shares(credential=2, admin=MAX_AT_ONCE, customer=3, non_admins=MAX_AT_ONCE, total=MAX_AT_ONCE + 2)

_PROGRAM = Path(__file__).with_name("parquet_writer.py")

# With a fixed threshold, glibc gives freed buffers back to the system, which saves a fifth of the child's memory.
_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": "16384"}

_quota = Quota(_SHARES, "Parquet exports", retry_after_s=10)
# Reentrant, because the garbage collector may close an abandoned export in a thread that holds the lock.
_quota_lock = threading.RLock()


def require_extra(refusal: str) -> None:
    if importlib.util.find_spec("arro3") is None:
        raise Invalid(refusal)


def parquet_pieces(
    fields: list[str], pages: Iterable[Page], principal: Principal = OPERATOR
) -> Generator[bytes, None, None]:
    require_extra('Parquet needs an extra: pip install "metering[parquet]". CSV and JSON Lines need none.')
    pieces = _pieces(fields, pages, principal)
    # Start the child now, so that a 429 comes before the response begins, and closing the generator always ends it.
    next(pieces)
    return pieces


def _pieces(fields: list[str], pages: Iterable[Page], principal: Principal) -> Generator[bytes, None, None]:
    with ExitStack() as cleanup:
        with _quota_lock:
            _quota.take(principal)
        cleanup.callback(_release, principal)
        # In its own process group the child does not get the terminal's Ctrl-C. It ends when its pipes close.
        command = [sys.executable, "-P", str(_PROGRAM), *fields]
        child = Popen(command, stdin=PIPE, stdout=PIPE, env=os.environ | _ALLOCATOR, process_group=0)
        cleanup.callback(child.communicate)
        cleanup.callback(child.kill)
        yield b""
        try:
            yield from _exchange(child, iter(pages))
        except (BrokenPipeError, EOFError):
            raise Unavailable("The Parquet writer stopped, so the file is not complete. Export it again.") from None


def _release(principal: Principal) -> None:
    with _quota_lock:
        _quota.release(principal)


def _exchange(child: Popen[bytes], pages: Iterator[Page]) -> Iterator[bytes]:
    """Sends the child each page, and then None to end the file. The next page is read while the child works."""
    assert child.stdin and child.stdout
    page = next(pages, None)
    while True:
        child.stdin.write(marshal.dumps(page and list(map(_message, page))))
        child.stdin.flush()
        yield b""  # This lets the caller stop between pages, even if no piece is ready.
        is_last, page = page is None, next(pages, None)
        yield from iter(partial(marshal.load, child.stdout), b"")
        if is_last:
            return


def _message(column: Column) -> tuple[str, bytes, dict[bytes, str | None]]:
    return column.kind, column.joined, {code: flat(value) for code, value in column.values.items()}
