"""Answers that are made as they are sent."""

import asyncio
import threading
from collections.abc import AsyncIterator, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor

from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from metering.pacing import giving_way

# Each busy thread lengthens the event loop's wait for the interpreter, and so delays live streams. However many
# downloads there are, they take turns on these two, a piece at a time.
_THREADS = ThreadPoolExecutor(2, thread_name_prefix="download")


def download(pieces: Iterator[bytes], content_type: str, file_name: str | None = None) -> StreamingResponse:
    """The next piece is made only when the client has taken the last. A failure cuts the answer off visibly."""
    headers = {"Content-Disposition": f'attachment; filename="{file_name}"'} if file_name else {}
    return _Download(pieces, content_type, headers)


class _Download(StreamingResponse):
    """However the answer ends, a generator of pieces is closed at once, and not when it is collected."""

    def __init__(self, pieces: Iterator[bytes], content_type: str, headers: dict[str, str]) -> None:
        super().__init__(self._in_threads(), media_type=content_type, headers=headers)
        self._pieces = pieces
        self._in_use = threading.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            _THREADS.submit(self._close)

    async def _in_threads(self) -> AsyncIterator[bytes]:
        while (piece := await asyncio.wrap_future(_THREADS.submit(self._next))) is not None:
            yield piece

    def _next(self) -> bytes | None:
        with self._in_use, giving_way():
            return next(self._pieces, None)

    def _close(self) -> None:
        with self._in_use:
            if isinstance(self._pieces, Generator):
                self._pieces.close()
            self._pieces = iter(())
