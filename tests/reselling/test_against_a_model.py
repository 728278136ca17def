"""Seeded histories from usage to cash, which are compared after each step with the model in `model/`.

`METERING_TEST_SEEDS=100-200` runs those seeds in place of the usual ones.
"""

import os
import random
from collections import Counter
from fractions import Fraction

import pytest

from tests.reselling.cases import cases
from tests.reselling.model.calendar import ZONE
from tests.reselling.steps import Author
from tests.reselling.trial import Trial
from tests.support.databases import sqlite_only

STEPS = 70
STEPS_BETWEEN_VERIFIES = 35
SUB_CENT_TOLERANCE = Fraction(5, 100)
"""The model rounds only documents' figures. The product also rounds what they draw on lots, by up to a cent a month."""


@pytest.fixture
def play(new_ledger, clock):
    """Runs a seed's history, and gives the most that it had of each case."""

    def play(seed, *, sub_cent):
        ledger, tax_percent = new_ledger(timezone=ZONE.key), ["19", "7.7"][seed % 2]
        trial = Trial(ledger, clock, tax_percent, SUB_CENT_TOLERANCE * sub_cent)
        author, reached = Author(random.Random(seed), trial.books, sub_cent=sub_cent), {}
        print(f"Seed {seed}")
        for number in range(1, STEPS + 1):
            step = author.step()
            print(step)
            trial.take(*step)
            reached = {name: max(count, reached.get(name, 0)) for name, count in cases(trial.books).items()}
            if number % STEPS_BETWEEN_VERIFIES == 0:
                trial.verify()
        ledger.db.close()
        return reached | {"a closed month's file": len(trial.files), "a refusal": trial.refusals}

    return play


def seeds(usual):
    wanted = os.environ.get("METERING_TEST_SEEDS")
    return range(*map(int, wanted.split("-"))) if wanted else usual


@pytest.mark.parametrize(
    ("database", "usual", "most_missed"),
    [("sqlite", [48, 129, 193], 0), ("postgresql", [38], 10)],
    ids=["sqlite", "postgresql"],
)
def test_in_whole_cents_every_figure_is_the_models(play, usual, most_missed):
    """The usual seeds are chosen for the cases that they reach. After a change to the steps, choose them again."""
    reached = Counter()
    for seed in seeds(usual):
        reached.update(play(seed, sub_cent=False))
    missed = [name for name, count in reached.items() if not count]
    assert len(missed) <= most_missed, missed


@sqlite_only
def test_with_fractions_of_a_cent_the_books_balance_and_stay_close_to_the_models(play):
    reached = sum((Counter(play(seed, sub_cent=True)) for seed in seeds([100])), Counter())
    assert reached["an invoice paid by credit and money"] and reached["bought credit that expired"]
