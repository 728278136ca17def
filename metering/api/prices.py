"""Endpoints for prices and exchange rates. They show costs and markups, so no customer may read them."""

from metering.api.routing import Call, Endpoints, Only, Page, Paging
from metering.pricing import exchange, prices
from metering.pricing.book import Side
from metering.pricing.exchange import ExchangeRateView, exchange_rate_view
from metering.pricing.forms import PriceView, price_view

endpoints = Endpoints()


class PriceQuery(Paging, frozen=True):
    model: Only | None = None
    side: Side | None = None
    customer_id: Only | None = None


class ExchangeRateQuery(Paging, frozen=True):
    currency: Only | None = None


@endpoints.get("/prices", "unbound")
def list_prices(call: Call, query: PriceQuery) -> Page[PriceView]:
    """List our own prices, withdrawn ones too, in the order in which they were added."""
    with call.ledger.db.read() as connection:
        found = prices.list_prices(
            connection,
            model=query.model,
            side=query.side,
            customer_id=query.customer_id,
            after=query.after_number,
            limit=query.limit + 1,
        )
    return query.page([price_view(price) for price in found], lambda price: price.id)


@endpoints.get("/exchange-rates", "unbound")
def list_exchange_rates(call: Call, query: ExchangeRateQuery) -> Page[ExchangeRateView]:
    """List exchange rates, in the order in which they were added."""
    with call.ledger.db.read() as connection:
        found = exchange.list_exchange_rates(
            connection, query.currency, after=query.after_number, limit=query.limit + 1
        )
    return query.page([exchange_rate_view(rate) for rate in found], lambda rate: rate.id)
