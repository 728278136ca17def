"""The price book and exchange rates, and pricing past requests again."""

import io

from msgspec.structs import replace

from metering.core.errors import Invalid
from metering.core.money import format_decimal
from metering.core.times import month_bounds, now_ms, parse_time
from metering.dashboard import display
from metering.dashboard.blocks import Cell, Field, Form, Notice, Page, Table
from metering.dashboard.form_data import FormData
from metering.dashboard.page_request import BLANK, PageRequest, url
from metering.dashboard.routing import Done, screen
from metering.ledger.rerate import Rerated, rerate
from metering.pricing import Price
from metering.pricing.exchange import ExchangeRateForm, add_exchange_rate, list_exchange_rates
from metering.pricing.forms import PriceForm
from metering.pricing.price_import import import_prices
from metering.pricing.prices import add_price, list_prices, withdraw_price
from metering.reports.warnings import price_warnings
from metering.usage.units import TOTALS, UNITS

_MAIN_UNITS = [unit.name for unit in TOTALS.values()]
_FROM_NOW = "Empty means now."


@screen("/prices", "unbound")
def prices(request: PageRequest) -> Page:
    with request.ledger.db.read() as connection:
        found, exchange_rates = list_prices(connection)[::-1], list_exchange_rates(connection)[::-1]
    headings = ["Model", "Id", "Side", "Applies to", *(f"#{display.label(unit)}" for unit in _MAIN_UNITS)]
    headings += ["#Markup", "From", "Status"]
    note = "Rates are per million tokens. A model with no cost price here costs its provider's list price."
    rate_rows = [
        [Cell(each.currency), request.day(each.effective_from_ms), request.exact(each.rate)] for each in exchange_rates
    ]
    blocks = [
        _price_form(request),
        Table("prices", "Price book", headings, [_row(request, each) for each in found], "No prices yet.", note=note),
        Form("Import a price list", [Field("file", "CSV file", kind="files", required=True)], {"import": "Import"}),
        _withdrawal_form(request, found),
        _rerate_form(request),
        Table("exchange-rates", "Exchange rates", ["Currency", "From", "#Rate"], rate_rows, "No exchange rates yet."),
        _exchange_form(request),
    ]
    return Page("Prices", blocks, "What models cost, and what they sell for")


@prices.action("add")
def add(request: PageRequest, form: FormData) -> Done:
    price = add_price(request.ledger.db, request.currency, request.zone, form.read(PriceForm))
    back = url("periods", month) if (month := request.get("period")) else url("prices")
    flash = f"Added price {price.id}. Past requests keep their amounts until you price them again."
    return Done(flash, back, " ".join(price_warnings([price], request.ledger.config)))


@prices.action("import")
def import_list(request: PageRequest, form: FormData) -> Done:
    if len(form.files) != 1:
        raise Invalid("Choose one file.")
    ((name, content),) = form.files
    imported = import_prices(request.ledger.db, request.currency, request.zone, io.BytesIO(content), name)
    flash = f"Added {display.counted(len(imported.added), 'price')}; {imported.unchanged:,} unchanged."
    return Done(flash, warning=" ".join(price_warnings(imported.added, request.ledger.config)))


@prices.action("withdraw")
def withdraw(request: PageRequest, form: FormData) -> Done:
    price_id, since = form.text("price_id"), form.text("effective_from")
    if not price_id.isdecimal() or len(price_id) > 18:
        raise Invalid("price_id is empty. Choose one.")
    at_ms = parse_time(since, "effective_from", request.zone) if since else None
    return Done(f"Withdrew price {withdraw_price(request.ledger.db, int(price_id), at_ms).id}.")


@prices.action("preview")
def preview(request: PageRequest, form: FormData) -> Page:
    result = rerate(request.ledger, *month_bounds(form.text("period"), request.zone), dry_run=True)
    page = prices.page(request)
    opened = replace(_rerate_form(request, form.text("period")), folded=False)
    others = [block for block in page.blocks if not (isinstance(block, Form) and block.buttons == opened.buttons)]
    return replace(page, blocks=[Notice(f"This would correct {changes_of(request, result)}"), opened, *others])


@prices.action("rerate")
def price_again(request: PageRequest, form: FormData) -> Done:
    result = rerate(request.ledger, *month_bounds(form.text("period"), request.zone))
    return Done(f"Corrected {changes_of(request, result)}")


@prices.action("exchange")
def exchange(request: PageRequest, form: FormData) -> Done:
    added = add_exchange_rate(request.ledger.db, request.currency, request.zone, form.read(ExchangeRateForm))
    return Done(f"Added a rate for {added.currency}.")


def changes_of(request: PageRequest, result: Rerated) -> str:
    lost = f" Of them, {result.unpriced:,} lose their price." if result.unpriced else ""
    return (
        f"{display.counted(result.entries, 'request')}: revenue changes by {request.money(result.amount_change_nanos)}"
        f" and cost by {request.money(result.cost_change_nanos)}.{lost}"
    )


def _row(request: PageRequest, price: Price) -> list[Cell]:
    others = ", ".join(
        f"{display.label(unit).lower()} {display.exact_money(rate, price.currency)}"
        for unit, rate in price.rates.items()
        if unit not in _MAIN_UNITS
    )
    model, markup = "Every model" if price.model == "*" else price.model, price.markup_percent
    status = Cell("In force", tone="good") if price.in_force(now_ms()) else Cell("Scheduled", tone="info")
    if (until_ms := price.withdrawn_from_ms) is not None:
        is_past = until_ms <= max(now_ms(), price.effective_from_ms)
        status = Cell("Withdrawn" if is_past else f"Until {display.day(until_ms, request.zone)}", tone="quiet")
    return [
        Cell(model, exact=f"{price.model} ({others})" if others else price.model, note=others),
        Cell(str(price.id), exact=price.id),
        Cell(display.label(price.side)),
        Cell(_scope(request, price)),
        *(request.exact(price.rates.get(unit), price.currency) for unit in _MAIN_UNITS),
        BLANK if markup is None else Cell(f"{format_decimal(markup)}%", exact=markup),
        request.day(price.effective_from_ms),
        status,
    ]


def _scope(request: PageRequest, price: Price) -> str:
    parts = (
        price.customer_id and request.name_of("customer_id", price.customer_id),
        price.upstream and f"upstream {price.upstream}",
        price.service_tier and f"tier {price.service_tier}",
        None if price.above_input_tokens is None else f"above {price.above_input_tokens:,} tokens",
    )
    return ", ".join(filter(None, parts)) or "Everyone"


def _price_form(request: PageRequest) -> Form:
    """The link from a month's unpriced requests fills in the model and the date."""
    fields = [
        Field(
            "model", "Model", request.get("model") or "", hint="Its whole name, or * for every model.", required=True
        ),
        Field("side", "Side", choices={"cost": "Cost: what we pay", "sell": "Sell: what we charge"}),
        Field(
            "customer_id", "Customer", choices={"": "Everyone", **request.customer_choices}, hint="Sell prices only."
        ),
        Field(
            "effective_from", "From", f"{month}-01" if (month := request.get("period")) else "", "date", hint=_FROM_NOW
        ),
        *(Field(unit.name, unit.label, kind="decimal") for unit in UNITS.values()),
        Field("markup_percent", "Markup percent", hint="For a sell price, in place of rates."),
        Field("currency", "Currency", request.currency),
        Field("upstream", "Only on the upstream"),
        Field("service_tier", "Only in the service tier"),
        Field("above_input_tokens", "Only above input tokens", kind="decimal"),
    ]
    note = "Fill in the rates that apply: per million tokens, or for one of anything else."
    return Form("New price", fields, {"add": "Add price"}, note, folded=not request.get("model"))


def _withdrawal_form(request: PageRequest, found: list[Price]) -> Form:
    choices = {
        str(each.id): f"{each.id}: {each.model}, {each.side}, {_scope(request, each)}"
        for each in found
        if each.withdrawn_from_ms != each.effective_from_ms
    }
    fields = [
        Field("price_id", "Price", choices={"": "Choose one", **choices}, required=True),
        Field("effective_from", "From", kind="date", hint="Empty is as if it had never been added."),
    ]
    return Form("Withdraw a price", fields, {"withdraw": "Withdraw"}, is_final=True)


def _rerate_form(request: PageRequest, month: str = "") -> Form:
    fields = [Field("period", "Month", month or request.this_month, hint="As 2030-01.", required=True)]
    note = "Each request whose figures differ is reversed and entered again, in the first month that is open."
    return Form("Price past requests again", fields, {"preview": "Preview", "rerate": "Price again"}, note)


def _exchange_form(request: PageRequest) -> Form:
    fields = [
        Field("currency", "Currency", hint="Such as EUR.", required=True),
        Field("rate", "Rate", kind="decimal", hint=f"{request.currency} for one of it.", required=True),
        Field("effective_from", "From", kind="date", hint=_FROM_NOW),
    ]
    return Form("New exchange rate", fields, {"exchange": "Add rate"})
