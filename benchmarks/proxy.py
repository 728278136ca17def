"""The proxy's cost beside nginx, SMG and LiteLLM, and against the release, with one worker each: `make bench`."""

import argparse
import contextlib
from pathlib import Path
from statistics import median

import uvloop

from benchmarks import against, gateways
from benchmarks.measures import ADDED_LATENCY, LATENCY, MEASURES, MEMORY, warm_up
from scripts.commits import RELEASE, unpack

ROUNDS = 3


async def compare(everyone, scale):
    rounds = {gateway.name: [] for gateway in everyone}
    for gateway in everyone:
        await warm_up(gateway)
    for _ in range(ROUNDS):
        for gateway in everyone:
            rounds[gateway.name].append({row: await measure(gateway, scale) for row, measure in MEASURES.items()})
    rows = {row: {name: median(one[row] for one in runs) for name, runs in rounds.items()} for row in MEASURES}
    rows[ADDED_LATENCY] = {name: figure - rows[LATENCY]["direct"] for name, figure in rows[LATENCY].items()}
    rows[MEMORY] = {gateway.name: gateway.memory_mb() for gateway in everyone}
    return rows


def show(rows):
    names = list(next(iter(rows.values())))
    print(f"{'':42}", *(f"{name:>10}" for name in names), "  metering against")
    for row, figures in rows.items():
        ours = figures["metering"]
        ratios = ", ".join(f"{ours / figures[name]:.2f} x {name}" for name in ("nginx", "SMG") if name in figures)
        ratios += f", 1/{figures['LiteLLM'] / ours:.1f} of LiteLLM" if "LiteLLM" in figures else ""
        # Under "direct", CPU and memory would be the endpoint's own.
        shown = {**figures, "direct": None} if row.startswith(("CPU", "Memory", "Added")) else figures
        print(
            f"{row:42}",
            *(f"{'':10}" if shown[name] is None else f"{shown[name]:10.3f}" for name in names),
            f"  {ratios}",
        )


def beside_others(direct, smg, litellm, scale):
    with contextlib.ExitStack() as stack:
        others = [direct, gateways.nginx(stack, direct)]
        if smg:
            others.append(gateways.smg(stack, direct, smg.resolve()))
        if litellm:
            others.append(gateways.litellm(stack, direct, litellm))
        ours = gateways.Metering(stack, direct)
        show(uvloop.run(compare([*others, ours], scale)))
        ours.check_ledger()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--smg", type=Path, metavar="PROGRAM", help="SMG's executable, in a virtual environment of its own")
    add("--litellm", metavar="PROGRAM", help="LiteLLM's executable, in a virtual environment of its own")
    add("--against", metavar="COMMIT", default=RELEASE, help=f"what the working tree is compared with ({RELEASE})")
    add("--rounds", type=int, default=8, help="of the comparison with that commit (8)")
    add("--only", choices=["others", "commit"], help="make one of the two comparisons")
    add("--scale", type=float, default=1, help="a factor for the duration of each measurement (1)")
    options = parser.parse_args()
    if options.rounds < 2 or options.scale <= 0:
        parser.error("--rounds must be at least 2, and --scale above 0")
    with contextlib.ExitStack() as stack:
        # Unpacked first, so that a commit that is missing is known at once.
        source = options.only != "others" and unpack(options.against, gateways.temporary_folder(stack))
        direct = gateways.endpoint(stack)
        if options.only != "commit":
            beside_others(direct, options.smg, options.litellm, options.scale)
        if source:
            against.compare(direct, options.against, source, options.rounds, options.scale)


if __name__ == "__main__":
    main()
