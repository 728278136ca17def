"""What `make bench` measures of a gateway. Each measure takes a gateway and a factor for its duration."""

import asyncio
from statistics import median

from benchmarks.load import drive, request

LATENCY = "Latency, idle (ms)"
ADDED_LATENCY = "Added latency, idle (ms)"
MEMORY = "Memory after the run (MB)"


async def warm_up(gateway):
    await drive(gateway, request(gateway.key), 4, each=20)
    await drive(gateway, request(gateway.key, chunks=5), 4, each=2)


async def _cpu_ms(gateway, clients, seconds, spread_s=0, **shape):
    sent = request(gateway.key, **shape)
    before = gateway.cpu_s()
    answers = await drive(gateway, sent, clients, seconds=seconds, spread_s=spread_s)
    await asyncio.sleep(0.5)  # Whatever a gateway does after the answer, such as writing its ledger, counts too.
    return (gateway.cpu_s() - before) * 1000 / len(answers)


async def _first_piece_ms(gateway, seconds, **shape):
    return median(times[0] for times in await drive(gateway, request(gateway.key, **shape), 1, seconds=seconds)) * 1000


MEASURES = {
    "CPU, plain request (ms)": lambda gateway, scale: _cpu_ms(gateway, 16, 4 * scale),
    "CPU, 100-chunk stream, 100 at once (ms)": lambda gateway, scale: _cpu_ms(gateway, 100, 6 * scale, 2, chunks=100),
    LATENCY: lambda gateway, scale: _first_piece_ms(gateway, 2 * scale),
    "First token, 430 kB prompt (ms)": lambda gateway, scale: _first_piece_ms(
        gateway, 2 * scale, chunks=2, prompt_bytes=430_000
    ),
}
