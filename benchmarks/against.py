"""The working tree against an earlier commit, measured so that a difference of a few percent stands out from noise.

Each round starts both servers afresh, since one process can be steadily faster than another of the same code. Within a
round they take turns as A, B, B, A, which cancels a drift in the machine's speed.
"""

import contextlib
import math
from statistics import fmean, median, stdev

import uvloop

from benchmarks import gateways
from benchmarks.load import drive, request
from benchmarks.measures import ADDED_LATENCY, LATENCY, MEASURES, MEMORY, warm_up
from scripts.commits import ROOT


def compare(direct, commit, source, rounds, scale):
    """`source` holds the commit's files."""
    results = []
    for number in range(rounds):
        with contextlib.ExitStack() as stack:
            order = [(commit, source), ("working tree", ROOT)][:: -1 if number % 2 else 1]
            pair = [gateways.Checkout(stack, direct, *one) for one in order]
            results.append(uvloop.run(_round(direct, pair, scale)))
            for gateway in pair:
                gateway.wait_for_ledger()
    print(f"\n{'':42}{commit:>13}{'working tree':>14}   ratio ± 2 standard errors, of {rounds} rounds")
    for row in results[0]:
        theirs, ours = ([one[row][name] for one in results] for name in (commit, "working tree"))
        print(f"{row:42}{median(theirs):13.3f}{median(ours):14.3f}   {_ratio(ours, theirs)}")


async def _round(direct, pair, scale):
    for gateway in pair:
        await warm_up(gateway)
        # A stream of over a second loads the tokenizer, which would otherwise fall into the first measurement.
        await drive(gateway, request(gateway.key, chunks=120), 1, each=1)
    rows = {}
    for row, measure in MEASURES.items():
        rows[row] = {gateway.name: 0 for gateway in pair}
        for gateway in (*pair, *reversed(pair)):
            rows[row][gateway.name] += await measure(gateway, scale / 2) / 2
    direct_ms = await MEASURES[LATENCY](direct, scale / 2)
    rows[ADDED_LATENCY] = {name: figure - direct_ms for name, figure in rows[LATENCY].items()}
    rows[MEMORY] = {gateway.name: gateway.memory_mb() for gateway in pair}
    return rows


def _ratio(ours, theirs):
    """The geometric mean of the rounds' ratios."""
    if min(*ours, *theirs) <= 0:
        return "too noisy to tell"
    logs = [math.log(one / other) for one, other in zip(ours, theirs, strict=True)]
    ratio = math.exp(fmean(logs))
    return f"{ratio:.3f} ± {ratio * 2 * stdev(logs) / math.sqrt(len(logs)):.3f}"
