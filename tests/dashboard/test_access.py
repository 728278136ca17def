"""Every route, with every kind of credential."""

import re
from urllib.parse import parse_qsl, urlsplit

import pytest

from metering.dashboard.app import all_screens
from tests.support.business import MONTH, seed_with_webhook

sqlite_only = pytest.mark.parametrize("database", ["sqlite"])

# Each role may see its own pages and those of the roles before it.
PAGES = {
    "key": ["", "/usage", "/requests", "/requests/{id}", "/refusals", "/keys/{id}", "/budgets"],
    "bound": [
        *("/customers", "/customers/{id}", "/keys", "/invoices", "/invoices/{number}", "/invoices/{number}/pdf"),
        *("/customers/{id}/drafts/{month}", "/customers/{id}/drafts/{month}/pdf"),
        "/invoices/{number}/xml",
        *("/plans", "/plans/{id}"),
        *("/invoice-lines/{id}", "/periods/{month}/invoices.zip"),
        *("/exports/{month}", "/exports/{month}/{name}"),
        *("/receivables", "/payments", "/payments/{id}"),
    ],
    "reader": [
        "/prices",
        "/catalogue",
        "/periods",
        "/periods/{month}",
        "/periods/{month}/reconcile",
        "/periods/{month}/stripe",
        "/periods/{month}/mail",
    ],
    "admin": [
        "/seller",
        *("/audit", "/audit/{id}"),
        "/tokens",
        "/events",
        "/bank-import",
        "/budgets/{id}",
        "/webhooks",
        "/webhooks/{id}",
        "/webhooks/{id}/deliveries/{delivery_id}",
    ],
}
COSTS = re.compile(r"(?<![:\d])(?:3\.13|37\.37|1\.17)|\bcosts?\b|cost_rates|margin|markup|revenue", re.IGNORECASE)


def filled(path, own):
    ids = {
        "requests": own.entry,
        "keys": own.key,
        "customers": own.id,
        "budgets": own.budget,
        "plans": f"{own.id}-plan",
        "invoice-lines": own.line,
        "webhooks": own.webhook,
        "payments": own.payment,
        "audit": 1,
    }
    return path.format(
        id=ids.get(f"{path}/".split("/")[1]), delivery_id=own.delivery, number=own.invoice, month=MONTH, name="xero.csv"
    )


def credentials(api, own):
    return {"key": own.secret, "bound": api.reader(own.id).secret, "reader": api.reader().secret, "admin": api.secret}


def test_each_page_opens_for_its_audience_alone(api, site):
    api.patch("/seller", json={"name": "Seller Ltd", "country": "DE", "tax_id": "DE000000000"})
    acme = seed_with_webhook(api)["acme"]
    every = [path for paths in PAGES.values() for path in paths]
    assert sorted(every) == sorted(screen.path for screen in all_screens())
    allowed = []
    for role, secret in credentials(api, acme).items():
        visitor, allowed = site(secret), allowed + PAGES[role]
        statuses = {path: visitor.page(filled(path, acme)).status_code for path in every}
        assert statuses == {path: 200 if path in allowed else 403 for path in every}, role


@sqlite_only
def test_without_a_credential_every_route_leads_to_the_sign_in(api, site):
    acme, stranger = seed_with_webhook(api)["acme"], site()
    for screen in all_screens():
        for method in ("GET", "POST"):
            response = stranger.request(method, f"{stranger.url}/dashboard{filled(screen.path, acme)}")
            assert response.url.path == "/dashboard/sign-in"


@sqlite_only
def test_only_an_admin_is_offered_a_change_or_can_make_one(api, site):
    acme = seed_with_webhook(api)["acme"]
    for role, secret in list(credentials(api, acme).items())[:-1]:
        visitor = site(secret)
        for screen in all_screens():
            path = filled(screen.path, acme)
            may = {"compare", "again"} if role == "reader" else set()
            assert set(re.findall(r'name="do" value="(\w+)"', visitor.page(path).text)) <= may
            for action in screen.actions.keys() - may:
                assert visitor.submit(path, action, name="x").status_code == 403, (role, path, action)


@sqlite_only
def test_every_action_needs_the_csrf_token(api, admin):
    acme = seed_with_webhook(api)["acme"]
    for screen in all_screens():
        for action in screen.actions:
            assert admin.submit(filled(screen.path, acme), action, csrf_token="é").status_code == 403
    from_elsewhere = {"headers": {"Sec-Fetch-Site": "cross-site"}}
    assert admin.submit("/keys", "create", name="x", options=from_elsewhere).status_code == 403
    assert len(api.get("/keys").json()["data"]) == 2


@sqlite_only
@pytest.mark.parametrize("role", ["key", "bound"])
def test_no_link_leads_a_customer_to_a_cost_or_to_another_customer(api, site, role):
    acme = seed_with_webhook(api)["acme"]
    visitor = site(credentials(api, acme)[role])
    groups = ("customer_id", "key_id", "end_user", "upstream", "tag:team")
    waiting = [f"?period={MONTH}", f"/invoices?period={MONTH}" if role == "bound" else ""]
    waiting += [f"/usage?period={MONTH}&group_by={group}&csv=usage" for group in groups]
    seen, texts = set(), []
    while waiting:
        response = visitor.page(path := waiting.pop(0))
        assert response.status_code == 200, path
        if not re.search("pdf|zip", response.headers["content-type"]):
            texts.append(text := response.text.replace("For cost tools", ""))
            assert "globex" not in text.lower() and not COSTS.findall(text), path
        for link in visitor.links_of(response):
            # One page of each kind: a path, with a table to download or a way to filter.
            url = urlsplit(link)
            query = dict(parse_qsl(url.query))
            kind = url.path, query.get("csv"), "invoice_line" in query, query.get("period") == MONTH
            if kind not in seen:
                seen.add(kind)
                waiting.append(link)
    assert any("4.30146681" in text for text in texts)
    assert "3.1313" in site(api.secret).page(f"/requests/{acme.entry}").text


@sqlite_only
@pytest.mark.parametrize("role", ["key", "bound"])
def test_naming_another_customers_things_shows_nothing_of_them(api, site, role):
    customers = seed_with_webhook(api)
    visitor, other = site(credentials(api, customers["acme"])[role]), customers["globex"]
    for screen in all_screens():
        if "{id}" in screen.path or "{number}" in screen.path:
            assert visitor.page(filled(screen.path, other)).status_code in (403, 404), screen.path
    for page in ("", "/usage", "/requests", "/refusals"):
        for query in ("customer_id=globex", f"key_id={other.key}", f"invoice_line={other.line}"):
            assert "globex" not in visitor.page(f"{page}?period={MONTH}&{query}").text
    assert visitor.table(f"/requests?request_id={other.request}", "entries") == []
