"""The price book and the exchange rates as tables, and the list of what is still unpriced."""

from collections.abc import Mapping, Sequence
from decimal import Decimal

from msgspec.structs import replace

from metering.core.money import format_decimal
from metering.core.search import matching
from metering.core.times import bounds, now_ms, to_datetime
from metering.dashboard import display
from metering.dashboard.blocks import Cell, Item, Items, Link, Row, Rows, Table, Tone
from metering.dashboard.page_request import BLANK, PageRequest, url
from metering.ledger.unpriced import BY_MODEL, Group, flagged_groups, gap_of
from metering.pricing import ExchangeRate, Price, PriceBook, wording
from metering.pricing.gaps import Gaps
from metering.pricing.plan_prices import is_for_subscribers, prices_of_plan
from metering.pricing.status import Status, rate_status, status_of, superseded_prices, superseded_rates
from metering.usage.units import TOTALS, UNITS

MAIN_UNITS = [unit.name for unit in TOTALS.values()]
_RATE_HEADINGS = [f"#{display.label(unit)}" for unit in MAIN_UNITS]
_TONES: dict[Status, Tone] = {"in_force": "good", "scheduled": "info", "superseded": "quiet", "withdrawn": "quiet"}
_MOST_UNPRICED_MODELS = 10


def price_table(request: PageRequest, book: PriceBook) -> Table:
    now = now_ms()

    def superseded(shown: Sequence[Price]) -> dict[int, int]:
        named = {(price.customer_id, price.model, price.plan_id) for price in shown}
        return superseded_prices((rival for name in named for rival in book.prices_named(*name)), now)

    def make(shown: Sequence[Price]) -> list[Row]:
        request.look_up("customer_id", (price.customer_id for price in shown))
        winners = superseded(shown)
        return [_row(request, price, winners, now) for price in shown]

    def find(words: Sequence[str]) -> list[Price]:
        request.look_up("customer_id", (price.customer_id for price in newest_first))
        winners = superseded(newest_first)

        def text_of(price: Price) -> str:
            customer = price.customer_id and request.name_of("customer_id", price.customer_id)
            return f"{wording.searchable(price, status_of(price, winners.get(price.id), now))} {customer or ''}"

        return matching(newest_first, text_of, " ".join(words), None)

    newest_first = sorted(book.prices, key=lambda price: -price.id)
    rows = Rows(newest_first, None, make, find)
    headings = ["Model", "Id", "Side", "Applies to", *_RATE_HEADINGS]
    note = "Token rates are per million. A model with no cost price here costs its provider's list price."
    headings += ["#Markup", "From", *(["Action"] if request.principal.is_admin else []), "Status"]
    return Table("prices", "Price book", headings, rows, "No prices yet.", note=note, most_rows=50)


def plan_price_table(request: PageRequest, plan_id: str) -> Table:
    """Those that apply now or will. The plan's customers see no markups."""
    with request.ledger.db.read() as connection:
        every = prices_of_plan(connection, plan_id)
    now, costs = now_ms(), request.principal.sees_costs
    superseded = superseded_prices(every, now)
    current = [price for price in every if status_of(price, superseded.get(price.id), now) in ("in_force", "scheduled")]
    shown = [price for price in current if costs or is_for_subscribers(price)]

    def row(price: Price) -> Row:
        return [
            _model(price),
            Cell(", ".join(wording.conditions(price)) or "All requests"),
            _start(request, price.effective_from_ms),
            _status(request, price, None, now),
            *([_markup(price)] if costs else []),
            *_main_rates(request, price),
        ]

    rows = Rows(shown, wording.summary, lambda some: list(map(row, some)))
    headings = ["Model", "Applies to", "From", "Status", *["#Markup"] * costs, *_RATE_HEADINGS]
    if costs:
        empty = "It has none of its own, so its customers pay the prices for everyone."
        note = "They win over the prices for everyone, but not over a customer's own."
    else:
        empty = "It lists no rates of its own. Each request shows the rates that it was charged at."
        note = "Prices that were agreed with you come first. Each request shows the rates that it was charged at."
    links = [Link("Add a price", url("prices", plan_id=plan_id))] if request.principal.is_admin else []
    note = f"Token rates are per million. {note}" if shown else ""
    return Table("prices", "Prices", headings, rows, empty, note=note, links=links, most_rows=20)


def exchange_rate_table(request: PageRequest, book: PriceBook) -> Table:
    now = now_ms()
    superseded = superseded_rates(book.exchange_rates, now)

    def status(rate: ExchangeRate) -> Status:
        return rate_status(rate, superseded.get(rate.id), now)

    def row(rate: ExchangeRate) -> Row:
        value = request.exact(rate.rate, rate.ledger_currency)
        return [Cell(rate.currency), _start(request, rate.effective_from_ms), value, _badge(status(rate))]

    rows = Rows(
        sorted(book.exchange_rates, key=lambda rate: -rate.id),
        lambda rate: (
            f"{rate.currency} {rate.rate} {wording.local_time(rate.effective_from_ms, request.zone)} "
            f"{display.day(rate.effective_from_ms, request.zone)} {display.label(status(rate))}"
        ),
        lambda shown: list(map(row, shown)),
    )
    note = f"What one of the currency costs in {request.currency}." if book.exchange_rates else ""
    headings = ["Currency", "From", "#Rate", "Status"]
    return Table("exchange-rates", "Exchange rates", headings, rows, "No exchange rates yet.", note=note)


def unpriced_items(request: PageRequest, book: PriceBook) -> Items | None:
    """By model, each with the cause of its first request and a link to the form that mends it."""
    groups = sorted(flagged_groups(request.ledger, by=BY_MODEL), key=lambda group: -group.requests)
    gaps = Gaps(book, request.currency)
    items = [_unpriced(request, gaps, group) for group in groups[:_MOST_UNPRICED_MODELS]]
    if rest := groups[_MOST_UNPRICED_MODELS:]:
        items.append(Item(display.counted(len(rest), "more model"), "They appear here once these are priced.", "info"))
    return Items("Unpriced requests", items) if items else None


def _unpriced(request: PageRequest, gaps: Gaps, group: Group) -> Item:
    first, gap = group.first, gap_of(gaps, group.first)
    start = wording.local_time(first.started_at_ms, request.zone)
    if gap is None:
        text, link = "It has a price now.", Link("Price them again", url("prices", rerate=start, of=first.model))
    elif gap.currency:
        text, link = gap.problem(request.zone), Link("Add the rate", url("prices", currency=gap.currency))
    else:
        href = url("prices", model=first.model) if first.model else url("prices", entry=first.id)
        text, link = gap.problem(request.zone), Link("Add the price", href)
    return Item(
        f"{request.name_of('model', first.model)}: {display.counted(group.requests, 'request')}",
        f"The first started on {display.moment(first.started_at_ms, request.zone)}. {text}",
        "warn" if gap else "info",
        link if request.principal.is_admin else None,
    )


def other_rates(rates: Mapping[str, Decimal], currency: str) -> str:
    """Those that have no column."""
    named = (
        (display.label(unit).lower() if unit in UNITS else unit, rate)
        for unit, rate in rates.items()
        if unit not in MAIN_UNITS
    )
    return ", ".join(f"{name} {display.exact_money(rate, currency)}" for name, rate in named)


def _row(request: PageRequest, price: Price, superseded: Mapping[int, int], now: int) -> Row:
    withdraw = Cell("Withdraw…", url("prices", withdraw=price.id)) if price.ever_in_force else BLANK
    return [
        _model(price),
        Cell(str(price.id)),
        Cell(display.label(price.side)),
        Cell(_scope(request, price)),
        *_main_rates(request, price),
        _markup(price),
        _start(request, price.effective_from_ms),
        *([withdraw] if request.principal.is_admin else []),
        _status(request, price, superseded.get(price.id), now),
    ]


def _model(price: Price) -> Cell:
    name = "Every model" if price.model == "*" else price.model
    return Cell(name, note=other_rates(price.rates | dict(sorted(price.units.items())), price.currency))


def _main_rates(request: PageRequest, price: Price) -> list[Cell]:
    return [request.exact(price.rates.get(unit), price.currency) for unit in MAIN_UNITS]


def _markup(price: Price) -> Cell:
    percent = price.markup_percent
    return BLANK if percent is None else Cell(f"{format_decimal(percent)}%", exact=percent)


def _start(request: PageRequest, at_ms: int) -> Cell:
    """Of two that start on one day, the time decides which wins."""
    is_midnight = at_ms == bounds("day", at_ms, request.zone)[0]
    return replace(request.day(at_ms), note="" if is_midnight else f"{to_datetime(at_ms, request.zone):%H:%M:%S}")


def _badge(status: Status) -> Cell:
    return Cell(display.label(status), tone=_TONES[status])


def _status(request: PageRequest, price: Price, superseded_by: int | None, now: int) -> Cell:
    status, note = status_of(price, superseded_by, now), ""
    if status == "superseded":
        note = f"by price {superseded_by}"
    elif price.withdrawn_from_ms is not None and price.ever_in_force:
        note = f"{'from' if status == 'withdrawn' else 'until'} {display.day(price.withdrawn_from_ms, request.zone)}"
    return replace(_badge(status), note=note)


def _scope(request: PageRequest, price: Price) -> str:
    customer = price.customer_id and request.name_of("customer_id", price.customer_id)
    return (
        ", ".join(filter(None, [customer, price.plan_id and f"Plan {price.plan_id}", *wording.conditions(price)]))
        or "Everyone"
    )
