"""A currency's minor unit, and the one rounding rule of invoices: half up, away from zero."""

from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction
from functools import cache
from itertools import accumulate, pairwise

from metering.core.money import NANOS


@cache
def minor_digits(currency: str) -> int:
    """2 for USD, 0 for JPY, 3 for KWD. A unit for which ISO 4217 gives none, such as XDR, has 2."""
    import iso4217

    digits = iso4217.Currency(currency).exponent
    return 2 if digits is None else int(digits)


@cache
def minor_nanos(currency: str) -> int:
    """The size of the minor unit, such as a cent, in billionths."""
    return int(NANOS // 10 ** minor_digits(currency))


def round_minor(nanos: int | Fraction | Decimal, currency: str) -> int:
    """Halves go away from zero, so that a reversal is rounded to the negative of its charge."""
    unit = minor_nanos(currency)
    above, below = nanos.as_integer_ratio()
    rounded = (2 * abs(above) + unit * below) // (2 * unit * below) * unit
    return -rounded if above < 0 else rounded


def round_parts(parts: Iterable[int | Fraction], currency: str) -> list[int]:
    """Rounds the running total, so that the parts add up to their rounded sum."""
    running = (round_minor(total, currency) for total in accumulate(parts, initial=0))
    return [after - before for before, after in pairwise(running)]


def whole_minor(nanos: int, currency: str) -> int:
    """Rounds toward zero, to a whole minor unit."""
    unit = minor_nanos(currency)
    return nanos // unit * unit if nanos >= 0 else -(-nanos // unit * unit)


def tax_on(nanos: int, percent: Decimal, currency: str) -> int:
    above, below = percent.as_integer_ratio()
    return round_minor(Fraction(nanos * above, 100 * below), currency)


def format_minor(nanos: int, currency: str, *, grouped: bool = False) -> str:
    """Formats with the currency's decimal places: `1250.50`, or `1,250.50` if grouped."""
    digits, rounded = minor_digits(currency), round_minor(nanos, currency)
    whole, part = divmod(abs(rounded), NANOS)
    places = f".{part:09d}"[: digits + 1] if digits else ""
    return f"{'-' if rounded < 0 else ''}{whole:{',' if grouped else ''}}{places}"
