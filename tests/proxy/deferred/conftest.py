"""These tests share one server. Each has a customer and a key of its own, and sees only its own entries."""

import contextlib
import itertools

import httpx
import pytest

from tests.proxy.shared_server import shared_server
from tests.support.deferred_callers import BACKGROUND, BATCHES
from tests.support.deferred_provider import DeferredProvider
from tests.support.limits import open_holds
from tests.support.sockets import wait_for
from tests.support.upstream import Upstream

PROVIDER_KEY = "sk-provider-0123456789abcdef"
BATCH_PRICE = {"service_tier": "batch", "input": "1", "output": "5", "effective_from": "2020-01-01"}
"""Half of the test price, so a standard result costs 0.0015."""

_numbers = itertools.count(1)


class User:
    def __init__(self, service, stack, budget=None, upstream="mock", **settings):
        self.service, self.api, self.url = service, service.api, service.url
        self.customer_id = service.api.made("/customers", id=f"c{next(_numbers)}")["id"]
        key = service.api.made("/keys", name="deferred", customer_id=self.customer_id, upstreams=[upstream], **settings)
        self.key, self.key_id = key.get("secret") or settings["secret"], key["id"]
        if budget:
            self.api.made("/budgets", key_id=self.key_id, limit=budget, period="total")
        headers = {"authorization": f"Bearer {self.key}"}
        client = httpx.Client(base_url=self.url, headers=headers, timeout=60, verify=False, trust_env=False)
        self.http = stack.enter_context(client)

    def pending(self):
        return self.api.get("/deferred", params={"key_id": self.key_id}).json()["data"]

    def entries(self, count):
        """Once nothing is pending, in the order in which they were posted. Amounts have no trailing zeros."""
        wait_for(lambda: not self.pending())
        entries = sorted(self.service.entries(count, key_id=self.key_id), key=lambda entry: entry.id)
        for entry in entries:
            entry.amount = entry.amount and entry.amount.rstrip("0").rstrip(".")
        return entries

    def held_nanos(self):
        return sum(hold.amount_nanos for hold in open_holds(self.service.ledger) if hold.key_id == self.key_id)


@pytest.fixture(scope="package")
def _provider():
    upstream = Upstream()
    yield DeferredProvider(upstream)
    upstream.close()


@pytest.fixture
def provider(_provider):
    _provider.upstream.script = _provider.play
    _provider.ends_after_s = _provider.stall = _provider.submission_fault = None
    _provider.upstream.calls.clear()
    yield _provider
    # Work that a test leaves running would be polled during all the others.
    _provider.upstream.script = _provider.play
    for work in _provider.work.values():
        if work.fates is None:
            _provider.end(work.id)


@pytest.fixture(scope="package")
def service(_provider, new_data_dir):
    common = {"base_url": _provider.upstream.url, "api_key_env": "DEFERRED_PROVIDER_KEY"}
    upstreams = [
        {"name": "mock", "deployments": {"my-deployment": "m"}, "models": ["m", "m?*", "other"], **common},
        {"name": "hourly", "poll_s": 3600, **common},
        {"name": "forwarding", "forward_key": True, **common},
        {"name": "vertex", "project": "ours", "region": "us-central1", **common},
        *({"name": name, "provider": name, "poll_s": 3600, **common} for name in ("openai", "anthropic", "google")),
    ]
    env, limits = {"DEFERRED_PROVIDER_KEY": PROVIDER_KEY}, {"event_bytes": 2**20}
    with shared_server(new_data_dir(), env, upstreams=upstreams, limits=limits, poll_s=0.05) as service:
        service.api.made("/prices", model="m", **BATCH_PRICE)
        service.api.made("/prices", model="other", **BATCH_PRICE | {"input": "10"})
        yield service


@pytest.fixture
def new_user(service, provider):
    with contextlib.ExitStack() as stack:
        yield lambda **settings: User(service, stack, **settings)


@pytest.fixture
def user(new_user):
    return new_user()


@pytest.fixture(params=BATCHES, ids=lambda kind: kind.name)
def batch(request):
    return request.param


@pytest.fixture(params=BACKGROUND, ids=lambda kind: kind.name)
def background(request):
    return request.param
