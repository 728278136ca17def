"""Sums a customer's month into invoice lines. The database adds up the entries, so memory stays bounded."""

from collections import Counter
from collections.abc import Iterator
from datetime import tzinfo
from decimal import Decimal
from fractions import Fraction
from functools import reduce
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from metering import pricing
from metering.billing.documents import Line, LineKind
from metering.billing.periods import booked_between, months_between
from metering.billing.terms import draft_terms
from metering.core.currency import round_minor
from metering.core.money import EXACT, NANOS, format_decimal
from metering.core.times import month_bounds, month_of
from metering.ledger.entries import IS_REQUEST, TOKEN_FIELDS, Entry, entry_of, has_flag
from metering.ledger.rollups.figures import SIGN, sums
from metering.ledger.rollups.quantities import Quantities, sum_units
from metering.ledger.tables import entries
from metering.plans.terms import TERMS
from metering.usage.named_units import unit_named
from metering.usage.readings import Usage
from metering.usage.units import DETAILS, UNITS

_DIRECTIONS = ("input", "output", None)
_CATEGORIES = {
    "fee": "Fee",
    "goodwill": "Goodwill",
    "true_up": "True-up",
    "included_usage": "Included usage",
    "volume_discount": "Volume discount",
    "minimum": "Minimum charge",
    "plan_fee": "Plan fee",
}

_IS_ADJUSTMENT = (entries.c.kind == "adjustment") & ((entries.c.amount_nanos != 0) | (entries.c.category == "plan_fee"))
IS_INVOICED = IS_REQUEST | _IS_ADJUSTMENT
"""A credit note has its own document, and an adjustment of cost alone is not shown to the customer."""

_USED_NOTHING = sa.and_(*(entries.c[name] == 0 for name in TOKEN_FIELDS), entries.c.units.is_(None))
IS_FREE = (
    entries.c.amount_nanos.is_not(None)
    & (entries.c.amount_nanos == 0)
    & (entries.c.sell_rates_id.is_(None) | _USED_NOTHING)
)
"""A request with nothing to price, such as one that the upstream refused."""
IS_WAIVED = has_flag("waived")
_FIRST = entries.alias("first_entry")

_Group = tuple[Any, Quantities]
"""A row of sums, and the named units of the same entries."""


class Charges(msgspec.Struct, frozen=True):
    lines: tuple[Line, ...]
    exact_nanos: int
    estimated_nanos: int = 0
    unpriced_requests: int = 0


def customers_of(connection: sa.Connection, month: str, zone: tzinfo) -> list[str]:
    """The customers who get an invoice for a month, in the order in which the invoices are numbered."""
    query = sa.select(entries.c.customer_id).where(booked_between(*month_bounds(month, zone)), IS_INVOICED).distinct()
    return sorted({*connection.scalars(query), *(each.customer_id for each in draft_terms(connection, month, zone))})


def charges_of(connection: sa.Connection, customer_id: str, month: str, zone: tzinfo, currency: str) -> Charges:
    start_ms, end_ms = month_bounds(month, zone)
    booked = (entries.c.customer_id == customer_id) & booked_between(start_ms, end_ms)
    found = _groups(connection, booked, _earlier_month(connection, customer_id, start_ms, zone), start_ms)
    groups = [group for group, _ in found]
    rates = pricing.load_rates(connection, (group.sell_rates_id for group in groups))
    by_hand = entries.select().where(booked, _IS_ADJUSTMENT).order_by(entries.c.id)
    adjustments = [*map(entry_of, connection.execute(by_hand)), *draft_terms(connection, month, zone, [customer_id])]

    lines = list(_usage_lines([(group, units) for group, units in found if not group.free], rates, currency))
    lines += _free_lines([group for group in groups if group.free])
    lines += [_adjustment_line(entry, month, zone, currency) for entry in adjustments]
    if groups and not lines:
        lines.append(Line(kind="correction", description="Corrections that cancel out", amount_nanos=0))

    exact_nanos = sum(row.amount_nanos or 0 for row in (*groups, *adjustments))
    if rest := round_minor(exact_nanos, currency) - sum(line.amount_nanos for line in lines):
        lines.append(Line(kind="rounding", description="Rounding", amount_nanos=rest))
    return Charges(
        tuple(lines),
        exact_nanos,
        sum(group.estimated_amount_nanos for group in groups),
        sum(max(int(line.quantity), 0) for line in lines if line.unpriced and line.unit == "usage"),
    )


def is_new_request(start_ms: int) -> sa.ColumnElement[bool]:
    """Of an entry booked from `start_ms` on: whether its request was first entered since then, too.

    Such a request is on no earlier invoice, so pricing it again corrects nothing that the customer has seen.
    """
    entered_since = sa.exists().where(
        _FIRST.c.request_id == entries.c.request_id, _FIRST.c.kind == "usage", _FIRST.c.booked_at_ms + 0 >= start_ms
    )
    # CASE spares all but a few entries the subquery, and "+ 0" keeps it on the index of request ids.
    return sa.case(
        ((entries.c.kind == "usage") | (entries.c.started_at_ms >= start_ms), sa.true()), else_=entered_since
    )


def count_column(connection: sa.Connection, name: str) -> sa.ColumnElement[int]:
    """One of an entry's counts as SQL, from its own column or from `details`."""
    if name not in DETAILS:
        return entries.c[name]
    if connection.dialect.name == "sqlite":
        count: sa.ColumnElement[Any] = sa.func.json_extract(entries.c.details, f"$.{name}")
    else:
        count = sa.cast(sa.func.json_extract_path_text(sa.cast(entries.c.details, sa.JSON), name), sa.BigInteger)
    return sa.func.coalesce(count, 0)


def _earlier_month(connection: sa.Connection, customer_id: str, start_ms: int, zone: tzinfo) -> sa.ColumnElement[Any]:
    """The earlier month in which an entry started, or null. Such an entry is booked at this month's start."""
    started = entries.c.started_at_ms
    at_the_start = sa.select(sa.func.min(started)).filter_by(customer_id=customer_id, booked_at_ms=start_ms)
    earliest_ms = connection.scalar(at_the_start)
    earlier = [] if earliest_ms is None else list(months_between(earliest_ms, start_ms, zone))
    if not earlier:
        return sa.cast(sa.null(), sa.Text)
    months = ((started >= month_bounds(month, zone)[0], month) for month in reversed(earlier))
    return sa.case((started >= start_ms, sa.null()), *months)


def _groups(
    connection: sa.Connection, booked: sa.ColumnElement[bool], concerns: sa.ColumnElement[Any], start_ms: int
) -> list[_Group]:
    """Sums of entries that share their rates, which is all that pricing needs, since it is linear."""
    keys = [
        entries.c.model,
        entries.c.sell_rates_id,
        concerns.label("concerns"),
        is_new_request(start_ms).label("original"),
        entries.c.amount_nanos.is_(None).label("unpriced"),
        IS_FREE.label("free"),
        sa.case((IS_FREE, IS_WAIVED), else_=sa.false()).label("waived"),
    ]
    details = (sa.cast(sa.func.sum(count_column(connection, name)), sa.BigInteger).label(name) for name in DETAILS)
    # Groups by position, since PostgreSQL does not see that two parameters are one expression to group by.
    positions: list[sa.ColumnElement[Any]] = [sa.literal_column(str(place + 1)) for place in range(len(keys))]
    counts = sa.func.sum(SIGN).label("entries"), sa.func.count(entries.c.units).label("with_units")
    query = sa.select(*keys, *sums(entries), *details, *counts).where(booked, IS_REQUEST).group_by(*positions)
    rows = connection.execute(query).all()
    units = sum_units(connection, keys, booked, IS_REQUEST) if any(row.with_units for row in rows) else {}
    return [(row, units.get(row[: len(keys)], {})) for row in rows]


def _free_lines(groups: list[Any]) -> Iterator[Line]:
    """A waived entry may be one of several in its request, so those are counted apart, for each model."""
    waived: Counter[str | None] = Counter()
    for group in groups:
        waived[group.model] += group.entries * group.waived
    for model in sorted(+waived, key=lambda model: model or ""):
        words = f"{model or 'Unknown model'}, requests that the provider waived"
        yield Line(
            kind="no_charge", description=words, model=model, quantity=waived[model], amount_nanos=0, waived=True
        )
    if (free := sum(group.requests for group in groups if not group.waived)) > 0:
        yield Line(kind="no_charge", description="Requests with nothing to charge", quantity=free, amount_nanos=0)


def _usage_lines(groups: list[_Group], rates: dict[int, pricing.Rates], currency: str) -> Iterator[Line]:
    """One line for each month, model, unit and rate. A charge that was reversed within the month gets none."""
    merged: dict[Line, list[tuple[int | None, pricing.Line]]] = {}
    for group, units in groups:
        kind: LineKind = "usage" if not group.concerns else "late_usage" if group.original else "correction"
        heading = Line(
            kind=kind,
            description="",
            amount_nanos=0,
            model=group.model,
            concerns=group.concerns,
            by_request=bool(group.concerns),
        )
        for part in _parts(group, units, rates.get(group.sell_rates_id)):
            unpriced = part.unit_price is None if part.unit in units else bool(group.unpriced)
            line = replace(heading, unit=part.unit, unit_price=part.unit_price, per=part.per, unpriced=unpriced)
            merged.setdefault(line, []).append((group.sell_rates_id, part))
    for line in sorted(merged, key=_rank):
        quantity = _total([part.quantity for _, part in merged[line]])
        amount = sum(Fraction(part.amount) for _, part in merged[line])
        if quantity or amount:
            yield replace(
                line,
                description=_describe(line),
                quantity=quantity,
                amount_nanos=round_minor(amount * NANOS, currency),
                rates_ids=tuple(sorted({rates_id for rates_id, _ in merged[line]}, key=lambda number: number or 0)),
            )


def _total(quantities: list[int | Decimal]) -> int | Decimal:
    total = reduce(EXACT.add, quantities, Decimal(0))
    return Decimal(format_decimal(total)) if isinstance(quantities[0], Decimal) else int(total)


def _parts(group: Any, units: Quantities, rates: pricing.Rates | None) -> list[pricing.Line]:
    if group.unpriced:
        # A further entry is no request, but it is counted here so that a model with no price cannot go unseen.
        quantities = {"usage": group.unpriced_requests, **units}
        return [pricing.Line(unit, used, None, 1, Decimal(0)) for unit, used in quantities.items()]
    if rates is None or rates.origin == "reported":
        return [pricing.Line("usage", group.requests, None, 1, Decimal(f"{group.amount_nanos}e-9"))]
    details = {name: getattr(group, name) for name in DETAILS}
    usage = Usage(**{name: getattr(group, name) for name in TOKEN_FIELDS}, details=details, units=units)
    return pricing.lines(rates, usage, group.requests)


def _rank(line: Line) -> tuple[Any, ...]:
    """Within a model, input tokens come first, then output tokens, then the rest. A part follows its whole."""
    place: tuple[int, ...] = (len(_DIRECTIONS),)
    if unit := UNITS.get(line.unit or ""):
        names = list(UNITS)
        place = _DIRECTIONS.index(unit.direction), names.index(unit.part_of or unit.name), names.index(unit.name)
    named = line.unit if line.unit != "usage" else ""
    return line.concerns or "", line.kind, line.model or "", place, named, line.unpriced, line.unit_price or 0


def _describe(line: Line) -> str:
    if line.unit in (None, "usage"):
        what = "unpriced requests" if line.unpriced else "requests, each at its own price"
    else:
        what = unit_named(line.unit).plural + (", unpriced" if line.unit_price is None else "")
    when = {"late_usage": f"Late usage for {line.concerns}: ", "correction": f"Correction to {line.concerns}: "}
    return f"{when.get(line.kind, '')}{line.model or 'Unknown model'}, {what}"


def _adjustment_line(entry: Entry, month: str, zone: tzinfo, currency: str) -> Line:
    started = month_of(entry.started_at_ms, zone)
    return Line(
        kind="adjustment",
        description=": ".join(filter(None, (_CATEGORIES.get(entry.category or "", "Adjustment"), entry.reason))),
        amount_nanos=round_minor(entry.amount_nanos or 0, currency),
        concerns=started if entry.category in TERMS and started < month else None,
        entry_id=entry.id or None,
        category=entry.category,
    )
