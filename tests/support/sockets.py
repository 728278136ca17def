"""Ports, waiting, and an ASGI application on a real socket."""

import asyncio
import contextlib
import socket
import threading
import time
from concurrent.futures import Future

import uvicorn

SHORT_TIMEOUT_S = 3
"""For a test that waits for a timeout but must also get something done within it. A busy machine can pause 1 s."""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition, timeout_s=30, every_s=0.01):
    """Polls until `condition()` is true, and returns what it gave."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition did not come true in time"
        time.sleep(every_s)
    return result


async def until(condition, timeout_s=30):
    """`wait_for`, without stopping the event loop."""
    return await asyncio.to_thread(wait_for, condition, timeout_s)


class _Server(uvicorn.Server):
    """Stops at once if it is idle. uvicorn's own takes up to 0.2 s to, which is longer than most tests."""

    def __init__(self, config):
        super().__init__(config)
        self.stopping = Future()

    async def main_loop(self):
        ticking = asyncio.create_task(super().main_loop())
        await asyncio.wrap_future(self.stopping)
        ticking.cancel()

    async def shutdown(self, sockets=None):
        if self.server_state.tasks:
            return await super().shutdown(sockets)
        for listener in (*self.servers, *sockets):
            listener.close()
        for connection in list(self.server_state.connections):
            connection.shutdown()
        await asyncio.sleep(0)
        return await self.lifespan.shutdown()


@contextlib.contextmanager
def in_thread(config, listener):
    """Runs uvicorn on a socket that already listens, so a request that comes early waits for it. Gives its URL."""
    server, url = _Server(config), f"http://127.0.0.1:{listener.getsockname()[1]}"
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    with listener:
        thread.start()
        try:
            yield url
        finally:
            server.stopping.set_result(None)
            thread.join()


def serving(app):
    """Runs `app` under uvicorn in a thread, and gives its URL."""
    config = uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=2)
    return in_thread(config, socket.create_server(("127.0.0.1", 0)))
