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
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors.multiprocess import Multiprocess, Process

from metering.app import create_app
from metering.config import Config
from metering.db import DatabaseAway
from metering.errors import Invalid, Refusal
from metering.ledger.books import Ledger, open_ledger
from metering.logs import log_to_stdout
from metering.server.connections import Connection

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
        ws="none",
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
        app = _start_worker(ledger, None)
        server = uvicorn.Server(uvicorn_config(app, ledger.config))
        on_ready()
        # uvicorn raises a signal again once it has dealt with it, which would make an orderly stop look like a failure.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        server.run([listener])
        return
    on_ready()
    ledger.db.close()
    with tempfile.TemporaryDirectory(prefix="metering-metrics-") as folder:
        factory = partial(_start_child, ledger.config, Path(folder))
        supervisor = _Supervisor(uvicorn_config(factory, ledger.config, factory=True, workers=workers), [listener])
        supervisor.run()
    if any(process.exitcode == STARTUP_FAILURE for process in supervisor.processes):
        raise Invalid("A worker could not start. The log above says why.")


class _Supervisor(Multiprocess):
    def terminate_all(self) -> None:
        # Otherwise new connections would queue on this process's copy of the socket until the last worker had gone.
        for listener in self.sockets:
            listener.close()
        super().terminate_all()

    def keep_subprocess_alive(self) -> None:
        """Replaces the workers that have died. uvicorn would also wait on each live one, deaf to signals."""
        for index, worker in enumerate(self.processes):
            if worker.exitcode == STARTUP_FAILURE:
                self.should_exit.set()
            elif worker.exitcode is not None and not self.should_exit.is_set():
                log.warning("Worker %s ended with status %s, and is replaced.", worker.pid, worker.exitcode)
                self.processes[index] = Process(self.config, self.sockets)
                self.processes[index].start()


def _start_child(config: Config, metrics_folder: Path) -> ASGIApp:
    log_to_stdout(config)
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    try:
        return _start_worker(open_ledger(config), metrics_folder)
    except DatabaseAway as away:
        # Any other status has the supervisor try again, while the other workers go on serving.
        log.warning("A new worker waits for the database: %s", away.cause)
        sys.exit(1)
    except Refusal as refusal:
        log.error("%s", refusal.message)
        sys.exit(STARTUP_FAILURE)


def _stop_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)


def _start_worker(ledger: Ledger, metrics_folder: Path | None) -> ASGIApp:
    # Each stream takes two descriptors, and the usual soft limit is 1,024.
    with contextlib.suppress(ValueError, OSError):
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (65_536 if hard == resource.RLIM_INFINITY else hard, hard))
    app = create_app(ledger, metrics_folder, on_stopped=_exit_soon)
    # A thread that writes a batch or a report hands the interpreter back to the streams within a millisecond.
    sys.setswitchinterval(0.001)
    # A full collection would otherwise walk every object of every imported library, with all streams stopped.
    gc.collect()
    gc.freeze()
    return app


def _exit_soon() -> None:
    """Python waits for its threads before it exits, and one may be stuck on a database that hangs."""
    timer = threading.Timer(_EXIT_WITHIN_S, os._exit, [0])
    timer.daemon = True
    timer.start()
