"""A small business, entered through the API: two customers, and a month that is closed, invoiced and corrected.

A million input tokens cost 3.1313. They sell for 37.37% more, 4.30146681, which leaves a margin of 1.17016681.
Every name that belongs to a customer holds its id.
"""

from types import SimpleNamespace

MONTH = "2025-01"


def seed(api):
    """Gives the ids of each customer's things, by customer."""
    api.made("/prices", model="*", input="3.1313", output="9", effective_from="2025-01-01")
    api.made("/prices", model="*", side="sell", markup_percent="37.37", effective_from="2025-01-01")
    api.made("/exchange-rates", currency="EUR", rate="1.1")
    customers = {name: _customer(api, name) for name in ("acme", "globex")}
    api.made(f"/periods/{MONTH}/close")
    for invoice in api.made(f"/periods/{MONTH}/invoices")["data"]:
        own = customers[invoice["customer_id"]]
        own.invoice, own.line = invoice["number"], invoice["lines"][0]["id"]
        api.made(f"/invoices/{own.invoice}/credit-notes", id=f"{own.id}-note", amount="1", reason=f"{own.id} outage")
        paid = {"amount": "2", "reference": f"{own.id} transfer", "invoice": own.invoice}
        own.payment = api.made("/payments", id=f"{own.id}-payment", customer_id=own.id, **paid)["id"]
    api.made("/prices", model="*", input="3.1313", output="8", effective_from="2025-01-02")
    assert api.made("/rerate", **{"from": "2025-01-01", "to": "2025-02-01"})["entries"]
    return customers


def seed_with_webhook(api):
    """Also gives each customer the ids of a webhook on the API's own server, and of its delivery."""
    customers, webhook = seed(api), api.made("/webhooks", url=api.url)["id"]
    delivery = api.made(f"/webhooks/{webhook}/test")["id"]
    for own in customers.values():
        own.webhook, own.delivery = webhook, delivery
    return customers


def use(api, customer_id, key_id, event_id, started_at, **counts):
    names = {"model": f"{customer_id}-model", "upstream": f"{customer_id}-host", "end_user": f"{customer_id}-user"}
    event = {"id": event_id, "key_id": key_id, "started_at": started_at, "tags": {"team": f"{customer_id}-team"}}
    api.made("/events", events=[{**event, **names, **counts}])


def _customer(api, name):
    api.made("/customers", id=name, name=f"{name} Ltd", country="IE", tax_percent="19")
    key = api.made("/keys", name=f"{name}-key", customer_id=name)
    api.made("/budgets", customer_id=name, limit="1000", period="total")
    budget = api.made("/budgets", key_id=key["id"], limit="500", period="total")
    api.made(f"/customers/{name}/credits", id=f"{name}-grant", kind="grant", amount="2", reason=f"{name} trial")
    api.made("/plans", id=f"{name}-plan")
    api.made(f"/customers/{name}/subscriptions", plan_id=f"{name}-plan")
    use(api, name, key["id"], "reads", f"{MONTH}-10T12:00:00Z", uncached_input_tokens=1_000_000)
    use(api, name, key["id"], "writes", f"{MONTH}-11T12:00:00Z", output_tokens=1_000)
    api.made("/adjustments", customer_id=name, amount="5", cost="3.1313", reason=f"{name} fee", booked_at=f"{MONTH}-20")
    entry = api.get("/entries", params={"customer_id": name}).json()["data"][0]
    return SimpleNamespace(
        id=name,
        key=key["id"],
        secret=key["secret"],
        budget=budget["id"],
        entry=entry["id"],
        request=entry["request_id"],
    )
