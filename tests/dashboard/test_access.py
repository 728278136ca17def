"""Every route, with every kind of credential."""

import re
from itertools import product
from urllib.parse import parse_qsl, urlsplit

import pytest

from metering.accounts import change_rate
from metering.core.lists import format_list, format_tag_list
from metering.dashboard.app import all_screens
from metering.operations.runner import declared
from tests.support.business import MONTH, seed_with_webhook
from tests.support.databases import sqlite_only
from tests.support.isolation import UPSTREAMS, assert_discreet, bodies, protected, with_managers

# By the least role that may see them.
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
    "manager": ["/budgets/{id}"],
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
        "/archives",
        *("/audit", "/audit/{id}"),
        "/tokens",
        "/sessions",
        "/events",
        "/bank-import",
        "/webhooks",
        "/webhooks/{id}",
        "/webhooks/{id}/deliveries/{delivery_id}",
    ],
}
SEES = {
    "key": ["key"],
    "bound": ["key", "bound"],
    "manager": ["key", "bound", "manager"],
    "reader": ["key", "bound", "reader"],
    "admin": list(PAGES),
}
# Whoever opens one more form to anyone but admins has to say so here.
FORMS = {
    "manager": {
        ("/keys", "create"): "keys create",
        ("/keys/{id}", "rotate"): "keys rotate",
        ("/budgets", "create"): "budgets create",
        ("/budgets/{id}", "update"): "budgets update",
        ("/budgets/{id}", "delete"): "budgets delete",
        ("/keys/{id}", "revoke"): "keys revoke",
    },
    "reader": {("/periods/{month}/reconcile", "compare"), ("/periods/{month}/reconcile", "again")},
}
CUSTOMERS_ROLES = ["key", "bound", "manager"]
COSTS = re.compile(r"(?<!\d)(?:3\.13|37\.37|1\.17)|\bcosts?\b|cost_rates|margin|markup|revenue", re.IGNORECASE)


@pytest.fixture
def ledger(new_ledger):
    return new_ledger(upstreams=UPSTREAMS)


@pytest.fixture
def business(api):
    return with_managers(api, seed_with_webhook)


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
    clients = {"bound": api.reader(own.id), "manager": own.manager, "reader": api.reader(), "admin": api}
    return {"key": own.secret} | {role: client.secret for role, client in clients.items()}


def test_each_page_opens_for_its_audience_alone(api, site, business):
    acme = business["acme"]
    every = [path for paths in PAGES.values() for path in paths]
    assert sorted(every) == sorted(screen.path for screen in all_screens())
    for role, secret in credentials(api, acme).items():
        visitor, allowed = site(secret), [path for each in SEES[role] for path in PAGES[each]]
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
def test_nobody_is_offered_a_form_that_is_not_theirs_or_can_send_it(api, site, business):
    acme = business["acme"]
    visitors = {role: site(secret) for role, secret in credentials(api, acme).items() if role != "admin"}
    before = protected(api.ledger, acme)
    for role, visitor in visitors.items():
        for screen in all_screens():
            path = filled(screen.path, acme)
            may = {action for page, action in FORMS.get(role, ()) if page == screen.path}
            assert set(re.findall(r'name="do" value="([\w-]+)"', visitor.page(path).text)) <= may
            for action in screen.actions.keys() - may:
                assert visitor.submit(path, action, name="x").status_code == 403, (role, path, action)
    assert protected(api.ledger, acme) == before


@sqlite_only
def test_no_form_of_a_manager_touches_another_customer_shows_a_cost_or_loosens_what_an_admin_set(
    api, site, business, monkeypatch
):
    monkeypatch.setattr(change_rate, "CHANGES_PER_MINUTE", 10_000)  # A 429 would hide what lies behind it.
    acme, globex = business.values()
    visitor, worked = site(acme.manager.secret), set()
    before = protected(api.ledger, acme)
    for (page, action), name in FORMS["manager"].items():
        noun, tried = page.split("/")[1], bodies(declared[name], acme, globex)
        ids = [*getattr(acme, noun), *getattr(globex, noun)] if "{id}" in page else [""]
        # A form sends all its fields, so one with every change stands for them.
        every_change = {field: value for body in tried for field, value in body.items()}
        for id, body in product(ids, [tried[0], every_change] if "{id}" in page else tried):
            path, fields = page.format(id=id), typed(body, acme) | {"form_id": f"{id} {body}"}
            response, where = visitor.submit(path, action, **fields), (path, action, body)
            if 'name="confirmed"' in response.text:
                assert_discreet(response.text, COSTS, globex, where, sent=f"{id} {body}")
                response = visitor.submit(path, action, **fields, confirmed="yes")
            assert response.status_code in ((403, 404) if id in getattr(globex, noun) else (200, 400, 403, 404)), where
            assert_discreet(response.text, COSTS, globex, where, sent=f"{id} {body}")
            if response.is_success:
                assert protected(api.ledger, acme) == before, where
                worked.add(name)
    assert protected(api.ledger, acme) == before
    assert (
        worked
        == set(FORMS["manager"].values())
        == {name for name, each in declared.items() if each.audience == "manager"}
    )


def typed(body, own):
    """As a person fills it in. A budget's form has one field for its customer or its key."""
    texts = {list: lambda items: format_list(list(map(str, items))), dict: format_tag_list}
    owner = next(
        (f"{name}:{body[name]}" for name in ("customer_id", "key_id") if name in body), f"customer_id:{own.id}"
    )
    return {"owner": owner, "hard": "true"} | {name: texts.get(type(value), str)(value) for name, value in body.items()}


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
def test_no_link_leads_a_customer_to_a_cost_or_to_another_customer(api, site, business):
    acme, globex = business.values()
    secrets = credentials(api, acme)
    for role in CUSTOMERS_ROLES:
        follow_links(site(secrets[role]), role, globex)
    assert "3.1313" in site(api.secret).page(f"/requests/{acme.entry}").text


def follow_links(visitor, role, globex):
    groups = ("customer_id", "key_id", "end_user", "upstream", "tag:team")
    waiting = [f"?period={MONTH}", f"/invoices?period={MONTH}" if role != "key" else ""]
    waiting += [f"/usage?period={MONTH}&group_by={group}&csv=usage" for group in groups]
    seen, texts = set(), []
    while waiting:
        response = visitor.page(path := waiting.pop(0))
        assert response.status_code == 200, (role, path)
        if not re.search("pdf|zip", response.headers["content-type"]):
            texts.append(text := response.text.replace("For cost tools", ""))
            assert_discreet(text, COSTS, globex, (role, path))
        for link in visitor.links_of(response):
            # One page of each kind: a path, with a table to download or a way to filter.
            url = urlsplit(link)
            query = dict(parse_qsl(url.query))
            kind = url.path, query.get("csv"), "invoice_line" in query, query.get("period") == MONTH
            if kind not in seen:
                seen.add(kind)
                waiting.append(link)
    assert any("4.30146681" in text for text in texts), role


@sqlite_only
def test_naming_another_customers_things_shows_nothing_of_them(api, site, business):
    secrets = credentials(api, business["acme"])
    for role in CUSTOMERS_ROLES:
        name_things_of(business["globex"], site(secrets[role]))


def name_things_of(other, visitor):
    for screen in all_screens():
        if "{id}" in screen.path or "{number}" in screen.path:
            assert visitor.page(filled(screen.path, other)).status_code in (403, 404), screen.path
    for page in ("", "/usage", "/requests", "/refusals"):
        for query in ("customer_id=globex", f"key_id={other.key}", f"invoice_line={other.line}"):
            assert "globex" not in visitor.page(f"{page}?period={MONTH}&{query}").text
    for page, table in (("/keys", "keys"), ("/budgets", "budgets")):
        for query in ("new_for=globex", f"new_for=key_id:{other.key}", f"key_id={other.key}", f"csv={table}"):
            assert_discreet(visitor.page(f"{page}?{query}").text, COSTS, other, (page, query), sent=query)
        theirs, unknown = (visitor.page(f"{page}/{id}") for id in (getattr(other, table)[0], "unknown"))
        assert visitor.words_of(theirs).replace(getattr(other, table)[0], "unknown") == visitor.words_of(unknown)
    assert visitor.table(f"/requests?request_id={other.request}", "entries") == []
