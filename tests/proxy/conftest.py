import pytest

from tests.support.wire import STREAMING_WIRES, WIRES


@pytest.fixture
def database():
    """The request path touches no database, so one kind is enough here."""
    return "sqlite"


@pytest.fixture(params=STREAMING_WIRES)
def wire(request):
    return WIRES[request.param]


@pytest.fixture(params=WIRES)
def any_wire(request):
    return WIRES[request.param]
