"""What an entry adds to a report: once in Python for the writer, and once in SQL for queries of entries."""

from collections.abc import Sequence
from operator import add
from typing import Any, Literal

import msgspec
import sqlalchemy as sa
from msgspec.structs import astuple

from metering.db import exact_sum
from metering.ledger.entries import REQUESTS_BY_KIND, TOKEN_FIELDS, Entry
from metering.ledger.rollups.quantities import with_units
from metering.ledger.rollups.tables import AMOUNTS, COUNTS, MEASURES, blanks
from metering.ledger.tables import entries

ESTIMATED_SOURCES = ("counted", "mixed")
OUTSIDE_MARGIN = "outside_margin"
"""The only flag of an adjustment that books a cost for requests which the margin leaves out."""

Money = Literal["cost", "amount", "margin"]


class Figures(msgspec.Struct, frozen=True, gc=False):
    """A sum of entries, with its fields in the order of `MEASURES`.

    The cost and the amount are the sums of those that are known. The margin is that of the entries that have both,
    but for those flagged `OUTSIDE_MARGIN`.
    """

    requests: int = 0
    uncached_input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    unpriced_requests: int = 0
    unknown_cost_requests: int = 0
    unknown_margin_requests: int = 0
    """Those that lack a cost, an amount or both."""
    cost_nanos: int = 0
    amount_nanos: int = 0
    estimated_amount_nanos: int = 0
    amount_without_cost_nanos: int = 0
    cost_without_amount_nanos: int = 0

    @property
    def amount_with_cost_nanos(self) -> int:
        """What the margin is a share of."""
        return self.amount_nanos - self.amount_without_cost_nanos

    @property
    def margin_nanos(self) -> int:
        return self.amount_with_cost_nanos - (self.cost_nanos - self.cost_without_amount_nanos)

    def left_out_of(self, money: Money) -> int:
        """How many requests a sum leaves out. It is negative if it corrects more such requests than it holds."""
        if money == "margin":
            return self.unknown_margin_requests
        return self.unpriced_requests if money == "amount" else self.unknown_cost_requests

    def known(self, money: Money) -> int | None:
        """The sum, or None if it is zero only because its requests are left out."""
        nanos: int = getattr(self, f"{money}_nanos")
        is_sold_at_cost = money == "margin" and self.amount_with_cost_nanos
        return nanos if nanos or is_sold_at_cost or self.left_out_of(money) <= 0 else None

    @property
    def input_tokens(self) -> int:
        return self.uncached_input_tokens + self.cache_read_tokens + self.cache_write_tokens

    def __add__(self, other: "Figures") -> "Figures":
        return Figures(*map(add, astuple(self), astuple(other)))


def total_of(parts: Sequence[Figures]) -> Figures:
    return Figures(*map(sum, zip(*map(astuple, parts), strict=True)))


def figures_of(entry: Entry) -> Figures:
    return Figures(*measures_of(entry))


def measures_of(entry: Entry) -> tuple[int, ...]:
    """The fields of its `Figures`. The writer sums them as plain tuples, which is quicker."""
    sign, cost_nanos, amount_nanos = REQUESTS_BY_KIND[entry.kind], entry.cost_nanos or 0, entry.amount_nanos or 0
    lacks_cost, lacks_amount = entry.cost_nanos is None, entry.amount_nanos is None
    return (
        0 if entry.parent_request_id else sign,
        entry.uncached_input_tokens,
        entry.cache_read_tokens,
        entry.cache_write_tokens,
        entry.output_tokens,
        entry.reasoning_tokens,
        sign if lacks_amount else 0,
        sign if lacks_cost else 0,
        sign if lacks_cost or lacks_amount else 0,
        cost_nanos,
        amount_nanos,
        amount_nanos if entry.usage_source in ESTIMATED_SOURCES else 0,
        amount_nanos if lacks_cost else 0,
        cost_nanos if lacks_amount or entry.flags == OUTSIDE_MARGIN else 0,
    )


def _constant(value: str | int) -> sa.ColumnElement[Any]:
    """Written into the statement, since PostgreSQL does not see that two parameters are one expression to group by."""
    return sa.literal_column(repr(value))


SIGN = sa.case({_constant(kind): _constant(count) for kind, count in REQUESTS_BY_KIND.items()}, value=entries.c.kind)
REQUESTS = sa.case((entries.c.parent_request_id.is_(None), SIGN), else_=_constant(0))
_LACKS_COST, _LACKS_AMOUNT = entries.c.cost_nanos.is_(None), entries.c.amount_nanos.is_(None)
_IS_OUTSIDE_MARGIN = entries.c.flags == _constant(OUTSIDE_MARGIN)
_OF_AN_ENTRY: dict[str, sa.ColumnElement[Any]] = {
    "requests": REQUESTS,
    **{name: entries.c[name] for name in (*TOKEN_FIELDS, "cost_nanos", "amount_nanos")},
    "unpriced_requests": sa.case((_LACKS_AMOUNT, SIGN), else_=_constant(0)),
    "unknown_cost_requests": sa.case((_LACKS_COST, SIGN), else_=_constant(0)),
    "unknown_margin_requests": sa.case((_LACKS_COST | _LACKS_AMOUNT, SIGN), else_=_constant(0)),
    "estimated_amount_nanos": sa.case(
        (entries.c.usage_source.in_([_constant(source) for source in ESTIMATED_SOURCES]), entries.c.amount_nanos)
    ),
    "amount_without_cost_nanos": sa.case((_LACKS_COST, entries.c.amount_nanos)),
    "cost_without_amount_nanos": sa.case((_LACKS_AMOUNT | _IS_OUTSIDE_MARGIN, entries.c.cost_nanos)),
}


def sums(source: sa.Table) -> list[sa.ColumnElement[int]]:
    """The fields of `Figures` as aggregates over `entries` or a tier. Select them only where there is a row."""
    parts = _OF_AN_ENTRY if source is entries else {name: source.c[name] for name in MEASURES}
    return [
        *(sa.cast(sa.func.sum(parts[name]), sa.BigInteger).label(name) for name in COUNTS),
        *(exact_sum(parts[name]).label(name) for name in AMOUNTS),
    ]


def month_totals(connection: sa.Connection, tier: sa.Table, start_ms: int, end_ms: int) -> dict[str, str]:
    """The sums of a tier's rows in a range, as digits by name."""
    row = connection.execute(sa.select(*sums(tier)).where(tier.c.start_ms >= start_ms, tier.c.start_ms < end_ms)).one()
    return {name: str(value or 0) for name, value in zip(MEASURES, row, strict=True)}


def rows_from_entries(tier: sa.Table, start: sa.ColumnElement[int]) -> sa.Select[*tuple[Any, ...]]:
    """What a tier should hold, column for column. `start` is the start of an entry's day or hour."""
    keys = _keys(tier)
    return sa.select(start.label("start_ms"), *keys, *sums(entries)).group_by(sa.literal_column("start_ms"), *keys)


def unit_rows_from_entries(tier: sa.Table, start: sa.ColumnElement[int]) -> sa.Select[*tuple[Any, ...]]:
    """The same for the table of a tier's units."""
    return with_units(sa.select(start.label("start_ms"), *_keys(tier)), entries)


def _keys(tier: sa.Table) -> list[sa.ColumnElement[Any]]:
    return [sa.func.coalesce(entries.c[name], _constant(blank)) for name, blank in blanks(tier).items()]
