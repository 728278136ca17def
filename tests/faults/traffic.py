"""Mixed traffic for the fault simulation: seeded callers, and an upstream that keeps its own account."""

import asyncio
import contextlib
import json
import random
import time
from dataclasses import dataclass

import aiohttp

from tests.support.upstream import CLOSE, RESET
from tests.support.wire import STREAMING_WIRES

REPORTED_INPUT = 1_000


@dataclass(slots=True)
class Plan:
    """One request: what the caller and the upstream will do, and then what each of them saw."""

    number: int
    protocol: str
    stream: bool
    words: int
    gap_s: float
    reports_usage: bool
    fault: str | None
    leave_after_s: float | None
    replica: int = 0
    started_at: float = 0
    ended_at: float = 0
    forwarded: int = 0
    produced: int = 0
    seen_to_finish: bool = False


def plan(number, chance):
    stream, lasting = chance.random() < 0.6, chance.random() < 0.02
    words, gap_s = (
        (chance.randint(20, 60), 0.08) if lasting else (chance.randint(1, 8), chance.choice([0, 0.002, 0.02]))
    )
    return Plan(
        number=number,
        protocol=chance.choice(list(STREAMING_WIRES)),
        stream=stream,
        words=words,
        gap_s=gap_s,
        reports_usage=chance.random() < 0.8,
        fault=chance.choice([RESET, CLOSE, "drop", "500"]) if chance.random() < 0.08 else None,
        leave_after_s=chance.uniform(0, words * gap_s + 0.02) if chance.random() < 0.1 else None,
    )


def was_on_a_lost_disk(one, lost_disks, excused_s, moment):
    """Whether what a request's replica journalled at this moment may have gone with its disk."""
    return any(number == one.replica and moment > at - excused_s and one.started_at < at for number, at in lost_disks)


class Brake:
    """The longer it is on, the longer each caller pauses between requests. So even slow writers catch up."""

    def __init__(self):
        self.total_s, self._on_since = 0, None

    def __enter__(self):
        self._on_since = time.monotonic()

    def __exit__(self, *_):
        self.total_s += time.monotonic() - self._on_since
        self._on_since = None

    def pause_s(self):
        since = self._on_since
        return 0 if since is None else min(max(0, time.monotonic() - since - 1) / 2, 5)


class Traffic:
    def __init__(self, seed, upstream, urls, keys):
        self.plans = []
        self.forwarded = 0
        self.brake = Brake()
        self._chance = random.Random(seed)
        self._urls, self._keys = urls, keys
        upstream.script = self._play
        self._upstream = upstream

    async def run(self, callers, keep_going):
        connector = aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(total=120)) as session:
            await asyncio.gather(*(self._keep_calling(session, keep_going) for _ in range(callers)))

    async def _keep_calling(self, session, keep_going):
        while keep_going():
            one = plan(len(self.plans), self._chance)
            one.replica, key = self._chance.randrange(len(self._urls)), self._chance.choice(self._keys)
            self.plans.append(one)
            one.started_at = time.time()
            with contextlib.suppress(aiohttp.ClientError, TimeoutError):
                async with asyncio.timeout(one.leave_after_s):
                    await self._call(session, one, key)
            one.ended_at = time.time()
            await asyncio.sleep(self.brake.pause_s() + (0 if one.forwarded else 0.05))

    async def _call(self, session, one, key):
        wire = STREAMING_WIRES[one.protocol]
        headers = wire.headers(key) | {"x-metering-user": str(one.number), "x-plan": str(one.number)}
        body = wire.request(stream=one.stream, max_tokens=100 if one.number % 2 else None)
        async with session.post(
            self._urls[one.replica] + wire.path(stream=one.stream), data=body, headers=headers
        ) as answer:
            if not one.stream:
                one.seen_to_finish = bool(json.loads(await answer.read())) and answer.status == 200
                return
            # The answer has finished once its last event is here, whatever then becomes of the connection.
            last, received = wire.closing(" word" * one.words, self._usage(one))[-1], b""
            async for piece in answer.content.iter_any():
                received += piece
                one.seen_to_finish |= last in received

    async def _play(self, call):
        self._upstream.calls.clear()  # A long run would keep every body.
        one = self.plans[int(call.headers["x-plan"])]
        wire, usage, text = STREAMING_WIRES[one.protocol], self._usage(one), " word" * one.words
        one.forwarded += 1
        self.forwarded += 1
        if one.fault == "500":
            return await call.answer(b'{"error": {"message": "Failed"}}', 500)
        if one.fault == "drop" or (one.fault and not one.stream):
            return await call.end(RESET)
        if not one.stream:
            await asyncio.sleep(one.words * one.gap_s)
            one.produced = one.words
            return await call.answer(wire.plain(text, usage))
        await call.begin()
        one.produced = int(bool(usage) and one.protocol == "anthropic-messages")  # Its opening reports one token.
        await call.write(b"".join(wire.opening(usage)))
        for count in range(1, one.words + 1):
            one.produced = count
            await call.write(wire.delta(" word"))
            await asyncio.sleep(one.gap_s)
        if not one.fault:
            await call.write(b"".join(wire.closing(text, usage)))
        return await call.end(one.fault)

    @staticmethod
    def _usage(one):
        return (REPORTED_INPUT, one.words) if one.reports_usage else None
