"""The Prices page, as an admin uses it."""

import pytest
from playwright.sync_api import expect

from metering.pricing.prices import insert_prices
from tests.support.changes import write
from tests.support.databases import sqlite_only
from tests.support.pricing import add, all_entries, at, price, request, settle

pytestmark = sqlite_only

RATES = {"input": "2", "output": "10"}
MILLIONS = {"uncached_input_tokens": 4_000_000, "output_tokens": 1_000_000}
"""They cost 18 at `RATES`."""


@pytest.fixture(autouse=True)
def december(clock):
    clock("2026-12-02T09:00:00Z")


def send(tab, form, button, **values):
    """Unfolds the form if it is folded, fills it in and presses the button."""
    folded = tab.locator(f"details:not([open]):has(#form-{form}) > summary")
    if folded.count():
        folded.click()
    for name, value in values.items():
        tab.locator(f"#form-{form} [name={name}]").fill(value)
    with tab.expect_navigation():
        tab.locator(f"#form-{form}").get_by_role("button", name=button).click()


def confirm(tab, *said):
    for text in said:
        expect(tab.locator("#confirmation")).to_contain_text(text)
    with tab.expect_navigation():
        tab.locator("#confirmation button[value=yes]").click()


def shows(tab, text):
    expect(tab.locator("main")).to_contain_text(text)


def statuses(tab):
    return expect(tab.locator("#prices .badge"))


def test_a_correction_from_today_warns_that_the_first_price_wins_and_withdraws_it(ledger, tab):
    add(ledger, input="20", output="100", effective_from="2026-12-02T08:00:00Z")
    settle(ledger, request("2026-12-02T08:30:00Z", **MILLIONS))
    tab.goto("/dashboard/prices")
    send(tab, "add", "Add price", model="m", effective_from="2026-12-02", **RATES)
    confirm(tab, "still wins from then on")
    statuses(tab).to_have_text(["Superseded", "In force"])

    send(tab, "add", "Add price", model="m", effective_from="2026-12-02", **RATES)
    tab.get_by_label("Withdraw price 1").check()
    confirm(tab, "1 request, charged at 180.00 USD")
    statuses(tab).to_have_text(["In force", "Superseded", "Withdrawn"])
    send(tab, "preview", "Price again")
    confirm(tab, "revenue changes by -162.00 USD")
    assert all_entries(ledger)[-1].amount_nanos == 18 * 10**9


def test_an_unpriced_model_is_offered_the_time_of_its_first_request(ledger, tab):
    settle(ledger, request("2026-12-01T15:00:00Z", **MILLIONS), request("2026-12-01T10:15:00.500Z", **MILLIONS))
    tab.goto("/dashboard/prices")
    send(tab, "add", "Add price", model="m", **RATES)
    expect(tab.get_by_label("Start the price at 1 Dec 2026, 10:15:00 UTC")).to_be_visible()
    confirm(tab, "2 unpriced requests started before")
    send(tab, "preview", "Price again")
    shows(tab, "Corrected 0 requests. The price book still gives no amount")
    shows(tab, 'Still unpriced: 2 requests of "m". Price 1 starts only later')

    tab.get_by_role("link", name="Add the price").click()
    expect(tab.locator("#form-add [name=effective_from]")).to_have_value("2026-12-01T10:15:00.500Z")
    send(tab, "add", "Add price")
    send(tab, "preview", "Price again")
    confirm(tab)
    shows(tab, "Corrected 2 requests: revenue changes by $36.00")


@pytest.mark.parametrize(
    ("link", "currency", "form", "typed"),
    [
        ("model=m", None, "add", RATES),
        ("entry=1&side=cost", None, "add", RATES),
        ("currency=EUR", "EUR", "exchange-rates-add", {"rate": "1"}),
        ("model=m", "EUR", "exchange-rates-add", {"rate": "1"}),
    ],
)
def test_a_months_link_mends_a_request_that_started_in_a_closed_month(ledger, api, tab, link, currency, form, typed):
    if currency:
        add(ledger, currency=currency, **RATES)
    with ledger.transaction() as txn:
        txn.close_until(at("2026-11-01"))
    settle(ledger, request(**MILLIONS), request("2026-10-20T12:00:00Z", **MILLIONS))
    tab.goto(f"/dashboard/prices?{link}&period=2026-11")
    expect(tab.locator(f"#form-{form} [name={next(iter(typed))}]")).to_be_in_viewport()
    send(tab, form, "Add", **typed)
    if currency:
        confirm(tab, "The next rerate corrects 2 requests")
    expect(tab).to_have_url("/dashboard/periods/2026-11")
    assert api.made("/rerate", period="2026-11")["amount_change"] == "36.000000000"


def test_a_slip_is_shown_before_the_price_is_saved_and_going_back_keeps_the_form(api, tab):
    tab.goto("/dashboard/prices")
    send(tab, "add", "Add price", model="m", input="2", currency="EUR")
    expect(tab.locator("#confirmation .warn")).to_contain_text(["no output rate", "no exchange rate for EUR"])
    tab.get_by_role("button", name="Go back").click()
    expect(tab.locator("#form-add [name=input]")).to_have_value("2")
    assert api.get("/prices").json()["data"] == []


def test_a_withdrawal_is_from_now_unless_its_backdating_is_confirmed(ledger, api, tab):
    add(ledger, **RATES)
    settle(ledger, request(**MILLIONS))
    tab.goto("/dashboard/prices")
    tab.get_by_role("link", name="Withdraw").click()
    send(tab, "withdraw", "Withdraw")
    confirm(tab, "withdrawn for good, from now", "No past request changes.")
    assert api.get("/prices").json()["data"][0]["withdrawn_from"].startswith("2026-12-02T09:0")

    tab.get_by_role("link", name="Withdraw").click()
    send(tab, "withdraw", "Withdraw", effective_from="")
    confirm(tab, "as if it had never been added", "revenue changes by -18.00 USD", "1 request would become unknown")
    statuses(tab).to_have_text(["Withdrawn"])


def test_a_rerate_takes_a_model_a_customer_and_a_range_and_previews_first(ledger, api, tab):
    api.made("/customers", id="acme", name="Acme")
    wanted = {"customer_id": "acme", **MILLIONS}
    settle(ledger, request(**wanted), request(model="other", **wanted), request("2026-11-20", **wanted), request())
    add(ledger, "*", **RATES)
    tab.goto("/dashboard/prices")
    tab.get_by_text("Price past requests again").click()
    tab.locator("#form-preview [name=customer_id]").select_option("acme")
    send(tab, "preview", "Preview", **{"model": "m", "from": "2026-10-20", "to": "2026-11-20"})
    shows(tab, "This would correct 1 request: revenue changes by $18.00")
    send(tab, "preview", "Price again")
    expect(tab.locator("#confirmation")).to_contain_text("This corrects 1 request")
    assert len(all_entries(ledger)) == 4
    confirm(tab)
    assert [entry.corrects for entry in all_entries(ledger)[4:]] == [1, 1]


def test_an_import_shows_its_error_in_view_and_its_prices_before_they_are_added(ledger, tab):
    def upload(text):
        tab.locator("#form-import [name=file]").set_input_files(
            {"name": "p.csv", "mimeType": "text/csv", "buffer": text}
        )
        send(tab, "import", "Import")

    write(ledger.db, insert_prices, [price(f"model-{number}", **RATES) for number in range(150)])
    tab.goto("/dashboard/prices")
    upload(b"model,input\nm,lots\n")
    expect(tab.get_by_role("alert")).to_contain_text('row 2, column "input"')
    expect(tab.get_by_role("alert")).to_be_in_viewport()
    upload(b"model,input\nm,2\n")
    confirm(tab, "Prices to add: 1.", 'no output rate for "m"')
    shows(tab, "Added 1 price")
    shows(tab, "1–50 of 151")
    tab.get_by_label("Search: Price book").fill("model-149")
    tab.keyboard.press("Enter")
    statuses(tab).to_have_count(1)
