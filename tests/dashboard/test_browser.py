"""The dashboard in Chromium, on the whole service."""

import csv
import re

import pytest
from playwright.sync_api import expect

from tests.support.databases import sqlite_only

pytestmark = sqlite_only

MARKUP = "<script>document.title='run'</script><img src=x>"


@pytest.fixture
def page(proxy, browse):
    proxy.call()
    proxy.entry()
    proxy.api.made("/prices", model=MARKUP, input="1", effective_from="2020-01-01")
    started_at = proxy.entry().started_at
    event = {"id": "e", "key_id": proxy.key_id, "model": MARKUP, "started_at": started_at}
    proxy.api.made("/events", events=[{**event, "uncached_input_tokens": 2_000_000}])
    return browse(proxy.url, proxy.api.secret)


def test_an_admin_filters_drills_down_downloads_and_creates_a_key(page, proxy):
    expect(page.locator(".legend").get_by_role("link", name=MARKUP)).to_be_visible()
    assert page.locator("script, main img").count() == 0

    page.locator("select[name=model]").select_option("m")
    page.get_by_role("button", name="Apply").click()
    expect(page).to_have_url(re.compile(r"\?from=[\d-]+&through=[\d-]+&model=m$"))
    page.locator(".plot rect").click()
    expect(page.locator("#entries tbody tr")).to_have_count(1)

    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    (row,) = csv.DictReader(download.value.path().read_text().splitlines())
    assert (row["model"], row["amount"]) == ("m", "0.003000000")

    page.locator("#entries tbody a").first.click()
    expect(page.locator("#amount tfoot")).to_contain_text("$0.003")

    page.get_by_role("link", name="Keys").click()
    page.get_by_text("New key").click()
    page.get_by_label("Name").fill(MARKUP)
    page.get_by_role("button", name="Create key").click()
    assert proxy.call(key=page.locator(".secret").inner_text()).status_code == 200
    page.reload()
    expect(page.locator("#keys").get_by_role("link", name=MARKUP)).to_have_count(1)
    assert page.locator(".secret").count() == 0
    assert page.locator("script, main img").count() == 0


def test_no_page_is_wider_than_a_phone(page, proxy):
    page.set_viewport_size({"width": 360, "height": 740})
    links = [link.get_attribute("href") for link in page.locator("aside nav a").all()]
    for path in [*links, "/dashboard/requests/2", "/dashboard/customers/default"]:
        page.goto(proxy.url + path)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path


def test_an_admin_prices_a_unit_imports_its_events_and_sees_it_on_an_invoice(page, proxy, tmp_path):
    page.get_by_role("link", name="Prices", exact=True).click()
    page.get_by_text("New price").click()
    form = page.locator("#form-add")
    form.locator("[name=model]").fill("renderer")
    form.locator("[name=effective_from]").fill("2025-01-01")
    form.get_by_label("Other units").fill("gpu_seconds=0.004")
    page.get_by_role("button", name="Add price").click()
    expect(page.locator("#prices")).to_contain_text("gpu_seconds $0.004")

    rows = [f"{name},{proxy.key_id},renderer,2025-01-10,{used}" for name, used in (("a", "12.5"), ("b", "1240"))]
    (file := tmp_path / "jobs.csv").write_text("\n".join(["id,key_id,model,started_at,gpu_seconds", *rows]))
    page.get_by_role("link", name="Import events").click()
    page.get_by_label("File of events").set_input_files(file)
    page.get_by_role("button", name="Preview").click()
    expect(page.locator("#events")).to_contain_text("1,252.5 gpu_seconds")
    page.get_by_role("button", name="Import 2 events").click()
    expect(page.get_by_role("status")).to_contain_text("Entered 2 events for $5.01")
    expect(page.locator("#entries")).to_contain_text("12.5 gpu_seconds")

    page.get_by_role("link", name="Month end").click()
    page.get_by_role("link", name="January 2025").click()
    page.get_by_role("button", name="Close the month").click()
    page.locator("#confirmation").get_by_role("button", name="Close the month").click()
    page.get_by_role("button", name="Issue invoices").click()
    page.locator("#confirmation").get_by_role("button", name="Issue invoices").click()
    page.get_by_role("link", name="INV-000001").click()
    line = page.locator("#lines tbody td")
    expect(line).to_contain_text(["gpu_seconds", "1,252.5", "$0.004", "$5.01"])
    line.first.get_by_role("link").click()
    page.get_by_role("link", name="These requests in full").click()
    expect(page.locator("#entries tbody tr")).to_have_count(2)
