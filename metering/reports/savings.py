"""What prompt caching saved."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from decimal import Decimal
from fractions import Fraction

import msgspec

from metering.core.money import to_nanos
from metering.ledger.posting import Ledger
from metering.pricing import Rates, load_rates
from metering.reports.filters import Filters
from metering.reports.usage import Group, token_sums

_UNITS = ("cache_read", "cache_write")
_TOKENS = [f"{unit}_tokens" for unit in _UNITS]


class Savings(msgspec.Struct, frozen=True):
    """Compared with the input rate for every token. It is negative if cache writes cost more than reads saved."""

    cost_nanos: int
    amount_nanos: int


def cache_savings(ledger: Ledger, filters: Filters) -> Savings:
    """An estimate: every write is taken at the plain cache write rate, and a reported cost shows no saving."""
    with ledger.db.read() as connection:
        sums = token_sums(ledger, connection, filters, ("cost_rates_id", "sell_rates_id"), _TOKENS)
        rates = load_rates(connection, (number for group in sums for number in group))
    return Savings(_saved(sums, rates, side=0), _saved(sums, rates, side=1))


def _saved(sums: Mapping[Group, Sequence[int]], rates: dict[int, Rates], side: int) -> int:
    # Customers with prices of their own often have the same figures, which are then worked out once.
    alike: defaultdict[tuple[tuple[tuple[str, Decimal], ...], Decimal], Counter[str]] = defaultdict(Counter)
    for group, tokens in sums.items():
        if own := rates.get(group[side]):
            counts = alike[own.quoted, own.factor]
            for unit, count in zip(_UNITS, tokens, strict=True):
                counts[unit] += count
    saved = Fraction()
    for (quoted, factor), counts in alike.items():
        if "input" in (each := dict(quoted)):
            for unit, count in counts.items():
                saved += count * Fraction(factor) * (Fraction(each["input"]) - Fraction(each.get(unit, each["input"])))
    return to_nanos(saved / 1_000_000)
