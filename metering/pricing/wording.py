"""Prices and times as a message names them."""

from collections.abc import Sequence
from datetime import time, tzinfo

from metering.core.money import format_decimal
from metering.core.times import to_datetime
from metering.pricing.book import ANY_MODEL, Price
from metering.pricing.status import Status


def local_time(at_ms: int, zone: tzinfo) -> str:
    """Exact and as short as can be, so that it can be typed into a form: a date alone for a midnight."""
    moment = to_datetime(at_ms, zone)
    if moment.time() == time() and not moment.fold:
        return moment.date().isoformat()
    return moment.isoformat(timespec="milliseconds" if moment.microsecond else "seconds").replace("+00:00", "Z")


def readable_time(at_ms: int, zone: tzinfo) -> str:
    """For a sentence, such as `31 Dec 2026, 02:55:40 CET`: a date alone for a midnight."""
    moment = to_datetime(at_ms, zone)
    if moment.time() == time():
        return local_time(at_ms, zone)
    return f"{moment.day} {moment:%b %Y, %H:%M:%S %Z}"


def model_name(model: str | None) -> str:
    return "every model" if model == ANY_MODEL else f'"{model}"' if model else "no model"


def conditions(price: Price) -> list[str]:
    """What narrows it, apart from its model and its customer or plan."""
    parts = (
        price.upstream and f"upstream {price.upstream}",
        price.service_tier and f"tier {price.service_tier}",
        price.region and f"region {price.region}",
        None if price.above_input_tokens is None else f"above {price.above_input_tokens:,} tokens",
    )
    return list(filter(None, parts))


def summary(price: Price) -> str:
    """Such as `cost of "m", upstream u: input 2, output 10 USD`."""
    what = f"{'cost' if price.side == 'cost' else 'sale'} of {model_name(price.model)}"
    buyer = f" to {price.customer_id}" if price.customer_id else f" on plan {price.plan_id}" if price.plan_id else ""
    scope = [what + buyer, *conditions(price)]
    rates = ", ".join(f"{unit} {format_decimal(rate)}" for unit, rate in (price.rates | price.units).items())
    markup = price.markup_percent
    terms = f"{rates} {price.currency}" if markup is None else f"a markup of {format_decimal(markup)}%"
    return f"{', '.join(scope)}: {terms}"


def searchable(price: Price, status: Status) -> str:
    """What a search of the price book looks in."""
    return f"{price.id} {price.side} {price.model} {summary(price)} {status} {status.replace('_', ' ')}"


def first_few(sentences: Sequence[str], noun: str, most: int = 3) -> list[str]:
    """Counts the rest, of which `noun` is the plural."""
    more = len(sentences) - most
    return [*sentences[:most], f"There are {more:,} more such {noun}."] if more > 1 else list(sentences)
