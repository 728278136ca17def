"""The checklist that takes an admin from an empty ledger to one that can invoice."""

import sqlalchemy as sa

from metering import pricing
from metering.accounts.keys import stored_status
from metering.billing.seller import seller_of
from metering.billing.tables import invoice_runs
from metering.core.config import UPSTREAM_KEY_ENV, Upstream
from metering.core.times import now_ms
from metering.dashboard.blocks import Block, Code, Item, Items, Link, Steps
from metering.dashboard.first_call import call_blocks, model_to_try, serving
from metering.dashboard.manager_blocks import managers_checklist
from metering.dashboard.page_request import PageRequest, url
from metering.ledger.entries import IS_REQUEST, Entry, entry_of
from metering.ledger.entry_pricing import charge_for
from metering.ledger.tables import entries
from metering.ledger.unpriced import gap_of
from metering.pricing.gaps import Gaps
from metering.reports.filters import Filters
from metering.reports.usage import usage_report
from metering.upstreams.example_call import known_model

_SERVE = f"{UPSTREAM_KEY_ENV}=YOUR_PROVIDER_KEY metering serve --upstream https://api.openai.com/v1"


def first_run(request: PageRequest) -> list[Block]:
    """Every step until a request has succeeded, then only those that are left, and none once a month is invoiced."""
    if request.principal.is_manager:
        return managers_checklist(request)
    if not request.principal.is_admin:
        return []
    with request.ledger.db.read() as connection:
        if connection.scalar(sa.select(invoice_runs.c.period).limit(1)):
            return []
        seller = _seller(request, connection)
        succeeded = IS_REQUEST & (entries.c.outcome != "upstream_error")
        if not connection.scalar(sa.select(entries.c.id).where(succeeded).limit(1)):
            return _checklist(request, connection, seller)
        total = usage_report(request.ledger, Filters(), connection=connection).total
    left = [] if seller.tone == "good" else [seller]
    if 0 < total.requests <= total.unpriced_requests:
        text = "No request has a price so far, so there is nothing to invoice."
        left.insert(0, Item("Price", text, "warn", Link("See what is missing", url("periods", request.this_month))))
    return [Items("Finish setting up", left)] if left else []


def _checklist(request: PageRequest, connection: sa.Connection, seller: Item) -> list[Block]:
    upstreams = request.ledger.config.upstreams
    model = model_to_try(request, map(known_model, upstreams))
    steps = [
        _upstream(upstreams),
        _key(request),
        _price(request, connection, serving(upstreams, model), model),
        _first_request(connection),
        seller,
    ]
    blocks: list[Block] = [Steps([(step.title, step.tone == "good") for step in steps]), Items("Get started", steps)]
    if not upstreams:
        note = "Stop the server, and start it like this with your provider's address and key."
        return [*blocks, Code("Connect an upstream", _SERVE, note)]
    return [*blocks, *call_blocks(request, upstreams, model, "Send a first request", "Afterwards reload this page.")]


def _upstream(upstreams: tuple[Upstream, ...]) -> Item:
    if upstreams:
        return Item("Upstream", f"Requests go to {', '.join(f'“{each.name}”' for each in upstreams)}.", "good")
    text = "None is set, so nothing can be proxied. Use the command below, or [[upstreams]] in metering.toml."
    return Item("Upstream", text, "warn", Link("Or import usage", url("events")))


def _key(request: PageRequest) -> Item:
    if active := request.first_key(stored_status() == "active"):
        text = f"“{active.name}” is active. Its secret was shown once, when the server first started or it was created."
        return Item("Key", text, "good", Link("Create another", url("keys")))
    return Item("Key", "Callers need a key of ours, and none is active.", "warn", Link("Create a key", url("keys")))


def _price(request: PageRequest, connection: sa.Connection, upstream: Upstream | None, model: str | None) -> Item:
    if upstream is None or model is None:
        text = "A model with a list price needs no price of yours, and any other does."
        text = f"No upstream serves {model}. Choose another model below." if model else text
        return Item("Price", text, "warn" if model else "info", Link("See list prices", url("catalogue")))
    name, provider, now = upstream.deployments.get(model, model), pricing.provider_of(upstream), now_ms()
    trial = Entry(
        customer_id=key.customer_id if (key := request.first_key()) else "",
        upstream=upstream.name,
        provider=provider,
        requested_model=model,
        model=name,
        region=pricing.region_of(upstream, model),
        started_at_ms=now,
        settled_at_ms=now,
        usage_source="provider",
        uncached_input_tokens=1,
        output_tokens=1,
    )
    book = pricing.book_of(request.ledger.db).current(connection)
    if gap := gap_of(Gaps(book, request.currency), trial):
        link = Link("Add a price", url("prices", model=name))
        link = Link("Add the exchange rate", url("prices", currency=gap.currency)) if gap.currency else link
        return Item("Price", f"{name}: {gap.problem(request.zone)}", "warn", link)
    charge = charge_for(book, request.currency, trial)
    if charge.cost_rates and charge.sell_rates == charge.cost_rates:
        has = "a list price, so it needs none of yours" if charge.cost_rates.origin == "catalogue" else "a cost price"
        text = f"{name} has {has}. Requests sell at cost until there is a sell price or a markup."
        return Item("Price", text, "good", Link("Add a sell price or markup", url("prices", side="sell")))
    return Item("Price", f"{name} has a price.", "good", Link("See prices", url("prices")))


def _first_request(connection: sa.Connection) -> Item:
    row = connection.execute(entries.select().where(IS_REQUEST).order_by(entries.c.id.desc()).limit(1)).first()
    if row is None:
        return Item("First request", "None has arrived yet.", "warn")
    last = entry_of(row)
    text = f"The last one failed at the upstream{f', with status {last.status}' if last.status else ''}."
    text += " Check the provider's key." if last.status in (401, 403) else " Check its address, and the model's name."
    return Item("First request", text, "bad", Link("See it", url("requests", last.id)))


def _seller(request: PageRequest, connection: sa.Connection) -> Item:
    if seller := seller_of(request.ledger, connection):
        return Item("Seller", f"Invoices are from “{seller.name}”.", "good", Link("See the details", url("seller")))
    text = "Invoices need your name, address and how to pay. Without a seller, a month gets only statements."
    return Item("Seller", text, "warn", Link("Set the seller", url("seller")))
