"""Entries as Parquet. It needs the `parquet` extra.

Arrow runs in a child process. Loading it here would stall live streams, and leave the server larger for good.
"""

import importlib.util
import os
import subprocess
import sys
import threading
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

from metering.accounts.access import OPERATOR, Principal
from metering.accounts.quotas import Quota, Shares
from metering.core.errors import Invalid, Unavailable
from metering.reports.parquet_writer import receive, send

MAX_AT_ONCE = 4
"""For one admin token, and for all keys and readers together."""
_SHARES = Shares(credential=2, admin=MAX_AT_ONCE, customer=3, non_admins=MAX_AT_ONCE, total=MAX_AT_ONCE + 2)

_PROGRAM = Path(__file__).with_name("parquet_writer.py")

# With a fixed threshold, glibc gives freed buffers back to the system, which saves a fifth of the child's memory.
_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": "16384"}

_children: dict[subprocess.Popen[bytes], Principal] = {}
_quota = Quota(_SHARES, "Parquet exports", retry_after_s=10)
_starting = threading.Lock()


def parquet_pieces(
    fields: list[str], pages: Iterable[list[list[object]]], principal: Principal = OPERATOR
) -> Generator[bytes, None, None]:
    """`pages` hold rows of flat values, with times and amounts as the text that the API gives."""
    if importlib.util.find_spec("arro3") is None:
        raise Invalid('Parquet needs an extra: pip install "metering[parquet]". CSV and JSON Lines need none.')
    pieces = _pieces(fields, pages, principal)
    # The child starts now, so that a refusal comes before the answer begins, and so that closing always ends it.
    next(pieces)
    return pieces


def _pieces(
    fields: list[str], pages: Iterable[list[list[object]]], principal: Principal
) -> Generator[bytes, None, None]:
    child = _start(fields, principal)
    try:
        yield b""
        for page in pages:
            yield from _exchange(child, msgspec.json.encode(page))
        yield from _exchange(child, b"")
    finally:
        child.kill()
        with suppress(BrokenPipeError):
            child.__exit__(None, None, None)
        child.wait()


def _start(fields: list[str], principal: Principal) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-P", str(_PROGRAM), *fields]
    with _starting:
        for ended in [child for child in _children if child.poll() is not None]:
            _quota.release(_children.pop(ended))
        _quota.take(principal)
        try:
            child = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | _ALLOCATOR
            )
        except OSError:
            _quota.release(principal)
            raise
        _children[child] = principal
        return child


def _exchange(child: subprocess.Popen[bytes], message: bytes) -> Iterator[bytes]:
    assert child.stdin and child.stdout
    try:
        send(child.stdin, message)
        yield from iter(partial(receive, child.stdout), b"")
        yield b""  # Even with nothing to send, the caller gets its chance to stop.
    except (BrokenPipeError, EOFError):
        raise Unavailable("The Parquet writer stopped, so the file is not complete. Export it again.") from None
