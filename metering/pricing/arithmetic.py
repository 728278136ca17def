"""Usage times rates: unit by unit for people, and folded into whole numbers for speed."""

from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from math import lcm
from typing import NamedTuple

import msgspec

from metering.core.money import NANOS
from metering.pricing.rates import EXACT, TOKEN_UNITS, UNITS, Rates
from metering.usage.readings import Usage

_FALLS_BACK_ON = {
    "cache_read": "input",
    "cache_write": "input",
    "cache_write_1h": "cache_write",
    "input_audio": "input",
    "output_audio": "output",
    "output_image": "output",
}

_PART_OF = {
    "cache_write_1h_tokens": "cache_write_tokens",
    "input_audio_tokens": "uncached_input_tokens",
    "output_audio_tokens": "output_tokens",
    "output_image_tokens": "output_tokens",
}


class Line(msgspec.Struct, frozen=True):
    """One unit's share of a figure. It shows resulting rates only, so a line of sell rates is safe for a customer."""

    unit: str
    """One of `UNITS`; or `usage`, the only line of a figure that rests on a reported cost, which counts requests."""
    quantity: int
    unit_price: Decimal | None
    """For `per` units. Null if the unit has no rate, and for `usage`."""
    per: int
    amount: Decimal
    """Exact, not rounded."""
    rate_of: str | None = None
    """The unit whose rate stood in for a missing one."""


def lines(rates: Rates, usage: Usage, requests: int = 1, reported_cost: Decimal | None = None) -> list[Line]:
    """A line for each unit that was used.

    It is linear in the counts, `requests` and `reported_cost`. So the summed counts of entries that share their rates
    give the sum of their lines, and a reversal (`requests=-1`) gives the negative of its original's.
    """
    if rates.origin == "reported":
        return [Line("usage", requests, None, 1, EXACT.multiply(reported_cost or 0, rates.factor))]
    return [
        Line(unit, quantity, price, per, EXACT.multiply(each, quantity), rate_of)
        for (unit, price, per, each, rate_of), quantity in zip(_units(rates), _quantities(usage, requests), strict=True)
        if quantity and (price is not None or unit != "request")
    ]


def total_nanos(rates: Rates, usage: Usage, requests: int = 1, reported_cost: Decimal | None = None) -> int:
    """The sum of the lines, rounded once."""
    total = Decimal(0)
    for line in lines(rates, usage, requests, reported_cost):
        total = EXACT.add(total, line.amount)
    return round(EXACT.scaleb(total, 9))


def consistent(usage: Usage) -> Usage:
    """The same object, unless a part is negative or exceeds the total that it belongs to: then that part is cut."""
    room = {total: getattr(usage, total) for total in _PART_OF.values()}
    details = {}
    for name, count in sorted(usage.details.items()):
        total = _PART_OF.get(name)
        details[name] = max(0, min(count, room[total]) if total else count)
        if total:
            room[total] -= details[name]
    return usage if details == usage.details else msgspec.structs.replace(usage, details=details)


class Tariff:
    """A `Rates` as billionths a unit: whole numerators, in the order of `UNITS`, over one denominator."""

    __slots__ = ("denominator", "missing", "numerators", "rates")

    def __init__(self, rates: Rates) -> None:
        quoted = dict(rates.quoted)
        prices = [rates.factor] if rates.origin == "reported" else [unit.each for unit in _units(rates)]
        each = [Fraction(price) * NANOS for price in prices]
        self.rates = rates
        self.denominator = lcm(*(share.denominator for share in each))
        self.numerators = tuple(int(share * self.denominator) for share in each)
        # Many providers charge nothing extra for caching, or for the request itself, so those rates may be left out.
        optional = ("request", "cache_read", "cache_write") if "input" in quoted else ("request",)
        self.missing = tuple(index for index, unit in enumerate(UNITS) if unit not in quoted and unit not in optional)

    def each(self, unit: str) -> Fraction:
        """Billionths for one token or use."""
        return Fraction(self.numerators[UNITS.index(unit)], self.denominator)

    def apply(self, usage: Usage, reported_cost: Decimal | None) -> tuple[int, bool]:
        """The figure for one request, and whether it used a unit that has no rate of its own."""
        n, denominator, partly = self.numerators, self.denominator, False
        if reported_cost is not None and self.rates.origin == "reported":
            above, below = reported_cost.as_integer_ratio()
            total, denominator = above * n[0], below * denominator
        elif usage.details or (self.missing and self.missing[0] < 4):
            counts = _quantities(usage, 1)
            total = sum(map(int.__mul__, counts, n))
            partly = any(counts[index] for index in self.missing)
        else:
            total = (
                usage.uncached_input_tokens * n[0]
                + usage.output_tokens * n[1]
                + usage.cache_read_tokens * n[2]
                + usage.cache_write_tokens * n[3]
                + n[9]
            )
        whole, rest = divmod(total, denominator)
        # Half to even: an exact half goes up only from an odd number.
        return whole + (2 * rest + (whole & 1) > denominator), partly


tariff_of = lru_cache(maxsize=1024)(Tariff)


def _quantities(usage: Usage, requests: int) -> tuple[int, ...]:
    """Disjoint counts, in the order of `UNITS`."""
    part = usage.details.get
    one_hour, heard = part("cache_write_1h_tokens", 0), part("input_audio_tokens", 0)
    spoken, drawn = part("output_audio_tokens", 0), part("output_image_tokens", 0)
    return (
        usage.uncached_input_tokens - heard,
        usage.output_tokens - spoken - drawn,
        usage.cache_read_tokens,
        usage.cache_write_tokens - one_hour,
        one_hour,
        heard,
        spoken,
        drawn,
        part("web_searches", 0),
        requests,
    )


class _Unit(NamedTuple):
    name: str
    price: Decimal | None
    per: int
    each: Decimal
    rate_of: str | None


@lru_cache(maxsize=1024)
def _units(rates: Rates) -> list[_Unit]:
    """What each of `UNITS` is charged at, once missing rates have fallen back."""
    resulting = rates.resulting
    units = []
    for unit in UNITS:
        source: str | None = unit
        while source is not None and source not in resulting:
            source = _FALLS_BACK_ON.get(source)
        price = resulting[source] if source else None
        digits = 6 if unit in TOKEN_UNITS else 0
        units.append(
            _Unit(unit, price, 10**digits, EXACT.scaleb(price or 0, -digits), source if source != unit else None)
        )
    return units
