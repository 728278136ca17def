"""Streamed downloads, and the limits on any response that takes a while to send."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from starlette.responses import Response, StreamingResponse
from starlette.types import Message, Receive, Scope, Send

from metering.accounts.access import OPERATOR, Principal
from metering.api.pools import Job, pools
from metering.core.cancellation import Cancellation
from metering.core.errors import TooMany

LARGE_ANSWER_BYTES = 256 * 2**10
# A client must take this much within `stalled_client_s`, so that it cannot keep its slot by taking a byte at a time.
PART_BYTES = 64 * 2**10

_CLOSING = ThreadPoolExecutor(2, thread_name_prefix="closing")

log = logging.getLogger(__name__)


def download(pieces: Iterator[bytes], content_type: str, file_name: str | None = None) -> StreamingResponse:
    """Makes one piece while the client reads the last, and no more. A failure visibly aborts the response."""
    headers = {"Content-Disposition": f'attachment; filename="{file_name}"'} if file_name else {}
    return _Download(pieces, content_type, headers)


def warning_header(warning: str | None) -> dict[str, str]:
    """For a file, which has no place of its own for a warning."""
    return {"X-Metering-Warning": warning} if warning else {}


def within_share(response: Response, principal: Principal, patience_s: float) -> Response:
    """Counts a large response against its caller's quota, or raises `TooMany`. The quota is freed once it is sent."""
    if isinstance(response, _Download):
        response.principal = principal
    elif len(getattr(response, "body", b"")) <= LARGE_ANSWER_BYTES:
        return response
    try:
        pools().open_downloads.take(principal)
    except TooMany:
        if isinstance(response, _Download):
            response.close()
        raise
    return _Counted(response, principal, patience_s)


class _Download(StreamingResponse):
    """Closes the generator of pieces as soon as the response ends, without waiting for garbage collection."""

    principal = OPERATOR

    def __init__(self, pieces: Iterator[bytes], content_type: str, headers: dict[str, str]) -> None:
        super().__init__(self._in_threads(), media_type=content_type, headers=headers)
        self._pieces = pieces
        self._in_use = threading.Lock()
        self._job: Job[bytes | None] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            if self._job:
                self._job.cancel()
            self.close()

    def close(self) -> None:
        _CLOSING.submit(self._close)

    async def _in_threads(self) -> AsyncIterator[bytes]:
        start = partial(Job, pools().downloading, self.principal, self._next, Cancellation())
        self._job = start()
        while (piece := await _result(self._job)) is not None:
            self._job = start()
            yield piece

    def _next(self) -> bytes | None:
        with self._in_use:
            return next(self._pieces, None)

    def _close(self) -> None:
        with self._in_use:
            if isinstance(self._pieces, Generator):
                self._pieces.close()
            self._pieces = iter(())


async def _result(job: Job[bytes | None]) -> bytes | None:
    await asyncio.wait([job.task])  # Awaiting the task itself would let it be cancelled, and give up its slot early.
    return job.task.result()


class _SlowReader(Exception):
    pass


class _Counted(Response):
    """Sends a response in parts. Sent whole, it would sit in the connection's buffer, outside the caller's quota."""

    def __init__(self, response: Response, principal: Principal, patience_s: float) -> None:
        self.status_code, self.raw_headers = response.status_code, response.raw_headers
        self._response = response
        self._principal = principal
        self._patience_s = patience_s

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._response(scope, receive, partial(self._send_in_parts, send))
        except _SlowReader:
            log.warning("The answer to %r is cut off, because its client reads too slowly.", scope["path"])
        finally:
            pools().open_downloads.release(self._principal)

    async def _send_in_parts(self, send: Send, message: Message) -> None:
        body = message.get("body", b"")
        for at in range(0, len(body) or 1, PART_BYTES):
            more = at + PART_BYTES < len(body) or message.get("more_body", False)
            try:
                async with asyncio.timeout(self._patience_s):
                    await send({**message, "body": body[at : at + PART_BYTES], "more_body": more} if body else message)
            except TimeoutError:
                raise _SlowReader from None
