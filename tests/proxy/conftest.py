import pytest

from tests.support.wire import STREAMING_WIRES, WIRES


@pytest.fixture
def database():
    """Relaying is the same on both databases. A test that depends on the database has a mark that chooses it."""
    return "sqlite"


@pytest.fixture(params=STREAMING_WIRES)
def wire(request):
    return WIRES[request.param]


@pytest.fixture(params=WIRES)
def any_wire(request):
    return WIRES[request.param]
