"""One server for all these tests, with OpenAI's list prices. Each test has a key of its own."""

import contextlib
from decimal import Decimal

import pytest

from tests.proxy.shared_server import shared_server
from tests.support.forms import FORM_TYPE, form, part
from tests.support.service import Caller
from tests.support.upstream import Upstream


class User:
    def __init__(self, service, **settings):
        self.service = service
        key = service.api.made("/keys", name="media", **settings)
        self.key, self.key_id = key["secret"], key["id"]
        self.headers = {"authorization": f"Bearer {self.key}"}

    def with_budget(self, limit):
        self.service.api.made("/budgets", key_id=self.key_id, limit=limit, period="total")
        return self

    def post(self, path, **fields):
        return self.service.http.post(f"/v1/{path}", json=fields, headers=self.headers)

    def send(self, path, body, content_type=FORM_TYPE, **headers):
        headers = self.headers | {"content-type": content_type} | headers
        return self.service.http.post(f"/v1/{path}", content=body, headers=headers)

    def upload(self, path, file, **fields):
        """The file comes first, and the model after it."""
        return self.send(path, form(part("file", file, "a.wav"), *(part(*field) for field in fields.items())))

    def open(self, path, body, content_type="application/json"):
        return Caller(self.service.url, f"/v1/{path}", self.headers | {"content-type": content_type}, body)

    def entries(self, count):
        return self.service.entries(count, key_id=self.key_id)

    def entry(self):
        return self.entries(1)[0]

    def charged(self):
        """The amount, the units and the flags of the one entry."""
        entry = self.entry()
        return entry.amount and str(Decimal(entry.amount).normalize()), entry.units, entry.flags


@pytest.fixture(scope="package")
def shared(new_data_dir):
    mock = Upstream()
    base = {"base_url": f"{mock.url}/v1", "provider": "openai"}
    upstreams = [{"name": "mock", "deployments": {"listener": "whisper-1"}, **base}]
    upstreams.append({"name": "cancelling", "on_disconnect": "cancel", **base})
    limits = {"upload_bytes": 4_000_000, "body_bytes": 1_000_000}
    with contextlib.closing(mock), shared_server(new_data_dir(), upstreams=upstreams, limits=limits) as service:
        service.api.made("/prices", model="dall-e-3", effective_from="2020-01-01", units={"images": "0.04"})
        yield service, mock


@pytest.fixture
def upstream(shared):
    shared[1].calls.clear()
    return shared[1]


@pytest.fixture
def new_user(shared):
    return lambda **settings: User(shared[0], **settings)


@pytest.fixture
def user(new_user):
    return new_user()
