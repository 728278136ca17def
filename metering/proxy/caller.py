"""What the server's connection tells the proxy about a request, beyond ASGI."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from starlette.requests import ClientDisconnect


class Caller:
    """It is in the scope's state. ASGI alone would cost every request a timer for its body and a task to watch it."""

    __slots__ = ("has_left", "has_sent_all", "hold_headers", "on_leaving")

    def __init__(self, hold_headers: Callable[[], None]) -> None:
        self.hold_headers = hold_headers
        """Makes the answer's headers wait for its body, so that both go out in one write."""
        self.has_sent_all = self.has_left = False
        self.on_leaving: Callable[[], None] | None = None

    def leave(self) -> None:
        self.has_left = True
        if self.on_leaving:
            self.on_leaving()

    @asynccontextmanager
    async def while_present(self) -> AsyncIterator[None]:
        """Cancels the block when the caller leaves, and raises `ClientDisconnect`."""
        if self.has_left:
            raise ClientDisconnect
        try:
            async with asyncio.timeout(None) as deadline:
                self.on_leaving = lambda: deadline.reschedule(0)
                yield
        except TimeoutError:
            if deadline.expired():
                raise ClientDisconnect from None
            raise
        finally:
            self.on_leaving = None
