"""Imports a CSV file of prices. The import is atomic and idempotent."""

import io
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from datetime import tzinfo
from typing import IO, Any, cast

import msgspec
import sqlalchemy as sa

from metering.core.errors import Invalid
from metering.core.times import now_ms
from metering.pricing.book import Price, Side
from metering.pricing.forms import NAME_FIELDS, BadField, PriceForm, check_currency, check_price
from metering.pricing.price_edits import check_edits
from metering.pricing.prices import check_buyer, insert_prices, list_prices, lock_prices
from metering.tabular.cells import parse_number
from metering.tabular.reader import REMARKS, Row, Table, column_name
from metering.tabular.unit_columns import UnitColumns, unit_headings
from metering.tabular.writer import restored
from metering.usage.units import UNITS

MAX_ROWS = 50_000

_ALIASES = {
    "customer": "customer_id",
    "plan": "plan_id",
    "tier": "service_tier",
    "markup": "markup_percent",
    "from": "effective_from",
}
# A download of the price book has these too. Its status follows from its dates.
_OF_A_DOWNLOAD = ("id", "withdrawn_from", "status")

_NAMES = (*NAME_FIELDS, "side", "effective_from")
_DATES = ("effective_from", "withdrawn_from")

# Words that other price lists put round the name of a rate, and their names for some of ours.
_ROUND_A_RATE = re.compile(r"tokens?|prices?|costs?|rates?|per|usd|eur|million|thousand|1?[km]|mtok|[0-9]+")
_OTHER_NAMES = {"prompt": "input", "completion": "output", "cached_input": "cache_read", "cached": "cache_read"}

_NO_DATE = -(2**62)

_Scope = tuple[Any, ...]


class Imported(msgspec.Struct, frozen=True):
    added: list[Price]
    unchanged: int
    """How many rows the price book already had."""
    notes: list[str] = []
    """A sentence for each row that was skipped for another reason."""


def read_price_list(
    stream: IO[bytes], name: str, currency: str, zone: tzinfo, known_units: Collection[str]
) -> tuple[list[tuple[Row, Price]], int]:
    """The distinct rows, and the number of rows including duplicates. `currency` and `zone` are the ledger's.

    A download may price the same thing from the same time twice. Its ids say which price was added later.
    """
    optional = [*PriceForm.__struct_fields__, *_OF_A_DOWNLOAD, *REMARKS]
    # The last row may settle the order of day and month, and a pipe cannot be read twice.
    stream = stream if stream.seekable() else io.BytesIO(stream.read())
    column_for = _other_headings(known_units)
    table = Table(
        stream, name, ["model"], optional, aliases=_ALIASES, column_for=column_for, names=_NAMES, dates=_DATES
    )
    units = UnitColumns(table)
    found: dict[_Scope, tuple[Row, Price]] = {}
    count = 0
    for count, row in enumerate(table, 1):
        if count > MAX_ROWS:
            raise Invalid(f"{table.name} has more than {MAX_ROWS:,} prices. Split it.")
        with _naming_cells(row):
            price = _price(row, units, currency, zone)
        first, earlier = found.setdefault((*price.scope, price.effective_from_ms, price.id), (row, price))
        if (earlier.terms, earlier.withdrawn_from_ms) != (price.terms, price.withdrawn_from_ms):
            raise row.refusal(None, f"row {first.position} prices the same thing from the same time. Keep one.")
    if not found:
        raise Invalid(" ".join([f"{table.name} has a header and no prices.", *table.skipped]))
    return sorted(found.values(), key=lambda each: (not each[1].id, each[1].id)), count


def import_prices(connection: sa.Connection, rows: list[tuple[Row, Price]], count: int, *, dry_run: bool) -> Imported:
    lock_prices(connection)
    for row, price in {(price.customer_id, price.plan_id): (row, price) for row, price in reversed(rows)}.values():
        with _naming_cells(row):
            check_buyer(connection, price)
    book = list_prices(connection)
    wanted, notes = check_edits(book, rows)
    added = _missing_from(book, wanted)
    if not dry_run:
        added = [
            msgspec.structs.replace(price, id=id)
            for price, id in zip(added, insert_prices(connection, added), strict=True)
        ]
    return Imported(added, count - len(added), [*rows[0][0].table.skipped, *notes])


def _other_headings(known_units: Collection[str]) -> Callable[[str], str | None]:
    """A heading such as `input_token_price` is not read as `input`, since its rates may be for one token."""
    unit_column_for = unit_headings(known_units)

    def column_for(heading: str) -> str | None:
        if column := unit_column_for(heading):
            return column
        name = "_".join(word for word in column_name(heading[:60]).split("_") if not _ROUND_A_RATE.fullmatch(word))
        if unit := UNITS.get(_OTHER_NAMES.get(name, name)):
            scale = "for one" if unit.per == 1 else "for a million tokens, not for one or a thousand"
            raise Invalid(f'it is not a known column. Head it "{unit.name}", and give each rate {scale}.')
        return None

    return column_for


def _price(row: Row, units: UnitColumns, ledger_currency: str, zone: tzinfo) -> Price:
    currency = check_currency(row.text("currency") or ledger_currency)
    start, end = row.time("effective_from", zone), row.time("withdrawn_from", zone)
    if end is not None and (start is None or end < start):
        raise BadField("withdrawn_from", "it needs an effective_from that is no later.")
    if end is None and (row.text("status") or "").lower() == "withdrawn":
        raise BadField("status", 'it says "Withdrawn" beside no such date. Withdraw a price on the Prices page.')
    names: dict[str, Any] = {field: restored(text) for field in NAME_FIELDS if (text := row.text(field))}
    price = Price(
        **{"model": ""} | names,
        id=0 if start is None else row.count("id") or 0,
        side=cast(Side, (row.text("side") or "cost").lower()),
        above_input_tokens=row.count("above_input_tokens"),
        currency=currency,
        rates={unit: rate for unit in UNITS if (rate := row.number(unit, currency=currency)) is not None},
        units=units.read(row, lambda text, mark: parse_number(text, mark, currency)),
        markup_percent=row.number("markup_percent", percent=True),
        effective_from_ms=_NO_DATE if start is None else start,
        created_at_ms=now_ms(),
        withdrawn_from_ms=end,
    )
    check_price(price)
    return price


def _missing_from(book: list[Price], wanted: list[Price]) -> list[Price]:
    """The wanted prices that differ from what applies at their start. `book` is in the order of its ids."""
    stored = _by_start(book)
    dated = [price for key, same in _by_start(wanted).items() if not _ends_with(stored[key], same) for price in same]
    # A row with no date is compared with what applies now, counting the file's own dated rows.
    now = now_ms()
    by_start = sorted([*book, *dated], key=lambda price: price.effective_from_ms)
    present = {price.scope: price.terms for price in by_start if price.in_force(now)}
    return dated + [
        msgspec.structs.replace(price, effective_from_ms=now)
        for price in wanted
        if price.effective_from_ms == _NO_DATE and present.get(price.scope) != price.terms
    ]


def _by_start(prices: list[Price]) -> defaultdict[_Scope, list[Price]]:
    """Of prices with one scope and start, the last wins until it is withdrawn. Those never in force are left out."""
    found = defaultdict(list)
    for price in prices:
        if price.effective_from_ms != _NO_DATE and price.ever_in_force:
            found[*price.scope, price.effective_from_ms].append(price)
    return found


def _ends_with(stored: list[Price], wanted: list[Price]) -> bool:
    return len(stored) >= len(wanted) and all(
        old.terms == new.terms and new.withdrawn_from_ms in (None, old.withdrawn_from_ms)
        for old, new in zip(stored[-len(wanted) :], wanted, strict=True)
    )


@contextmanager
def _naming_cells(row: Row) -> Iterator[None]:
    try:
        yield
    except BadField as error:
        raise row.refusal(error.field, error.problem) from None
