import pytest

from tests.support.billing import Office


@pytest.fixture(autouse=True)
def _early_december(clock):
    clock("2025-12-03T09:00:00Z")


@pytest.fixture
def office(ledger):
    return Office(ledger)
