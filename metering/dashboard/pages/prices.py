"""The price book and exchange rates, and pricing past requests again."""

import io

from msgspec.structs import replace

from metering.dashboard import wording
from metering.dashboard.blocks import Cell, Field, Form, Notice, Page, Table
from metering.dashboard.posted import Posted
from metering.dashboard.routing import Done, screen
from metering.dashboard.visit import BLANK, Visit, url
from metering.errors import Invalid
from metering.ledger.rerate import Rerated, rerate
from metering.money import format_decimal
from metering.pricing import UNITS, Price
from metering.pricing.exchange import ExchangeRateForm, add_exchange_rate, list_exchange_rates
from metering.pricing.forms import PriceForm
from metering.pricing.importing import import_prices
from metering.pricing.prices import add_price, list_prices, withdraw_price
from metering.reports.slips import price_warnings
from metering.times import month_bounds, now_ms, parse_time

_MAIN_UNITS = UNITS[:4]
_FROM_NOW = "Empty means now."


@screen("/prices", "unbound")
def prices(visit: Visit) -> Page:
    with visit.ledger.db.read() as connection:
        found, exchange_rates = list_prices(connection)[::-1], list_exchange_rates(connection)[::-1]
    headings = ["Model", "Id", "Side", "Applies to", *(f"#{wording.label(unit)}" for unit in _MAIN_UNITS)]
    headings += ["#Markup", "From", "Status"]
    note = "Rates are per million tokens. A model with no cost price here costs its provider's list price."
    rate_rows = [
        [Cell(each.currency), visit.day(each.effective_from_ms), visit.exact(each.rate)] for each in exchange_rates
    ]
    blocks = [
        _price_form(visit),
        Table("prices", "Price book", headings, [_row(visit, each) for each in found], "No prices yet.", note=note),
        Form("Import a price list", [Field("file", "CSV file", kind="files", required=True)], {"import": "Import"}),
        _withdrawal_form(visit, found),
        _rerate_form(visit),
        Table("exchange-rates", "Exchange rates", ["Currency", "From", "#Rate"], rate_rows, "No exchange rates yet."),
        _exchange_form(visit),
    ]
    return Page("Prices", blocks, "What models cost, and what they sell for")


@prices.action("add")
def add(visit: Visit, posted: Posted) -> Done:
    price = add_price(visit.ledger.db, visit.currency, visit.zone, posted.read(PriceForm))
    back = url("periods", month) if (month := visit.get("period")) else url("prices")
    news = f"Added price {price.id}. Past requests keep their amounts until you price them again."
    return Done(news, back, " ".join(price_warnings([price], visit.ledger.config)))


@prices.action("import")
def import_list(visit: Visit, posted: Posted) -> Done:
    if len(posted.files) != 1:
        raise Invalid("Choose one file.")
    ((name, content),) = posted.files
    imported = import_prices(visit.ledger.db, visit.currency, visit.zone, io.BytesIO(content), name)
    news = f"Added {wording.counted(len(imported.added), 'price')}; {imported.unchanged:,} unchanged."
    return Done(news, warning=" ".join(price_warnings(imported.added, visit.ledger.config)))


@prices.action("withdraw")
def withdraw(visit: Visit, posted: Posted) -> Done:
    price_id, since = posted.text("price_id"), posted.text("effective_from")
    if not price_id.isdecimal() or len(price_id) > 18:
        raise Invalid("price_id is empty. Choose one.")
    at_ms = parse_time(since, "effective_from", visit.zone) if since else None
    return Done(f"Withdrew price {withdraw_price(visit.ledger.db, int(price_id), at_ms).id}.")


@prices.action("preview")
def preview(visit: Visit, posted: Posted) -> Page:
    result = rerate(visit.ledger, *month_bounds(posted.text("period"), visit.zone), dry_run=True)
    page = prices.page(visit)
    form = replace(_rerate_form(visit, posted.text("period")), folded=False)
    others = [block for block in page.blocks if not (isinstance(block, Form) and block.buttons == form.buttons)]
    return replace(page, blocks=[Notice(f"This would correct {changes_of(visit, result)}"), form, *others])


@prices.action("rerate")
def price_again(visit: Visit, posted: Posted) -> Done:
    result = rerate(visit.ledger, *month_bounds(posted.text("period"), visit.zone))
    return Done(f"Corrected {changes_of(visit, result)}")


@prices.action("exchange")
def exchange(visit: Visit, posted: Posted) -> Done:
    added = add_exchange_rate(visit.ledger.db, visit.currency, visit.zone, posted.read(ExchangeRateForm))
    return Done(f"Added a rate for {added.currency}.")


def changes_of(visit: Visit, result: Rerated) -> str:
    lost = f" Of them, {result.unpriced:,} lose their price." if result.unpriced else ""
    return (
        f"{wording.counted(result.entries, 'request')}: revenue changes by {visit.money(result.amount_change_nanos)}"
        f" and cost by {visit.money(result.cost_change_nanos)}.{lost}"
    )


def _row(visit: Visit, price: Price) -> list[Cell]:
    others = ", ".join(
        f"{wording.label(unit).lower()} {wording.exact_money(rate, price.currency)}"
        for unit, rate in price.rates.items()
        if unit not in _MAIN_UNITS
    )
    model, markup = "Every model" if price.model == "*" else price.model, price.markup_percent
    status = Cell("In force", tone="good") if price.in_force(now_ms()) else Cell("Scheduled", tone="info")
    if (until_ms := price.withdrawn_from_ms) is not None:
        is_past = until_ms <= max(now_ms(), price.effective_from_ms)
        status = Cell("Withdrawn" if is_past else f"Until {wording.day(until_ms, visit.zone)}", tone="quiet")
    return [
        Cell(model, exact=f"{price.model} ({others})" if others else price.model, note=others),
        Cell(str(price.id), exact=price.id),
        Cell(wording.label(price.side)),
        Cell(_scope(visit, price)),
        *(visit.exact(price.rates.get(unit), price.currency) for unit in _MAIN_UNITS),
        BLANK if markup is None else Cell(f"{format_decimal(markup)}%", exact=markup),
        visit.day(price.effective_from_ms),
        status,
    ]


def _scope(visit: Visit, price: Price) -> str:
    parts = (
        price.customer_id and visit.name_of("customer_id", price.customer_id),
        price.upstream and f"upstream {price.upstream}",
        price.service_tier and f"tier {price.service_tier}",
        None if price.above_input_tokens is None else f"above {price.above_input_tokens:,} tokens",
    )
    return ", ".join(filter(None, parts)) or "Everyone"


def _price_form(visit: Visit) -> Form:
    """The link from a month's unpriced requests fills in the model and the date."""
    fields = [
        Field("model", "Model", visit.get("model") or "", hint="Its whole name, or * for every model.", required=True),
        Field("side", "Side", choices={"cost": "Cost: what we pay", "sell": "Sell: what we charge"}),
        Field("customer_id", "Customer", choices={"": "Everyone", **visit.customer_choices}, hint="Sell prices only."),
        Field(
            "effective_from", "From", f"{month}-01" if (month := visit.get("period")) else "", "date", hint=_FROM_NOW
        ),
        *(Field(unit, wording.label(unit), kind="decimal") for unit in UNITS),
        Field("markup_percent", "Markup percent", hint="For a sell price, in place of rates."),
        Field("currency", "Currency", visit.currency),
        Field("upstream", "Only on the upstream"),
        Field("service_tier", "Only in the service tier"),
        Field("above_input_tokens", "Only above input tokens", kind="decimal"),
    ]
    note = "Fill in the rates that apply: per million tokens, or for one web search or request."
    return Form("New price", fields, {"add": "Add price"}, note, folded=not visit.get("model"))


def _withdrawal_form(visit: Visit, found: list[Price]) -> Form:
    choices = {
        str(each.id): f"{each.id}: {each.model}, {each.side}, {_scope(visit, each)}"
        for each in found
        if each.withdrawn_from_ms != each.effective_from_ms
    }
    fields = [
        Field("price_id", "Price", choices={"": "Choose one", **choices}, required=True),
        Field("effective_from", "From", kind="date", hint="Empty is as if it had never been added."),
    ]
    return Form("Withdraw a price", fields, {"withdraw": "Withdraw"}, is_final=True)


def _rerate_form(visit: Visit, month: str = "") -> Form:
    fields = [Field("period", "Month", month or visit.this_month, hint="As 2030-01.", required=True)]
    note = "Each request whose figures differ is reversed and entered again, in the first month that is open."
    return Form("Price past requests again", fields, {"preview": "Preview", "rerate": "Price again"}, note)


def _exchange_form(visit: Visit) -> Form:
    fields = [
        Field("currency", "Currency", hint="Such as EUR.", required=True),
        Field("rate", "Rate", kind="decimal", hint=f"{visit.currency} for one of it.", required=True),
        Field("effective_from", "From", kind="date", hint=_FROM_NOW),
    ]
    return Form("New exchange rate", fields, {"exchange": "Add rate"})
