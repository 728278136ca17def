"""Plans, lots and credit invoices on the pages of a reseller and of its customer."""

import pytest

from tests.support.billing import SELLER, Office
from tests.support.databases import sqlite_only

pytestmark = sqlite_only
ACME = "/customers/acme"


@pytest.fixture(autouse=True)
def office(ledger, clock, api):
    clock("2025-11-20T09:00:00Z")
    api.patch("/seller", json=SELLER)
    return Office(ledger, name="Acme", tax_percent="20")


def columns(rows, *names):
    return [tuple(row[name].removesuffix("0000000") for name in names) for row in rows]


def test_a_plan_is_made_priced_taken_and_ended(office, admin):
    terms = {"fee": "99", "included": "50", "minimum": "200", "discounts": "1000=10, 5000=20"}
    said = admin.done("/plans", "create", id="pro", name="Pro", **terms)
    assert "discounted by 10% above 1,000.00 USD, then 20% above 5,000.00 USD." in said
    price = admin.form("/prices?plan_id=pro", "add") | {"model": "m", "input": "4", "output": "20", "confirmed": "yes"}
    admin.done("/prices", "add", **price | {"effective_from": "2025-11-01"})
    assert columns(admin.table("/plans/pro", "prices"), "Model", "Input") == [("m", "4")]
    assert admin.submit(ACME, "subscribe", plan_id="").status_code == 400
    admin.done("/plans/pro", "subscribe", customer_id="acme", starts_on="2025-11-16")
    office.use("2025-11-17", 2_500_000)
    ending = admin.form(ACME, "end_plan")
    assert "holds no plan" in admin.done(ACME, "end_plan", **ending)  # This only asks.
    said = admin.done(ACME, "end_plan", **ending, confirmed="yes")
    assert "Allowance left $15.00 $10.00 of $25.00 used, for 15 of 30 days" in said
    assert "Usage not yet invoiced $0.00" in said and "From 1 Dec 2025 No plan" in said
    assert columns(admin.table(ACME, "subscriptions"), "Plan", "Last day", "Status") == [
        ("No plan", "", "Scheduled"),
        ("Pro", "2025-11-30", "Current"),
    ]
    assert columns(admin.table("/plans", "plans"), "Subscribers", "Fee") == [("1", "99.00")]
    assert columns(admin.table("/plans/pro", "subscribers"), "Customer", "Status") == [("Acme", "Current")]


def test_a_term_leads_to_its_entry_only_once_it_has_one_and_its_fee_stays_out_of_the_balance(office, admin, clock):
    office.plan(name="Pro", fee="99", included="50")
    office.subscribe("2025-11-01")
    office.spend("2025-11-10", "80")

    def line_links(path):
        return [link for link in admin.links_of(admin.page(path)) if "/invoice-lines/" in link]

    assert "Plan Pro Fee $99.00 a month Included usage $50.00 a month" in admin.words(f"{ACME}/drafts/2025-11")
    assert len(line_links(f"{ACME}/drafts/2025-11")) == 1
    clock("2025-12-02T09:00:00Z")
    links = line_links(f"/invoices/{office.invoice('2025-11').number}")
    assert [len(admin.table(link, "shares")) for link in links] == [1, 1, 1]
    assert columns(admin.table(ACME, "balance"), "Used", "Closing") == [("0.00", "0.00"), ("30.00", "-30.00")]


def test_a_grant_shows_what_remains_is_announced_expires_or_is_voided(office, admin, site, api, clock):
    grant = {"kind": "grant", "amount": "10", "booked_at": "2025-11-01"}
    admin.done(ACME, "credit", **grant, expires_at="2025-11-25")
    admin.done(ACME, "credit", **grant, id="second/one")
    office.spend("2025-11-10", "4")
    office.customer("other")
    assert "$6.00 of Acme's credit expires soon" in admin.words()
    assert "$6.00 of your credit expires soon" in site(api.reader("acme").secret).words()
    assert "expires soon" not in site(api.reader("other").secret).words()
    admin.done(ACME, "void", credit_id="second/one")
    clock("2025-11-26T09:00:00Z")
    assert columns(admin.table(ACME, "credit"), "Status", "Remaining") == [("voided", "0.00"), ("expired", "0.00")]
    assert columns(admin.table(ACME, "balance"), "Granted", "Used", "Expired") == [("20.00", "4.00", "16.00")]
    assert "expires soon" not in admin.words() and "Void a grant" not in admin.words(ACME)


def test_credit_is_sold_by_invoice_and_taken_back_by_a_credit_note(office, admin, api):
    sold = admin.submit(ACME, "sell", amount="1000", credit_on="payment", expires_at="2026-11-20")
    page, said = sold.url.path.removeprefix("/dashboard"), admin.words_of(sold)
    assert "Status Awaiting payment Remaining $1,000.00 of $1,000.00" in said
    assert not [link for link in admin.links_of(sold) if "/invoice-lines/" in link]
    assert "Credit awaiting payment $1,000.00" in admin.words(ACME) and "Prepaid credit" in admin.words("/invoices")
    api.made("/payments", id="1", customer_id="acme", amount="1200")
    office.spend("2025-11-20T09:00:30Z", "300")
    assert "at most $700.00" in admin.words(page)
    assert "Status Used up" in admin.done(page, "credit", amount="700", reason="Cancelled")
    assert "Nothing is left to credit" in admin.words(page)
    assert columns(admin.table(page, "credit-notes"), "Total") == [("-840.00",)]


def test_a_customer_reads_only_its_own_plans_their_rates_and_no_markup(office, site, api):
    office.customer("other", name="Other Ltd")
    for plan_id in "pro", "secret":
        office.plan(plan_id, included="50")
        office.price("m", side="sell", plan_id=plan_id, input="4")
    office.price("marked-up", side="sell", plan_id="pro", markup_percent="37")
    for customer_id in "acme", "other":
        office.subscribe("2025-11-01", customer_id=customer_id)
    reader = api.reader("acme")
    own = site(reader.secret)
    assert [each["model"] for each in reader.get("/plans/pro/prices").json()["data"]] == ["m"]
    assert len(api.get("/plans/pro/prices").json()["data"]) == 2
    assert columns(own.table("/plans/pro", "prices"), "Model") == [("m",)]
    assert (reader.get("/plans/secret/prices").status_code, own.page("/plans/secret").status_code) == (404, 404)
    said = " ".join(map(own.words, ("", "/plans", "/plans/pro", ACME)))
    assert "Allowance left $50.00" in own.words()
    assert not [word for word in ("secret", "Other Ltd", "marked-up", "Markup", "Subscribe ") if word in said]
