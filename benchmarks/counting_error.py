"""How far local counts are from the providers' own, on recorded traffic with its usage removed.

python -m benchmarks.counting_error
"""

import sys
from collections import defaultdict
from dataclasses import dataclass

from tests.meter.replay import replay, without_usage
from tests.support.recordings import FOLDER, Recording, load

INPUT, OUTPUT = 0, 1


@dataclass(frozen=True)
class Comparison:
    """Input and output tokens."""

    reported: tuple[int, int]
    counted: tuple[int, int]
    flagged: bool


def compare(case: Recording) -> Comparison:
    counted = replay(case, [without_usage(case)])
    assert counted.reading.source in ("counted", "none"), f"{case.id} still has usage"
    return Comparison(replay(case).tokens, counted.tokens, "hidden_usage" in counted.reading.flags)


def relative_error(comparisons: list[Comparison], sides: tuple[int, ...] = (INPUT, OUTPUT)) -> float:
    """Errors are added without their signs, so that they cannot cancel out."""
    wrong = sum(abs(one.counted[side] - one.reported[side]) for one in comparisons for side in sides)
    return wrong / max(sum(one.reported[side] for one in comparisons for side in sides), 1)


def row(name: str, comparisons: list[Comparison]) -> str:
    reported = sum(sum(one.reported) for one in comparisons)
    bias = sum(sum(one.counted) for one in comparisons) / reported - 1
    errors = " | ".join(f"{relative_error(comparisons, sides):.1%}" for sides in ((INPUT,), (OUTPUT,), (INPUT, OUTPUT)))
    return f"| {name} | {len(comparisons)} | {reported:,} | {errors} | {bias:+.1%} |"


def group_of(case: Recording, comparison: Comparison) -> str:
    if "estimator" in case.tags:
        return "OpenAI GPT-4o and GPT-4.1 chat: text, tools and schemas"
    if comparison.flagged:
        return "any provider, flagged `hidden_usage`"
    return "any provider, with images or audio" if {"image-input", "audio"} & set(case.tags) else case.provider


def main() -> None:
    if not load():
        sys.exit(f"There are no recordings in {FOLDER}.")
    groups = defaultdict(list)
    for case in load():
        if case.expect and "stub-request" not in case.tags:
            comparison = compare(case)
            groups[group_of(case, comparison)].append(comparison)
    print("| Traffic | Requests | Tokens | Input error | Output error | Both | Net |")
    print("| --- | ---: | ---: | ---: | ---: | ---: | ---: |")
    for name in sorted(groups, key=lambda name: (name.startswith("any "), name)):
        print(row(name, groups[name]))


if __name__ == "__main__":
    main()
