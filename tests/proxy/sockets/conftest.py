"""These tests share one server. Each has a customer and a key of its own, and sees only its own entries."""

import contextlib
import itertools
import socket

import pytest

from tests.proxy.shared_server import shared_server
from tests.support.limits import open_holds
from tests.support.sockets import SHORT_TIMEOUT_S
from tests.support.websockets import DIALECTS, PROVIDER_KEY, SocketUpstream, answers, dial

_numbers = itertools.count(1)


class User:
    def __init__(self, service, stack, **settings):
        self.service, self.api, self.url, self._stack = service, service.api, service.url, stack
        self.customer_id = service.api.made("/customers", id=f"c{next(_numbers)}")["id"]
        key = service.api.made("/keys", name="socket", customer_id=self.customer_id, **settings)
        self.key, self.key_id = key["secret"], key["id"]

    def dial(self, *arguments, **options):
        return self._stack.enter_context(dial(self, *arguments, **options))

    def entries(self, count=1):
        """In the order in which they settled."""
        return sorted(self.service.entries(count, key_id=self.key_id), key=lambda entry: entry.id)

    def entry(self):
        return self.entries()[0]

    def holds(self):
        return [hold for hold in open_holds(self.service.ledger) if hold.key_id == self.key_id]


@pytest.fixture(scope="package")
def _provider():
    with SocketUpstream() as provider:
        yield provider


@pytest.fixture
def provider(_provider):
    _provider.peers, _provider.script, _provider.decline = [], answers(), None
    return _provider


@pytest.fixture(scope="package")
def service(_provider, new_data_dir):
    # Bound, so that nothing else has the port, and not listening.
    unreachable = socket.socket()
    unreachable.bind(("127.0.0.1", 0))
    common = {"base_url": f"{_provider.url}/v1", "api_key_env": "SOCKET_PROVIDER_KEY"}
    upstreams = [
        {"name": "openai", "provider": "openai", "models": ["gpt-*", "whisper-*"], **common},
        {"name": "google", "provider": "google", "models": ["gemini-*"], **common},
        {"name": "xai", "provider": "x-ai", "models": ["grok-*"], **common},
        {"name": "mock", "on_disconnect": "cancel", "deployments": {"my-deployment": "m"}, **common},
        {"name": "auto", **common},
        {"name": "drain", "on_disconnect": "drain", **common},
        {"name": "impatient", "idle_timeout_s": SHORT_TIMEOUT_S, **common},
        {"name": "down", "base_url": f"http://127.0.0.1:{unreachable.getsockname()[1]}/v1"},
    ]
    env, limits = {"SOCKET_PROVIDER_KEY": PROVIDER_KEY}, {"event_bytes": 2**21}
    with unreachable, shared_server(new_data_dir(), env, upstreams=upstreams, limits=limits) as service:
        yield service


@pytest.fixture
def new_user(service, provider):
    with contextlib.ExitStack() as stack:
        yield lambda **settings: User(service, stack, **settings)


@pytest.fixture
def user(new_user):
    return new_user()


@pytest.fixture(params=DIALECTS, ids=lambda dialect: dialect.name)
def dialect(request):
    return request.param
