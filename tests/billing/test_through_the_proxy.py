import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import httpx

from metering.billing.store import invoices_of
from tests.support.billing import Office
from tests.support.service import CHAT
from tests.support.sockets import wait_for


def blockers(api):
    return {blocker["code"]: blocker["names"] for blocker in api.get("/periods/2025-11").json()["blockers"]}


def test_a_stream_that_outlasts_a_forced_close_is_billed_once_in_the_next_month(clock, serve, upstream):
    clock("2025-11-30T23:50:00Z")
    proxy = serve()
    api = proxy.api
    upstream.streams(usage=(1_000_000, 100_000))
    proxy.call()
    may_end, usage = threading.Event(), (2_000_000, 100_000)
    upstream.sends([*CHAT.opening(usage, "m"), CHAT.delta(" word", "m"), may_end, *CHAT.closing(" word", usage, "m")])
    clock("2025-11-30T23:59:50Z")
    caller = proxy.open()
    caller.read_words(1)

    clock("2025-12-01T00:00:05Z")
    wait_for(lambda: list(blockers(api)) == ["open_requests"])
    (request_id,) = blockers(api)["open_requests"]
    refused = api.post("/periods/2025-11/close")
    assert refused.status_code == 409
    assert request_id in refused.json()["error"]["message"]
    api.made("/periods/2025-11/close", force=True)
    (november,) = api.made("/periods/2025-11/invoices")["data"]
    assert november["total"] == "3.00"
    paths = [f"/exports/{name}?period=2025-11" for name in ("entries.csv", "focus.csv", "xero.csv")]
    paths += ["/invoices/INV-000001", "/invoices/INV-000001/pdf", "/periods/2025-11"]
    before = [api.get(path).raise_for_status().content for path in paths]

    clock("2025-12-01T00:00:30Z")
    may_end.set()
    caller.read_to_end()
    late = proxy.entries(2)[1]
    assert (late.request_id, late.booked_at) == (request_id, "2025-12-01T00:00:00.000Z")
    api.made("/prices", model="m", input="4", output="10", effective_from="2025-11-01")
    api.made("/rerate", request_id=proxy.entries(2)[0].request_id, **{"from": "2025-11-01", "to": "2025-12-01"})
    assert [api.get(path).content for path in paths] == before

    clock("2026-01-01T00:01:00Z")
    wait_for(lambda: api.post("/periods/2025-12/close").is_success)
    (december,) = api.made("/periods/2025-12/invoices")["data"]
    assert [(line["description"], line["amount"]) for line in december["lines"]] == [
        ("Correction to 2025-11: m, input tokens", "-2.00"),
        ("Correction to 2025-11: m, input tokens", "4.00"),
        ("Late usage for 2025-11: m, input tokens", "4.00"),
        ("Late usage for 2025-11: m, output tokens", "1.00"),
    ]


def test_a_server_killed_amid_an_invoice_run_bills_each_entry_once_when_run_again(clock, serve, launch, upstream):
    clock("2025-11-20")
    proxy = serve()
    office = Office(proxy.ledger)
    office.credit("2025-11-01", "0.01", customer_id="default")
    succeed = upstream.script
    upstream.script = lambda call: call.answer(b"{}", 500) if len(upstream.calls) % 2 else succeed(call)
    with proxy.ledger.transaction():
        statuses = [proxy.call().status_code for _ in range(4)]
    statuses += [proxy.call().status_code for _ in range(16)]
    assert statuses == [500, 200] * 10
    proxy.entries(20)
    assert office.available("default") == Decimal("-0.02")
    for number in range(200):
        office.customer(f"team-{number}")
        office.spend("2025-11-10", "1", customer_id=f"team-{number}")
    clock("2025-12-02")
    wait_for(lambda: proxy.api.post("/periods/2025-11/close").is_success)

    server = launch(like=proxy)
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(server.api.post, "/periods/2025-11/invoices")
        wait_for(lambda: next(invoices_of(proxy.ledger.db), None))
        server.kill()
    assert isinstance(run.exception(), httpx.TransportError)
    assert 0 < len(list(invoices_of(proxy.ledger.db))) < 201
    assert office.differences() == []

    server.start()
    invoices = server.api.made("/periods/2025-11/invoices")["data"]
    assert [invoice["number"] for invoice in invoices] == [f"INV-{number:06d}" for number in range(1, 202)]
    assert len({invoice["customer_id"] for invoice in invoices}) == 201
    first = invoices[0]
    assert (first["subtotal"], first["credit_applied"], first["total"]) == ("0.03", "0.01", "0.02")
    assert [line["quantity"] for line in first["lines"]] == [10_000, 1_000, 10]
    assert (office.available("default"), office.available("team-0"), office.differences()) == (0, 0, [])
