"""Every declared route, with every kind of credential. A new route is walked as soon as it is declared."""

import io
import re
import zipfile
from itertools import product

import msgspec
import pyarrow.parquet
import pypdf
import pytest

from metering.accounts import change_rate
from metering.accounts.access import WRITERS
from metering.api.app import all_endpoints
from metering.api.routing import Nothing
from metering.core.times import format_time, now_ms
from tests.support.business import MONTH, seed, use
from tests.support.databases import sqlite_only
from tests.support.isolation import UPSTREAMS, assert_discreet, bodies, protected, with_managers, without_noise

# The cost, markup and margin of the seeded business, and the names of fields that would hold them.
COSTS = re.compile(r'3\.1313|37\.37|1\.170166|markup|margin|price_id|cost_rates|reported_cost|\bcost[",\r\']')
REQUIRED = {"period": MONTH, "start_time": 1_736_467_200}
GROUPINGS = {
    "/api/v1/usage": ["customer_id,key_id,model,upstream", "end_user,tag:team"],
    "/v1/organization/usage/completions": [["project_id", "api_key_id", "user_id", "model"]],
    "/v1/organization/costs": [["project_id", "api_key_id", "line_item"]],
}

# Whoever opens one more route to customers has to say so here.
OPEN_TO_KEYS = "keys entries usage refusals exports/entries budgets allowance deferred /v1/organization"
OPEN_TO_BOUND_READERS = f"{OPEN_TO_KEYS} plans customers invoices invoice-lines periods/{{period}}/invoices.zip exports"
OPEN_TO_BOUND_READERS += " payments receivables"
OPEN_TO_MANAGERS = {"keys create", "keys rotate", "keys revoke", "budgets create", "budgets update", "budgets delete"}
ANSWERS = (200, 201, 400, 403, 404, 409)
ADMITTED = {
    "admin": ["admin"],
    "manager": ["admin", "manager"],
    "unbound": ["admin", "reader"],
    "token": ["admin", "manager", "reader", "bound"],
    "any": ["admin", "manager", "reader", "bound", "key"],
}


@pytest.fixture
def ledger(new_ledger):
    return new_ledger(upstreams=UPSTREAMS)


@pytest.fixture
def business(api, clock):
    clock("2026-11-18T12:00:00Z")
    return with_managers(api, seed)


def names_of(customer):
    """For each parameter that can name something of a customer's: that name, and one of nothing at all."""
    names = {
        "customer_id project_ids customers": (customer.id, "nobody"),
        "key_id api_key_ids keys": (customer.key, "key_0"),
        "request_id": (customer.request, "req_0"),
        "model models": (f"{customer.id}-model", "nobody-model"),
        "upstream": (f"{customer.id}-host", "nobody-host"),
        "end_user user_ids": (f"{customer.id}-user", "nobody-user"),
        "tag": (f"team:{customer.id}-team", "team:nobody-team"),
        "invoice_line invoice-lines": (customer.line, "INV-999999.1"),
        "invoices": (customer.invoice, "INV-999999"),
        "payments": (customer.payment, "nobody-payment"),
        "periods": (MONTH, MONTH),
        "plans": (f"{customer.id}-plan", "nobody-plan"),
        "entries": (str(customer.entry), "999999"),
        "budgets": (str(customer.budget), "999999"),
    }
    return {parameter: pair for parameters, pair in names.items() for parameter in parameters.split()}


def query_fields(endpoint):
    return {field.encode_name: field for field in msgspec.structs.fields(endpoint.parameters.get("query", Nothing))}


def noun_of(endpoint):
    """The segment before the path's parameter, if it has one."""
    match = re.search(r"([\w-]+)/{", endpoint.path)
    return match and match[1]


def ask(client, endpoint, in_path, **query):
    required = {name: REQUIRED[name] for name, field in query_fields(endpoint).items() if field.required}
    url = client.url + re.sub("{.*?}", in_path, endpoint.path)
    return client.request(endpoint.method, url, params=required | query)


def text_of(response):
    content = io.BytesIO(response.content)
    if response.content.startswith(b"%PDF"):
        body = " ".join(page.extract_text() for page in pypdf.PdfReader(content).pages)
    elif response.content.startswith(b"PK"):
        body = str(zipfile.ZipFile(content).namelist())
    elif response.content.startswith(b"PAR1"):
        table = pyarrow.parquet.read_table(content)
        body = f"{table.column_names} {table.to_pylist()}"
    else:
        body = response.text
    headers = [f"{name}: {value}" for name, value in response.headers.items() if name.startswith("x-")]
    return f"{response.status_code} {headers} {body}"


def reads(client, endpoints, customer):
    """What the client is told about a customer by each route, in each of its formats and groupings."""
    told = {}
    for endpoint in endpoints:
        fields = query_fields(endpoint)
        queries = [{"key_id": customer.key} if endpoint.path.endswith("/allowance") else {}]
        queries += [{"group_by": names} for names in GROUPINGS.get(endpoint.path, [])]
        queries += [{**query, "format": "csv"} for query in queries if "format" in fields]
        in_path = names_of(customer)[noun][0] if (noun := noun_of(endpoint)) else ""
        for query in queries:
            told[endpoint.path, str(query)] = text_of(ask(client, endpoint, in_path, **query))
    return told


def open_to(*audiences):
    return [endpoint for endpoint in all_endpoints() if endpoint.audience in audiences]


def customers_clients(api, own):
    """The manager comes last, since it revokes the key."""
    return {"key": api.using(own.secret), "bound": api.reader(own.id), "manager": own.manager}


def test_customers_reach_only_their_routes_and_only_a_manager_changes_anything():
    assert {endpoint.operation.name for endpoint in open_to("manager")} == OPEN_TO_MANAGERS
    for endpoint in all_endpoints():
        if endpoint.method != "GET" and endpoint.audience not in WRITERS:
            assert (endpoint.path, endpoint.audience) == ("/api/v1/reconciliations", "unbound")
    for audience, starts in [("any", OPEN_TO_KEYS), ("token", OPEN_TO_BOUND_READERS)]:
        for endpoint in open_to(audience):
            assert endpoint.path.removeprefix("/api/v1/").startswith(tuple(starts.split())), endpoint.path


@sqlite_only
def test_each_route_admits_its_audience_and_nobody_else(api):
    revoked = api.key()
    api.delete(f"/keys/{revoked.key_id}")
    strangers = [api.using(None), api.using("unknown"), revoked, api.key(expires_at="2020-01-01")]
    callers = {"admin": api, "manager": api.manager("default"), "reader": api.reader()}
    callers |= {"bound": api.reader("default"), "key": api.key()}
    for endpoint in all_endpoints():
        # The unknown parameter stops an admitted caller just short of the endpoint itself.
        statuses = [ask(client, endpoint, "1", unknown="").status_code for client in [*callers.values(), *strangers]]
        assert statuses == [400 if role in ADMITTED[endpoint.audience] else 403 for role in callers] + [401] * 4, (
            endpoint.path
        )


def test_a_customer_is_told_no_cost_and_nothing_that_depends_on_another(api, business):
    acme, globex = business.values()
    bound, key = api.reader("acme"), api.using(acme.secret)
    to_reader, to_key = reads(bound, open_to("token", "any"), acme), reads(key, open_to("any"), acme)
    for where, text in [*to_reader.items(), *to_key.items()]:
        assert text.startswith("200"), (where, text)
        assert_discreet(text, COSTS, globex, where)
    assert reads(acme.manager, open_to("token", "any"), acme) == to_reader
    for id, endpoint in product(acme.budgets, open_to("any")):
        if noun_of(endpoint) == "budgets":
            assert_discreet(text_of(ask(acme.manager, endpoint, id)), COSTS, globex, (endpoint.path, id))
    assert "acme-user" in acme.manager.get(f"/budgets/{acme.each_end_user}/end-users").text
    assert "4.301466810" in to_key["/api/v1/entries", "{}"]

    # The same search does find what an unbound reader is told.
    to_staff = reads(api.reader(), open_to("any"), acme)
    for path in ["entries", "usage", "exports/entries.csv", "exports/entries.jsonl", "exports/entries.parquet"]:
        assert COSTS.search(without_noise(to_staff[f"/api/v1/{path}", "{}"])), path
        assert "globex" in to_staff[f"/api/v1/{path}", "{}"] or path == "usage"

    def busy(customer_id, key_id):
        for started_at in (f"{MONTH}-10T12:00:00Z", format_time(now_ms())):
            use(api, customer_id, key_id, started_at, started_at, output_tokens=777)
        api.made("/budgets", key_id=key_id, limit="7", period="day")

    busy("globex", api.key("globex").key_id)
    api.made("/customers/globex/credits", id="more", kind="purchase", amount="70", reason="More")
    assert reads(bound, open_to("token", "any"), acme) == to_reader
    assert reads(key, open_to("any"), acme) == to_key

    # To a key, even its own customer's other keys are strangers. They share only the customer's allowance.
    busy("acme", api.key("acme").key_id)
    moved = {where[0] for where, text in reads(key, open_to("any"), acme).items() if text != to_key[where]}
    assert moved == {"/api/v1/allowance"}


def test_another_customers_things_look_exactly_like_things_that_do_not_exist(api, business):
    acme, globex = business.values()
    own, others = names_of(acme), names_of(globex)
    for role, client in customers_clients(api, acme).items():
        for endpoint in open_to("any", *([] if role == "key" else ["token"])):
            noun = noun_of(endpoint)
            for parameter in filter(others.__contains__, [noun, *query_fields(endpoint)]):
                told = []
                for name in others[parameter]:
                    if parameter == noun:
                        response = ask(client, endpoint, name)
                    else:
                        response = ask(client, endpoint, own[noun][0] if noun else "", **{parameter: name})
                    error = response.is_error and (response.status_code, response.text.replace(name, ""))
                    told.append(error or text_of(response))
                assert told[0] == told[1], (endpoint.path, parameter)
    for client in (api.reader("acme"), acme.manager):
        after = [client.get("/keys", params={"cursor": id}).json() for id in (acme.key, globex.key, "key_0")]
        assert after[0] != after[1] == after[2]


@sqlite_only
def test_no_change_by_a_customer_touches_another_shows_a_cost_or_loosens_what_an_admin_set(api, business, monkeypatch):
    monkeypatch.setattr(change_rate, "CHANGES_PER_MINUTE", 10_000)  # A 429 would hide what lies behind it.
    acme, globex = business.values()
    clients, before, worked = customers_clients(api, acme), protected(api.ledger, acme), set()

    def attempt(role, endpoint, id, body):
        """As a preview, for real, and then again as a replay if it has an id."""
        url, told = api.url + re.sub("{.*?}", id, endpoint.path), []
        for query in ["?preview=true"] * endpoint.operation.has_preview + [""] * (1 + ("id" in body)):
            response, where = clients[role].request(endpoint.method, url + query, json=body), (role, url, query, body)
            assert response.status_code in ((403,) if role not in ADMITTED[endpoint.audience] else ANSWERS), where
            assert_discreet(response.text, COSTS, globex, where, sent=f"{id} {body}")
            if response.is_success and not query:
                assert protected(api.ledger, acme) == before, where
                worked.add((role, endpoint.operation.name))
            told.append((response.status_code, response.is_error and response.text.replace(f'"{id}\\"', "")))
        return told

    changes = [endpoint for endpoint in all_endpoints() if endpoint.operation]
    for role in clients:
        for endpoint in sorted(changes, key=lambda endpoint: endpoint.method == "DELETE"):
            noun = noun_of(endpoint)
            if role not in ADMITTED[endpoint.audience]:
                attempt(role, endpoint, names_of(acme).get(noun, ["1"])[0], {})
                continue
            tried = bodies(endpoint.operation, acme, globex)
            for body in tried if noun else []:
                for id in getattr(acme, noun):
                    attempt(role, endpoint, id, body)
                others = getattr(globex, noun) if body == tried[0] else getattr(globex, noun)[:1]
                unknown = attempt(role, endpoint, "unknown", body)
                assert [attempt(role, endpoint, id, body) for id in others] == [unknown] * len(others), endpoint.path
            told = {} if noun else {str(body): attempt(role, endpoint, "", body) for body in tried}
            for body in tried if told else []:
                if "id" in body:  # Whoever has that id, it is free for this customer.
                    assert [status for status, _ in told[str(body)]] == [200, 201, 200], body
                for field, (others, unknown) in {
                    "customer_id": ("globex", "nobody"),
                    "key_id": (globex.key, "key_0"),
                }.items():
                    if body.get(field) == others:
                        assert told[str(body)] == told[str(body | {field: unknown})], body
    assert protected(api.ledger, acme) == before
    assert worked == {("manager", name) for name in OPEN_TO_MANAGERS}
