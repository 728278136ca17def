"""Many streams, long ones, and clients that leave or stall: `python -m benchmarks.streams [NAME...]`."""

import asyncio
import contextlib
import sys
import time
from itertools import pairwise
from statistics import median, quantiles

import uvloop

from benchmarks import gateways
from benchmarks.load import Client, drive, request
from tests.support.service import Caller
from tests.support.sockets import wait_for
from tests.support.upstream import HANG, Upstream
from tests.support.wire import WIRES


async def sampled(gateway, work):
    """The result of `work`, and the gateway's memory every half second meanwhile."""
    task, samples = asyncio.ensure_future(work), []
    while not (await asyncio.wait([task], timeout=0.5))[0]:
        samples.append(gateway.memory_mb())
    return task.result(), samples


async def many(stack, endpoint):
    """Open streams on one worker, each with an event a second for 20 s."""
    for count in (500, 5_000):
        ours = gateways.Metering(stack, endpoint)
        stream = request(ours.key, chunks=20, gap_ms=1_000)
        await drive(ours, request(ours.key, chunks=3, gap_ms=500), 10, each=1)
        idle_mb, cpu_s = ours.memory_mb(), ours.cpu_s()
        _, samples = await sampled(ours, drive(ours, stream, count, each=1, spread_s=5))
        each_kb, each_ms = (max(samples) - idle_mb) * 1000 / count, (ours.cpu_s() - cpu_s) * 1000 / count
        print(f"  {count:,} streams: {each_kb:.0f} kB and {each_ms:.1f} ms of CPU each")
        ours.check_ledger()
        ours.server.kill()


async def gaps(stack, endpoint):
    """The gap between events of 20 streams paced at 20 ms, beside streams whose text must be counted."""
    ours = gateways.Metering(stack, endpoint)
    big = request(ours.key, chunks=150, prompt_bytes=430_000)
    for name, beside in (("alone", 0), ("beside 20 streams of 3 s with 430 kB prompts", 20)):
        watched = drive(ours, request(ours.key, chunks=500), 20, each=1, spread_s=0.5)
        answers, _ = await asyncio.gather(watched, drive(ours, big, beside, each=3, spread_s=3))
        between = [(later - earlier) * 1000 for times in answers for earlier, later in pairwise(times)]
        print(f"  {name}: p99 {quantiles(between, n=100)[-1]:.1f} ms, longest {max(between):.1f} ms")
    ours.check_ledger()


async def long(stack, endpoint):
    """One stream of a million events, as fast as the endpoint can send them."""
    ours = gateways.Metering(stack, endpoint)
    _, samples = await sampled(ours, drive(ours, request(ours.key, chunks=1_000_000, gap_ms=0), 1, each=1))
    print("  memory at each quarter:", *(f"{samples[(len(samples) - 1) * n // 4]:.0f} MB" for n in range(5)))
    ours.check_ledger()


async def stalled(stack, endpoint):
    """A client that is offered 200 MB and reads none of it."""
    ours = gateways.Metering(stack, endpoint)
    idle_mb, client = ours.memory_mb(), await Client.connect(ours.port)
    client.transport.pause_reading()
    client.transport.write(request(ours.key, chunks=1_000_000, gap_ms=0))
    _, samples = await sampled(ours, asyncio.sleep(20))
    print(f"  over idle: {samples[9] - idle_mb:.1f} MB after 5 s, {samples[-1] - idle_mb:.1f} MB after 20 s")


async def leaving(stack, _):
    """From a client's closing to the upstream's seeing its own connection close."""
    # The mock runs a loop of its own, which cannot be started from this one.
    upstream, wire = await asyncio.to_thread(Upstream), WIRES["openai-chat"]
    stack.callback(upstream.close)
    ours = gateways.Metering(stack, upstream)
    for name, prepare, seen in (
        ("before the headers", lambda: upstream.streams(wait_s=600), None),
        ("while the upstream is silent", lambda: upstream.sends([HANG]), b"\r\n\r\n"),
        ("mid-stream", lambda: upstream.streams(words=9_999, gap_s=0.02), b" word"),
    ):
        prepare()
        delays = []
        for _ in range(50):
            upstream.calls.clear()
            caller = Caller(ours.server.url, wire.route, wire.headers(ours.key), wire.request(stream=True))
            caller.read_until(seen) if seen else wait_for(lambda: upstream.calls)
            left_at = time.monotonic()
            caller.leave()
            delays.append((wait_for(lambda: upstream.calls[0].closed_at) - left_at) * 1000)
        ours.answered += len(delays)
        print(f"  {name}: median {median(delays):.1f} ms, longest {max(delays):.1f} ms")
    ours.check_ledger()


def run(benchmarks):
    gateways.allow_many_sockets()
    for name in sys.argv[1:] or benchmarks:
        print(benchmarks[name].__doc__, flush=True)
        with contextlib.ExitStack() as stack:
            uvloop.run(benchmarks[name](stack, gateways.endpoint(stack)))


if __name__ == "__main__":
    run({benchmark.__name__: benchmark for benchmark in (many, gaps, long, stalled, leaving)})
