"""These tests share one server. Each has a customer and a key of its own, and sees only its own entries."""

import contextlib
import itertools
import socket

import msgspec
import pytest

from metering.core.config import Config
from metering.wiring.ledger import open_ledger
from tests.support.service import Service, running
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
        {"name": "impatient", "idle_timeout_s": 0.2, **common},
        {"name": "down", "base_url": f"http://127.0.0.1:{unreachable.getsockname()[1]}/v1"},
    ]
    limits = {"event_bytes": 2**21}
    settings = {"data_dir": new_data_dir(), "upstreams": upstreams, "limits": limits, "shutdown_grace_s": 0}
    with unreachable, contextlib.ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SOCKET_PROVIDER_KEY", PROVIDER_KEY)
        ledger = open_ledger(msgspec.convert(settings, Config))
        stack.callback(ledger.db.close)
        yield Service(ledger, stack.enter_context(running(ledger)), stack).prepare()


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
