"""Runs the application under uvicorn, in this process or in several."""

import contextlib
import gc
import logging
import multiprocessing
import os
import resource
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from metering.core.config import Config
from metering.core.errors import Invalid, Refusal, Unavailable
from metering.db import DatabaseUnavailable
from metering.ledger.posting import Ledger
from metering.proxy.sockets.client import max_message_bytes
from metering.server.app import create_app
from metering.server.connections import Connection, SocketConnection
from metering.server.logs import flush_log, log_to_stdout
from metering.server.opening import LedgerFromCopy, open_for_serving
from metering.server.supervisor import CANNOT_START, DATABASE_UNAVAILABLE, Supervisor, WorkerMessages

log = logging.getLogger(__name__)

_BACKLOG = 8192
_EXIT_WITHIN_S = 3


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise Invalid(f"Cannot listen on {host}:{port}: {reason}. Choose another with --host and --port.") from None


def uvicorn_config(app: ASGIApp | Callable[[], ASGIApp], config: Config, **options: Any) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        http=Connection,
        ws=SocketConnection,
        ws_max_size=max_message_bytes(config.limits),
        # Audio does not compress, and a small compressed message can be a large one.
        ws_per_message_deflate=False,
        # While the upstream holds a client back, the client's answer to a ping is not read either.
        ws_ping_timeout=None,
        lifespan="on",
        backlog=_BACKLOG,
        log_config=None,
        # The access log would print Gemini's `?key=`.
        access_log=False,
        server_header=False,
        proxy_headers=False,  # The application reads them, for the pages that need them.
        # Longer than clients and load balancers keep an idle connection, so that they are the ones to close it.
        timeout_keep_alive=75,
        timeout_graceful_shutdown=config.shutdown_grace_s,  # type: ignore[arg-type]
        timeout_worker_healthcheck=60,
        **options,
    )


def serve(ledger: Ledger, listener: socket.socket, workers: int, on_ready: Callable[[], None]) -> None:
    """Serves until SIGTERM or SIGINT. `on_ready` is called once the settings have all been found to work."""
    if workers == 1:
        unstored = _serve_alone(ledger, listener, on_ready)
    else:
        on_ready()
        unstored = _supervise(ledger, listener, workers)
    if unstored:
        raise Unavailable(
            f"Neither the journal nor the database could take {unstored:,} of the settlements, so they are only in "
            "the log. Keep it, start the server again, and run `metering settlements import LOG_FILE`."
        )
    if isinstance(ledger, LedgerFromCopy) and ledger.refusal:
        raise ledger.refusal


def _serve_alone(ledger: Ledger, listener: socket.socket, on_ready: Callable[[], None]) -> int:
    """Returns the number of settlements that are only in the log, as does `_supervise`."""
    unstored: list[int] = []
    app = _start_worker(ledger, None, lambda: _exit_soon(1 if unstored else 0), unstored.append)
    server = uvicorn.Server(uvicorn_config(app, ledger.config))
    on_ready()
    # uvicorn raises a signal again once it has dealt with it, which would make an orderly stop look like a failure.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    server.run([listener])
    return sum(unstored)


def _supervise(ledger: Ledger, listener: socket.socket, workers: int) -> int:
    ledger.db.close()
    messages = WorkerMessages()
    with tempfile.TemporaryDirectory(prefix="metering-metrics-", ignore_cleanup_errors=True) as folder:
        factory = partial(_start_child, ledger.config, Path(folder), messages)
        config = uvicorn_config(factory, ledger.config, factory=True, workers=workers)
        supervisor = Supervisor(config, [listener], messages)
        supervisor.run()
    messages.receive()
    if supervisor.cannot_start and not messages.unstored:
        raise Invalid("A worker could not start. The log above says why.")
    return messages.unstored


def _start_child(config: Config, metrics_folder: Path, messages: WorkerMessages) -> ASGIApp:
    log_to_stdout(config)
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    try:
        ledger = open_for_serving(config, renews_copy=False)
        app = _start_worker(ledger, metrics_folder, _end_child, messages.send_unstored)
    except DatabaseUnavailable as error:
        log.warning("A new worker waits for the database: %s", error.cause)
        sys.exit(DATABASE_UNAVAILABLE)
    except Refusal as refusal:
        log.error("%s", refusal.message)
        sys.exit(CANNOT_START)
    messages.send_started()
    return app


def _end_child() -> None:
    """uvicorn ends a child by raising its signal again, which would lose the lines that wait to be logged."""
    _exit_soon(0)
    flush_log()


def _stop_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)


def _start_worker(
    ledger: Ledger, metrics_folder: Path | None, on_stopped: Callable[[], None], on_unstored: Callable[[int], None]
) -> ASGIApp:
    # Each stream takes two descriptors, and the usual soft limit is 1,024.
    with contextlib.suppress(ValueError, OSError):
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (65_536 if hard == resource.RLIM_INFINITY else hard, hard))
    app = create_app(ledger, metrics_folder, on_stopped, on_unstored)
    # A thread that writes a batch or a report hands the GIL back to the event loop within a millisecond.
    sys.setswitchinterval(0.001)
    # A full collection would otherwise walk every object of every imported library, with all streams stopped.
    gc.collect()
    gc.freeze()
    # A few dozen open requests exceed the default 700 objects, and each collection would walk them all for nothing.
    # Much higher thresholds would make one collection long enough to delay streams.
    gc.set_threshold(3_000, 3)
    return app


def _exit_soon(status: int) -> None:
    """Python waits for its threads before it exits, and one may be stuck on a database that hangs."""
    timer = threading.Timer(_EXIT_WITHIN_S, os._exit, [status])
    timer.daemon = True
    timer.start()
