"""A reseller takes a customer from a trial to a paid invoice in a real browser, with real requests."""

from playwright.sync_api import expect

from tests.support.databases import sqlite_only
from tests.support.sockets import wait_for

pytestmark = sqlite_only

ACME = "/dashboard/customers/acme"


def send(tab, path, button, **fields):
    """Fills in the form that has this button, sends it, and confirms it if that is asked."""
    tab.goto(path)
    form = tab.locator("form", has=tab.get_by_role("button", name=button, exact=True, include_hidden=True)).first
    if not form.is_visible():
        form.locator("xpath=../summary").click()
    for name, value in fields.items():
        field = form.locator(f"[name={name}]")
        if value is True:
            field.check()
        elif field.evaluate("field => field.tagName") == "SELECT":
            field.select_option(value)
        else:
            field.fill(value)
    form.get_by_role("button", name=button, exact=True).click()
    tab.wait_for_load_state()
    if tab.locator("#confirmation").count():
        tab.get_by_role("button", name=button, exact=True).click()
        tab.wait_for_load_state()


def test_from_a_trial_grant_to_a_plan_an_invoice_suspension_payment_and_service_again(clock, serve, browse):
    clock("2025-11-03T09:00:00Z")
    proxy = serve()
    tab = browse(proxy.url, proxy.api.secret)

    def calls_get(code):
        wait_for(
            lambda: proxy.call(key=key.secret, stream=False, max_tokens=100).json().get("error", {}).get("code") == code
        )

    details = {"name": "Acme", "tax_percent": "19", "payment_days": "14", "prepaid": True, "suspend_after_days": "3"}
    send(tab, "/dashboard/customers", "Create customer", id="acme", **details)
    key = proxy.api.key("acme")
    calls_get("insufficient_credit")
    send(tab, ACME, "Book credit", kind="grant", amount="10", expires_at="2025-11-10")
    calls_get(None)
    proxy.entries(1)

    clock("2025-11-16T09:00:00Z")
    calls_get("insufficient_credit")
    send(tab, "/dashboard/plans", "Create plan", id="pro", name="Pro", fee="99", included="50")
    send(tab, ACME, "Subscribe", plan_id="pro")
    calls_get(None)
    proxy.entries(2)

    clock("2025-12-01T09:00:00Z")
    wait_for(lambda: not proxy.api.get("/periods/2025-11").json()["blockers"])
    tab = browse(proxy.url, proxy.api.secret)
    send(tab, "/dashboard/periods/2025-11", "Close the month")
    send(tab, "/dashboard/periods/2025-11", "Issue invoices")
    calls_get(None)

    clock("2025-12-18T09:00:00Z")
    calls_get("payment_overdue")
    own = browse(proxy.url, proxy.api.reader("acme").secret)
    for words in "suspended", "INV-000001", "58.92":
        expect(own.locator("main")).to_contain_text(words)
    tab = browse(proxy.url, proxy.api.secret)
    send(tab, "/dashboard/invoices/INV-000001", "Record it", reference="Transfer 4711")
    calls_get(None)
    own.reload()
    expect(own.locator("main")).not_to_contain_text("suspended")
    assert [each["status"] for each in proxy.api.get("/receivables").json()["data"]] == ["paid"]
