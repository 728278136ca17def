"""Amounts and counts as a sentence gives them."""

from decimal import Decimal

from metering.core.currency import format_minor, round_minor
from metering.core.money import format_decimal, format_nanos


def money(nanos: int, currency: str) -> str:
    """Such as `1,250.50 USD`. An amount that would round to zero keeps its digits."""
    if nanos and not round_minor(nanos, currency):
        return f"{format_decimal(Decimal(format_nanos(nanos)))} {currency}"
    return f"{format_minor(nanos, currency, grouped=True)} {currency}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def as_text(value: object) -> str:
    """A field of a view, on one line. It is empty if the field is not set."""
    match value:
        case None:
            return ""
        case bool():
            return "yes" if value else "no"
        case dict():
            return ", ".join(f"{name}={as_text(item)}" for name, item in value.items() if item is not None)
        case list() | tuple():
            return ", ".join(map(as_text, value))
    return str(value)
