"""One socket, from its acceptance to its close.

Three tasks run: one for each direction, and one that watches the clock and the key. Whichever finds that the socket is
over records why, so every way out arrives at the same lines in `run`: drain, close, settle, tell the caller.
"""

import asyncio
import logging
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from metering.accounts.keys import Key
from metering.core.errors import Invalid, OverBudget, Refusal, TooSlow, Unavailable
from metering.meter import BadCall
from metering.meter.sockets.frames import Frame
from metering.meter.sockets.session import BadUpstream, Session
from metering.meter.sockets.turn import Turn
from metering.proxy.client_response import BadGateway, GatewayTimeout
from metering.proxy.context import Context
from metering.proxy.forwarder import Forwarder
from metering.proxy.relay import FINAL_USAGE_S, PROGRESS_EVERY_S, Ending
from metering.proxy.sockets import checks
from metering.proxy.sockets.accounts import Accounts, Cut
from metering.proxy.sockets.client import RESTARTING, ClientSocket
from metering.proxy.sockets.link import Link
from metering.upstreams.websocket import GOING_AWAY, Closed, Declined, Dropped

log = logging.getLogger(__name__)

_LEFT = Ending("client_disconnected")
_CLOSE_FRAME_S = 0.1


class SocketRelay:
    def __init__(self, forwarder: Forwarder, context: Context, client: ClientSocket, link: Link) -> None:
        self._forwarder = forwarder
        self._context = context
        self._client = client
        self._link = link
        self._loop = asyncio.get_running_loop()
        self._tasks: list[asyncio.Task[None]] = []
        self._reading: asyncio.Task[None] | None = None
        self._ending: Ending | None = None
        self._closed: Closed | None = None
        """The close of whichever peer ended the socket, which the other one gets."""
        self._has_ended, self._has_drained = asyncio.Event(), asyncio.Event()
        self._draining: list[Turn] = []
        self._is_shutting_down = self._has_cancelled = self._is_sending = False
        self._caller_at = self._upstream_at = self._waiting_since = self._loop.time()

    async def run(self) -> None:
        """Raises the refusal that ended the socket, if any, so that it is counted."""
        self._client.on_shutdown = self._note_shutdown
        writing = self._start(self._relay_from_caller())
        self._start(self._watch())
        self._start_reading()
        try:
            await self._has_ended.wait()
            writing.cancel()
            await asyncio.wait([writing])
            await self._wind_down()
        except asyncio.CancelledError:
            # The server cancels what is still running when its grace time is over, and then waits for us to settle.
            self._end(_shutdown(), drains=False)
        ending = self._ending
        assert ending
        while True:
            with suppress(asyncio.CancelledError):
                await self._settle(ending)
                break
        await self._tell_caller(ending)
        if ending.error and ending.outcome != "upstream_error" and not isinstance(ending.error, Cut | _Interrupted):
            raise ending.error

    async def _relay_from_caller(self) -> None:
        link = self._link
        while True:
            await asyncio.sleep(0)  # One read can bring thousands of frames, and other streams must not wait for all.
            try:
                data, is_text = await self._client.receive()
            except Closed as closed:
                # A server other than ours closes its sockets with this code when it stops.
                return self._end(_shutdown() if closed.code == RESTARTING else _LEFT, closed)
            self._caller_at, key = self._loop.time(), self._forwarder.keys.current(self._context.key)
            frame = await self._admit(key, data, is_text)
            if not link.upstream:
                await link.connect()
                self._start_reading()
            await link.send(link.parts()[0].to_upstream(frame, data, key.lowest("max_output_tokens")), is_text)

    async def _admit(self, key: Key, data: bytes, is_text: bool) -> Frame:
        forwarder, context, link = self._forwarder, self._context, self._link
        frame = await checks.read(forwarder, key, link.reader, context.route, data, is_text)
        if frame.call or not link.session:
            model = link.session.model if link.session else None
            frame, target = await checks.check(forwarder, context, key, frame, model, link.target)
            if not link.session:
                link.begin(target, frame.call.model if frame.call else None)
        session, accounts = link.parts()
        if not (running := _running(session)):
            self._waiting_since = self._loop.time()
        session.from_caller(frame, key.lowest("max_output_tokens"))
        try:
            # Audio that went on while a hold is being renewed could begin a response that nothing covers.
            if session.take_change() or accounts.is_busy:
                await accounts.record()
                await accounts.hold_ahead()
            if self._ending:
                raise asyncio.CancelledError  # `run` is about to cancel this task, and the frame must not go first.
        except BaseException:
            for turn in _running(session):
                if not (turn.has_begun or turn in running):
                    turn.withdraw()
            session.withdraw(frame)
            raise
        return frame

    async def _relay_from_upstream(self) -> None:
        upstream, (session, accounts) = self._link.upstream, self._link.parts()
        assert upstream
        while True:
            await asyncio.sleep(0)
            frame = await upstream.receive()
            self._upstream_at = self._loop.time()
            data = frame.encode() if isinstance(frame, str) else frame
            is_relayed = session.from_upstream(data, isinstance(frame, str))
            active, has_changed = session.active, session.take_change()
            if has_changed:
                await self._unless_refused(accounts.record())
            if active:
                await accounts.note_output(active)
            if b"error" in data and (redacted := upstream.redact(data)) != data:
                frame = redacted.decode() if isinstance(frame, str) else redacted
            if is_relayed and not self._ending:
                await self._send(frame)
            if has_changed:
                self._note_turns()
                await self._unless_refused(accounts.hold_ahead())

    async def _send(self, frame: str | bytes) -> None:
        self._is_sending = True
        if not await self._client.send(frame):
            # Its close frame may be waiting to be read, with a code for the upstream.
            self._client.detach()
            self._loop.call_later(_CLOSE_FRAME_S, self._end, _LEFT)
        self._is_sending, self._upstream_at = False, self._loop.time()

    async def _watch(self) -> None:
        progress_at = self._loop.time()
        while True:
            await asyncio.sleep(PROGRESS_EVERY_S)
            await self._unless_refused(self._check_key_and_clock(), drains=True)
            if self._link.session:
                session, accounts = self._link.parts()
                if max(self._caller_at, self._upstream_at) >= progress_at:
                    progress_at = self._loop.time()
                    accounts.note_progress()
                await self._unless_refused(self._check_upstream(session, accounts))

    async def _check_key_and_clock(self) -> None:
        self._forwarder.keys.current(self._context.key)
        idle_s = self._forwarder.limits.idle_socket_s
        if self._loop.time() - max(self._caller_at, self._upstream_at) >= idle_s:
            raise TooSlow(f"The socket was idle for {idle_s:g} s (limits.idle_socket_s).")

    async def _check_upstream(self, session: Session, accounts: Accounts) -> None:
        assert self._link.target
        silent_s = 0 if self._is_sending else self._loop.time() - max(self._upstream_at, self._waiting_since)
        if silent_s >= FINAL_USAGE_S:
            session.note_silence()
        if session.take_change():
            await accounts.record()
            self._note_turns()
        timeout_s = self._link.target.settings.idle_timeout_s
        if self._has_cancelled:
            timeout_s = min(timeout_s, session.longest_pause_s())
        if silent_s >= timeout_s and _running(session):
            raise GatewayTimeout(f"The upstream sent nothing for {timeout_s:g} s.")
        await accounts.hold_ahead()

    def _note_shutdown(self) -> None:
        self._is_shutting_down = True
        self._note_turns()

    def _note_turns(self) -> None:
        session = self._link.session
        if self._is_shutting_down and not (session and _running(session)):
            self._end(_shutdown(), drains=False)
        if self._draining and all(turn.is_over or turn.is_waiting for turn in self._draining):
            self._has_drained.set()

    def _end(self, ending: Ending, closed: Closed | None = None, *, drains: bool = True) -> None:
        if self._ending is None:
            self._ending, self._closed = ending, closed
            self._client.detach()
            self._has_ended.set()
            if self._link.session:
                self._link.parts()[1].stop(ending)
        if not drains:
            self._has_drained.set()

    async def _wind_down(self) -> None:
        """Cancels the open turns or drains them, as `on_disconnect` says, and reads what was already on its way."""
        link, ending = self._link, self._ending
        assert ending
        if not (link.upstream and link.target and self._reading):
            return
        (session, accounts), settings = link.parts(), link.target.settings
        if ending.outcome != "upstream_error":
            accounts.note_progress()
            await self._tell_caller(ending)
        turns = [] if self._has_drained.is_set() else _running(session)
        is_auto = settings.on_disconnect == "auto"
        if not (settings.on_disconnect == "drain" or (is_auto and await accounts.may_hide_usage(turns))):
            turns = [turn for turn in turns if turn.finished]
        if turns:
            with suppress(TimeoutError, GatewayTimeout):
                async with asyncio.timeout(settings.drain_s if is_auto else None):
                    if is_auto:
                        self._has_cancelled, self._waiting_since = True, self._loop.time()
                        await link.send(session.cancellations(), is_text=True)
                    self._draining = turns
                    self._note_turns()
                    await self._has_drained.wait()
        await link.upstream.close(self._closed or Closed(GOING_AWAY))
        await asyncio.wait([self._reading], timeout=FINAL_USAGE_S)

    async def _settle(self, ending: Ending) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        await self._link.finish(ending)

    async def _tell_caller(self, ending: Ending) -> None:
        if ending.error:
            await self._client.fail(ending.error)
        else:
            await self._client.close(self._closed)

    def _start_reading(self) -> None:
        if self._link.upstream:
            self._reading = self._start(self._relay_from_upstream(), drains=False)

    def _start(self, job: Coroutine[Any, Any, None], *, drains: bool = True) -> asyncio.Task[None]:
        task = asyncio.create_task(job)
        task.add_done_callback(lambda _: self._fail(None if task.cancelled() else task.exception(), drains))
        self._tasks.append(task)
        return task

    async def _unless_refused(self, job: Coroutine[Any, Any, None], *, drains: bool = False) -> None:
        """A refusal ends the socket, but not the task, which still has frames to read or progress to record."""
        try:
            await job
        except Refusal as refusal:
            self._fail(refusal, drains)

    def _fail(self, error: BaseException | None, drains: bool) -> None:
        if isinstance(error, Closed):
            self._end(Ending("upstream_error"), error, drains=False)
        elif error:
            ending = self._ending_for(error)
            self._end(ending, drains=drains and ending.outcome != "upstream_error")

    def _ending_for(self, error: BaseException) -> Ending:
        match error:
            case BadCall():
                return Ending("interrupted", Invalid(error.message, error.code))
            case OverBudget():
                return Ending("budget_exhausted", error)
            case Refusal():
                return Ending("upstream_error" if error.status in (502, 504) else "interrupted", error)
            case Dropped(is_too_large=True):
                most = self._forwarder.limits.event_bytes
                refusal = BadGateway(f"The upstream sent a message of over {most:,} bytes.", "event_too_large")
            case Dropped():
                refusal = BadGateway("The upstream dropped the connection.")
            case Declined():
                refusal = BadGateway(f"The upstream refused the socket with status {error.status}.")
            case BadUpstream():
                refusal = BadGateway(error.message)
            case _:
                log.error("The relay of a socket failed.", exc_info=error)
                refusal = BadGateway("The proxy could not relay the socket.")
        return Ending("upstream_error", refusal)


class _Interrupted(Unavailable):
    code = "interrupted"


def _shutdown() -> Ending:
    return Ending("interrupted", _Interrupted("The proxy is shutting down. Connect again."))


def _running(session: Session) -> list[Turn]:
    return [turn for turn in session.turns if turn.is_asked and not (turn.is_over or turn.is_waiting)]
