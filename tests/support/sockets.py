"""Ports, waiting, and an ASGI application on a real socket."""

import asyncio
import contextlib
import socket
import threading
import time

import uvicorn


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition, timeout_s=30):
    """Polls until `condition()` is true, and returns what it gave."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition did not come true in time"
        time.sleep(0.01)
    return result


async def until(condition, timeout_s=30):
    """`wait_for`, without stopping the event loop."""
    return await asyncio.to_thread(wait_for, condition, timeout_s)


@contextlib.contextmanager
def serving(app):
    """Runs `app` under uvicorn in a thread, and gives its URL."""
    server = uvicorn.Server(uvicorn.Config(app, port=0, log_config=None, access_log=False, timeout_graceful_shutdown=2))
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    wait_for(lambda: server.started or not thread.is_alive())
    try:
        yield f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}"
    finally:
        server.should_exit = True
        thread.join()
