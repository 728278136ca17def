"""The proxy's cost beside nginx and LiteLLM, one worker each, in one run: `make bench`."""

import argparse
import asyncio
import contextlib
from statistics import median

import uvloop

from benchmarks import gateways
from benchmarks.load import drive, request

ROUNDS = 3


async def cpu_ms(gateway, request, clients, **how):
    before = gateway.cpu_s()
    answers = await drive(gateway, request, clients, **how)
    await asyncio.sleep(0.5)  # Whatever a gateway does after the answer, such as writing its ledger, counts too.
    return (gateway.cpu_s() - before) * 1000 / len(answers)


async def first_piece_ms(gateway, request):
    return median(times[0] for times in await drive(gateway, request, 1, seconds=2)) * 1000


async def measure(gateway):
    key = gateway.key
    return {
        "CPU, plain request (ms)": await cpu_ms(gateway, request(key), 16, seconds=4),
        "CPU, 100-chunk stream, 100 at once (ms)": await cpu_ms(
            gateway, request(key, chunks=100), 100, seconds=6, spread_s=2
        ),
        "Latency, idle (ms)": await first_piece_ms(gateway, request(key)),
        "First token, 430 kB prompt (ms)": await first_piece_ms(gateway, request(key, chunks=2, prompt_bytes=430_000)),
    }


async def compare(everyone):
    rounds = {gateway.name: [] for gateway in everyone}
    for gateway in everyone:
        await drive(gateway, request(gateway.key), 4, each=20)
        await drive(gateway, request(gateway.key, chunks=5), 4, each=2)
    for _ in range(ROUNDS):
        for gateway in everyone:
            rounds[gateway.name].append(await measure(gateway))
    rows = {
        row: {name: median(one[row] for one in runs) for name, runs in rounds.items()} for row in rounds["direct"][0]
    }
    latency = rows["Latency, idle (ms)"]
    rows["Added latency, idle (ms)"] = {name: figure - latency["direct"] for name, figure in latency.items()}
    rows["Memory after the run (MB)"] = {gateway.name: gateway.memory_mb() for gateway in everyone}
    return rows


def show(rows):
    names = list(next(iter(rows.values())))
    print(f"{'':42}", *(f"{name:>10}" for name in names), "  metering against")
    for row, figures in rows.items():
        ours = figures["metering"]
        ratios = f"{ours / figures['nginx']:.1f} x nginx"
        ratios += f", 1/{figures['LiteLLM'] / ours:.1f} of LiteLLM" if "LiteLLM" in figures else ""
        # Under "direct", CPU and memory would be the endpoint's own.
        shown = {**figures, "direct": None} if row.startswith(("CPU", "Memory", "Added")) else figures
        print(
            f"{row:42}",
            *(f"{'':10}" if shown[name] is None else f"{shown[name]:10.3f}" for name in names),
            f"  {ratios}",
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--litellm", metavar="PROGRAM", help="LiteLLM's executable, in a virtual environment of its own"
    )
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        direct = gateways.endpoint(stack)
        others = [direct, gateways.nginx(stack, direct)]
        if options.litellm:
            others.append(gateways.litellm(stack, direct, options.litellm))
        ours = gateways.Metering(stack, direct)
        show(uvloop.run(compare([*others, ours])))
        ours.check_ledger()


if __name__ == "__main__":
    main()
