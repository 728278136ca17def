"""Endpoints for prices, exchange rates and rerating. They show costs and markups, so no customer may read them."""

import msgspec

from metering.api.routing import Call, Created, Endpoints, Page, Paging
from metering.core.times import parse_time
from metering.ledger.rerate import DEFAULT_REASON, RerateResult, rerate, rerate_result
from metering.pricing import exchange, prices
from metering.pricing.book import Side
from metering.pricing.exchange import ExchangeRateForm, ExchangeRateView, exchange_rate_view
from metering.pricing.forms import PriceForm, PriceView, price_view
from metering.reports.filters import Filters, Wanted, parse_tag_filters

endpoints = Endpoints()


class PriceQuery(Paging, frozen=True):
    model: str | None = None
    side: Side | None = None
    customer_id: str | None = None


class Withdrawal(msgspec.Struct, frozen=True):
    """By default a price is withdrawn from its own start, as if it had never been added."""

    effective_from: str | None = None


class ExchangeRateQuery(Paging, frozen=True):
    currency: str | None = None


class RerateRequest(msgspec.Struct, frozen=True):
    """The range is of `started_at`. Each filter takes one value or a list, and applies to a request's live entry."""

    start: str | None = msgspec.field(default=None, name="from")
    end: str | None = msgspec.field(default=None, name="to")
    dry_run: bool = False
    reason: str = DEFAULT_REASON
    after: int | None = None
    request_id: Wanted = None
    key_id: Wanted = None
    customer_id: Wanted = None
    model: Wanted = None
    upstream: Wanted = None
    outcome: Wanted = None
    usage_source: Wanted = None
    kind: Wanted = None
    flag: Wanted = None
    end_user: Wanted = None
    tag: Wanted = None
    invoice_line: str | None = None


@endpoints.post("/prices")
def add_price(call: Call, body: PriceForm) -> Created[PriceView]:
    """Add a price."""
    return Created(price_view(prices.add_price(call.ledger.db, call.ledger.currency, call.ledger.zone, body)))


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


@endpoints.post("/prices/{id}/withdraw")
def withdraw_price(call: Call, id: int, body: Withdrawal) -> PriceView:
    """Withdraw a price. Entries that it priced stay as they are until they are rerated."""
    return price_view(prices.withdraw_price(call.ledger.db, id, _time(call, body.effective_from, "effective_from")))


@endpoints.post("/exchange-rates")
def add_exchange_rate(call: Call, body: ExchangeRateForm) -> Created[ExchangeRateView]:
    """Add an exchange rate."""
    ledger = call.ledger
    return Created(exchange_rate_view(exchange.add_exchange_rate(ledger.db, ledger.currency, ledger.zone, body)))


@endpoints.get("/exchange-rates", "unbound")
def list_exchange_rates(call: Call, query: ExchangeRateQuery) -> Page[ExchangeRateView]:
    """List exchange rates, in the order in which they were added."""
    with call.ledger.db.read() as connection:
        found = exchange.list_exchange_rates(
            connection, query.currency, after=query.after_number, limit=query.limit + 1
        )
    return query.page([exchange_rate_view(rate) for rate in found], lambda rate: rate.id)


@endpoints.post("/rerate")
def rerate_requests(call: Call, body: RerateRequest) -> RerateResult:
    """Price past requests again, and correct those that differ. It is idempotent."""
    line = None
    if body.invoice_line is not None:
        from metering.billing.disputes import entries_of_line

        with call.ledger.db.read() as connection:
            line = entries_of_line(connection, body.invoice_line, None)
    filters = Filters(
        **{name: getattr(body, name) for name in Filters.__struct_fields__ if hasattr(body, name)},
        tags=parse_tag_filters([body.tag] if isinstance(body.tag, str) else body.tag or ()),
        extra=line,
    )
    span = _time(call, body.start, "from"), _time(call, body.end, "to")
    done = rerate(call.ledger, *span, filters.condition(), dry_run=body.dry_run, reason=body.reason)
    return rerate_result(done, body.dry_run)


def _time(call: Call, text: str | None, field: str) -> int | None:
    return None if text is None else parse_time(text, field, call.ledger.zone)
