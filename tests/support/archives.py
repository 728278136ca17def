"""A business whose January has one of everything, and is closed, invoiced and then partly corrected.

January has 14 entries. Five stay in the database when it is archived: a fee, the plan's fee, and the three entries of
two requests that are corrected in February.
"""

from types import SimpleNamespace

from metering.core.times import parse_time
from metering.ledger.entries import Entry
from metering.ledger.entry_pricing import priced

MONTH = "2025-01"
END_USER = "a private person"


def event(id, day, **fields):
    counts = {"uncached_input_tokens": 1_000_000, "tags": {"team": "search"}, "end_user": END_USER}
    return {"id": id, "key_id": "key_app", "model": "m", "started_at": f"{day}T10:20:00Z", **counts, **fields}


EVENTS = [
    event("plain", f"{MONTH}-02"),
    event("with units", f"{MONTH}-03", units={"gpu_seconds": "1.5"}, details={"input_audio_tokens": 5}, region="eu"),
    event("beyond 64 bits", f"{MONTH}-04", model="dear", uncached_input_tokens=10**12, end_user=None),
    event("corrected in time", f"{MONTH}-05", model="early"),
    event("corrected late", f"{MONTH}-06", model="late"),
    event("last", f"{MONTH}-30", tags={"team": "ads"}),
    event("february", "2025-02-10"),
]


def seed_history(api):
    api.patch("/seller", json={"name": "Seller Ltd"})
    api.made("/customers", id="acme", tax_percent="19")
    api.made("/customers", id="free")
    key = api.made("/keys", id="app", name="app", customer_id="acme")
    api.made("/prices", model="*", input="2", output="10", units={"gpu_seconds": "1"}, effective_from="2024-01-01")
    api.made("/prices", model="dear", input="50000", output="1", effective_from="2024-01-01")
    api.made("/plans", id="pro", fee="9")
    api.made("/customers/acme/subscriptions", plan_id="pro", starts_on=f"{MONTH}-04")
    api.made("/customers/acme/credits", kind="grant", amount="3", booked_at=f"{MONTH}-01", expires_at=f"{MONTH}-20")
    api.made("/budgets", customer_id="acme", limit="1", period="total", hard=False)
    api.made("/events", events=EVENTS)
    at_ms = parse_time(f"{MONTH}-15T08:00:00Z", "")
    proxied = {"started_at_ms": at_ms, "settled_at_ms": at_ms, "outcome": "completed", "usage_source": "provider"}
    proxied |= {"customer_id": "acme", "key_id": "key_app", "upstream": "u", "output_tokens": 1_000}
    entries = [
        Entry(request_id="req_1", model="m", stream=True, status=200, unread=["new_field"], **proxied),
        Entry(request_id="req_2", model="m", **proxied),
        Entry(request_id="req_2:late", parent_request_id="req_2", model="late", **proxied),
        Entry(request_id="req_3", model="m", **proxied | {"customer_id": "free", "key_id": None, "output_tokens": 0}),
    ]
    with api.ledger.transaction() as txn:
        txn.post(priced(txn, entries))
    api.made("/adjustments", id="fee", customer_id="acme", amount="5", reason="Set-up", booked_at=f"{MONTH}-20")
    _reprice(api, "early")
    api.made(f"/periods/{MONTH}/close", force=True)
    invoice = api.made(f"/periods/{MONTH}/invoices")["data"][0]
    _reprice(api, "late")
    api.made("/events", events=[event("entered late", f"{MONTH}-25")])
    api.made("/periods/2025-02/close")
    api.made("/periods/2025-02/invoices")
    api.made(f"/invoices/{invoice['number']}/credit-notes", amount="1", reason="Outage")
    return SimpleNamespace(invoice=invoice, secret=key["secret"])


def _reprice(api, model):
    api.made("/prices", model=model, input="1", output="1", effective_from="2024-01-01")
    assert api.made("/rerate", model=model)["entries"]
