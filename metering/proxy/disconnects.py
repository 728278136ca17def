"""Tells the proxy when a client disconnects, under our own server and under any other ASGI server."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from metering.upstreams.headers import Headers


def never_now(*_: object) -> bool:
    return False


class Caller:
    """Our server puts one in each scope's state, so that most requests need no timer and no task to watch them."""

    __slots__ = ("answer_now", "has_left", "has_sent_all", "on_leaving", "send_now")

    def __init__(
        self,
        send_now: Callable[[bytes], bool] = never_now,
        answer_now: Callable[[int, Headers, bytes], bool] = never_now,
    ) -> None:
        self.send_now = send_now
        """Sends more of a streamed answer without awaiting. False if it cannot, and ASGI's `send` is needed."""
        self.answer_now = answer_now
        """The same for a whole answer, whose headers must be valid and give no length."""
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


async def run_under_plain_asgi(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    """Runs a request whose server gave it no `Caller`. Once the body is read, a task waits for `http.disconnect`."""
    caller, body_read = Caller(), asyncio.Event()

    async def receive_body() -> Message:
        message = {"body": b"", "more_body": False, **await receive()}
        if not message["more_body"]:
            body_read.set()
        return message

    async def send_if_present(message: Message) -> None:
        with suppress(OSError):  # Some servers raise it for a closed connection, which `watch` reports.
            await send(message)

    async def watch() -> None:
        await body_read.wait()
        if (await receive())["type"] == "http.disconnect":
            caller.leave()

    watching = asyncio.create_task(watch())
    try:
        await app({**scope, "state": {"caller": caller}}, receive_body, send_if_present)
    finally:
        watching.cancel()
