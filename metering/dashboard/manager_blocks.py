"""Self-service on the overview: a manager's way to a first request, and what needs its or an admin's attention."""

from collections.abc import Iterator

import sqlalchemy as sa

from metering.accounts import Customer
from metering.accounts.keys import stored_status
from metering.accounts.limits import matches
from metering.accounts.tables import api_keys
from metering.budgets.warnings import describe
from metering.core.patterns import is_exact
from metering.credits.balances import balance_of
from metering.dashboard import display
from metering.dashboard.blocks import Block, Item, Items, Link, Steps
from metering.dashboard.first_call import call_blocks, model_to_try, serving
from metering.dashboard.page_request import PageRequest, url
from metering.dashboard.service_attention import MOST_OF_A_KIND
from metering.ledger.entries import IS_REQUEST
from metering.ledger.tables import entries
from metering.operations.manager_rules import covering_budgets, customer_of, new_key_refusal, unlimited_customers
from metering.upstreams.example_call import known_model


def managers_checklist(request: PageRequest) -> list[Block]:
    """Shown until a request of the customer has succeeded."""
    customer = _own(request)
    with request.ledger.db.read() as connection:
        if _has_succeeded(connection, customer):
            return []
        limit = _spending_limit(request, connection, customer)
        can_create = new_key_refusal(connection, customer.id) is None
    first = Item("First request", "None has succeeded yet.", "warn", Link("See refusals", url("refusals")))
    steps = [limit, _key(request, can_create), first]
    progress = Steps([(step.title, step.tone == "good") for step in steps])
    return [progress, Items("Get started", steps), *how_to_call(request)]


def how_to_call(request: PageRequest) -> list[Block]:
    """For a manager. It offers only a model that the customer may use, and names no upstream."""
    customer = _own(request)
    usable = [each for each in request.ledger.config.upstreams if each.name in (customer.upstreams or [each.name])]
    named = (name for each in usable for name in (known_model(each), *each.named_models, *each.deployments) if name)
    known = [*filter(is_exact, customer.models), *named]
    allowed = (name for name in known if matches(customer.models, name))
    model = model_to_try(request, (name for name in allowed if serving(usable, name)))
    sdk = f"In an OpenAI SDK, the base URL is {request.origin}/v1."
    return call_blocks(request, usable, model, "Call a model", sdk) if usable else []


def self_service_items(request: PageRequest) -> Iterator[Item]:
    if request.principal.is_manager:
        yield from _for_a_manager(request)
    elif request.principal.sees_costs:
        yield from _unlimited_keys(request)


def _for_a_manager(request: PageRequest) -> Iterator[Item]:
    customer = _own(request)
    with request.ledger.db.read() as connection:
        if not _has_succeeded(connection, customer):  # The checklist says the same.
            return
        refusal = new_key_refusal(connection, customer.id)
    if refusal:
        yield Item("You cannot create keys", refusal.message, "info")
    elif not request.first_key(api_keys.c.created_by == request.principal.id):
        yield Item("You can create keys", "Make one for each application.", "info", _new_key(customer))


def _unlimited_keys(request: PageRequest) -> Iterator[Item]:
    theirs = api_keys.c.created_by.is_not(None), stored_status() == "active", request.names.may_see_key(api_keys)
    counting = sa.select(api_keys.c.customer_id, sa.func.count()).where(*theirs).group_by(api_keys.c.customer_id)
    with request.ledger.db.read() as connection:
        active = {id: count for id, count in connection.execute(counting) if request.get("customer_id") in (None, id)}
        if not active:
            return
        request.customers.fetch(active)
        unlimited = sorted(unlimited_customers(connection, (request.customers[id] for id in active)))
    for id in unlimited[:MOST_OF_A_KIND]:
        title = f"Nothing limits what {request.name_of('customer_id', id)} can spend"
        text = f"Its managers have {display.counted(active[id], 'active key')}, and no hard budget of yours covers it."
        yield Item(title, text, "warn", Link("Add a budget", url("budgets", new_for=f"customer_id:{id}")))
    if more := unlimited[MOST_OF_A_KIND:]:
        yield Item(display.counted(len(more), "more customer"), "Their managers' keys have no limit either.", "warn")


def _own(request: PageRequest) -> Customer:
    return request.customers[customer_of(request.principal)]


def _has_succeeded(connection: sa.Connection, customer: Customer) -> bool:
    succeeded = IS_REQUEST & (entries.c.outcome != "upstream_error") & (entries.c.customer_id == customer.id)
    return connection.scalar(sa.select(entries.c.id).where(succeeded).limit(1)) is not None


def _spending_limit(request: PageRequest, connection: sa.Connection, customer: Customer) -> Item:
    title = "Spending limit"
    if customer.prepaid:
        link = Link("See your account", url("customers", customer.id))
        if (left := balance_of(connection, customer.id).before_holds_nanos) <= 0:
            return Item(
                title, "Your account is prepaid, and has no credit. Ask the operator to add some.", "warn", link
            )
        return Item(title, f"Your account is prepaid, with {request.money(left)} left.", "good", link)
    if covering := covering_budgets(connection, customer.id):
        text = f"All your keys share the {describe(covering[0], request.currency)}."
        return Item(title, text, "good", Link("See budgets", url("budgets")))
    return Item(title, str(new_key_refusal(connection, customer.id)), "warn")


def _key(request: PageRequest, can_create: bool) -> Item:
    link = _new_key(_own(request)) if can_create else None
    if active := request.first_key(stored_status() == "active"):
        text = f"“{active.name}” is active. If you do not have its secret, replace that or create another key."
        return Item("Key", text, "good", Link("See keys", url("keys")))
    return Item("Key", "Calls need a key, and none is active. Its secret is shown once.", "warn", link)


def _new_key(customer: Customer) -> Link:
    return Link("Create a key", url("keys", new_for=customer.id))
