"""The report pages as a visitor uses them. It is 20 March 2026, and the ledger is in Berlin."""

import csv
import re

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from metering.core.times import month_bounds
from metering.ledger.entries import correction
from metering.ledger.refusals import RefusalCounter, Refused
from tests.support.databases import sqlite_only
from tests.support.entries import book

pytestmark = sqlite_only

UNPRICED = {"amount": None, "cost": None, "flags": "unpriced", "uncached_input_tokens": 700}


@pytest.fixture
def ledger(new_ledger, clock):
    clock("2026-03-20T12:00:00Z")
    return new_ledger(timezone="Europe/Berlin")


def stat(tab, label):
    return tab.locator(".stat").filter(has=tab.locator("> span", has_text=re.compile(f"^{label}")))


def rows(tab, table="entries"):
    return tab.locator(f"#{table} tbody tr")


def item(tab, title):
    return tab.locator(".items li", has_text=title)


def price(ledger, *unpriced):
    with ledger.transaction() as txn:
        for entry in unpriced:
            right = replace(entry, amount_nanos=3 * 10**9, cost_nanos=2 * 10**9, flags="")
            posted = txn.post(correction(entry, right, "Priced again", entry.settled_at_ms))
    return posted


def test_failing_calls_and_a_customer_short_of_credit_need_attention(ledger, api, tab):
    failed = {"outcome": "upstream_error", "status": 401, "amount": "0", "cost": "0", "usage_source": "none"}
    book(ledger, *[{}] * 95, *[failed] * 5)
    api.made("/customers", id="acme", name="Acme", prepaid=True)
    api.made("/customers/acme/credits", kind="grant", amount="0.02")
    counter = RefusalCounter(ledger, "worker")
    counter.count(Refused(api.key("acme").key_id, 402, "insufficient_credit", "acme"))
    counter.store()
    tab.goto("/dashboard")
    expect(item(tab, "Acme was refused for lack of credit")).to_contain_text("Its credit is now $0.02.")
    failing = item(tab, "5 failed requests")
    expect(failing).to_contain_text("5.0% of requests. On m. The last 5 failed, with HTTP 401.")
    expect(failing).to_have_class("bad")
    failing.get_by_role("link").click()
    expect(rows(tab)).to_have_count(5)


def test_the_margin_leaves_out_a_model_whose_cost_is_unknown_and_says_so(ledger, tab):
    book(ledger, {"amount": "12", "cost": "10"}, {"model": "own", "amount": "7.40", "cost": None})
    tab.goto("/dashboard")
    expect(stat(tab, "Margin")).to_have_text(
        "Margin · 16.7% $2.00 Leaves out 1 request of unknown cost", use_inner_text=True
    )
    expect(rows(tab, "models").last).to_have_text("own 1 Unknown $7.40", use_inner_text=True)
    item(tab, "1 request sold at unknown cost").get_by_role("link").click()
    expect(rows(tab)).to_have_count(1)
    expect(stat(tab, "Cost").locator("b")).to_have_text("Unknown")


def test_other_and_untagged_open_just_their_requests(ledger, tab):
    tagged = ({"tags": {"team": f"t{n}"}, "amount": str(10 * n)} for n in range(1, 9))
    book(ledger, *tagged, {"amount": "500"}, {"tags": {"team": "t1"}, "amount": "1", "at": "2026-03-12"})
    for link, revenue, count in [
        (lambda: tab.locator("a:has(rect.series-0)").first, "$30.00", 2),
        (lambda: tab.locator(".legend").get_by_role("link", name="Other"), "$31.00", 3),
        (lambda: rows(tab, "usage").get_by_role("link", name="No “team” tag"), "$500.00", 1),
    ]:
        tab.goto("/dashboard/usage?group_by=tag:team")
        link().click()
        expect(stat(tab, "Revenue").locator("b")).to_have_text(revenue)
        expect(rows(tab)).to_have_count(count)
    tab.goto("/dashboard/requests")
    tab.get_by_label("Only").select_option(label="Untagged")
    tab.get_by_role("button", name="Apply").click()
    expect(rows(tab)).to_have_count(1)


def test_a_request_is_found_by_either_id_with_spaces_and_outside_the_dates(ledger, tab):
    book(ledger, {"at": "2025-01-05", "request_id": "req_old", "upstream_response_id": "chatcmpl-9"}, {}, {})
    for typed in "req_old ", " chatcmpl-9":
        tab.goto("/dashboard/requests?period=2026-03")
        tab.get_by_label("Request id").fill(typed)
        tab.get_by_role("button", name="Apply").click()
        expect(rows(tab)).to_have_text([re.compile("5 Jan 2025")])


def test_a_rerated_request_shows_its_present_figure_with_its_history_folded(ledger, tab):
    price(ledger, *book(ledger, UNPRICED))
    tab.goto("/dashboard/requests?flag=unpriced")
    expect(rows(tab)).to_have_count(0)
    tab.goto("/dashboard/requests")
    expect(rows(tab).locator("td.figure")).to_have_text(["700", "0", "$2.000000", "$3.000000"])
    expect(rows(tab, "history").first).to_be_hidden()
    tab.goto("/dashboard/requests/1")
    expect(tab.locator("#amount tfoot")).to_contain_text("$3.00")
    expect(tab.locator("main")).not_to_contain_text("no amount")
    tab.get_by_text("History: 1 correction").click()
    expect(rows(tab, "history")).to_have_count(3)
    rows(tab, "history").get_by_role("link", name="Entry 1").click()
    expect(tab.get_by_role("status")).to_contain_text("The request now stands at $3.000000.")


def test_a_correction_in_a_later_month_adds_up_in_both_and_hides_no_unpriced_request(ledger, tab):
    old = book(ledger, *[UNPRICED | {"at": "2026-02-10"}] * 2)
    with ledger.transaction() as txn:
        txn.close_until(month_bounds("2026-02", ledger.zone)[1])
    price(ledger, *old)
    book(ledger, UNPRICED | {"model": "new"})
    tab.goto("/dashboard")
    expect(stat(tab, "Revenue")).to_have_text("Revenue $6.00 Leaves out 1 unpriced request", use_inner_text=True)
    expect(rows(tab, "customers").locator("td:last-child")).to_contain_text("leaves out 1 request")
    stat(tab, "Revenue").click()
    expect(rows(tab).locator("td:last-child")).to_have_text(["Unpriced", "$3.000000", "$3.000000"])
    expect(rows(tab).last).to_contain_text("the difference only")
    tab.go_back()
    item(tab, "1 unpriced request").get_by_role("link").click()
    expect(stat(tab, "Requests").locator("b")).to_have_text("1")
    expect(rows(tab)).to_have_count(1)
    tab.goto("/dashboard?period=2026-02")
    expect(item(tab, "unpriced request")).to_have_count(0)
    stat(tab, "Revenue").click()
    expect(rows(tab)).to_contain_text(["corrected since"] * 2)


def test_ranges_compare_whole_days_keep_their_hours_and_survive_a_mistake(ledger, tab):
    # 26 October 2025 has 25 hours. A day of 24 before the 27th would miss the first of them.
    times = ("2025-10-26T00:30+02:00", "2025-10-26T02:30+01:00", "2025-10-27T12:00+01:00")
    book(ledger, *({"at": at} for at in times))
    tab.goto("/dashboard?from=2025-10-27&through=2025-10-27")
    expect(stat(tab, "Revenue")).to_have_text("Revenue $1.00 ↓ 50.0% on 26 Oct", use_inner_text=True)

    tab.goto("/dashboard/requests?from=2025-10-26T01:00:00Z&to=2025-10-26T02:00:00Z")
    tab.get_by_role("button", name="Apply").click()
    expect(tab).to_have_url(re.compile(r"to=2025-10-26\+03"))
    expect(tab.get_by_label("From")).to_have_value("2025-10-26 02:00+01:00")
    expect(rows(tab)).to_have_count(1)

    tab.get_by_label("Until").fill("teatime")
    tab.get_by_label("HTTP status").fill("5xx")
    tab.get_by_role("button", name="Apply").click()
    expect(tab.get_by_role("alert")).to_contain_text('"teatime" is not a date')
    expect(tab.get_by_label("Until")).to_have_value("teatime")
    expect(tab.get_by_label("HTTP status")).to_have_value("5xx")


def test_failed_calls_show_their_status_and_several_outcomes_can_be_chosen(ledger, tab):
    book(
        ledger, {"status": 200}, {"status": 200, "outcome": "interrupted"}, {"status": 529, "outcome": "upstream_error"}
    )
    tab.goto("/dashboard/requests")
    for outcome in "Upstream error", "Interrupted":
        tab.locator("select[name=outcome]").last.select_option(label=outcome)
        with tab.expect_navigation():
            tab.get_by_role("button", name="Apply").click()
    expect(rows(tab).locator("[data-label=Status]")).to_have_text(["529", "200"])


def test_a_share_of_nothing_is_put_in_words(ledger, api, tab):
    book(ledger, {"usage_source": "counted", "amount": "5"})
    api.made("/adjustments", customer_id="default", amount="-5", reason="Goodwill")
    tab.goto("/dashboard")
    expect(item(tab, "is estimated")).to_contain_text("Part of the amount is estimated $5.00 rests on")


def test_a_customer_has_its_own_wording_and_its_own_tags(ledger, api, site, browse):
    api.made("/customers", id="acme", name="Acme")
    own = {"customer_id": "acme", "key_id": api.key("acme").key_id}
    book(ledger, own | {"tags": {"feature": "chat"}}, own | UNPRICED, {"tags": {"secret-project": "x"}})
    tab = browse(site().url, api.reader("acme").secret)
    expect(tab.get_by_role("heading", level=1)).to_have_text("Your account")
    expect(item(tab, "1 request not priced yet")).to_contain_text("Your spending leaves out those on m")
    tab.goto("/dashboard/usage")
    expect(tab.locator("main")).not_to_contain_text(re.compile("secret-project|Upstream|Revenue|Customer"))
    tab.get_by_label("Group by").select_option(label="Tag feature")
    tab.get_by_role("button", name="Apply").click()
    expect(rows(tab, "usage").locator("td:first-child")).to_have_text(["chat", "No “feature” tag"])


def test_the_file_of_requests_has_the_times_that_the_page_shows(ledger, tab):
    book(ledger, {"at": "2026-03-10T23:30:05Z"})
    tab.goto("/dashboard/requests?period=2026-03")
    expect(rows(tab)).to_contain_text("11 Mar 2026, 00:30:05")
    with tab.expect_download() as download:
        tab.get_by_role("link", name="Download CSV").click()
    (row,) = csv.DictReader(download.value.path().read_text().splitlines())
    assert (row["started_at_local"], download.value.suggested_filename) == (
        "2026-03-11 00:30:05",
        "entries-2026-03.csv",
    )
