"""`site(secret)` is a client that has signed in, beside the `api` fixture and on the same ledger.

`browse(url, secret)` is a page of Chromium that has signed in, and `tab` an admin's on that ledger.

Here `clock` keeps visitors signed in however far it is set, unless it is given `keeps_sessions=False`.
"""

import contextlib
import csv
import html
import io
import re
import shutil

import httpx
import lxml.html
import pytest
from playwright.sync_api import sync_playwright
from starlette.applications import Starlette

from metering.accounts.sessions import sessions
from metering.core.times import parse_time
from metering.dashboard.app import routes
from tests.conftest import missing
from tests.support.sockets import serving

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--disable-quic",
]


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
        assert response.headers["content-type"].startswith("text/csv"), (path, self.words_of(response))
        return list(csv.DictReader(io.StringIO(response.text, newline="")))

    def sign_in(self, secret, path="/sign-in", **options):
        self.csrf_token = self.value_of(self.page("/sign-in"), "csrf_token")
        response = self.submit(path, None, secret=secret, options=options)
        if response.status_code == 200:
            self.csrf_token = self.value_of(response, "csrf_token")
        return response

    def is_signed_in(self):
        return self.page("/budgets", follow_redirects=False).status_code == 200

    def submit(self, path, do, /, files=None, options=(), **fields):
        data = {"csrf_token": self.csrf_token, "do": do, **fields}
        return self.post(f"{self.url}/dashboard{path}", data=data, files=files, **dict(options))

    def done(self, path, do, /, **fields):
        response = self.submit(path, do, **fields)
        assert response.status_code == 200, self.words_of(response)
        return self.words_of(response)

    def form(self, path, do):
        """What a browser would send if the form were left as the page shows it."""
        forms = self.parsed(self.page(path)).xpath("//form[.//button[@name='do' and @value=$do]]", do=do)
        return dict(forms[0].form_values())

    @staticmethod
    def parsed(response):
        return lxml.html.fromstring(response.text)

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
def ledgers():
    return []


@pytest.fixture
def new_ledger(new_ledger, ledgers):
    def new(**settings):
        ledgers.append(new_ledger(**settings))
        return ledgers[-1]

    return new


@pytest.fixture
def clock(clock, ledgers):
    def set_to(moment, keeps_sessions=True):
        for ledger in ledgers if keeps_sessions else ():
            with ledger.db.write() as connection:
                connection.execute(sessions.update().values(expires_at_ms=parse_time("2999-01-01", "expiry")))
        clock(moment)

    return set_to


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


# Playwright keeps an event loop running, which a test of asyncio in another module would trip over.
@pytest.fixture(scope="module")
def chromium():
    names = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")  # The fastest first.
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        missing("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=QUIET)
        yield browser
        browser.close()


@pytest.fixture
def browse(chromium):
    """Keywords are those of a browser context, such as `viewport`. Paths are under `url`: `/dashboard/keys`."""

    def open_page(url, secret, **options):
        page = stack.enter_context(chromium.new_context(base_url=url, **options)).new_page()
        page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
        page.goto("/dashboard/sign-in")
        page.get_by_label("Token or API key").fill(secret)
        page.get_by_role("button", name="Sign in").click()
        page.get_by_role("button", name="Sign out").wait_for()
        return page

    complaints = []
    with contextlib.ExitStack() as stack:
        yield open_page
    # A refused form is answered with its status, which the console reports too.
    assert [text for text in complaints if not re.search(r"status of 4(00|03|09)", text)] == []


@pytest.fixture
def tab(site, api, browse):
    return browse(site().url, api.secret)
