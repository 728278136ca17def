"""The fuzzers' checks, on a fixed sample, so that they hold without atheris."""

from random import Random

import pytest

from fuzz.mutation import mutated
from fuzz.targets import calls, framer, readers, seeds

FRAGMENTS = [
    *(b"\n", b"\n", b"\n\n", b"\r", b"\r\n", b":", b" ", b"data: ", b"data:", b"event: error", b"event: a", b"[DONE]"),
    *(b'data: {"usage":{}}', b'data: {"choices":[{"text":"a"}]}', b"{", b"}", b"[", b"]", b'"', b"\\", b"\xef\xbb\xbf"),
]


@pytest.mark.parametrize("target", [readers, calls])
def test_well_formed_json_with_odd_values_breaks_nothing(target):
    random = Random(1)
    for data in seeds(target):
        for _ in range(8):
            data = mutated(data, random) or data
            target(data)


@pytest.mark.parametrize("kind", [b"s", b"w", b"a"], ids=["events", "withholding", "array"])
def test_any_jumble_of_framing_reads_the_same_however_it_is_cut(kind):
    random = Random(1)
    for _ in range(500):
        framer(kind + random.randbytes(1) + b"".join(random.choices(FRAGMENTS, k=random.randrange(12))))
