"""What needs attention apart from usage: refusals, credit, webhooks, and the ledger's own state."""

from collections.abc import Iterator
from urllib.parse import urlsplit

import sqlalchemy as sa

from metering.accounts.tables import customers
from metering.billing.periods import list_periods
from metering.billing.stale_prices import QUICK, StalePrices, stale_prices
from metering.core.times import DAY_MS, now_ms
from metering.credits.balances import balances_of
from metering.dashboard import display
from metering.dashboard.blocks import Item, Link
from metering.dashboard.page_request import PageRequest, Parameter, url
from metering.dashboard.selection import FILTER_NAMES, Changes, Selection
from metering.ledger import deferred_work, leases
from metering.ledger.deferred_views import problem_of
from metering.reports.refusals import RefusalTotal, total_refusals
from metering.webhooks.failures import failing_webhooks

MOST_OF_A_KIND = 3
# A busy worker always has a backlog of a moment, so only an older one is reported.
BACKLOG_AGE_MS = 10_000


def service_items(request: PageRequest, selection: Selection) -> Iterator[Item]:
    refusals = total_refusals(request.ledger, selection.filters)
    yield from _credit(request, selection, refusals)
    yield from _refusals(request, selection, refusals)
    if request.principal.is_among("unbound"):
        yield from _ledger(request)
    if request.principal.is_admin:
        yield from _webhooks(request)


def stale_item(request: PageRequest, stale: StalePrices, *, has_link: bool = True) -> Item:
    changes = map(request.money, (stale.change.amount_change_nanos, stale.change.cost_change_nanos))
    month = display.month(stale.period.start_ms, request.zone)
    cause = "subscription or price" if stale.after_subscription else "price, withdrawal or exchange rate"
    text = f"A backdated {cause} changes {month} {stale.extent(*changes)}"
    link = Link("Review it", url("periods", stale.period.month)) if has_link else None
    return Item(stale.summary, f"{text} {stale.consequence}", "warn", link)


def refusals_url(selection: Selection, **changes: Parameter) -> str:
    """Links to the refusals, leaving out the filters that apply only to entries."""
    of_entries: Changes = dict.fromkeys(name for name in FILTER_NAMES if name not in ("customer_id", "key_id"))
    return selection.url("refusals", **of_entries | changes)


def _refusals(request: PageRequest, selection: Selection, totals: list[RefusalTotal]) -> Iterator[Item]:
    unknown = sum(total.count for total in totals if not total.key_id)
    if known := [total for total in totals if total.key_id]:
        most, owner = known[0], request.name_of("key_id", known[0].key_id)
        if request.principal.customer_id is None:
            owner += f" ({request.name_of('customer_id', most.customer_id)})"
        text = f"{owner} had {display.count(most.count)} with {most.status} {most.code}."
        title = display.counted(sum(total.count for total in known), "refused request")
        link = Link("See them", refusals_url(selection, has="key_id" if unknown else None))
        yield Item(title, text, "bad" if any(map(_is_recent, known)) else "info", link)
    # Any server on the internet gets some of these.
    if unknown:
        link = Link("See them", refusals_url(selection, lacks="key_id"))
        yield Item(f"{display.counted(unknown, 'request')} with no known key", "They were refused.", "info", link)


def _is_recent(total: RefusalTotal) -> bool:
    return now_ms() - total.last_hour_ms < DAY_MS


def _credit(request: PageRequest, selection: Selection, refusals: list[RefusalTotal]) -> Iterator[Item]:
    """A request is refused as soon as the credit is less than the most that it could cost, which is before zero."""
    if not request.principal.is_among("token"):
        return
    refused = {total.customer_id for total in refusals if total.code == "insufficient_credit" and _is_recent(total)}
    query = sa.select(customers.c.id).where(customers.c.prepaid, request.names.may_see_customer(customers))
    with request.ledger.db.read() as connection:
        prepaid = [id for id in sorted(connection.scalars(query)) if selection.filters.customer_id in (None, id)]
        available = {id: balance.available_nanos for id, balance in balances_of(connection, prepaid).items()}
    short = sorted((id for id in prepaid if id in refused or available[id] <= 0), key=lambda id: id not in refused)
    for id in short[:MOST_OF_A_KIND]:
        link, name = Link("See the balance", url("customers", id)), request.name_of("customer_id", id)
        has, was, its = (
            (f"{name} has", f"{name} was", "Its") if request.principal.sees_costs else ("You have", "You were", "Your")
        )
        if available[id] <= 0:
            yield Item(f"{has} no credit left", f"{its} requests are refused.", "bad", link)
        else:
            text = f"{its} credit is now {request.money(available[id])}. It must cover the most that a request can use."
            yield Item(f"{was} refused for lack of credit", text, "bad", link)
    if len(short) > MOST_OF_A_KIND:
        title = display.counted(len(short) - MOST_OF_A_KIND, "more customer")
        yield Item(title, "Also short of credit.", "bad", Link("See customers", url("customers")))


def _webhooks(request: PageRequest) -> Iterator[Item]:
    with request.ledger.db.read() as connection:
        failing = failing_webhooks(connection)
    for each in failing[:MOST_OF_A_KIND]:
        # The rest of a URL often holds a token.
        host, last = urlsplit(each.webhook.url).hostname, each.attempts[0]
        answer = f"on {display.moment(last.at_ms, request.zone)}: {last.answer.rstrip('.')}."
        link = Link("See the endpoint", url("webhooks", each.webhook.id))
        if each.webhook.enabled:
            text = f"The last {len(each.attempts):,} attempts failed, the latest {answer}"
            yield Item(f"Webhook deliveries to {host} are failing", text, "bad", link)
        else:
            yield Item(f"The webhook at {host} gets no events", f"Its own answer disabled it {answer}", "warn", link)
    if len(failing) > MOST_OF_A_KIND:
        title = display.counted(len(failing) - MOST_OF_A_KIND, "more webhook")
        yield Item(title, "Also failing.", "bad", Link("See webhooks", url("webhooks")))


def _ledger(request: PageRequest) -> Iterator[Item]:
    now = now_ms()
    with request.ledger.db.read() as connection:
        behind = [each for each in leases.all_workers(connection) if now - each.caught_up_to_ms > BACKLOG_AGE_MS]
        set_aside = leases.count_set_aside(connection)
        deferred, oldest = deferred_work.count_pending(connection), deferred_work.pending(connection, limit=100)
        periods = list_periods(connection, request.zone)
    if waiting := [each for each in behind if each.backlog_bytes or each.lease_until_ms < now]:
        since = display.moment(min(each.caught_up_to_ms for each in waiting), request.zone)
        text = f"Requests since {since} may be missing here until the journals reach the ledger."
        yield Item(f"Backlog on {display.counted(len(waiting), 'worker')}", text, "bad")
    if set_aside:
        text = "They are not in the ledger. Run “metering set-aside list”."
        yield Item(f"{display.counted(set_aside, 'record')} set aside", text, "bad")
    if deferred:
        config = request.ledger.config
        problems = (f"{work.deferred.id}: {cause}" for work in oldest if (cause := problem_of(config, work)))
        problem = next(problems, None)
        text = problem or f"The oldest is from {display.moment(oldest[0].request.started_at_ms, request.zone)}."
        title = f"Batches and background responses not charged yet: {display.count(deferred)}"
        yield Item(title, f"{text} Run “metering deferred list”.", "warn" if problem else "info")
    to_invoice = [period for period in periods if period.status != "invoiced"]
    yield from (stale_item(request, each) for each in stale_prices(request.ledger, to_invoice[-MOST_OF_A_KIND:], QUICK))
    if due := [period for period in to_invoice if period.end_ms <= now]:
        title = f"{display.month(due[-1].start_ms, request.zone)} is not invoiced"
        text = "It is closed." if due[-1].is_closed else "The month has ended."
        yield Item(title, text, "warn", Link("Review it", url("periods", due[-1].month)))
