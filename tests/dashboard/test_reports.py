"""The overview, the usage report and the requests. A million input tokens cost 2 and sell for 3."""

import html
import re

import pytest

from metering.core.times import now_ms
from metering.dashboard.app import all_screens
from metering.ledger.leases import renew_lease
from tests.support.databases import sqlite_only


def trade(api, *uses):
    api.made("/prices", model="m", input="2", output="10", cache_read="0.2", effective_from="2020-01-01")
    api.made("/prices", model="*", side="sell", markup_percent="50", effective_from="2020-01-01")
    key_id = api.key().key_id
    events = [
        {"id": str(place), "key_id": key_id, "model": "m", "uncached_input_tokens": 1_000_000, "started_at": at, **more}
        for place, (at, more) in enumerate(uses)
    ]
    api.made("/events", events=events)
    return key_id


def test_the_overview_compares_with_as_much_of_the_month_before_and_projects_the_rest(api, admin, clock):
    clock("2026-06-11T00:00:00Z")
    cached = {"uncached_input_tokens": 0, "cache_read_tokens": 10_000_000}
    trade(
        api,
        ("2026-05-05", {}),
        ("2026-05-06", {}),
        ("2026-05-20", {}),
        ("2026-06-02", cached),
        *[("2026-06-03", {})] * 2,
    )
    api.made("/adjustments", customer_id="default", amount="3", reason="Fee")
    words = admin.words()
    assert "Revenue $12.00 ↑ 100.0% on 1 May – 11 May" in words
    assert "Cost $6.00 ↑ 50.0%" in words and "Margin · 50.0% $6.00 ↑ 200.0%" in words
    assert "Run rate $30.00" in words  # 9 in ten days is 27 in thirty, and the fee counts once.
    assert "Saved by caching $18.00" in words


@sqlite_only
def test_what_needs_attention_is_named(api, site, admin, ledger, clock):
    clock("2026-06-11T00:00:00Z")
    assert "All is well." in site(api.reader().secret).words()
    key_id = trade(api, ("2026-05-05", {}), ("2026-06-02", {}), ("2026-06-02", {"model": "new"}))
    api.made("/budgets", name="Pilot", key_id=key_id, limit="3.2", period="month")
    api.made("/customers", id="dry", prepaid=True)
    with ledger.db.write() as connection:
        renew_lease(connection, "w", 30, now_ms() - 60_000, backlog=500)
    words = admin.words()
    for item in ("1 unpriced request No price for new.", "“Pilot” is at 93.8%", "dry has no credit left"):
        assert item in words
    assert "Backlog on 1 worker" in words and "May 2026 is not invoiced" in words


@sqlite_only
@pytest.mark.parametrize("query", ["period=2025-03", "from=2025-03-02T10:10&to=2025-03-03T04:00", "from=2024-06-01"])
def test_each_bar_leads_to_requests_that_add_up_to_it(new_ledger, api_for, site_for, query):
    ledger = new_ledger(timezone="Asia/Kathmandu")
    api = api_for(ledger)
    times = ("2025-03-02T10:05", "2025-03-02T10:20", "2025-03-02T23:59", "2025-03-03T00:01")
    trade(api, *((f"{at}+05:45", {}) for at in times))
    admin = site_for(ledger)(api.secret)
    bars = re.findall(r'<a href="([^"]*)" tabindex="-1">.*\nm: (\S+)</title>', admin.page(f"?{query}").text)
    assert len(bars) >= 2
    for href, amount in bars:
        assert f"Revenue {amount} " in admin.words(html.unescape(href))


def test_through_includes_its_day_and_a_file_has_the_exact_figures(api, admin):
    trade(api, ("2025-03-01", {"output_tokens": 1}), ("2025-03-02T23:59:59Z", {}), ("2025-03-03", {}))
    (row,) = admin.table("/usage?from=2025-03-01&through=2025-03-02", "usage")
    assert (row["requests"], row["amount"], row["cost"]) == ("2", "6.000015000", "4.000010000")
    assert admin.table("?period=2025-03", "models")[0]["Revenue"] == "9.000015000"


@sqlite_only
def test_usage_in_arrears_is_shown_as_not_yet_invoiced_and_credit_as_credit(api, admin, site):
    trade(api, ("2025-03-01", {}))
    reader = site(api.made("/tokens", name="r", role="reader", customer_id="default")["secret"])
    assert "Not yet invoiced $3.00" in reader.words()
    api.made("/customers/default/credits", kind="grant", amount="10")
    assert "Credit available $7.00" in admin.words("/customers/default")


@sqlite_only
def test_a_keys_holder_sees_what_its_customers_budget_leaves(api, site):
    trade(api, ("2025-03-01", {}))
    api.made("/budgets", customer_id="default", limit="10", period="total")
    assert "Your account's total budget $7.00 left" in site(api.key().secret).words("/budgets")


@sqlite_only
def test_a_request_shows_its_arithmetic(api, admin):
    trade(api, ("2025-03-01", {"uncached_input_tokens": 1000, "output_tokens": 100}))
    words = admin.words("/requests/1")
    assert "Input 1,000 $3.00 per million $0.003 Output 100 $15.00 per million $0.0015 Total $0.0045" in words
    assert "Total $0.003 From price 1." in words


@sqlite_only
def test_requests_come_a_page_at_a_time_and_the_file_has_them_all(api, admin):
    trade(api, *[("2025-03-01", {})] * 60)
    first = admin.page("/requests?model=m")
    second = admin.page(next(link for link in admin.links_of(first) if "cursor=" in link))
    shown = [set(re.findall(r'"/dashboard/requests/(\d+)"', page.text)) for page in (first, second)]
    assert [len(ids) for ids in shown] == [50, 10] and len(shown[0] | shown[1]) == 60
    assert len(admin.table(second.url.raw_path.decode(), "entries")) == 60


@sqlite_only
def test_a_name_is_never_a_formula_in_a_file(api, admin):
    api.key(name="=1+1")
    api.made("/adjustments", customer_id="default", amount="-1.5", reason="Goodwill")
    assert admin.table("/keys", "keys")[0]["Key"] == "'=1+1"
    assert admin.table("/customers", "customers")[0]["Revenue"] == "-1.500000000"


@sqlite_only
def test_every_page_has_something_to_say_on_an_empty_ledger(admin):
    for screen in all_screens():
        if "{number}" not in screen.path and not screen.path.endswith(("id}", "{name}", "pdf", "zip")):
            assert "made up" not in admin.words(screen.path.format(id="default", month="2025-01"))
    assert "Nothing was charged in this range" in admin.words("/usage")
    assert "Get started" in admin.words() and "Nothing was charged" not in admin.words()


def test_a_wrong_url_gets_its_cause(api, admin):
    trade(api, ("2025-03-01", {}))
    for path, cause in {
        "?from=yesterday": "is not a date",
        "?from=2025-03-02&through=2025-03-01": "Swap them",
        "?stack=colour": "stack must be one of",
        "/usage?group_by=colour": "is not one of",
        "/usage?bucket=year": "bucket must be",
        "/requests?model=%00": "NUL",
        "/requests?cursor=x": "cursor",
        "/requests/²": "no such entry",
        "/requests/99999999999999999999": "no such entry",
        "/customers/%00": "NUL",
        "/invoices?period=March": "is not a month",
        "/exports/2025-03?date_order=x": "date_order",
        "/keys?csv=nothing": "no table",
    }.items():
        response = admin.page(path)
        assert response.status_code in (400, 404) and cause in admin.words_of(response), path
    for path in ("?from=1970-01-01&through=2998-12-31", "?through=1970-01-01", "/keys?keys_page=x", "?from=2999-01-01"):
        assert admin.page(path).status_code == 200, path
