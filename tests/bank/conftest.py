import pytest

from tests.support.bank import invoiced


@pytest.fixture
def office(new_ledger, clock):
    return invoiced(new_ledger(currency="EUR"), clock)
