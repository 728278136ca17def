"""One server for each module. Each test has a customer and a key of its own, and sees only that customer's entries."""

import contextlib
import copy
import itertools
from functools import partial

import pytest

from tests.proxy.shared_server import shared_server
from tests.support.upstream import Upstream

_numbers = itertools.count()


@pytest.fixture(scope="module")
def mock():
    with contextlib.closing(Upstream()) as started:
        yield started


@pytest.fixture(scope="module")
def server(request, mock, new_data_dir):
    """A module may set `UPSTREAMS`, whose base URLs are paths on the mock, and `LIMITS`."""
    upstreams = getattr(request.module, "UPSTREAMS", [{"name": "mock", "base_url": "/v1"}])
    upstreams = [one | {"base_url": mock.url + one["base_url"], "api_key_env": "MOCK_KEY"} for one in upstreams]
    env, limits = {"MOCK_KEY": "upstream-secret"}, getattr(request.module, "LIMITS", {})
    with shared_server(new_data_dir(), env, upstreams=upstreams, limits=limits) as service:
        yield service


@pytest.fixture
def upstream(mock):
    mock.calls.clear()
    mock.streams()
    return mock


@pytest.fixture
def caller(server):
    """`caller(credit="1", models=["m"])` is the server as a new customer sees it. Other keywords are the key's."""

    def new(credit=None, **settings):
        own, customer_id = copy.copy(server), f"customer-{next(_numbers)}"
        server.api.made("/customers", id=customer_id, prepaid=credit is not None)
        if credit:
            server.api.made(f"/customers/{customer_id}/credits", kind="purchase", amount=credit)
        key = server.api.made("/keys", name="k", customer_id=customer_id, **settings)
        own.key, own.key_id, own.headers = key["secret"], key["id"], {"authorization": f"Bearer {key['secret']}"}
        own.entries = partial(server.entries, customer_id=customer_id)
        own.post = lambda path, headers=(), **body: own.http.post(path, json=body, headers=own.headers | dict(headers))
        own.get = lambda path, headers=(): own.http.get(path, headers=own.headers | dict(headers))
        return own

    return new


@pytest.fixture
def proxy(caller):
    return caller()
