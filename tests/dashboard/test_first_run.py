"""The checklist on a new ledger's overview."""

import html
import os
import re
import subprocess

import pytest

from tests.support.billing import SELLER, Office
from tests.support.clouds import converse_answer
from tests.support.databases import sqlite_only
from tests.support.sockets import wait_for

pytestmark = sqlite_only


def steps(visitor, path=""):
    """Whether each is done."""
    found = re.findall(r'<li class="(\w+)"><b>(Upstream|Key|Price|First request|Seller)</b>', visitor.page(path).text)
    return {title: tone == "good" for tone, title in found}


def copy_and_run(visitor, key, path=""):
    call = html.unescape(re.search("<code>(curl .*?)</code>", visitor.page(path).text)[1])
    subprocess.run(call, shell=True, check=True, capture_output=True, env={**os.environ, "METERING_KEY": key})


@pytest.fixture
def start(serve, site, upstream):
    def started(base_path="/v1", settings=None, **options):
        service = serve(settings, base_url=upstream.url + base_path, **options)
        visitor = site()
        visitor.url = service.url
        visitor.sign_in(service.api.secret)
        return service, visitor

    return started


@pytest.mark.parametrize(
    ("options", "path"),
    [
        ({"provider": "openai"}, "/v1/chat/completions"),
        ({"provider": "anthropic", "base_path": ""}, "/v1/messages"),
        ({"provider": "google", "base_path": ""}, "/v1beta/models/gemini-2.5-flash:generateContent"),
        (
            {"provider": "vertex", "base_path": "", "project": "p"},
            "/v1/projects/p/locations/global/publishers/google/models/gemini-2.5-flash:generateContent",
        ),
        ({"provider": "azure", "base_path": "", "deployments": {"mine": "gpt-4o"}}, "/openai/v1/chat/completions"),
        ({"provider": "aws", "base_path": ""}, "/converse"),
    ],
)
@pytest.mark.usefixtures("has_curl")
def test_the_copied_call_is_metered_at_a_list_price_in_the_upstreams_protocol(start, upstream, options, path):
    service, admin = start(**options)
    if path == "/converse":
        upstream.answers(converse_answer())
    assert steps(admin) == {"Upstream": True, "Key": True, "Price": True, "First request": False, "Seller": False}
    assert "has a list price, so it needs none of yours" in admin.words()
    copy_and_run(admin, service.key)
    entry = service.entry()
    assert (entry.outcome, entry.usage_source) == ("completed", "provider") and float(entry.amount) > 0
    assert upstream.calls[-1].path.endswith(path)
    assert steps(admin) == {"Seller": False}
    service.api.patch("/seller", json=SELLER)
    assert steps(admin) == {} and "Finish setting up" not in admin.words()


@pytest.mark.usefixtures("has_curl")
def test_a_model_of_ones_own_needs_a_price_and_a_failed_call_is_no_first_request(start, upstream):
    service, admin = start()
    assert "/v1/models" in admin.words() and not steps(admin)["Price"]
    assert "it's: There is no price of yours" in admin.words("?try_model=it's")
    assert steps(admin, "?try_model=m")["Price"]
    upstream.answers(b"{}", status=401)
    copy_and_run(admin, service.key, "?try_model=it's")
    wait_for(lambda: "with status 401. Check the provider's key." in admin.words())
    assert upstream.calls[-1].model == "it's"


def test_a_list_price_in_another_currency_needs_an_exchange_rate(start):
    service, admin = start(provider="openai", settings={"currency": "EUR"})
    assert "No exchange rate for USD" in admin.words() and not steps(admin)["Price"]
    service.api.made("/exchange-rates", currency="USD", rate="0.9", effective_from="2020-01-01")
    assert steps(admin)["Price"]


def test_only_admins_see_the_checklist_and_only_until_a_month_is_invoiced(ledger, api, admin, site):
    assert steps(admin) == dict.fromkeys(["Upstream", "Key", "Price", "First request", "Seller"], False)
    assert "metering serve --upstream" in admin.words()
    assert steps(site(api.reader().secret)) == {}
    office = Office(ledger)
    office.use("2025-11-10", 10, model="new")
    assert steps(admin) == {"Price": False, "Seller": False}
    office.invoice("2025-11", force=True)
    assert steps(admin) == {}


def test_a_cost_price_is_enough_but_the_step_says_that_requests_sell_at_cost(start):
    service, admin = start()
    path, said = (
        "?try_model=own",
        "own has a cost price. Requests sell at cost until there is a sell price or a markup.",
    )
    service.api.made("/prices", model="own", input="1", output="2")
    assert steps(admin, path)["Price"] and said in admin.words(path)
    assert "/dashboard/prices?side=sell" in admin.links_of(admin.page(path))
    service.api.made("/prices", model="*", side="sell", markup_percent="20")
    assert steps(admin, path)["Price"] and "at cost" not in admin.words(path)
