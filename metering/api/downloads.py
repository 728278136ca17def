"""Answers that are made as they are sent."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor

from starlette.responses import StreamingResponse

# Each busy thread lengthens the event loop's wait for the interpreter, and so delays live streams. However many
# downloads there are, they take turns on these two, a piece at a time.
_THREADS = ThreadPoolExecutor(2, thread_name_prefix="download")


def download(pieces: Iterator[bytes], content_type: str, file_name: str | None = None) -> StreamingResponse:
    """The next piece is made only when the client has taken the last. A failure cuts the answer off visibly."""
    headers = {"Content-Disposition": f'attachment; filename="{file_name}"'} if file_name else None
    return StreamingResponse(_in_threads(pieces), media_type=content_type, headers=headers)


async def _in_threads(pieces: Iterator[bytes]) -> AsyncIterator[bytes]:
    loop = asyncio.get_running_loop()
    while (piece := await loop.run_in_executor(_THREADS, next, pieces, None)) is not None:
        yield piece
