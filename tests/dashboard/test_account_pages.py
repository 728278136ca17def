"""The pages of customers, keys, tokens and budgets."""

import re

import pytest
from playwright.sync_api import expect

from metering.accounts.customers import Customer, create_customer
from metering.accounts.keys import NewKey, create_key
from metering.core.times import parse_time
from tests.support.databases import sqlite_only
from tests.support.entries import book

pytestmark = sqlite_only


@pytest.fixture
def ledger(new_ledger):
    return new_ledger(upstreams=[{"name": "local", "base_url": "http://127.0.0.1:9/v1", "models": ["llama-*"]}])


def open_form(tab, path, title):
    tab.goto(f"/dashboard{path}")
    tab.get_by_role("heading", name=title, exact=True).click()
    return tab.locator("details[open]", has=tab.get_by_role("heading", name=title, exact=True))


def test_goodwill_is_booked_only_once_its_direction_is_chosen_and_its_effect_is_seen(api, admin, tab):
    form = open_form(tab, "/customers/default", "Book a fee or goodwill")
    form.get_by_label("Category").select_option("goodwill")
    form.get_by_label("Amount").fill("5")
    form.get_by_label("Reason").fill("Outage")
    form.get_by_role("button", name="Book adjustment").click()
    expect(form.locator("select:invalid")).to_have_attribute("name", "direction")
    assert admin.submit("/customers/default", "adjust", form_id="f", amount="5", reason="r").status_code == 400
    form.get_by_label("Direction").select_option("credit")
    form.get_by_role("button", name="Book adjustment").click()
    expect(tab.locator("#confirmation")).to_contain_text("goes from 0.00 USD to -5.00 USD")
    assert api.get("/entries").json()["data"] == []
    tab.get_by_role("button", name="Book adjustment").click()
    expect(tab.get_by_role("status")).to_contain_text("Credited the customer $5.00")
    assert [entry["amount"] for entry in api.get("/entries").json()["data"]] == ["-5.000000000"]


def test_a_key_that_can_reach_no_model_is_questioned_and_its_page_says_why(api, tab):
    form = open_form(tab, "/keys", "New key")
    form.get_by_label("Name").fill("app")
    form.get_by_label("Models").fill("gpt-*")
    form.get_by_role("button", name="Create key").click()
    expect(tab.locator("#confirmation")).to_contain_text("This key can reach no model")
    assert api.get("/keys").json()["data"] == []
    tab.get_by_role("button", name="Create key").click()
    tab.get_by_role("link", name="app", exact=True).click()
    expect(tab.locator("main")).to_contain_text('no upstream that the key may use serves "gpt-*"')


def test_revoking_your_own_and_last_admin_token_is_confirmed_first(api, tab):
    form = open_form(tab, "/tokens", "Revoke a token")
    form.get_by_label("Token").select_option(index=1)
    form.get_by_role("button", name="Revoke").click()
    expect(tab.locator("#confirmation")).to_contain_text(re.compile("your own token.*last admin token", re.DOTALL))
    assert api.get("/tokens").status_code == 200
    tab.get_by_role("button", name="Revoke").click()
    expect(tab.get_by_role("button", name="Sign in")).to_be_visible()


def test_awkward_tags_and_models_survive_a_rename_and_an_edit_of_their_own_fields(api, tab):
    tags, models = {"site": "Graz, env=prod", "note": ' say "hi"\n'}, ["llama-[3,4]*", "llama-a,b"]
    path = f"/keys/{api.made('/keys', name='old', tags=tags, models=models)['id']}"

    def after_adding(**texts):
        form = open_form(tab, path, "Edit key")
        for name, text in texts.items():
            field = form.locator(f"[name={name}]")
            field.fill(field.input_value() + text)
        form.get_by_role("button", name="Save").click()
        expect(tab.get_by_role("status")).to_contain_text("Saved")
        return [api.get(path).json()[name] for name in ("name", "tags", "models")]

    assert after_adding(name="er") == ["older", tags, models]
    assert after_adding(tags=", a=b", models=", llama-5") == ["older", tags | {"a": "b"}, [*models, "llama-5"]]


def test_long_lists_are_paged_and_searched_and_a_file_has_every_figure(ledger, admin, clock):
    clock("2026-03-10T13:00:00Z")
    with ledger.db.write() as connection:
        for number in range(205):
            create_customer(connection, Customer(id=f"c{number}", name=f"Firm {number:03}"))
            create_key(connection, NewKey(id=str(number), name="app", customer_id=f"c{number}"))
    book(ledger, {"customer_id": "c204", "key_id": "key_204", "amount": "7"})
    for name, column in ("customers", "Revenue"), ("keys", "This month"):
        assert "1–100 of 20" in admin.words(f"/{name}")
        found = admin.words(f"/{name}?{name}_search=firm+204")
        assert "$7.00" in found and "Firm 203" not in found
        assert sum(float(row[column]) for row in admin.table(f"/{name}", name)) == 7


def test_a_budgets_spending_is_a_link_only_where_the_list_adds_up_to_it(api, admin, clock):
    clock("2026-03-10T13:00:00Z")
    api.made("/budgets", id="b", customer_id="default", limit="99", period="month")
    book(api.ledger, {"amount": "3"}, {"amount": None}, {"amount": "40", "at": "2026-04-02"})
    for path, shown in ("/budgets", "$3.00 leaves out 1 request"), ("/budgets/b", "Spent $3.00 3.0% · leaves out 1"):
        assert shown in admin.words(path)
        (link,) = (link for link in admin.links_of(admin.page(path)) if "requests?" in link)
        assert "Revenue $3.00" in admin.words(link)
    with api.ledger.transaction() as txn:
        txn.close_until(parse_time("2026-03-01", "at"))
    book(api.ledger, {"amount": "5", "at": "2026-02-27"})
    assert "$3.00 without late usage" in admin.words("/budgets")
    assert not [link for link in admin.links_of(admin.page("/budgets")) if "requests?" in link]
    assert [row["Used"] for row in admin.table("/customers/default", "balance")] == ["40.000000000", "8.000000000"]


def test_a_customer_reads_of_its_own_account_and_not_of_customers(api, site):
    api.made("/customers", id="acme", prepaid=True)
    key = api.key("acme", models=["gpt-4o"])
    reader = site(api.reader("acme").secret)
    assert "You have no credit left" in reader.words("/customers/acme")
    for path in ("/customers", "/customers/acme", "/keys", f"/keys/{key.key_id}", "/budgets"):
        assert not re.search(
            "(?i)customer|revenue|llama", re.sub("<[^>]*>", " ", reader.page(path).text.partition("<main")[2])
        ), path
