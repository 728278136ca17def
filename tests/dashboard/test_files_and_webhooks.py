import standardwebhooks
from playwright.sync_api import expect

from metering.webhooks import announce
from tests.support.databases import sqlite_only
from tests.support.pricing import add, all_entries, at
from tests.support.sockets import wait_for

pytestmark = sqlite_only


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def upload(page, name, content):
    page.locator("[type=file]").set_input_files({"name": name, "mimeType": "text/csv", "buffer": content})


def test_an_admin_creates_a_webhook_sees_it_fail_and_retries_it(proxy, upstream, browse):
    def deliveries(state):
        return proxy.api.get(f"/webhooks/{id}/deliveries", params={"state": state}).json()["data"]

    page = browse(proxy.url, proxy.api.secret)
    page.get_by_role("link", name="Webhooks").click()
    page.get_by_label("URL").fill("example")
    page.get_by_label("balance.low").check()
    press(page, "Create webhook")
    expect(page.get_by_role("alert")).to_contain_text("URL must look like")
    page.get_by_label("URL").fill(f"{upstream.url}/hook")
    press(page, "Create webhook")
    secret, id = page.locator(".secret").inner_text(), page.url.rpartition("/")[2]
    assert proxy.api.get(f"/webhooks/{id}").json()["events"] == ["balance.low"]
    page.reload()
    assert secret not in page.content()

    upstream.answers(b"", 410)
    press(page, "Send a test event")
    wait_for(lambda: deliveries("failed"))
    page.reload()
    press(page, "Enable")
    page.get_by_role("link", name="Failed").click()
    expect(page.locator("#deliveries")).to_contain_text("HTTP 410")
    page.get_by_role("link", name="webhook.test").click()
    upstream.answers(b"")
    press(page, "Retry now")
    wait_for(lambda: deliveries("delivered"))
    page.reload()
    expect(page.locator("#attempts tbody tr")).to_contain_text(["HTTP 200", "HTTP 410"])
    first, second = upstream.calls
    assert first.headers["webhook-id"] == second.headers["webhook-id"]
    assert standardwebhooks.Webhook(secret).verify(second.body, second.headers)["type"] == "webhook.test"
    press(page, "Retry now")
    expect(page.locator("#confirmation")).to_contain_text("has accepted this event already")


def test_a_webhook_is_edited_and_what_is_final_is_confirmed(api, tab):
    made = api.made("/webhooks", url="http://127.0.0.1/never-called", events=["balance.low"])
    path = f"/webhooks/{made['id']}"
    tab.goto(f"/dashboard{path}")
    tab.get_by_role("heading", name="Edit").click()
    tab.get_by_label("invoice.issued").check()
    api.patch(path, json={"url": "http://127.0.0.1/moved", "events": ["model.unpriced"]})
    press(tab, "Save")
    saved = api.get(path).json()
    assert (saved["url"], saved["events"]) == ("http://127.0.0.1/moved", ["invoice.issued", "model.unpriced"])

    for title, button, said, then in [
        ("Rotate the secret", "Rotate", "stops signing in 24 hours", "whsec_"),
        ("Disable", "Disable", "are never sent", "It is disabled"),
        ("Delete the webhook", "Delete", "gets no more events", "No webhooks yet."),
    ]:
        tab.get_by_role("heading", name=title).click()
        press(tab, button)
        expect(tab.locator("#confirmation")).to_contain_text(said)
        press(tab, button)
        expect(tab.locator("main")).to_contain_text(then)


def test_deliveries_are_paged_filtered_and_searched_for_admins_alone(ledger, api, admin, site):
    path = "/webhooks/" + api.made("/webhooks", url="http://127.0.0.1/never-called")["id"]
    with ledger.db.write() as connection:
        for number in range(520):
            announce(connection, "invoice.issued", str(number), {})
    for enabled in False, True:
        api.patch(path, json={"enabled": enabled})
    test = api.made(f"{path}/test")
    assert "501–520 of 520" in admin.words(f"{path}?state=failed&deliveries_page=21")
    assert len(admin.table(f"{path}?state=failed", "deliveries")) == 520
    found = admin.words(f"{path}?deliveries_search={test['event_id']}").partition("Changes: last by")[0]
    assert "webhook.test" in found and found.count("msg_") == 1
    assert "to send: 520." in admin.done(path, "retry-failed")
    assert admin.page(f"{path}/deliveries/x").status_code == 404
    reader = site(api.reader().secret)
    assert {reader.page(each).status_code for each in ("/webhooks", path, f"{path}/deliveries/1")} == {403}


def test_the_preview_of_events_says_all_that_the_import_will_do(ledger, api, tab):
    add(ledger, input="2")
    with ledger.transaction() as txn:
        txn.close_until(at("2026-04-01"))
    rows = [
        "a,KEY,m,3/1/2026,1000000",
        "a,KEY,m,3/1/2026,1000000",
        "b,KEY,new,4/15/2026,5",
        "Total,KEY,m,4/2/2026,500000",
    ]
    text = "\n".join(["Spring", "id,key_id,model,started_at,uncached_input_tokens", *rows])
    tab.goto("/dashboard/events")
    upload(tab, "events.xlsx", b"PK\x03\x04\x14\x00")
    press(tab, "Preview")
    expect(tab.get_by_role("alert")).to_contain_text("events.xlsx is a workbook")
    expect(tab.get_by_role("alert")).to_be_in_viewport()

    upload(tab, "events.csv", text.replace("KEY", api.key().key_id).encode())
    press(tab, "Preview")
    for said in "$3.00", "Leaves out 1 unpriced", 'row 1 ("Spring")', "the same event: events.csv, row 4.":
        expect(tab.locator("main")).to_contain_text(said)
    assert [" ".join(row.split()) for row in tab.locator("#months tbody tr").all_inner_texts()] == [
        "March 2026 April 2026 as late usage 1 0 $2.00",
        "April 2026 April 2026 2 1 $1.00 without 1 unpriced",
    ]
    assert all_entries(ledger) == []
    press(tab, "Import 3 events")
    expect(tab.locator("main")).to_contain_text("Entered 3 events for $3.00, and skipped 1.")
    expect(tab.locator("main tbody tr")).to_have_count(3)


def test_the_download_of_the_prices_page_imports_and_changes_nothing(ledger, api, tab):
    add(ledger, "=1+1", input="1.875")
    add(ledger, input="2", effective_from="2099-01-01")
    add(ledger, "*", side="sell", customer_id="default", markup_percent="-10")
    api.made("/prices/1/withdraw", effective_from="2026-02-01")
    tab.goto("/dashboard/prices")
    with tab.expect_download() as download:
        tab.locator("#prices").get_by_role("link", name="CSV").click()
    content = download.value.path().read_bytes()
    tab.get_by_role("heading", name="Import a price list").click()
    upload(tab, "prices.csv", content)
    press(tab, "Import")
    expect(tab.locator("main")).to_contain_text("Added 0 prices; 3 unchanged.")
