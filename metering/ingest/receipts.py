"""What an import entered, or would enter."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import tzinfo
from decimal import Decimal
from functools import cache

import msgspec

from metering.core.text import quoted_names
from metering.core.times import month_of
from metering.ledger.entries import Entry
from metering.ledger.rollups.calendar import QUARTER_HOUR_MS
from metering.pricing import Rates
from metering.pricing.missing_rates import missing_rates

_MOST_MODELS = 3


class Subtotal(msgspec.Struct, frozen=True):
    events: int
    input_tokens: int
    output_tokens: int
    units: dict[str, Decimal]
    amount_nanos: int
    unpriced: int
    """How many of the events have no amount."""
    without_rate: frozenset[str]
    """The units that a cost or a sell price lacks. Of an unpriced event, only the named units are here."""


class Receipt(msgspec.Struct, frozen=True):
    subtotals: dict[tuple[str, str], Subtotal] = {}
    """The accepted events, by customer and model."""
    duplicates: int = 0
    months: dict[tuple[str, str], Subtotal] = {}
    """The same events, by the month of their use and the month that they are booked in."""

    @property
    def total(self) -> Subtotal:
        return _sum(list(self.subtotals.values()))

    @property
    def accepted(self) -> int:
        return sum(each.events for each in self.subtotals.values())

    @property
    def warnings(self) -> list[str]:
        return [*self._unpriced(), *self._without_rate(), *self._late()]

    def _unpriced(self) -> list[str]:
        if not (models := {model for (_, model), each in self.subtotals.items() if each.unpriced}):
            return []
        return [
            f"No price is known for {self.total.unpriced:,} of the events. Add a price for {quoted_names(models)} from "
            "before them, and an exchange rate if its currency needs one. Then rerate any that are entered."
        ]

    def _late(self) -> list[str]:
        late = {months: each.events for months, each in self.months.items() if months[0] != months[1]}
        if not late:
            return []
        used, booked = sorted({used for used, _ in late}), max(booked for _, booked in late)
        closed = f"{used[0]} is" if len(used) == 1 else f"{used[0]} to {used[-1]} are"
        return [f"{closed} closed, so {booked} is billed for {sum(late.values()):,} of the events, as late usage."]

    def _without_rate(self) -> list[str]:
        lacking = defaultdict(set)
        for (_, model), each in self.subtotals.items():
            for unit in each.without_rate:
                lacking[model].add(unit)
        if not lacking:
            return []
        named = [f'{quoted_names(lacking[model])} on "{model}"' for model in sorted(lacking)[:_MOST_MODELS]]
        more = [f"units of {len(lacking) - _MOST_MODELS:,} more models"] if len(lacking) > _MOST_MODELS else []
        return [
            f"There is no rate for {', nor for '.join(named + more)}. Add a price with all the model's rates, "
            "from before the events and no earlier than the price that it replaces. Then rerate any that are entered."
        ]

    def __add__(self, other: "Receipt") -> "Receipt":
        subtotals, months = _merged(self.subtotals, other.subtotals), _merged(self.months, other.months)
        return Receipt(subtotals, self.duplicates + other.duplicates, months)


Charged = tuple[Entry, Rates | None, Rates | None]
"""A priced entry, with its cost rates and its sell rates."""


def receipt_for(charged: Iterable[Charged], zone: tzinfo, duplicates: int = 0) -> Receipt:
    month = cache(lambda quarter_hour: month_of(quarter_hour * QUARTER_HOUR_MS, zone))
    alike = defaultdict(list)
    for each in charged:
        entry = each[0]
        used, booked = month(entry.started_at_ms // QUARTER_HOUR_MS), month(entry.booked_at_ms // QUARTER_HOUR_MS)
        alike[entry.customer_id, entry.model or "", used, booked].append(each)
    parts, months = defaultdict(list), defaultdict(list)
    for (customer_id, model, used, booked), own in alike.items():
        parts[customer_id, model].append(subtotal := _subtotal(own))
        months[used, booked].append(subtotal)
    by_month = {key: _sum(each) for key, each in months.items()}
    return Receipt({key: _sum(each) for key, each in parts.items()}, duplicates, by_month)


def _subtotal(charged: Sequence[Charged]) -> Subtotal:
    entries = [entry for entry, _, _ in charged]
    amounts = [entry.amount_nanos for entry in entries]
    return Subtotal(
        len(entries),
        sum([entry.uncached_input_tokens + entry.cache_read_tokens + entry.cache_write_tokens for entry in entries]),
        sum([entry.output_tokens for entry in entries]),
        _total_units(entry.usage.units for entry in entries if entry.units),
        sum(filter(None, amounts)),
        amounts.count(None),
        frozenset(unit for each in charged if each[0].flags for unit in _without_rate(*each)),
    )


def _without_rate(entry: Entry, cost: Rates | None, sell: Rates | None) -> Iterable[str]:
    if "partly_priced" in entry.flag_list:
        return (unit for missing in missing_rates(entry.usage, cost, sell) for unit in missing.units)
    return (entry.units or ()) if entry.amount_nanos is None else ()


def _total_units(parts: Iterable[dict[str, Decimal]]) -> dict[str, Decimal]:
    total: dict[str, Decimal] = {}
    for units in parts:
        for name, used in units.items():
            total[name] = total.get(name, 0) + used
    return total


def _merged(
    one: dict[tuple[str, str], Subtotal], other: dict[tuple[str, str], Subtotal]
) -> dict[tuple[str, str], Subtotal]:
    return one | {key: _sum([one[key], each]) if key in one else each for key, each in other.items()}


def _sum(parts: Sequence[Subtotal]) -> Subtotal:
    if len(parts) == 1:
        return parts[0]
    return Subtotal(
        sum(part.events for part in parts),
        sum(part.input_tokens for part in parts),
        sum(part.output_tokens for part in parts),
        _total_units(part.units for part in parts),
        sum(part.amount_nanos for part in parts),
        sum(part.unpriced for part in parts),
        frozenset().union(*(part.without_rate for part in parts)),
    )
