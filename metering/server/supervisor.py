"""Keeps several worker processes running. While one of them serves, no failure of another ends the server.

It extends uvicorn's supervisor, which is not a documented interface.
"""

import logging
import os
import socket
import time
from collections import defaultdict
from contextlib import suppress
from multiprocessing import Pipe

import msgspec
import uvicorn
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors.multiprocess import Multiprocess, Process

log = logging.getLogger(__name__)

CANNOT_START = STARTUP_FAILURE
DATABASE_UNAVAILABLE = os.EX_TEMPFAIL
"""The exit status of a worker that could not start for lack of the database. It is always retried."""

_LONGEST_BACKOFF_S = 30


class WorkerMessages:
    """What workers tell their supervisor. Each of them is given a copy, and all write to one pipe."""

    def __init__(self) -> None:
        self.started: set[int] = set()
        """The ids of the processes that have begun to serve."""
        self.unstored = 0
        """How many settlements were only in the log when their workers stopped."""
        self._reading, self._writing = Pipe(duplex=False)

    def send_started(self) -> None:
        self._send("started", os.getpid())

    def send_unstored(self, count: int) -> None:
        self._send("unstored", count)

    def receive(self) -> None:
        while self._reading.poll():
            match self._reading.recv():
                case "started", pid:
                    self.started.add(pid)
                case "unstored", count:
                    self.unstored += count

    def _send(self, name: str, number: int) -> None:
        with suppress(OSError):  # The supervisor may have been killed.
            self._writing.send((name, number))


class _Slot(msgspec.Struct):
    """The place of one worker, and of each that replaces it."""

    has_failed: bool = False
    """Whether a worker has failed to start here, and none has started since."""
    backoff_s: float = 0
    start_at: float | None = None
    """When the next worker starts, if the last one has ended."""

    def back_off(self) -> None:
        self.backoff_s = min(_LONGEST_BACKOFF_S, 2 * self.backoff_s or 1)
        self.start_at = time.monotonic() + self.backoff_s


class Supervisor(Multiprocess):
    def __init__(self, config: uvicorn.Config, sockets: list[socket.socket], messages: WorkerMessages) -> None:
        super().__init__(config, sockets)
        self.cannot_start = False
        self._messages = messages
        self._slots: defaultdict[int, _Slot] = defaultdict(_Slot)

    def terminate_all(self) -> None:
        # Otherwise new connections would queue on this process's copy of the socket until the last worker had gone.
        for listener in self.sockets:
            listener.close()
        super().terminate_all()

    def keep_subprocess_alive(self) -> None:
        """Replaces the workers that have died. uvicorn's version also waits on each live one, ignoring signals."""
        if self.should_exit.is_set():
            return
        # Exit statuses are read before messages, so that every message of a dead worker is known when it is replaced.
        statuses = [worker.exitcode for worker in self.processes]
        self._messages.receive()
        for index, status in enumerate(statuses):
            if status is not None:
                self._replace(index, status)
            elif self.processes[index].pid in self._messages.started:
                self._slots[index] = _Slot()
        if all(self._slots[index].has_failed for index in range(len(statuses))):
            self.cannot_start = True
            self.should_exit.set()

    def _replace(self, index: int, status: int) -> None:
        pid, slot = self.processes[index].pid, self._slots[index]
        if pid in self._messages.started and status != CANNOT_START:
            self._messages.started.remove(pid)
            log.warning("Worker %s ended with status %s, and is replaced.", pid, status)
            slot = self._slots[index] = _Slot(start_at=0)
        elif slot.start_at is None:
            # A worker that was killed, or that found no database, says nothing of whether another could start.
            slot.has_failed |= status > 0 and status != DATABASE_UNAVAILABLE
            slot.back_off()
            log.error("Worker %s could not start (status %s). The next try is in %g s.", pid, status, slot.backoff_s)
        if slot.start_at is None or time.monotonic() < slot.start_at:
            return
        try:
            worker = Process(self.config, self.sockets)
            worker.start()
        except OSError as error:
            slot.back_off()
            log.error("No process could be made for a worker: %s. The next try is in %g s.", error, slot.backoff_s)
        else:
            self.processes[index], slot.start_at = worker, None
