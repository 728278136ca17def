"""What prompt caching saved."""

from collections.abc import Iterable
from fractions import Fraction

import msgspec

from metering.core.money import to_nanos
from metering.ledger.posting import Ledger
from metering.pricing import Rates, load_rates
from metering.reports.filters import Filters
from metering.reports.usage import UsageRow, usage_report


class Savings(msgspec.Struct, frozen=True):
    """Compared with the input rate for every token. It is negative if cache writes cost more than reads saved."""

    cost_nanos: int
    amount_nanos: int


def cache_savings(ledger: Ledger, filters: Filters) -> Savings:
    """An estimate: every write is taken at the plain cache write rate, and a reported cost shows no saving."""
    with ledger.db.read() as connection:
        rows = usage_report(ledger, filters, ("cost_rates_id", "sell_rates_id"), connection=connection).rows
        rates = load_rates(connection, (number for row in rows for number in row.group))
    return Savings(_saved(rows, rates, side=0), _saved(rows, rates, side=1))


def _saved(rows: Iterable[UsageRow], rates: dict[int, Rates], side: int) -> int:
    saved = Fraction()
    for row in rows:
        each = rates[row.group[side]].resulting if row.group[side] in rates else {}
        if "input" in each:
            cached = {"cache_read": row.figures.cache_read_tokens, "cache_write": row.figures.cache_write_tokens}
            for unit, tokens in cached.items():
                saved += tokens * (Fraction(each["input"]) - Fraction(each.get(unit, each["input"])))
    return to_nanos(saved / 1_000_000)
