"""`site(secret)` is a client that has signed in, beside the `api` fixture and on the same ledger."""

import contextlib
import csv
import html
import io
import re

import httpx
import pytest
from starlette.applications import Starlette

from metering.dashboard.app import routes
from tests.support.sockets import serving


class Visitor(httpx.Client):
    """Paths are under /dashboard."""

    def __init__(self, url):
        super().__init__(timeout=60, verify=False, trust_env=False, follow_redirects=True)
        self.url = url

    def page(self, path="", **options):
        return self.get(f"{self.url}/dashboard{path.removeprefix('/dashboard')}", **options)

    def words(self, path=""):
        response = self.page(path)
        assert response.status_code == 200, response.text
        return self.words_of(response)

    def table(self, path, name):
        response = self.page(f"{path}{'&' if '?' in path else '?'}csv={name}")
        assert response.headers["content-type"].startswith("text/csv"), response.text
        return list(csv.DictReader(io.StringIO(response.text, newline="")))

    def sign_in(self, secret, path="/sign-in", **options):
        self.csrf_token = self.value_of(self.page("/sign-in"), "csrf_token")
        response = self.submit(path, None, secret=secret, options=options)
        if response.status_code == 200:
            self.csrf_token = self.value_of(response, "csrf_token")
        return response

    def submit(self, path, do, /, files=None, options=(), **fields):
        data = {"csrf_token": self.csrf_token, "do": do, **fields}
        return self.post(f"{self.url}/dashboard{path}", data=data, files=files, **dict(options))

    def done(self, path, do, /, **fields):
        response = self.submit(path, do, **fields)
        assert response.status_code == 200, self.words_of(response)
        return self.words_of(response)

    @staticmethod
    def words_of(response):
        return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())

    @staticmethod
    def value_of(response, name):
        return html.unescape(re.search(f'name="{name}"[^>]* value="([^"]*)"', response.text)[1])

    @staticmethod
    def links_of(response):
        return [html.unescape(href) for href in re.findall(r'<a [^>]*href="([^"#]*)', response.text)]


@pytest.fixture
def site_for():
    def start(ledger):
        url = stack.enter_context(serving(Starlette(routes=routes(ledger))))

        def visitor(secret=None):
            client = Visitor(url)
            stack.callback(client.close)
            assert secret is None or client.sign_in(secret).status_code == 200
            return client

        return visitor

    with contextlib.ExitStack() as stack:
        yield start


@pytest.fixture
def site(ledger, site_for):
    return site_for(ledger)


@pytest.fixture
def admin(site, api):
    return site(api.secret)
