"""Requests whose amount may be incomplete: where they show, and that the remedy works."""

import html
import re

import pytest

from metering.ledger.steps import divide_by_model
from metering.pricing import Rates, store_rates
from metering.usage.readings import Step
from tests.support.databases import sqlite_only
from tests.support.entries import book
from tests.support.pricing import STANDARD, add, request, settle

pytestmark = sqlite_only

MONTH = "/periods/2026-11"


@pytest.fixture(autouse=True)
def december(clock):
    clock("2026-12-02T09:00:00Z")


def add_the_price(admin, rate):
    """Follows the review's link, types a rate after `pages=`, and prices the month again."""
    link = next(link for link in admin.links_of(admin.page(MONTH)) if "entry=" in link)
    form = admin.page(link).text.partition('id="form-add"')[2].partition("</form>")[0]
    fields = dict(re.findall(r'<input type="(?:text|date)" name="(\w+)"[^>]* value="([^"]*)"', form))
    fields |= dict(re.findall(r'<select name="(\w+)">(?:(?!</select>).)*?value="([^"]*)" selected', form, re.DOTALL))
    fields["units"] = re.search(r'name="units"[^>]*>([^<]*)', form)[1].replace("pages=", f"pages={rate}")
    answer = admin.submit("/prices", "add", **{name: html.unescape(value) for name, value in fields.items()})
    assert answer.status_code == 200 and 'role="alert"' not in answer.text, admin.words_of(answer)
    return admin.done(MONTH, "rerate")


@pytest.mark.parametrize(
    ("price", "used", "problem"),
    [
        ({}, {}, "Cost price 1 has no rate for pages."),
        ({"side": "sell", "customer_id": "default"}, {}, "Sell price 1 has no rate for pages."),
        ({"model": "other"}, {"model": "gpt-4o", "provider": "openai"}, "The list price has no rate for pages."),
        ({}, {"uncached_input_tokens": 0, "output_tokens": 0}, "Requests are unpriced (1)"),
    ],
)
def test_following_the_remedy_adds_the_unit_and_keeps_the_other_rates(ledger, admin, price, used, problem):
    add(ledger, input="2", output="10", units={"images": "1"}, effective_from="2026-11-10T08:30:00Z", **price)
    settle(ledger, request(units={"pages": "2.5"}, **used))
    assert problem in admin.words(MONTH)
    assert "Corrected 1 request: revenue changes by $250.00" in add_the_price(admin, "100")
    assert "Price the month again" not in admin.words(MONTH)


def test_unread_usage_is_on_the_overview_the_review_and_the_entry(ledger, admin):
    add(ledger, input="2", output="10")
    settle(ledger, request(), request(flags="unread_usage", unread=["usage.<b>gpu"], region="eu"))
    for path in "?period=2026-11", MONTH:
        words = admin.words(path)
        assert "1 request with unread usage" in words and "no rule for usage.<b>gpu" in words
        link = next(link for link in admin.links_of(admin.page(path)) if "flag=unread_usage" in link)
        assert [row["id"] for row in admin.table(link, "entries")] == ["2"]
    words = admin.words("/requests/2")
    assert "Unread usage.<b>gpu" in words and "Region eu" in words


def test_a_requests_entries_link_to_each_other_and_a_waived_one_says_why_it_is_free(ledger, admin):
    add(ledger, "*", input="2", output="10")
    settle(ledger, *divide_by_model(request(), [Step(STANDARD), Step(STANDARD, "big", "big", waived=True)]))
    assert "It is free: the provider does not bill it." in admin.words("/requests/2")
    for own, other in (1, 2), (2, 1):
        assert f"/dashboard/requests/{other}" in admin.links_of(admin.page(f"/requests/{own}"))


def test_a_caveat_is_shown_only_to_those_who_see_costs(ledger, api, admin, site):
    rates = Rates(origin="catalogue", quoted=(("input", 2),), currency="USD", caveat="Vertex has prices of its own")
    with ledger.transaction() as txn:
        number = store_rates(txn.connection, [rates])[rates]
    book(ledger, {"at": "2026-11-15", "flags": "partly_priced", "cost_rates_id": number, "sell_rates_id": number})
    customer = site(api.reader("default").secret)
    for path in "?period=2026-11", "/requests/1":
        assert "Vertex has prices of its own." in admin.words(path)
        assert not re.search("vertex|list price|cost", customer.words(path), re.IGNORECASE)


def test_the_copy_of_a_list_price_says_where_that_changes_for_long_prompts(ledger, admin):
    settle(ledger, request(model="gemini-2.5-pro", provider="google", service_tier="provisioned"))
    assert "The list price changes above 200,000 input tokens" in admin.words("/prices?entry=1")
