"""Endpoints for prices and exchange rates. They show costs and markups, so a customer reads only its plans' rates."""

from starlette.responses import Response

from metering.api.downloads import download
from metering.api.routing import Call, Endpoints, Only, Page, Paging
from metering.core.search import Search, matching
from metering.core.times import now_ms
from metering.ledger.posting import Ledger
from metering.plans.store import get_plan
from metering.pricing import exchange, prices, wording
from metering.pricing.book import Side
from metering.pricing.exchange import ExchangeRateView, exchange_rate_views
from metering.pricing.forms import PriceView, price_view
from metering.pricing.plan_prices import is_for_subscribers, prices_of_plan
from metering.pricing.price_file import price_book_csv
from metering.pricing.status import Status, status_of, superseded_prices
from metering.tabular import writer

endpoints = Endpoints()


class PriceQuery(Paging, frozen=True):
    """`search` looks in the id, side, model, customer's or plan's id, scope, rates and status."""

    model: Only | None = None
    side: Side | None = None
    customer_id: Only | None = None
    plan_id: Only | None = None
    status: Status | None = None
    search: Search | None = None


class ExchangeRateQuery(Paging, frozen=True):
    """`search` looks in the currency, rate, start and status."""

    currency: Only | None = None
    search: Search | None = None


@endpoints.get("/prices", "unbound")
def list_prices(call: Call, query: PriceQuery) -> Page[PriceView]:
    """List our own prices, withdrawn ones too, in the order in which they were added."""
    with call.ledger.db.read() as connection:
        found = prices.list_prices(
            connection, model=query.model, side=query.side, customer_id=query.customer_id, plan_id=query.plan_id
        )
    now, after = now_ms(), query.after_number or 0
    superseded = superseded_prices(found, now)
    statuses = {price.id: status_of(price, superseded.get(price.id), now) for price in found}
    found = [price for price in found if price.id > after and query.status in (None, statuses[price.id])]
    found = matching(found, lambda price: wording.searchable(price, statuses[price.id]), query.search, query.limit + 1)
    views = [price_view(price, superseded.get(price.id)) for price in found]
    return query.page(views, lambda price: price.id)


@endpoints.get("/plans/{id}/prices", "token")
def list_plan_prices(call: Call, id: str, query: Paging) -> Page[PriceView]:
    """List a plan's sell prices. A bound reader gets only those of plans that it has held, and no markups."""
    bound_to = call.principal.customer_id
    with call.ledger.db.read() as connection:
        found = prices_of_plan(connection, get_plan(connection, id, bound_to).id)
    superseded, after = superseded_prices(found, now_ms()), query.after_number or 0
    shown = (price for price in found if price.id > after and (bound_to is None or is_for_subscribers(price)))
    return query.page([price_view(price, superseded.get(price.id)) for price in shown], lambda price: price.id)


@endpoints.get("/exports/prices.csv", "unbound", media=["text/csv"])
def export_prices(call: Call) -> Response:
    """Export the price book as CSV, which `metering prices import` reads again."""
    return price_file(call.ledger)


@endpoints.get("/exchange-rates", "unbound")
def list_exchange_rates(call: Call, query: ExchangeRateQuery) -> Page[ExchangeRateView]:
    """List exchange rates, in the order in which they were added."""
    with call.ledger.db.read() as connection:
        views = exchange_rate_views(exchange.list_exchange_rates(connection, query.currency))
    after = query.after_number or 0
    later = [view for view in views if view.id > after]
    found = matching(later, lambda it: f"{it.currency} {it.rate} {it.effective_from} {it.status}", query.search, None)
    return query.page(found, lambda rate: rate.id)


def price_file(ledger: Ledger) -> Response:
    return download(price_book_csv(ledger.db), writer.CONTENT_TYPE, "prices.csv")
