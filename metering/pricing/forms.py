"""A price as people write and read it, and the rules that every price must pass."""

from datetime import tzinfo
from decimal import Decimal
from typing import Annotated, Any

import iso4217
import msgspec
from msgspec import Meta

from metering.core.errors import Invalid
from metering.core.money import format_decimal, parse_decimal
from metering.core.text import check_text
from metering.core.times import format_known_time, format_time, now_ms, parse_time
from metering.pricing.book import ANY_MODEL, Price, Side
from metering.pricing.status import Status, status_of
from metering.usage.quantities import check_unit_name, format_units
from metering.usage.units import UNITS

# High enough for the most expensive model in the weakest currency.
MAX_RATE = 1_000_000_000
MAX_MARKUP_PERCENT = 100_000
MAX_THRESHOLD = 1_000_000_000
MAX_PLACES = 18
MAX_UNIT_RATES = 64

NAME_FIELDS = ("model", "customer_id", "plan_id", "upstream", "service_tier", "region")

WITHDRAW_OVERLAPPING = "Withdraw the prices that have started and would still win all of the same requests."
FromFirstUnpriced = Annotated[bool, Meta(description="Start earlier, with the first unpriced request that needs it.")]


class BadField(Invalid):
    """An invalid field. The name is kept apart from the problem, so that a CSV import can point to the cell."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}")
        self.field = field
        self.problem = problem


class _PriceScope(msgspec.Struct, frozen=True, kw_only=True):
    model: Annotated[str, Meta(description="The model's whole name, or `*` for every model.")]
    side: Annotated[Side, Meta(description="`cost` is what we pay, and `sell` what we charge.")] = "cost"
    customer_id: Annotated[str, Meta(description="A sell price for this customer only.")] | None = None
    plan_id: Annotated[str, Meta(description="A sell price for whoever holds this plan.")] | None = None
    upstream: Annotated[str, Meta(description="Only on this upstream.")] | None = None
    service_tier: Annotated[str, Meta(description="Only in this service tier, as it is served.")] | None = None
    region: Annotated[str, Meta(description="Only in this region, such as `us` or `eu`.")] | None = None
    above_input_tokens: Annotated[int, Meta(description="Only for prompts longer than this.")] | None = None
    currency: Annotated[str, Meta(description="By default the ledger's.")] | None = None


def _rate_field(per: int) -> Any:
    return Annotated[str, Meta(description=f"For {'one' if per == 1 else 'a million tokens'}, as a decimal string.")]


# There is a field for each unit. Type checkers cannot see fields that are made at run time.
_RATE_FIELDS = [(name, _rate_field(unit.per) | None, None) for name, unit in UNITS.items()]
_PriceRates: Any = msgspec.defstruct("_PriceRates", _RATE_FIELDS, bases=(_PriceScope,), frozen=True, kw_only=True)


class PriceForm(_PriceRates, frozen=True, kw_only=True):  # type: ignore[misc, call-arg]
    """Rates, or for a sell price a markup over cost in their place."""

    units: (
        Annotated[dict[str, str], Meta(description="The rate for one of another unit: gpu_seconds=0.004.")] | None
    ) = None
    markup_percent: Annotated[str, Meta(description="For a sell price, in place of rates.")] | None = None
    effective_from: Annotated[str, Meta(description="A date or a time. By default now.")] | None = None


class NewPrice(PriceForm, frozen=True, kw_only=True):  # type: ignore[call-arg]
    """Rates, or for a sell price a markup over cost in their place."""

    withdraw_overlapping: Annotated[bool, Meta(description=WITHDRAW_OVERLAPPING)] = False
    from_first_unpriced: FromFirstUnpriced = False


class PriceView(PriceForm, frozen=True, kw_only=True):  # type: ignore[call-arg]
    """A price in the book."""

    id: int
    withdrawn_from: str | None
    created_at: str
    status: Status
    superseded_by: Annotated[int, Meta(description="The price that wins all of this one's requests.")] | None


def price_from(form: PriceForm, currency: str, zone: tzinfo) -> Price:
    """Parses and validates the form. The price is not stored."""
    now = now_ms()
    markup, start = form.markup_percent, form.effective_from
    price = Price(
        **{field: getattr(form, field) for field in NAME_FIELDS},
        side=form.side,
        above_input_tokens=form.above_input_tokens,
        currency=currency if form.currency is None else check_currency(form.currency),
        rates={unit: parse_decimal(text, unit) for unit in UNITS if (text := getattr(form, unit)) is not None},
        units={name: parse_decimal(text, f"units: {name[:60]}") for name, text in (form.units or {}).items()},
        markup_percent=None if markup is None else parse_decimal(markup, "markup_percent"),
        effective_from_ms=now if start is None else parse_time(start, "effective_from", zone),
        created_at_ms=now,
    )
    check_price(price)
    return price


def price_view(price: Price, superseded_by: int | None = None) -> PriceView:
    text = {field: getattr(price, field) for field in NAME_FIELDS}
    text |= {unit: format_decimal(rate) for unit, rate in price.rates.items()}
    return PriceView(
        **text,
        id=price.id,
        side=price.side,
        above_input_tokens=price.above_input_tokens,
        currency=price.currency,
        units=format_units(price.units),
        markup_percent=None if price.markup_percent is None else format_decimal(price.markup_percent),
        effective_from=format_time(price.effective_from_ms),
        withdrawn_from=format_known_time(price.withdrawn_from_ms),
        created_at=format_time(price.created_at_ms),
        status=status_of(price, superseded_by, now_ms()),
        superseded_by=superseded_by,
    )


def check_price(price: Price) -> None:
    for field in NAME_FIELDS:
        _check_name(field, getattr(price, field))
    if ANY_MODEL in price.model and price.model != ANY_MODEL:
        raise BadField("model", 'a name is never a pattern. Give the whole name, or "*" alone for every model.')
    if price.side not in ("cost", "sell"):
        raise BadField("side", 'must be "cost" or "sell".')
    if price.above_input_tokens is not None and not 0 <= price.above_input_tokens <= MAX_THRESHOLD:
        raise BadField("above_input_tokens", f"must be from 0 to {MAX_THRESHOLD:,}.")
    for unit, rate in price.rates.items():
        check_range(unit, rate, 0, MAX_RATE)
    _check_units(price.units)
    for field in ("customer_id", "plan_id", "markup_percent"):
        if price.side == "cost" and getattr(price, field) is not None:
            raise BadField(field, 'only a sell price may have one. Set side to "sell".')
    if price.customer_id is not None and price.plan_id is not None:
        raise BadField("plan_id", "a price is for a customer or for a plan, not both. Leave one of them out.")
    if price.markup_percent is not None:
        check_range("markup_percent", price.markup_percent, -100, MAX_MARKUP_PERCENT)
        if price.rates or price.units:
            raise BadField("markup_percent", "a price gives rates or a markup, not both.")
    elif not (price.rates or price.units):
        raise BadField("input", 'a price needs a rate or a markup. For a free model, give "0".')


def check_range(field: str, number: Decimal, least: int, most: int) -> None:
    if not least <= number <= most:
        raise BadField(field, f"{format_decimal(number)} is outside {least:,} to {most:,}.")
    if len(format_decimal(number).partition(".")[2]) > MAX_PLACES:
        raise BadField(field, f"has more than {MAX_PLACES} decimal places. Round it.")


def check_currency(code: str) -> str:
    try:
        return str(iso4217.Currency(code.upper()).code)
    except ValueError:
        raise BadField("currency", f'"{code[:40]}" is not an ISO 4217 code such as USD or EUR.') from None


def _check_units(rates: dict[str, Decimal]) -> None:
    if len(rates) > MAX_UNIT_RATES:
        raise BadField("units", f"{len(rates):,} are given; the limit is {MAX_UNIT_RATES} in one price.")
    try:
        for name, rate in rates.items():
            check_range(check_unit_name(name), rate, 0, MAX_RATE)
    except Invalid as error:
        raise BadField("units", error.message) from None


def _check_name(field: str, name: str | None) -> None:
    if name is None:
        return
    try:
        check_text(name, "it")
    except Invalid as error:
        raise BadField(field, error.message) from None
    if name != name.strip() or not name.isprintable():
        raise BadField(field, f"{name!r} has a space at one end or an unseen character, so no request would match it.")
