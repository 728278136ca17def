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
from itertools import chain
from pathlib import Path
from subprocess import PIPE, Popen

import msgspec

from metering.accounts.access import OPERATOR, Principal
from metering.accounts.quotas import Quota, Shares
from metering.core.errors import Invalid, Unavailable

MAX_AT_ONCE = 4
"""The limit for one admin token, and for all keys and readers together."""
_SHARES = Shares(credential=2, admin=MAX_AT_ONCE, customer=3, non_admins=MAX_AT_ONCE, total=MAX_AT_ONCE + 2)

_PROGRAM = Path(__file__).with_name("parquet_writer.py")

# With a fixed threshold, glibc gives freed buffers back to the system, which saves a fifth of the child's memory.
_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": "16384"}

_quota = Quota(_SHARES, "Parquet exports", retry_after_s=10)
# Reentrant, because the garbage collector may close an abandoned export in a thread that holds the lock.
_quota_lock = threading.RLock()


def parquet_pieces(
    fields: list[str], pages: Iterable[list[list[object]]], principal: Principal = OPERATOR
) -> Generator[bytes, None, None]:
    """`pages` hold rows of flat values, with times and amounts as the text that the API gives."""
    if importlib.util.find_spec("arro3") is None:
        raise Invalid('Parquet needs an extra: pip install "metering[parquet]". CSV and JSON Lines need none.')
    pieces = _pieces(fields, pages, principal)
    # Start the child now, so that a 429 comes before the response begins, and closing the generator always ends it.
    next(pieces)
    return pieces


def _pieces(
    fields: list[str], pages: Iterable[list[list[object]]], principal: Principal
) -> Generator[bytes, None, None]:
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
        for page in chain(pages, [None]):
            yield from _exchange(child, page)


def _release(principal: Principal) -> None:
    with _quota_lock:
        _quota.release(principal)


def _exchange(child: Popen[bytes], page: list[list[object]] | None) -> Iterator[bytes]:
    """Sends the child a page, or None to end the file, and yields the pieces of the file that are ready."""
    assert child.stdin and child.stdout
    try:
        child.stdin.write(msgspec.json.encode(page) + b"\n")
        child.stdin.flush()
        yield from iter(partial(marshal.load, child.stdout), b"")
        yield b""  # This lets the caller stop between pages, even if no piece was ready.
    except (BrokenPipeError, EOFError):
        raise Unavailable("The Parquet writer stopped, so the file is not complete. Export it again.") from None
