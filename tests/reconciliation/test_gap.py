from collections import defaultdict
from fractions import Fraction

from hypothesis import given
from hypothesis import strategies as st

from metering.core.money import to_nanos
from metering.reconciliation.gap import Billed, Recorded, split

UNITS = ("input", "cache_read", "output")
counts = st.fixed_dictionaries({unit: st.integers(0, 10**7) for unit in UNITS})
rates = st.fixed_dictionaries({unit: st.integers(1, 10**5).map(lambda n: Fraction(n, 10**9)) for unit in UNITS})


def by_unit(values):
    return defaultdict(Fraction, {unit: Fraction(value) for unit, value in values.items()})


def costs(tokens, prices):
    return by_unit({unit: count * prices[unit] for unit, count in tokens.items()})


def worth(tokens, prices):
    return sum(costs(tokens, prices).values())


@given(
    counts,
    st.integers(1, 500),
    st.integers(0, 500),
    st.integers(0, 9),
    st.integers(0, 10**5),
    rates,
    rates,
    st.booleans(),
)
def test_planted_causes_are_found_exactly(each, exact, strays, cancelled, unseen, ours, theirs, says_requests):
    """Every request has the same prompt. A cancelled one was counted with no output, and had `unseen` tokens of it."""
    each["input"] += 1
    prompts = {unit: count * cancelled * (unit != "output") for unit, count in each.items()}
    hidden, bypass = {"output": unseen * cancelled}, {unit: count * strays for unit, count in each.items()}
    says_requests |= strays * 4 <= cancelled  # Fewer strays than that look like an error in counting the prompts.
    entered = {unit: count * exact + prompts[unit] for unit, count in each.items()}
    served = {unit: count + bypass[unit] + hidden.get(unit, 0) for unit, count in entered.items()}
    found = split(
        Billed(
            by_unit(served),
            exact + cancelled + strays if says_requests else None,
            worth(served, theirs),
            costs(served, theirs),
        ),
        Recorded(
            exact + cancelled,
            by_unit(entered),
            worth(entered, ours),
            costs(entered, ours),
            estimated_requests=cancelled,
            estimated_counts=by_unit(prompts),
        ),
        {},
    )
    rate = to_nanos(worth(entered, theirs) - worth(entered, ours))
    rounding = rate if abs(rate) <= exact + cancelled else 0
    assert found.parts == {
        "rate": rate - rounding,
        "estimated": to_nanos(worth(hidden, theirs)),
        "unpriced": 0,
        "bypass": to_nanos(worth(bypass, theirs)),
        "unexplained": rounding,
    }


@given(
    st.none() | counts,
    st.none() | st.integers(0, 30),
    st.none() | st.fractions(-5, 500, max_denominator=10**12),
    st.lists(st.tuples(counts, st.sampled_from(["exact", "estimated", "unknown", "unpriced"])), max_size=5),
    rates,
)
def test_the_parts_add_up_to_the_gap_whatever_the_two_sides_say(served, requests, cost, entries, ours):
    recorded = Recorded()
    for tokens, kind in entries:
        tokens = {} if kind == "unknown" else tokens
        paid = costs({} if kind == "unpriced" else tokens, ours)
        unpriced, estimated = (by_unit(tokens if kind == name else {}) for name in ("unpriced", "estimated"))
        guessed = kind in ("estimated", "unknown")
        recorded.add(
            Recorded(1, by_unit(tokens), sum(paid.values()), paid, unpriced, guessed, estimated, kind == "unknown")
        )
    found = split(Billed(served and by_unit(served), requests, cost), recorded, ours)
    assert sum(found.parts.values()) == found.billed_nanos - to_nanos(recorded.cost)
    assert cost is None or found.billed_nanos == to_nanos(cost)
    assert found.parts["bypass"] >= 0
    assert recorded.estimated_requests or not found.parts["estimated"]
    assert any(recorded.unpriced_counts.values()) or not found.parts["unpriced"]
