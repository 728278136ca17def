"""One server for all these tests, in front of a provider that stores things. Each test has customers of its own."""

import contextlib
import itertools

import pytest

from tests.proxy.shared_server import shared_server
from tests.support.sockets import SHORT_TIMEOUT_S
from tests.support.storage import Storage
from tests.support.upstream import Upstream

PROVIDERS_KEY = "sk-the-providers-own-key"
_NUMBERS = itertools.count()


class Customer:
    """Calls the proxy with a key of a new customer. By default the key may use only the upstream "mock"."""

    def __init__(self, service, **key_settings):
        self.service = service
        self.id = service.api.made("/customers", id=f"c{next(_NUMBERS)}", name="A customer")["id"]
        self.key_id, self.key = self.new_key(**key_settings)

    def new_key(self, **settings):
        key = self.service.api.made("/keys", name="k", customer_id=self.id, **{"upstreams": ["mock"]} | settings)
        return key["id"], key["secret"]

    def call(self, method, path, headers=(), through=None, **options):
        headers = {"authorization": f"Bearer {self.key}", **dict(headers)}
        return (through or self.service).http.request(method, path, headers=headers, **options)

    def post(self, path, **body):
        return self.call("POST", path, json=body)

    def upload(self, content=b"text", **options):
        return self.call("POST", "/v1/files", files={"file": ("a.txt", content)}, **options).json()["id"]

    def respond(self, **fields):
        return self.post("/v1/responses", **{"model": "m", "input": "Hi"} | fields)


@pytest.fixture(scope="package")
def _served(new_data_dir):
    mock = Upstream()
    common = {"base_url": mock.url, "api_key_env": "OBJECTS_KEY"}
    upstreams = [
        {"name": "mock", **common},
        {"name": "strict", "unknown_ids": "refuse", "headers": {"x-upstream": "strict"}, **common},
        {"name": "slow", "idle_timeout_s": SHORT_TIMEOUT_S, **common},
    ]
    env, limits = {"OBJECTS_KEY": PROVIDERS_KEY}, {"upload_bytes": 2**21}
    with contextlib.closing(mock), shared_server(new_data_dir(), env, upstreams=upstreams, limits=limits) as service:
        yield service, mock


@pytest.fixture
def service(_served):
    return _served[0]


@pytest.fixture
def provider(_served):
    """The `Upstream`, with no calls yet and an empty `.storage`."""
    mock = _served[1]
    mock.script = mock.storage = Storage(mock)
    mock.calls.clear()
    return mock


@pytest.fixture
def new_customer(service, provider):
    return lambda **key_settings: Customer(service, **key_settings)


@pytest.fixture
def alice(new_customer):
    return new_customer()


@pytest.fixture
def bob(new_customer):
    return new_customer()
