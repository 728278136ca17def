"""Multiplies usage by rates, in two ways that agree: line by line for invoices, and in whole numbers for speed."""

from decimal import Decimal
from fractions import Fraction
from functools import lru_cache, partial, reduce
from math import lcm
from typing import NamedTuple

import msgspec

from metering.core.money import EXACT, NANOS
from metering.pricing.rates import Rates
from metering.usage.named_units import BILLED_THROUGH
from metering.usage.readings import Usage
from metering.usage.units import DETAILS, TOTALS, UNITS, Unit, count_in, counts_of, quantity

_TOTAL_OF = {part: total for part, unit in DETAILS.items() for total in TOTALS if unit.part_of == TOTALS[total].name}


class Line(msgspec.Struct, frozen=True):
    """One unit's share of a figure. It shows resulting rates only, so a line of sell rates is safe for a customer."""

    unit: str
    """A unit's name. A figure that comes from a reported cost has one line, `usage`, which counts requests."""
    quantity: int | Decimal
    """A decimal for a named unit."""
    unit_price: Decimal | None
    """For `per` units. Null if the unit has no rate, and for `usage`."""
    per: int
    amount: Decimal
    """Exact, not rounded."""
    rate_of: str | None = None
    """The unit whose rate was used, if this one has none."""


def lines(rates: Rates, usage: Usage, requests: int = 1, reported_cost: Decimal | None = None) -> list[Line]:
    """A line for each unit that was used.

    It is linear in the counts, `requests` and `reported_cost`. So the summed counts of entries that share their rates
    give the sum of their lines, and a reversal (`requests=-1`) gives the negative of its original's.
    """
    if rates.origin == "reported":
        return [Line("usage", requests, None, 1, EXACT.multiply(reported_cost or 0, rates.factor))]
    read = counts_of(usage).__getitem__
    found = [
        Line(unit.name, used, price, unit.per, EXACT.multiply(each, used), rate_of)
        for unit, price, each, rate_of in _unit_rates(rates)
        if (used := quantity(unit, read, requests)) and (price is not None or unit.count)
    ]
    prices = dict.fromkeys(_in_tokens(rates, usage), Decimal(0)) | rates.resulting_units if usage.units else {}
    return found + [
        Line(name, used, prices.get(name), 1, EXACT.multiply(prices.get(name, 0), used))
        for name, used in sorted(usage.units.items())
        if used
    ]


def _in_tokens(rates: Rates, usage: Usage) -> set[str]:
    """The named units that this usage pays for through its tokens."""
    priced = (rate.unit for rate in _unit_rates(rates) if rate.price is not None)
    paid = {unit.name for unit in priced if unit.count and count_in(usage, unit.count)}
    return {name for name, tokens in BILLED_THROUGH.items() if tokens in paid}


def total_nanos(rates: Rates, usage: Usage, requests: int = 1, reported_cost: Decimal | None = None) -> int:
    """The sum of the lines, rounded once."""
    amounts = (line.amount for line in lines(rates, usage, requests, reported_cost))
    return round(EXACT.scaleb(reduce(EXACT.add, amounts, Decimal(0)), 9))


def consistent(usage: Usage) -> Usage:
    """Clamps each count in `details` between zero and the total that includes it. Valid usage is returned as it is."""
    room = {total: getattr(usage, total) for total in _TOTAL_OF.values()}
    details = {}
    for name, count in sorted(usage.details.items()):
        total = _TOTAL_OF.get(name)
        details[name] = max(0, min(count, room[total]) if total else count)
        if total:
            room[total] -= details[name]
    return usage if details == usage.details else msgspec.structs.replace(usage, details=details)


class Tariff:
    """A `Rates` as billionths for each count of a `Usage`: whole numerators over one denominator."""

    def __init__(self, rates: Rates) -> None:
        unit_rates = _unit_rates(rates)
        nanos = {rate.unit.name: Fraction(rate.each) * NANOS for rate in unit_rates}
        self.rates = rates
        self.dollar = EXACT.multiply(rates.factor, NANOS).as_integer_ratio()
        """Billionths for one US dollar of reported cost."""
        self.units = {name: Fraction(rate) * NANOS for name, rate in rates.resulting_units.items()}
        """Billionths for one of each named unit that has a rate."""
        self.denominator = lcm(*(each.denominator for each in nanos.values()))
        self.numerators = n = {name: int(each * self.denominator) for name, each in nanos.items()}
        self.basic = n["input"], n["cache_read"], n["cache_write"], n["output"], n["request"]
        # A part is charged once within its total, so it adds only the difference between the two rates.
        self.details = {count: n[unit.name] - n.get(unit.part_of or "", 0) for count, unit in DETAILS.items()}
        unrated = [rate.unit for rate in unit_rates if rate.is_missing]
        self.unrated_totals = [unit for unit in unrated if unit.count in TOTALS]
        self.unrated_details = {unit.count for unit in unrated if unit.count in DETAILS}
        self.paid_as = {
            UNITS[tokens].count: name
            for name, tokens in BILLED_THROUGH.items()
            if self.units.get(name) and not n[tokens]
        }
        """For the tokens that are free because a named unit pays for them, that unit."""

    def each(self, unit: str) -> Fraction:
        """Billionths for one token or use."""
        return Fraction(self.numerators[unit], self.denominator)

    def apply(self, usage: Usage, reported_cost: Decimal | None, requests: int = 1) -> tuple[int | None, bool]:
        """The figure for one entry, and whether it may be incomplete. Null if nothing that was used has a rate."""
        denominator, partly = self.denominator, False
        if reported_cost is not None and self.rates.origin == "reported":
            above, below = reported_cost.as_integer_ratio()
            total, denominator = above * self.dollar[0], below * self.dollar[1]
        else:
            uncached, cache_read, cache_write, output, request = self.basic
            total = (
                usage.uncached_input_tokens * uncached
                + usage.cache_read_tokens * cache_read
                + usage.cache_write_tokens * cache_write
                + usage.output_tokens * output
                + request * requests
            )
            if usage.details:
                for name, count in usage.details.items():
                    total += count * self.details.get(name, 0)
                    partly |= count != 0 and name in self.unrated_details
                    partly |= count != 0 and name in self.paid_as and self.paid_as[name] not in usage.units
            if self.unrated_totals:
                partly |= any(quantity(unit, partial(count_in, usage)) for unit in self.unrated_totals)
            if usage.units:
                exact = sum(
                    (self.units.get(name, 0) * Fraction(used) for name, used in usage.units.items()), Fraction()
                )
                total, denominator = (exact + Fraction(total, denominator)).as_integer_ratio()
                if unrated := {name for name, used in usage.units.items() if used and name not in self.units}:
                    partly |= not unrated <= _in_tokens(self.rates, usage)
            if partly and not total and all(line.unit_price is None for line in lines(self.rates, usage, requests)):
                return None, True
        whole, rest = divmod(total, denominator)
        # Half to even: an exact half goes up only from an odd number.
        return whole + (2 * rest + (whole & 1) > denominator), partly or self.rates.caveat is not None


tariff_of = lru_cache(maxsize=1024)(Tariff)


class _UnitRate(NamedTuple):
    unit: Unit
    price: Decimal | None
    each: Decimal
    rate_of: str | None

    @property
    def is_missing(self) -> bool:
        """An optional rate is missing only if the rate that it falls back on is missing too."""
        if self.unit.optional:
            return self.price is None and self.unit.falls_back_on is not None
        return self.price is None or self.rate_of is not None


@lru_cache(maxsize=1024)
def _unit_rates(rates: Rates) -> list[_UnitRate]:
    """What each unit is charged at, after fallbacks."""
    resulting = rates.resulting
    found = []
    for name, unit in UNITS.items():
        source: str | None = name
        while source is not None and source not in resulting:
            source = UNITS[source].falls_back_on
        price = resulting[source] if source else None
        each = EXACT.scaleb(price or 0, -Decimal(unit.per).adjusted())
        found.append(_UnitRate(unit, price, each, source if source != name else None))
    return found
