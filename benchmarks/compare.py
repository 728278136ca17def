"""Runs a benchmark at an earlier commit and in the working tree, and prints each line of results from every run.

    python -m benchmarks.compare HEAD~1 ledger workers budgets

Each side runs its own copy of the benchmark, with the packages that are installed now. The runs go in the order
A, B, B, A, which cancels a drift in the machine's speed. The difference between two runs of one side shows the noise.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from itertools import zip_longest
from pathlib import Path

from scripts.commits import ROOT, unpack


def run(name, source, benchmark, arguments):
    print(f"Running {benchmark}: {name}", file=sys.stderr, flush=True)
    command = [sys.executable, "-m", f"benchmarks.{benchmark}", *arguments]
    # The servers that a benchmark starts must import the same files as it does.
    env = os.environ | {"PYTHONPATH": str(source)}
    return subprocess.run(command, cwd=source, env=env, stdout=subprocess.PIPE, text=True, check=False)


def show(runs):
    """A line that is the same in all runs, such as a heading, is printed once."""
    for lines in zip_longest(*(result.stdout.splitlines() for _, result in runs), fillvalue=""):
        if len(set(lines)) == 1:
            print(lines[0])
            continue
        for (name, _), line in zip(runs, lines, strict=True):
            print(f"{name:>14} | {line}")
        print()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=2, help="of each side (2)")
    parser.add_argument("commit")
    parser.add_argument("benchmark", help="a module of benchmarks/, such as ledger or reports")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to the benchmark")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="metering-compare-") as folder:
        sides = [(options.commit, unpack(options.commit, Path(folder))), ("working tree", ROOT)]
        order = [side for number in range(options.runs) for side in (sides[::-1] if number % 2 else sides)]
        runs = [(name, run(name, source, options.benchmark, options.arguments)) for name, source in order]
    show(sorted(runs, key=lambda one: one[0] != options.commit))
    if failed := [name for name, result in runs if result.returncode]:
        sys.exit(f"These runs failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
