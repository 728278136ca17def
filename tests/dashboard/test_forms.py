"""What an admin can change."""

import base64
import re
import zlib

import msgspec

from metering.dashboard.app import all_screens
from tests.support.business import MONTH, seed_with_webhook, use
from tests.support.databases import sqlite_only


def secret_in(words):
    return re.search(r"m[kt]_[0-9a-f]{48}", words)[0]


@sqlite_only
def test_a_customer_is_made_changed_and_credited_once(api, admin):
    made = admin.done("/customers", "create", id="ö 100%?", name="Ö", email="a@example.com", prepaid="true")
    assert "Created Ö." in made
    path = "/customers/%C3%B6%20100%25%3F"
    admin.done(path, "update", name="Ö AG", email="", address="One\r\nTwo", tax_percent="19", payment_days="14")
    customer = api.get(path).json()
    assert (customer["email"], customer["address"], customer["prepaid"]) == (None, "One\nTwo", False)
    once = admin.value_of(admin.page(path), "id")
    for _ in range(2):
        admin.done(path, "credit", id=once, kind="purchase", amount="10")
    admin.done(path, "adjust", amount="2.5", reason="Set-up", category="fee")
    assert api.get(f"{path}/balance").json()["available"] == "7.500000000"


@sqlite_only
def test_a_cap_on_output_tokens_is_set_shown_and_cleared(api, admin):
    admin.done("/keys", "create", name="agent", max_output_tokens="8000")
    (key,) = api.get("/keys").json()["data"]
    path = f"/keys/{key['id']}"
    assert key["max_output_tokens"] == 8_000
    assert "Output tokens an answer 8,000" in admin.words(path)
    admin.done(path, "update", name="agent", max_output_tokens="")
    assert api.get(path).json()["max_output_tokens"] is None


@sqlite_only
def test_a_key_is_made_changed_rotated_and_revoked(api, admin):
    first = secret_in(admin.done("/keys", "create", name="k", tags="team=a, env=b", models="x*, y", max_concurrent="3"))
    (key,) = api.get("/keys").json()["data"]
    assert (key["tags"], key["models"], key["max_concurrent"]) == ({"team": "a", "env": "b"}, ["x*", "y"], 3)
    path = f"/keys/{key['id']}"
    assert first not in admin.words("/keys") + admin.words(path)
    admin.done(path, "update", name="renamed")
    assert [api.get(path).json()[name] for name in ("name", "tags", "max_concurrent")] == ["renamed", {}, None]
    second = secret_in(admin.done(path, "rotate"))
    assert [api.using(secret).get("/usage").status_code for secret in (first, second)] == [401, 200]
    admin.done(path, "revoke")
    assert api.using(second).get("/usage").status_code == 401


@sqlite_only
def test_the_page_that_shows_a_secret_can_be_reloaded_and_shows_it_once(api, admin):
    for path, action in ("/keys", "create"), ("/tokens", "create"), (f"/keys/{api.key().key_id}", "rotate"):
        shown = admin.submit(path, action, name="n")
        assert shown.request.method == "GET"
        secret = secret_in(shown.text)
        assert secret not in admin.get(shown.url).text + str(shown.url) + str(dict(admin.cookies))


@sqlite_only
def test_a_price_or_a_key_that_looks_like_a_slip_is_added_with_a_warning(admin):
    assert 'no upstream "opnai"' in admin.done("/keys", "create", name="k", upstreams="opnai")
    assert "no input rate" in admin.done("/prices", "add", model="m", output="10")
    assert 'no upstream "opnai"' in admin.done(
        "/prices", "import", files={"file": ("p.csv", b"model,upstream,input\nx,opnai,3\n")}
    )
    assert 'role="alert"' not in admin.submit("/prices", "add", model="m", input="2", output="10").text


@sqlite_only
def test_a_token_is_made_and_revoked(api, admin):
    reader = api.using(secret_in(admin.done("/tokens", "create", name="t", role="reader", customer_id="default")))
    assert reader.get("/prices").status_code == 403
    admin.done("/tokens", "revoke", token_id=api.get("/tokens").json()["data"][-1]["id"])
    assert reader.get("/usage").status_code == 401


@sqlite_only
def test_a_budget_is_made_changed_and_deleted(api, admin):
    settings = {"limit": "25", "period": "week", "alert_percents": "50%, 90"}
    admin.done("/budgets", "create", id="b", owner="customer_id:default", hard="true", **settings)
    assert [api.get("/budgets/b").json()[name] for name in ("hard", "alert_percents")] == [True, [50, 90]]
    admin.done("/budgets/b", "update", **settings | {"limit": "30"})
    assert [api.get("/budgets/b").json()[name] for name in ("hard", "limit")] == [False, "30.000000000"]
    assert "No budgets yet." in admin.done("/budgets/b", "delete")


@sqlite_only
def test_prices_are_added_imported_withdrawn_and_applied_to_the_past(api, admin):
    use(api, "default", api.key().key_id, "e", "2025-01-05", uncached_input_tokens=1_000_000)
    admin.done("/prices", "add", model="*", input="2", effective_from="2025-01-01")
    assert "would correct 1 request: revenue changes by $2.00" in admin.done("/prices", "preview", period="2025-01")
    assert len(api.get("/entries").json()["data"]) == 1
    assert "Corrected 1 request" in admin.done("/prices", "rerate", period="2025-01")
    assert "Added 1 price" in admin.done("/prices", "import", files={"file": ("p.csv", b"model;input\nx;3\n")})
    admin.done("/prices", "withdraw", price_id="1")
    admin.done("/prices", "exchange", currency="eur", rate="1.1")
    rows = admin.table("/prices", "prices")
    assert [(row["Model"], row["Input"], bool(row["Withdrawn from"])) for row in rows] == [
        ("x", "3", False),
        ("*", "2", True),
    ]
    assert admin.table("/prices", "exchange-rates")[0]["Rate"] == "1.1"


@sqlite_only
def test_a_refused_form_comes_back_open_with_the_message_and_what_was_typed(api, admin):
    response = admin.submit("/keys", "create", name='My "key"', requests_per_minute="many")
    assert response.status_code == 400 and "Requests a minute: Expected a whole number." in response.text
    assert (admin.value_of(response, "name"), admin.value_of(response, "requests_per_minute")) == ('My "key"', "many")
    assert " open>" in response.text and response.text.count("aria-invalid") == 1
    assert "Name is required." in admin.submit("/keys", "create", name=" ").text
    assert api.get("/keys").json()["data"] == []


def test_no_form_fails_on_nonsense(api, admin):
    acme = seed_with_webhook(api)["acme"]
    ids = {"keys": acme.key, "customers": acme.id, "budgets": acme.budget, "webhooks": acme.webhook}
    for screen in all_screens():
        path = screen.path.format(
            id=ids.get(f"{screen.path}/".split("/")[1]),
            delivery_id=acme.delivery,
            number=acme.invoice,
            month=MONTH,
            name="",
        )
        names = screen.actions and {*re.findall(r' name="(\w+)"', admin.page(path).text), "carried"} - {
            "csrf_token",
            "do",
        }
        for action in screen.actions:
            for text in ("", "\x00", "9" * 30):
                response = admin.submit(path, action, **dict.fromkeys(names, text))
                assert response.status_code < 500, (path, action, text)


def test_a_month_is_reviewed_reconciled_closed_invoiced_exported_and_credited(api, admin):
    month, reconcile = f"/periods/{MONTH}", f"/periods/{MONTH}/reconcile"
    use(api, "default", api.key().key_id, "e", f"{MONTH}-10T12:00:00Z", uncached_input_tokens=5_000_000)
    assert "Requests are unpriced (1), of default-model." in admin.words(month)
    assert admin.submit(month, "close").status_code == 409
    admin.done("/prices", "add", model="default-model", input="2", effective_from=f"{MONTH}-01")
    assert "Corrected 1 request: revenue changes by $10.00" in admin.done(month, "rerate")
    assert admin.table(month, "drafts")[0]["Total"] == "10.00"

    bill = f"date,model,input_tokens,output_tokens,cost\n{MONTH}-10,default-model,5000000,0,11\n"
    compared = admin.submit(reconcile, "compare", files={"file": ("bill.csv", bill.encode())})
    assert "Provider $11.00" in admin.words_of(compared) and "Another rate: $1.00" in compared.text
    carried = admin.value_of(compared, "carried")
    assert (
        "default-model,11.000000000,10.000000000"
        in admin.submit(f"{reconcile}?csv=models", "again", carried=carried).text
    )
    for booked in ("1 cost adjustment", "0 cost adjustments"):
        assert f"Booked {booked}." in admin.done(reconcile, "book", carried=carried, rate="true")

    assert "Cost $11.00" in admin.done(month, "close")
    assert "The month has 1 invoice." in admin.done(month, "issue")
    assert admin.page("/invoices/INV-000001/pdf").content.startswith(b"%PDF")
    totals = {row["File"]: row["Control total"] for row in admin.table(f"/exports/{MONTH}", "files")}
    assert (totals.pop("Accounting journal"), set(totals.values())) == ("21.000000000", {"10.000000000"})
    xero = next(link for link in admin.links_of(admin.page(f"/exports/{MONTH}?account_code=4711")) if "xero" in link)
    assert ",4711," in admin.page(xero).text

    line = next(link for link in admin.links_of(admin.page("/invoices/INV-000001")) if "invoice-lines" in link)
    line = next(link for link in admin.links_of(admin.page(line)) if "invoice_line" in link)
    assert "Revenue $10.00" in admin.words(line)
    too_much = admin.submit("/invoices/INV-000001", "credit", amount="11", reason="Outage")
    assert too_much.status_code == 409 and "Only 10.00 USD" in too_much.text
    assert "Credit note CN-000001" in admin.done("/invoices/INV-000001", "credit", amount="4", reason="Outage")


@sqlite_only
def test_a_form_is_bounded_in_its_text_and_in_the_files_that_it_carries(admin):
    for files in (None, {"file": ("a.csv", b"")}):
        refused = admin.submit("/keys", "create", name="a", models="m," * 140_000, files=files)
        assert (refused.status_code, "over 262,144 bytes of text" in refused.text) == (413, True)

    def carrying(files):
        carried = base64.urlsafe_b64encode(zlib.compress(msgspec.msgpack.encode(files), 0)).decode()
        return admin.submit("/periods/2026-03/reconcile", "again", carried=carried, upstream="")

    assert "did not come back whole" in carrying([("a", b"")] * 1_000).text
    assert "more than 150,000 JSON objects" in carrying([("a", b"{}," * 150_001)]).text
