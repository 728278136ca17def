"""A CSV file of prices goes in whole or not at all, and the same file twice adds nothing."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import tzinfo
from typing import IO, Any, cast

import msgspec

from metering.db import Database
from metering.errors import Invalid
from metering.pricing.book import Price, Side
from metering.pricing.forms import BadField, PriceForm, check_currency, check_price
from metering.pricing.prices import changing, check_customer, insert_prices, list_prices
from metering.pricing.rates import UNITS
from metering.tabular import Row, Table
from metering.times import now_ms

MAX_ROWS = 50_000

_ALIASES = {"customer": "customer_id", "tier": "service_tier", "markup": "markup_percent", "from": "effective_from"}
_REMARKS = ("note", "notes", "comment", "comments")

_Slot = tuple[Any, ...]


class Imported(msgspec.Struct, frozen=True):
    added: list[Price]
    unchanged: int
    """Rows that say what the book says already."""


def import_prices(
    db: Database, currency: str, zone: tzinfo, stream: IO[bytes], name: str, *, dry_run: bool = False
) -> Imported:
    """`currency` and `zone` are the ledger's, and `name` is the file's, for messages."""
    rows, count = _read(
        Table(stream, name, ["model"], [*PriceForm.__struct_fields__, *_REMARKS], aliases=_ALIASES), currency, zone
    )
    with changing(db) as connection:
        for customer_id, row in {price.customer_id: row for row, price in reversed(rows)}.items():
            with _naming_cells(row):
                check_customer(connection, customer_id)
        slots: dict[_Slot, list[Price]] = defaultdict(list)
        for price in list_prices(connection):
            slots[_slot(price)].append(price)
        now = now_ms()
        dated = [price for row, price in rows if row.text("effective_from")]
        # A row with no date is about the present, which the file's dated rows may have a say in too.
        undated = [_from(now, price) for row, price in rows if not row.text("effective_from")]
        added = [price for price in dated if not _says(slots[_slot(price)], price, same_start=True)]
        for price in added:
            slots[_slot(price)].append(price)
        added += [price for price in undated if not _says(slots[_slot(price)], price, same_start=False)]
        if not dry_run:
            insert_prices(connection, added)
    return Imported(added, count - len(added))


def _read(table: Table, currency: str, zone: tzinfo) -> tuple[list[tuple[Row, Price]], int]:
    """The rows that differ from each other, and how many there were in all."""
    found: dict[_Slot, tuple[Row, Price]] = {}
    count = 0
    for count, row in enumerate(table, 1):
        if count > MAX_ROWS:
            raise Invalid(f"{table.name} has more than {MAX_ROWS:,} prices. Split it.")
        with _naming_cells(row):
            price = _price(row, currency, zone)
        first, rival = found.setdefault((*_slot(price), price.effective_from_ms), (row, price))
        if _terms(rival) != _terms(price):
            raise row.refusal(None, f"row {first.position} prices the same thing from the same time. Keep one.")
    if not found:
        raise Invalid(f"{table.name} has a header and no prices.")
    return list(found.values()), count


def _price(row: Row, ledger_currency: str, zone: tzinfo) -> Price:
    currency = check_currency(row.text("currency") or ledger_currency)
    start = row.time("effective_from", zone)
    tier = row.text("service_tier")
    price = Price(
        side=cast(Side, (row.text("side") or "cost").lower()),
        model=row.text("model") or "",
        customer_id=row.text("customer_id"),
        upstream=row.text("upstream"),
        service_tier=tier and tier.lower(),
        above_input_tokens=row.count("above_input_tokens"),
        currency=currency,
        rates={unit: rate for unit in UNITS if (rate := row.number(unit, currency=currency)) is not None},
        markup_percent=row.number("markup_percent", percent=True),
        effective_from_ms=-1 if start is None else start,
        created_at_ms=now_ms(),
    )
    check_price(price)
    return price


def _says(rivals: list[Price], price: Price, *, same_start: bool) -> bool:
    """Whether the rival that wins at this price's start has its terms. Rivals are in the order they were added."""
    in_force = [rival for rival in reversed(rivals) if rival.in_force(price.effective_from_ms)]
    winner = max(in_force, key=lambda rival: rival.effective_from_ms, default=None)
    if winner is None or (same_start and winner.effective_from_ms != price.effective_from_ms):
        return False
    return _terms(winner) == _terms(price)


def _from(at_ms: int, price: Price) -> Price:
    return msgspec.structs.replace(price, effective_from_ms=at_ms)


def _slot(price: Price) -> _Slot:
    return price.side, price.customer_id, price.model, price.upstream, price.service_tier, price.above_input_tokens


def _terms(price: Price) -> tuple[Any, ...]:
    return price.currency, price.rates, price.markup_percent


@contextmanager
def _naming_cells(row: Row) -> Iterator[None]:
    try:
        yield
    except BadField as error:
        raise row.refusal(error.field, error.problem) from None
