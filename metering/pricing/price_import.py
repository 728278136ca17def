"""Imports a CSV file of prices. The import is atomic and idempotent."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import tzinfo
from typing import IO, Any, cast

import msgspec
import sqlalchemy as sa

from metering.core.errors import Invalid
from metering.core.times import now_ms
from metering.pricing.book import Price, Side
from metering.pricing.forms import BadField, PriceForm, check_currency, check_price
from metering.pricing.prices import check_customer, insert_prices, list_prices, lock_prices
from metering.tabular.reader import Row, Table
from metering.usage.units import UNITS

MAX_ROWS = 50_000

_ALIASES = {"customer": "customer_id", "tier": "service_tier", "markup": "markup_percent", "from": "effective_from"}
_REMARKS = ("note", "notes", "comment", "comments", "remark", "remarks", "description")

_NO_DATE = -(2**62)

_Scope = tuple[Any, ...]


class Imported(msgspec.Struct, frozen=True):
    added: list[Price]
    unchanged: int
    """How many rows the price book already had."""


def read_price_list(stream: IO[bytes], name: str, currency: str, zone: tzinfo) -> tuple[list[tuple[Row, Price]], int]:
    """The distinct rows, and the number of rows including duplicates. `currency` and `zone` are the ledger's."""
    table = Table(stream, name, ["model"], [*PriceForm.__struct_fields__, *_REMARKS], aliases=_ALIASES)
    found: dict[_Scope, tuple[Row, Price]] = {}
    count = 0
    for count, row in enumerate(table, 1):
        if count > MAX_ROWS:
            raise Invalid(f"{table.name} has more than {MAX_ROWS:,} prices. Split it.")
        with _naming_cells(row):
            price = _price(row, currency, zone)
        first, earlier = found.setdefault((*_scope(price), price.effective_from_ms), (row, price))
        if _terms(earlier) != _terms(price):
            raise row.refusal(None, f"row {first.position} prices the same thing from the same time. Keep one.")
    if not found:
        raise Invalid(f"{table.name} has a header and no prices.")
    return list(found.values()), count


def import_prices(connection: sa.Connection, rows: list[tuple[Row, Price]], count: int, *, dry_run: bool) -> Imported:
    lock_prices(connection)
    for customer_id, row in {price.customer_id: row for row, price in reversed(rows)}.items():
        with _naming_cells(row):
            check_customer(connection, customer_id)
    added = _missing_from(list_prices(connection), [price for _, price in rows])
    if not dry_run:
        insert_prices(connection, added)
    return Imported(added, count - len(added))


def _price(row: Row, ledger_currency: str, zone: tzinfo) -> Price:
    currency = check_currency(row.text("currency") or ledger_currency)
    start = row.time("effective_from", zone)
    price = Price(
        side=cast(Side, (row.text("side") or "cost").lower()),
        model=row.text("model") or "",
        customer_id=row.text("customer_id"),
        upstream=row.text("upstream"),
        service_tier=row.text("service_tier"),
        above_input_tokens=row.count("above_input_tokens"),
        currency=currency,
        rates={unit: rate for unit in UNITS if (rate := row.number(unit, currency=currency)) is not None},
        markup_percent=row.number("markup_percent", percent=True),
        effective_from_ms=_NO_DATE if start is None else start,
        created_at_ms=now_ms(),
    )
    check_price(price)
    return price


def _missing_from(book: list[Price], wanted: list[Price]) -> list[Price]:
    """The wanted prices that differ from what applies at their start. `book` is in the order of its ids."""
    starting = {(_scope(p), p.effective_from_ms): _terms(p) for p in book if p.in_force(p.effective_from_ms)}
    dated = [
        price
        for price in wanted
        if price.effective_from_ms != _NO_DATE
        and starting.get((_scope(price), price.effective_from_ms)) != _terms(price)
    ]
    # A row with no date is compared with what applies now, counting the file's own dated rows.
    now = now_ms()
    by_start = sorted([*book, *dated], key=lambda price: price.effective_from_ms)
    present = {_scope(price): _terms(price) for price in by_start if price.in_force(now)}
    return dated + [
        msgspec.structs.replace(price, effective_from_ms=now)
        for price in wanted
        if price.effective_from_ms == _NO_DATE and present.get(_scope(price)) != _terms(price)
    ]


def _scope(price: Price) -> _Scope:
    tier = price.service_tier and price.service_tier.lower()
    return price.side, price.customer_id, price.model, price.upstream, tier, price.above_input_tokens


def _terms(price: Price) -> tuple[Any, ...]:
    return price.currency, price.rates, price.markup_percent


@contextmanager
def _naming_cells(row: Row) -> Iterator[None]:
    try:
        yield
    except BadField as error:
        raise row.refusal(error.field, error.problem) from None
