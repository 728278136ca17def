"""A model endpoint on a real socket that does exactly what a test tells it, and remembers what happened.

    upstream.streams(words=200, gap_s=0.02)        any protocol: " word" 200 times, then usage (1000, 100)
    upstream.streams(words=5, usage=None)          no usage; a plain request gets the same as one JSON body
    upstream.sends([b"data: ...", 0.5, RESET])     these writes and pauses; then ends cleanly, or by RESET/CLOSE/HANG
    upstream.answers(b"{}", status=429)            one plain answer
    upstream.script = async def (call): ...        anything else: see `Call`

`upstream.calls` are the requests it got, each with `.words_sent` and `.closed_at` (when the proxy hung up).
It runs in a thread of its own, so tests may be synchronous or not.
"""

import asyncio
import contextlib
import json
import socket
import struct
import threading
import time

from tests.support.wire import WIRES

RESET, CLOSE, HANG = "reset", "close", "hang"
SSE = "text/event-stream"


class Call:
    def __init__(self, head, body, writer):
        request_line, *lines = head.decode("latin-1").strip().split("\r\n")
        self.method, self.target, _ = request_line.split(" ")
        self.path = self.target.partition("?")[0]
        self.headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
        self.body = body
        self.words_sent = self.bytes_sent = 0
        self.closed_at = None
        self.finished = False
        self._writer = writer

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def wire(self):
        if ":" in self.path:
            return WIRES["gemini"]
        return next(wire for wire in WIRES.values() if self.path.endswith(getattr(wire, "route", "none")[3:]))

    @property
    def model(self):
        return self.json.get("model") or self.path.rpartition("/")[2].partition(":")[0]

    @property
    def stream(self):
        return "streamGenerateContent" in self.path or bool(self.json.get("stream"))

    async def begin(self, status=200, content_type=SSE, headers=(), length=None):
        framing = ("transfer-encoding", "chunked") if length is None else ("content-length", length)
        pairs = [*([("content-type", content_type)] if content_type else []), *dict(headers).items(), framing]
        lines = "".join(f"{name}: {value}\r\n" for name, value in pairs)
        await self.raw(f"HTTP/1.1 {status} X\r\n{lines}\r\n".encode())

    async def write(self, data):
        if data:
            await self.raw(b"%x\r\n%s\r\n" % (len(data), data))

    async def end(self, how=None):
        if how == HANG:
            await asyncio.Event().wait()
        elif self._writer.is_closing():
            raise ConnectionResetError
        elif how == RESET:
            self._writer.get_extra_info("socket").setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
            )
            self._writer.transport.abort()
        elif how == CLOSE:
            self._writer.close()
        else:
            await self.raw(b"0\r\n\r\n")

    async def answer(self, body, status=200, content_type="application/json", headers=()):
        await self.begin(status, content_type, headers, len(body))
        await self.raw(body)

    async def raw(self, data):
        self._writer.write(data)
        self.bytes_sent += len(data)
        await self._writer.drain()


class Upstream:
    def __init__(self):
        self.calls = []
        self.connections = self.open_calls = 0
        self.streams()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        starting = asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=2048, limit=2**20)
        self._server = asyncio.run_coroutine_threadsafe(starting, self._loop).result()
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"

    @property
    def words_sent(self):
        return sum(call.words_sent for call in self.calls)

    def streams(self, words=3, gap_s=0, usage=(1000, 100), wait_s=0, then=None, word=" word"):
        """`wait_s` passes before the headers. With `then`, the stream ends that way in place of its closing events."""

        async def script(call):
            if call.method == "GET":
                self.calls.remove(call)
                return await call.answer(b'{"data": [{"id": "m"}]}')
            wire, model = call.wire, call.model
            await asyncio.sleep(wait_s)
            if not call.stream:
                call.words_sent = words
                return await call.answer(wire.plain(word * words, usage, model))
            await call.begin()
            await call.write(b"".join(wire.opening(usage, model)))
            for _ in range(words):
                call.words_sent += 1
                await call.write(wire.delta(word, model))
                await asyncio.sleep(gap_s)
            for event in wire.closing(word * words, usage, model) if then is None else ():
                await call.write(event)
            return await call.end(then)

        self.script = script

    def sends(self, steps, status=200, content_type=SSE, headers=()):
        """A step is bytes, seconds to pause, a `threading.Event` to wait for, or a way to end."""

        async def script(call):
            await call.begin(status, content_type, headers)
            for step in steps:
                if isinstance(step, str):
                    return await call.end(step)
                if isinstance(step, bytes):
                    await call.write(step)
                elif isinstance(step, threading.Event):
                    await self.until_set(step)
                else:
                    await asyncio.sleep(step)
            return await call.end()

        self.script = script

    def answers(self, body, status=200, content_type="application/json", headers=()):
        self.script = lambda call: call.answer(body, status, content_type, headers)

    @staticmethod
    async def until_set(event):
        while not event.is_set():
            await asyncio.sleep(0.01)

    def close(self):
        async def stop():
            self._server.close()
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _serve(self, reader, writer):
        self.connections += 1
        with contextlib.suppress(ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError):
            first = await reader.read(1)
            while first:
                call = Call(first + await reader.readuntil(b"\r\n\r\n"), b"", writer)
                call.body = await reader.readexactly(int(call.headers.get("content-length", 0)))
                first = await self._play(call, reader)
        writer.close()

    async def _play(self, call, reader):
        """Runs the script until it ends or the proxy hangs up, and gives the first byte of the next request."""
        self.calls.append(call)
        self.open_calls += 1
        playing, reading = asyncio.ensure_future(self.script(call)), asyncio.ensure_future(reader.read(1))
        await asyncio.wait([playing, reading], return_when=asyncio.FIRST_COMPLETED)
        self.open_calls -= 1
        call.finished = playing.done() and not isinstance(playing.exception(), ConnectionError)
        if call.finished:
            playing.result()
        else:
            playing.cancel()
            call.closed_at = time.monotonic()
        return await reading
