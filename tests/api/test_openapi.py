import re
from pathlib import Path

import jsonschema
import pytest
from starlette.routing import compile_path

from metering.api.app import routes
from metering.core.times import now_ms
from metering.ledger import settled_records
from metering.ledger.deferred_records import Deferred
from metering.ledger.records import Record, Request
from tests.support.business import MONTH, seed
from tests.support.databases import sqlite_only
from tests.support.fake_stripe import stripe_account
from tests.support.mail_server import EMAIL, URL_ENV, mail_server
from tests.support.signed_in import open_session

pytestmark = sqlite_only

MANUAL = Path(__file__).parents[2] / "docs" / "reference" / "routes.md"


@pytest.fixture
def ledger(new_ledger, tmp_path):
    return new_ledger(email=EMAIL, archive_dir=str(tmp_path))


def operations_of(description):
    return {
        (method.upper(), path): each for path, item in description["paths"].items() for method, each in item.items()
    }


def submit_batch(ledger, customer):
    call = "acme-host", None, "openai-chat", "acme-model", False, {}, None
    request = Request("req_1", now_ms(), customer.key, customer.id, *call, batch_id="batch_1")
    work = Deferred("openai-batch", "batch_1", "/v1/batches/batch_1", "/v1/chat/completions")
    settled_records.enter(ledger, [Record(request, now_ms(), outcome="completed", deferred=work)], [])


def tour(api):
    """Calls every route with success, and some without."""
    api.patch("/seller", json={"name": "Seller Ltd", "country": "DE", "tax_id": "DE000000000"})
    acme = seed(api)["acme"]
    token = api.made("/tokens", name="finance")["id"]
    api.delete(f"/sessions/{open_session(api.ledger)}")
    open_session(api.ledger)
    api.get("/sessions")
    api.made("/sessions/end-all", holder="operator")
    # Nothing is sent to it: only a whole server delivers webhooks.
    webhook = "/webhooks/" + api.made("/webhooks", url=api.url)["id"]
    delivery = api.made(f"{webhook}/test")["id"]
    bill = {"name": "bill.csv", "text": f"date,model,cost\n{MONTH}-10,acme-model,4\n{MONTH}-11,acme-model,1"}
    for path in ["/reconciliations", "/reconciliations/book"]:
        api.made(path, upstream="acme-host", period=MONTH, files=[bill])
    activity = f"generation_id,created_at,cost_total,tokens_prompt,tokens_completion\ngen-1,{MONTH}-10,0.1,10,10"
    api.made("/reconciliations/correct", upstream="acme-host", files=[{"name": "activity.csv", "text": activity}])
    api.made("/reconciliations/take-back", period=MONTH)
    api.made("/customers/acme/credits", id="trial", kind="grant", amount="1", expires_at="2999-01-01")
    api.made("/customers/acme/credits/trial/void")
    api.made("/customers/acme/credit-invoices", amount="100")
    api.made("/plans", id="pro", fee="99", discounts=[{"above": "1000", "percent": "10"}])
    api.made("/customers/acme/subscriptions", plan_id="pro")
    for path in ["/plans", "/plans/pro", "/plans/pro/prices", "/customers/acme/subscriptions"]:
        api.get(path)
    api.made("/payments/import", text=f"date,amount,reference\n{MONTH}-28,0.01,{acme.invoice}\n{MONTH}-28,5,Interest")
    api.made("/payments", id="pay-1", customer_id="acme", amount="0.01", invoice=acme.invoice)
    api.made("/payments/pay-1/reverse", reason="Chargeback")
    api.made(f"/invoices/{acme.invoice}/write-off", reason="Insolvent")
    for path in ["/payments", "/payments/pay-1", "/receivables", "/receivables/aging"]:
        api.get(path)
    for path in [f"/keys/{acme.key}/rotate", "/prices/1/withdraw", f"{webhook}/rotate"]:
        api.made(path)
    api.made(f"{webhook}/deliveries/{delivery}/retry")
    api.made(f"{webhook}/retry-failed")
    listed = '{"id": "new", "match": {"equals": "new"}, "prices": {"input_mtok": 1}}'
    api.made("/catalogue/update", data=f'[{{"id": "openai", "models": [{listed}]}}]')
    api.made("/catalogue/reset")
    submit_batch(api.ledger, acme)
    api.get("/deferred")
    api.get("/seller")
    api.delete("/seller")
    for path in ["/deferred/batch_1/poll", "/deferred/batch_1/abandon"]:
        api.made(path)
    for path in ["/customers/acme", f"/keys/{acme.key}", f"/budgets/{acme.budget}", webhook]:
        api.get(path)
        api.patch(path, json={})
    lists = "customers keys tokens prices catalogue exchange-rates entries refusals budgets webhooks periods invoices"
    for path in [
        *lists.split(),
        *("catalogue/models", "exports/prices.csv"),
        *("audit", "audit/1", "exports/audit.csv", "exports/audit.jsonl"),
        *(f"customers/acme/{part}" for part in ["credits", "balance", "roll-forward", "draft-invoice"]),
        *(f"invoices/{acme.invoice}{part}" for part in ["", "/pdf", "/xml", "/credit-notes"]),
        *(f"invoice-lines/{acme.line}/entries", f"periods/{MONTH}/invoices.zip"),
        *(f"exports/entries.{kind}" for kind in ["csv", "jsonl", "parquet"]),
        *(f"exports/{name}.csv?period={MONTH}" for name in ["focus", "journal", "xero", "quickbooks"]),
        *(f"usage?{query}" for query in ["", "bucket=day&group_by=model,tag:team", "format=csv", "bucket=year"]),
        *(f"entries/{acme.entry}", "entries/999", f"allowance?key_id={acme.key}"),
        *(f"periods/{MONTH}", f"{webhook}/deliveries", f"{webhook}/deliveries/{delivery}"),
    ]:
        api.get(path)
    for program in ["xero", "quickbooks"]:
        api.patch(f"/exports/{program}/options", json={"date_order": "ymd"})
        api.get(f"/exports/{program}/options")
    with mail_server() as mailbox, pytest.MonkeyPatch.context() as patch:
        patch.setenv(URL_ENV, mailbox.url)
        api.patch("/customers/acme", json={"email": "ap@example.com"})
        for path in [f"/invoices/{acme.invoice}", f"/periods/{MONTH}"]:
            api.made(f"{path}/send")
            api.get(f"{path}/mail")
    with stripe_account() as fake:
        api.made("/stripe/link", customer_id="acme", stripe_id=fake.add("customers", email="ap@example.com")["id"])
        api.made("/stripe/push")
        api.get("/stripe/documents")
    each = api.made("/budgets", key_id=acme.key, end_user="*", limit="5", period="total")["id"]
    api.get(f"/budgets/{each}/end-users")
    for path in ["usage/completions", "usage/embeddings", "costs"]:
        api.get(f"{api.url}/v1/organization/{path}?start_time=1736467200&group_by[]=project_id&group_by[]=api_key_id")
    api.made(f"/periods/{MONTH}/archive")
    api.get("/archives")
    api.made(f"/periods/{MONTH}/restore")
    for path in [f"/keys/{acme.key}", f"/tokens/{token}", f"/budgets/{acme.budget}", webhook, "/end-users/acme-user"]:
        api.delete(path)


def test_every_route_is_described_and_answers_as_described(api):
    description = api.using(None).get("/openapi.json").json()
    operations = operations_of(description)
    served = {route.path.replace(":path", "") for route in routes(api.ledger)}
    assert served - set(description["paths"]) == {"/api/v1/openapi.json", "/api/v1/{unknown}"}
    assert len({operation["operationId"] for operation in operations.values()}) == len(operations)

    responses = []
    api.event_hooks["response"] = [responses.append]
    tour(api)
    succeeded, fixed_first = set(), sorted(description["paths"], key=lambda path: path.count("{"))
    for response in responses:
        path = next(path for path in fixed_first if compile_path(path)[0].match(response.url.path))
        described = operations[response.request.method, path]["responses"]
        content = described["4XX" if response.is_client_error else str(response.status_code)]["content"]
        schema = content[response.headers["content-type"].partition(";")[0]].get("schema")
        if schema:
            validator = jsonschema.Draft202012Validator({**schema, "components": description["components"]})
            validator.validate(response.json())
        if response.is_success:
            succeeded.add((response.request.method, path))
    assert succeeded == set(operations)


def test_the_manual_lists_every_route_and_who_may_call_it(api):
    real = {
        (method, path, operation["description"].splitlines()[-1])
        for (method, path), operation in operations_of(api.get("/openapi.json").json()).items()
    }
    assert set(re.findall(r"^### `([A-Z]+) (\S+)`\n\n.* (Needs .*)", MANUAL.read_text(), re.MULTILINE)) == real
