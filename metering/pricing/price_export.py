"""The price book as a CSV file. Every field has a column of its own, so that the file can be imported again."""

from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal

import msgspec

from metering.core.times import format_known_time, format_time
from metering.pricing.book import Price
from metering.pricing.forms import NAME_FIELDS
from metering.tabular import writer
from metering.usage.quantities import format_units
from metering.usage.units import UNITS


def price_list(prices: Sequence[Price], status_of: Callable[[Price], str] | None = None) -> Iterator[bytes]:
    """`status_of` adds the column "Status". It is for the reader: an import goes by the dates.

    "Plan id" comes last, and only if a price has one, so that programs find the other columns where they expect them.
    """
    names = [field for field in NAME_FIELDS if field != "plan_id"]
    last = ["plan_id"] if any(price.plan_id for price in prices) else []
    fields = ("id", "side", "above_input_tokens", "currency")

    def cells(price: Price) -> list[writer.Cell]:
        return [
            *(_name(price, field) for field in names),
            *(getattr(price, field) for field in fields),
            *(_safe_abroad(price.rates.get(unit)) for unit in UNITS),
            msgspec.json.encode(format_units(price.units)).decode() if price.units else None,
            _safe_abroad(price.markup_percent),
            format_time(price.effective_from_ms),
            format_known_time(price.withdrawn_from_ms),
            *([status_of(price)] if status_of else []),
            *(_name(price, field) for field in last),
        ]

    columns = (
        *names,
        *fields,
        *UNITS,
        "units",
        "markup",
        "from",
        "withdrawn_from",
        *(["status"] if status_of else []),
        *last,
    )
    return writer.csv_pieces([column.replace("_", " ").capitalize() for column in columns], map(cells, prices))


def _name(price: Price, field: str) -> writer.Cell:
    name: str | None = getattr(price, field)
    return name and writer.restorable(name)


def _safe_abroad(number: Decimal | None) -> Decimal | None:
    """Where a point separates thousands, a spreadsheet reads 0.125 as 125. LibreOffice leaves 0.1250 alone."""
    return Decimal(f"{number:f}0") if number is not None and number.as_tuple().exponent == -3 else number
