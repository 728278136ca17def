import csv
import io
import re

import pytest
from playwright.sync_api import expect

from tests.reconciliation.test_by_request import CANCELLED, corrected, statement, use
from tests.reconciliation.test_overtaken import BILL, cost, plant, price_and_rerate
from tests.support.billing import Office
from tests.support.databases import sqlite_only

pytestmark = sqlite_only
PAGE = "/dashboard/periods/2025-11/reconcile"


@pytest.fixture
def office(ledger):
    return Office(ledger)


def upload(tab, text):
    tab.goto(PAGE)
    file = {"name": "bill.csv", "mimeType": "text/csv", "buffer": text.encode()}
    tab.get_by_label("The provider's files").set_input_files(file)


def press(tab, *names):
    for name in names:
        with tab.expect_navigation():
            tab.get_by_role("button", name=name, exact=True).first.click()


def says(tab, text):
    expect(tab.locator("main")).to_contain_text(text)


def test_unpriced_is_not_ticked_and_if_booked_is_taken_back_with_the_pages_alone(tab, office):
    plant(office)
    upload(tab, BILL)
    press(tab, "Compare")
    expect(tab.get_by_label("Another rate: $2.50")).to_be_checked()
    expect(tab.get_by_label("Unpriced models: $10.00")).not_to_be_checked()
    tab.get_by_label("Unpriced models").check()
    press(tab, "Book as cost adjustments")
    says(tab, "would count twice")
    press(tab, "Book as cost adjustments")
    says(tab, "Booked 2 cost adjustments.")

    price_and_rerate(office)
    assert cost(office) == 72.5
    tab.goto(PAGE)
    says(tab, "A cost of 10.00 USD counts twice.")
    press(tab, "Take back")
    says(tab, "cost changes by -10.00 USD")
    press(tab, "Take back")
    assert (cost(office), "counts twice" in tab.locator("main").inner_text()) == (62.5, False)


def test_a_refused_comparison_keeps_its_files_and_an_absurd_cost_waits_for_confirmation(tab, office):
    plant(office)
    office.use("2025-11-01", 1, upstream="v", model="new")
    upload(tab, BILL.replace("52.50", "5250"))
    tab.get_by_label("Currency").fill("usd")
    press(tab, "Compare")
    says(tab, "Name the upstream to compare")
    expect(tab.get_by_label("Currency")).to_have_value("usd")
    tab.get_by_label("Upstream").select_option("u")
    press(tab, "Compare")

    tab.get_by_label("Another rate").uncheck()
    press(tab, "Book as cost adjustments")
    says(tab, "Tick at least one cause")
    expect(tab.get_by_label("Another rate")).not_to_be_checked()
    for cause in ("Another rate", "Unpriced models"):
        tab.get_by_label(cause).check()
    press(tab, "Book as cost adjustments")
    says(tab, "makes the cost of upstream u 5,260.00 USD, where its requests in the ledger come to 50.00 USD")
    press(tab, "Go back")
    expect(tab.get_by_label("Unpriced models")).to_be_checked()
    assert cost(office) == 50


def test_a_long_export_is_paged_searched_downloaded_and_corrected(tab, office):
    use(office, "gen-cut", 1000, 10, model="m", **CANCELLED)
    use(office, "gen-same", 1000, 100, model="m")
    rows = [f"gen-{number},2025-11-13,0.001{number:03},5,5" for number in range(120)]
    upload(tab, statement("gen-cut,2025-11-13,0.042,1000,4000", "gen-same,2025-11-13,0.003,1000,100", *rows))
    press(tab, "Compare", "Next", "Next")
    says(tab, "101–121 of 121")
    listed = tab.locator("#requests tbody tr")
    expect(listed.last).to_contain_text("gen-0")
    with tab.expect_download() as download:
        tab.locator("#requests").get_by_role("button", name="CSV").click()
    first, *rest = csv.DictReader(io.StringIO(download.value.path().read_text()))
    assert (first["Request"], first["Request id"], first["Gap"], len(rest)) == ("gen-cut", "req_1", "0.039900000", 120)
    with tab.expect_navigation():
        tab.get_by_role("searchbox").fill("gen-same")
        tab.keyboard.press("Enter")
    expect(listed).to_have_text([re.compile("gen-same.*Equal", re.DOTALL)])

    press(tab, "Correct counted requests")
    says(tab, "By customer: acme +0.0399 USD.")
    assert corrected(office) == []
    press(tab, "Correct counted requests", "Equal (2)")
    expect(listed).to_have_count(2)
    assert [entry.amount_nanos for entry in corrected(office)] == [42_000_000]
