"""What the server's connection tells the proxy about a request, beyond ASGI."""

from collections.abc import Callable


class Caller:
    """It is in the scope's state. ASGI alone would cost every request a timer for its body and a task to watch it."""

    __slots__ = ("has_left", "has_sent_all", "on_leaving")

    def __init__(self) -> None:
        self.has_sent_all = self.has_left = False
        self.on_leaving: Callable[[], None] | None = None

    def leave(self) -> None:
        self.has_left = True
        if self.on_leaving:
            self.on_leaving()
