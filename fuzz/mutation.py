"""Changes JSON and keeps it valid. Changing bytes alone seldom gets past the parser to the code behind it."""

import json
import re
from pathlib import Path

import metering.meter

_SOURCE = "".join(file.read_text() for file in Path(metering.meter.__file__).parent.rglob("*.py"))
WORDS = sorted({quoted or field for quoted, field in re.findall(r'"([\w.$]+)"|^    (\w+): ', _SOURCE, re.MULTILINE)})
"""Every name that the meter's source mentions, since the fuzzer cannot see into msgspec to learn them."""

_SCALARS = [None, True, False, 0, 1, 7, -1, 2.5, 10**8, 10**30, float("inf"), float("nan"), "", "\0", "\ud800", "a b"]


def mutated(data, random):
    """`data` with one value changed or added in one of the JSON objects in it, or None if it finds none."""
    text = data.decode("latin-1")
    try:
        start = random.choice([brace.start() for brace in re.finditer(r"\{", text)])
        found, end = json.JSONDecoder().raw_decode(text, start)
    except (IndexError, ValueError, RecursionError):
        return None
    found[random.choice(list(found) if found and random.random() < 0.6 else WORDS)] = _value(random)
    return (text[:start] + json.dumps(found) + text[end:]).encode("latin-1")


def _value(random):
    kind = random.random()
    if kind < 0.2:
        return {random.choice(WORDS): _value(random) for _ in range(random.randrange(3))}
    if kind < 0.35:
        return [_value(random) for _ in range(random.randrange(3))]
    return random.choice(WORDS if kind < 0.55 else _SCALARS)
