"""What every form and list does, in Chromium."""

import pytest
from playwright.sync_api import expect

from metering.accounts.customers import Customer, create_customer
from metering.accounts.keys import NewKey, create_key
from tests.support.business import use
from tests.support.databases import sqlite_only

pytestmark = sqlite_only

PHONE = {"width": 360, "height": 640}


def unfolded(page, path, do):
    page.goto(f"/dashboard{path}")
    page.locator(f"details:not([open]):has(#form-{do}) summary").click()
    return page.locator(f"#form-{do}")


def send(form):
    form.locator("button").last.click()


def many_customers(ledger):
    with ledger.db.write() as connection:
        for number in range(250):
            create_customer(connection, Customer(id=f"c{number}", name=f"Customer {number:03}"))
            create_key(connection, NewKey(name="production", customer_id=f"c{number}"), ledger.zone)


def test_a_double_click_makes_one_key_and_shows_its_secret(tab, api, ledger):
    form, posts = unfolded(tab, "/keys", "create"), []
    tab.on("request", lambda request: request.method == "POST" and posts.append(request))
    form.get_by_label("Name").fill("app")
    # While we hold the database, the first click gets no answer, so the second finds the button still there.
    with ledger.db.write():
        form.locator("button").evaluate("button => { button.click(); setTimeout(() => button.click(), 100) }")
        while len(posts) < 2:
            tab.wait_for_event("request")
    if tab.locator(".secret, #confirmation").first.get_attribute("id"):
        tab.get_by_role("button", name="Create key").dblclick()
    (key,) = api.get("/keys").json()["data"]
    assert api.using(tab.locator(".secret").inner_text()).get(f"/keys/{key['id']}").status_code == 200


def test_two_admins_who_edit_one_customer_do_not_undo_each_other(tab, browse, site, api):
    api.made("/customers", id="acme", address="1 Main Street\nSpringfield")
    api.made("/customers/acme/credits", kind="purchase", amount="10")
    other = browse(site().url, api.secret)
    first, second = (unfolded(page, "/customers/acme", "update") for page in (tab, other))
    first.get_by_label("Prepaid").check()
    first.get_by_label("Tax percent").fill("19")
    send(first)
    expect(tab.get_by_role("status")).to_contain_text("Saved")
    second.get_by_label("Email").fill("billing@example.com")
    send(second)
    expect(other.get_by_role("status")).to_contain_text("Saved")
    saved = api.get("/customers/acme").json()
    assert (saved["prepaid"], saved["tax_percent"], saved["email"]) == (True, "19", "billing@example.com")


def test_two_changes_of_one_field_are_a_conflict(tab, api):
    api.made("/customers", id="acme")
    form = unfolded(tab, "/customers/acme", "update")
    api.patch("/customers/acme", json={"tax_percent": "19", "tax_id": "DE1"})
    form.get_by_label("Tax percent").fill("7")
    send(form)
    expect(form.get_by_role("alert")).to_contain_text("Tax percent is now “19”")
    assert api.get("/customers/acme").json()["tax_percent"] == "19"
    expect(form.get_by_label("Tax percent")).to_have_value("7")
    send(form)
    expect(tab.get_by_role("status")).to_contain_text("Saved")
    saved = api.get("/customers/acme").json()
    assert (saved["tax_percent"], saved["tax_id"]) == ("7", "DE1")


def test_a_refusal_far_down_a_phone_is_in_view_with_what_was_typed(tab, api):
    key = api.made("/keys", name="app")
    tab.set_viewport_size(PHONE)
    form = unfolded(tab, f"/keys/{key['id']}#main", "update")
    form.get_by_label("Name").fill("renamed")
    form.get_by_label("Requests at once").fill("many")
    send(form)
    expect(form.get_by_role("alert")).to_be_in_viewport(ratio=1)
    expect(form.get_by_label("Name")).to_have_value("renamed")
    expect(form.get_by_label("Requests at once")).to_have_attribute("aria-invalid", "true")


def test_a_picker_leaves_out_revoked_keys_and_tells_keys_of_one_name_apart(tab, api):
    api.made("/customers", id="acme", name="Acme")
    keys = [api.made("/keys", name="app", customer_id=owner) for owner in ("default", "acme", "acme")]
    api.delete(f"/keys/{api.made('/keys', name='old')['id']}")
    tab.goto("/dashboard/requests")
    default = api.get("/customers/default").json()["name"]
    expected = ["All", f"app ({default})", *(f"app (Acme, ...{key['secret'][-4:]})" for key in keys[1:])]
    assert sorted(tab.locator("select[name=key_id] option").all_inner_texts()) == sorted(expected)


def test_a_long_picker_takes_a_name_and_never_guesses_for_a_change(tab, api, ledger):
    many_customers(ledger)
    form = unfolded(tab, "/keys", "create")
    form.get_by_label("Name").fill("app")
    form.get_by_label("Customer").fill("nobody")
    send(form)
    expect(form.get_by_role("alert")).to_contain_text("nothing matches “nobody”")
    form.get_by_label("Customer").fill("tomer 217")
    send(form)
    expect(form.get_by_label("Customer").locator("option")).to_have_text(["Choose one", "Customer 217"])
    form.get_by_label("Customer").select_option("c217")
    send(form)
    expect(tab.locator(".secret, #confirmation")).to_be_visible()

    api.patch("/customers/c11", json={"name": "c10"})
    tab.goto("/dashboard/requests?customer_id=c11")
    tab.get_by_role("button", name="Apply").click()
    expect(tab.get_by_label("Customer").locator("option")).to_have_text(["Choose one", "c10", "Customer 010"])

    tab.goto("/dashboard/requests")
    tab.get_by_label("Customer").fill("customer 12")
    tab.get_by_role("button", name="Apply").click()
    tab.get_by_label("Customer").select_option(label="Customer 120")
    tab.get_by_role("button", name="Apply").click()
    expect(tab.get_by_label("Customer")).to_have_value("Customer 120")
    assert "customer_id=c120" in tab.url


def test_a_long_list_is_paged_and_searched_with_the_keyboard(tab, ledger):
    many_customers(ledger)
    tab.goto("/dashboard/customers")
    rows = tab.locator("#customers tbody tr")
    tab.get_by_role("link", name="Next").press("Enter")
    expect(tab.locator("#customers footer")).to_contain_text("101–200 of 251")
    tab.locator("#customers").get_by_role("searchbox").fill("CUSTOMER 249")
    tab.keyboard.press("Enter")
    expect(rows).to_have_count(1)
    expect(rows).to_contain_text("c249")


@pytest.mark.parametrize("width", [360, 1280])
def test_long_names_leave_the_money_in_view(tab, api, width):
    name = "Internationale-Gesellschaft-für-Sprachmodelle-" * 4
    api.made("/customers", id="long", name=name)
    api.made("/prices", model="*", input="1234", effective_from="2025-01-01")
    use(
        api,
        "x" * 60,
        api.made("/keys", name=name, customer_id="long")["id"],
        "e",
        "2025-01-10",
        uncached_input_tokens=9,
    )
    tab.set_viewport_size({"width": width, "height": 4000})
    for path in ["/requests?period=2025-01", "/usage?period=2025-01", "?period=2025-01", "/keys", "/customers"]:
        tab.goto(f"/dashboard{path}")
        last_figures = tab.locator("tbody td.figure:last-child").all()
        assert last_figures, path
        for figure in last_figures:
            expect(figure, path).to_be_in_viewport(ratio=0.99)
