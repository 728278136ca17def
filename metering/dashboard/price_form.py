"""The forms for a new price and a new exchange rate. A link fills them in, so that they mend unpriced requests.

The link may name a `model`, an `entry`, a `side`, a `plan_id` or a `currency`, and the `period` whose review it
came from.
"""

from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa
from msgspec.structs import replace

from metering.core.errors import NotFound
from metering.core.money import format_decimal
from metering.core.text import check_text
from metering.core.times import month_bounds
from metering.dashboard.blocks import Field, Form
from metering.dashboard.page_request import PageRequest, row_id
from metering.dashboard.plan_display import plan_choices
from metering.ledger.entries import Entry
from metering.ledger.entry_pricing import subject_of
from metering.ledger.tables import entries
from metering.ledger.unpriced import BY_MODEL, Group, flagged_groups, gap_of, with_providers
from metering.pricing import Price, PriceBook, wording
from metering.pricing.book import ANY_MODEL, Side
from metering.pricing.forms import NAME_FIELDS
from metering.pricing.gaps import Gap, Gaps
from metering.pricing.missing_rates import MissingRates, units_without_rate
from metering.pricing.price_selection import Selection
from metering.reports.filters import Filters
from metering.reports.listing import get_entry
from metering.usage.quantities import format_units
from metering.usage.units import UNITS

_Values = dict[str, str]

_RATES_NOTE = "Fill in the rates that apply: per million tokens, or for one of anything else."


def new_forms(request: PageRequest, book: PriceBook) -> tuple[Form, Form]:
    """The form for a price and that for an exchange rate. The one that the link calls for is unfolded."""
    gaps, model, currency = Gaps(book, request.currency), request.get("model"), request.get("currency")
    entry = _entry(request) or (_first_with_a_gap(request, gaps, model) if model else None)
    gap = gap_of(gaps, entry) if entry else None
    if currency := (gap and gap.currency) or currency:
        return _price_form(request, {}, _RATES_NOTE), _exchange_form(request, currency)
    values: _Values = {}
    note = _RATES_NOTE
    if entry:
        values, note = _mending(request, gaps, entry, gap)
    elif plan_id := request.get("plan_id"):
        values = {"model": ANY_MODEL, "side": "sell", "plan_id": plan_id}
    elif model or request.get("side"):
        side = "sell" if request.get("side") == "sell" else "cost"
        values = {"model": model or (ANY_MODEL if side == "sell" else ""), "side": side}
        values["effective_from"] = _time(request, _month_start(request))
    return _price_form(request, values, note), _exchange_form(request, "")


def _price_form(request: PageRequest, values: _Values, note: str) -> Form:
    customers = {"": "Everyone"} | request.customer_choices
    plans = plan_choices(request)
    plan = Field("plan_id", "Plan", choices={"": "Any or none", **plans}, hint="For a sell price with no customer.")
    fields = [
        Field("model", "Model", hint="Its whole name, or * for every model.", required=True),
        Field("side", "Side", choices={"cost": "Cost: what we pay", "sell": "Sell: what we charge"}),
        Field("customer_id", "Customer", choices=customers, hint="Sell prices only."),
        *([plan] if plans else []),
        _start_field(values.get("effective_from", "")),
        *(Field(unit.name, unit.label, kind="decimal") for unit in UNITS.values()),
        Field("units", "Other units", kind="area", hint="One to a line, such as gpu_seconds=0.004."),
        Field("markup_percent", "Markup percent", hint="For a sell price, in place of rates."),
        Field("currency", "Currency", request.currency),
        Field("upstream", "Only on the upstream"),
        Field("service_tier", "Only in the service tier"),
        Field("region", "Only in the region"),
        Field("above_input_tokens", "Only above input tokens", kind="decimal"),
    ]
    filled = [replace(field, value=values.get(field.name, field.value)) for field in fields]
    return Form("New price", filled, {"add": "Add price"}, note, folded=not values)


def _exchange_form(request: PageRequest, currency: str) -> Form:
    note, start_ms = "It holds until a later one takes effect.", None
    if currency:
        starts = [group.first.started_at_ms for group in _groups(request, by=BY_MODEL)[:1]]
        start_ms = min(filter(None, [_month_start(request), *starts]), default=None)
        note += " This start covers the unpriced requests." if starts else ""
    fields = [
        Field("currency", "Currency", currency, hint="The other currency, such as EUR.", required=True),
        Field("rate", "Rate", kind="decimal", hint=f"What one of it costs in {request.currency}.", required=True),
        _start_field(_time(request, start_ms)),
    ]
    buttons = {"exchange-rates-add": "Add an exchange rate"}
    return Form("Add an exchange rate", fields, buttons, note, folded=not currency)


def _start_field(value: str) -> Field:
    # A date picker would drop the time of day, and the price would lose to the one that it replaces.
    return Field("effective_from", "From", value, "text" if "T" in value else "date", hint="Empty means now.")


def _time(request: PageRequest, at_ms: int | None) -> str:
    return "" if at_ms is None else wording.local_time(at_ms, request.zone)


def _month_start(request: PageRequest) -> int | None:
    return month_bounds(month, request.zone)[0] if (month := request.get("period")) else None


def _entry(request: PageRequest) -> Entry | None:
    if not (entry_id := request.get("entry")):
        return None
    with request.ledger.db.read() as connection:
        entry = get_entry(connection, row_id(entry_id), Filters())
    if entry is None:
        raise NotFound("There is no such entry.")
    return with_providers(request.ledger, [entry])[0]


def _groups(request: PageRequest, *wanted: sa.ColumnElement[bool], **options: Any) -> list[Group]:
    """A month's are those booked in it, which may have started in an earlier one."""
    if month := request.get("period"):
        start_ms, end_ms = month_bounds(month, request.zone)
        wanted += (entries.c.booked_at_ms.between(start_ms, end_ms - 1),)
    return flagged_groups(request.ledger, *wanted, **options)


def _first_with_a_gap(request: PageRequest, gaps: Gaps, model: str) -> Entry | None:
    groups = _groups(request, entries.c.model == check_text(model, "model"))
    return next((group.first for group in groups if gap_of(gaps, group.first)), None)


def _mending(request: PageRequest, gaps: Gaps, entry: Entry, gap: Gap | None) -> tuple[_Values, str]:
    """The form's values and its note, for a price that completes the entry and the others like it."""
    if gap and gap.cause == "starts_later":
        values = _values_of(next(price for price in gaps.book.prices if price.id == gap.price_id))
        note = f"{gap.problem(request.zone)} Its rates are filled in. Change them if the earlier ones differed."
    else:
        values, note = _applying_to(request, gaps.book, entry, "sell" if request.get("side") == "sell" else "cost")
    if "effective_from" not in values:
        flag = "partly_priced" if "partly_priced" in entry.flag_list else "unpriced"
        firsts = [group.first for group in _groups(request, entries.c.model == entry.model, flag=flag)]
        # Those that only wait for a rerate have a price, which this one must not supersede.
        lacking = (first for first in firsts if flag == "partly_priced" or gap_of(gaps, first))
        start_ms = min(each.started_at_ms for each in (entry, *lacking))
        values["effective_from"] = _time(request, start_ms)
        note += f" From is when the first {flag.replace('_', ' ')} request started."
    return values, note


def _applying_to(request: PageRequest, book: PriceBook, entry: Entry, side: Side) -> tuple[_Values, str]:
    """Our own price keeps its scope and start, so that the copy wins over it."""
    model = entry.model or entry.requested_model or ANY_MODEL
    prices, size = Selection(book, request.currency, subject_of(entry)), entry.usage.input_tokens
    sell = prices.winner("sell", size)
    # An entry has no amount if its sell price has no rate for it, whatever the cost price has.
    is_sell = side == "sell" or entry.amount_nanos is None
    price = sell if is_sell and sell and sell.markup_percent is None else prices.winner("cost", size)
    side = price.side if price else "cost"
    caveat = prices.list_price.caveat(entry.usage, size) if prices.list_price else None
    cost_rates, sell_rates = prices.choose(size, reported=False, caveat=caveat, units=prices.added_units)
    rates = sell_rates if side == "sell" else cost_rates
    missing = MissingRates(side, units_without_rate(entry.usage, rates), rates.caveat if rates else None)
    if missing.units and missing.has_only_named_units:
        values = {"model": model, "side": side, "customer_id": (price and price.customer_id) or ""}
        values["plan_id"] = (price and price.plan_id) or ""
        values["units"] = "\n".join(f"{name}=" for name in missing.units)
        return values, "Give only the missing rates. They are added to the rates that apply now."
    values, note = {}, "The rates that apply now are filled in, since one price wins whole. Add what is missing."
    if price:
        values["effective_from"] = _time(request, price.effective_from_ms)
    elif listed := prices.quoted_cost(size, reported=False):
        if higher := [threshold for threshold in prices.thresholds if threshold >= size]:
            note += f" The list price changes above {higher[0]:,} input tokens, so add a price for those too."
        price = Price(
            model=model,
            upstream=entry.upstream,
            service_tier=entry.service_tier,
            region=entry.region,
            above_input_tokens=max((threshold for threshold in prices.thresholds if threshold < size), default=None),
            currency=listed.currency,
            rates=dict(listed.quoted),
            units=dict(listed.units),
        )
    else:
        price, note = Price(model=model, currency=request.currency), _RATES_NOTE
    return _values_of(price, entry.units or ()) | values, note


def _values_of(price: Price, further_units: Iterable[str] = ()) -> _Values:
    """Without its start."""
    fields = (*NAME_FIELDS, "side", "currency", "above_input_tokens")
    values = {field: "" if (value := getattr(price, field)) is None else str(value) for field in fields}
    values |= {unit: format_decimal(rate) for unit, rate in price.rates.items()}
    units = dict.fromkeys(further_units, "") | format_units(price.units)
    return values | {"units": "\n".join(f"{name}={rate}" for name, rate in units.items())}
