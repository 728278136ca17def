import pytest

from tests.support.billing import Office


@pytest.fixture
def office(ledger):
    return Office(ledger)
