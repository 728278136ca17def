"""A client that costs little CPU, and notes when each piece of an answer arrives."""

import asyncio
import json
import random
import time

import httptools

from benchmarks.endpoint import WORDS


def prose(size):
    chance = random.Random(size)
    words = (chance.choice(WORDS) + chance.choice(["", "", "", "s", "ed", ",", ".\n"]) for _ in range(size // 4))
    return " ".join(words)[:size]


def request(key, *, chunks=None, gap_ms=20, prompt_bytes=200):
    """A plain request, or with `chunks` a stream."""
    prompt = f"plan:{chunks or 0}:{gap_ms}:{prose(prompt_bytes)}"
    fields = {"model": "gpt-4o", "stream": bool(chunks), "max_tokens": max(chunks or 0, 100)}
    body = json.dumps(fields | {"messages": [{"role": "user", "content": prompt}]}).encode()
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: bench\r\nAuthorization: Bearer {key}\r\nAccept: */*\r\n"
    return f"{head}Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


class Client(asyncio.Protocol):
    """One connection, with one request on it at a time."""

    @classmethod
    async def connect(cls, port):
        return (await asyncio.get_running_loop().create_connection(cls, "127.0.0.1", port))[1]

    def connection_made(self, transport):
        self.transport, self.parser, self.done = transport, httptools.HttpResponseParser(self), None

    def data_received(self, data):
        self.parser.feed_data(data)

    def connection_lost(self, error):
        if self.done and not self.done.done():
            self.done.set_exception(ConnectionError("the answer was cut off"))

    def on_body(self, piece):
        self.arrivals.append(time.perf_counter())
        self.last = piece

    def on_message_complete(self):
        self.done.set_result(self.parser.get_status_code())

    async def call(self, request):
        """Gives the time of each piece of the answer, in seconds from the sending of the request."""
        self.done, self.arrivals = asyncio.get_running_loop().create_future(), []
        started = time.perf_counter()
        self.transport.write(request)
        status = await self.done
        assert status == 200 and b'"error"' not in self.last, (status, self.last)
        return [arrival - started for arrival in self.arrivals]


async def drive(gateway, request, clients, *, each=None, seconds=None, spread_s=0):
    """`clients` connections each send `each` requests, or keep sending for `seconds`. Gives every answer's times."""
    answers, until = [], time.monotonic() + (seconds or 0)

    async def one(number):
        await asyncio.sleep(spread_s * number / clients)
        client, sent = await Client.connect(gateway.port), 0
        while sent < each if each else time.monotonic() < until:
            answers.append(await client.call(request))
            sent += 1
        client.transport.close()

    try:
        await asyncio.gather(*map(one, range(clients)))
    except (AssertionError, ConnectionError) as error:
        error.add_note(f"It was calling {gateway.name}.")
        raise
    gateway.answered += len(answers)
    return answers
