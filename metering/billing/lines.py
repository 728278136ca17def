"""Sums customers' months into invoice lines. The database adds up the entries, so memory stays bounded."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import tzinfo
from decimal import Decimal
from functools import lru_cache, reduce
from operator import attrgetter
from typing import Any

import msgspec
import sqlalchemy as sa

from metering import pricing
from metering.billing.documents import Line, LineKind
from metering.billing.periods import booked_between, closed_until_ms, months_between
from metering.billing.terms import draft_terms
from metering.core.currency import round_minor
from metering.core.money import EXACT, format_decimal
from metering.core.times import month_bounds, month_of
from metering.db import exact_sum
from metering.ledger.entries import IS_REQUEST, REQUESTS_BY_KIND, TOKEN_FIELDS, Entry, entry_of, has_flag
from metering.ledger.rollups.figures import ESTIMATED_SOURCES, REQUESTS, SIGN
from metering.ledger.rollups.quantities import sum_units
from metering.ledger.rollups.tables import model_days
from metering.ledger.tables import IS_ADJUSTMENT_OR_NOTE, entries
from metering.plans.store import read_schedules
from metering.plans.terms import TERMS
from metering.usage.named_units import unit_named
from metering.usage.readings import Usage
from metering.usage.units import DETAILS, UNITS

_DIRECTIONS = ("input", "output", None)
_PLACES = {
    name: (_DIRECTIONS.index(unit.direction), list(UNITS).index(unit.part_of or name), place)
    for place, (name, unit) in enumerate(UNITS.items())
}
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


class _Group(msgspec.Struct, frozen=True, gc=False):
    """A sum of entries that share their rates, which is all that pricing needs, since it is linear."""

    customer_id: str
    model: str | None
    sell_rates_id: int | None
    concerns: str | None
    original: bool
    unpriced: bool
    free: bool
    waived: bool
    requests: int
    entries: int
    amount_nanos: int
    estimated_nanos: int
    usage: Usage


class _Heading(msgspec.Struct, frozen=True, gc=False, cache_hash=True):
    """What the usage on one line has in common."""

    kind: LineKind
    concerns: str | None
    model: str | None
    unit: str
    unit_price: Decimal | None
    per: int
    unpriced: bool


class Charges(msgspec.Struct, frozen=True):
    lines: tuple[Line, ...]
    exact_nanos: int
    estimated_nanos: int = 0
    unpriced_requests: int = 0


class Sums(msgspec.Struct, frozen=True):
    """All that the database knows of the charges of one customer's month."""

    groups: list[_Group]
    adjustments: list[Entry]
    rates: dict[int, pricing.Rates]

    def charges(self, month: str, zone: tzinfo, currency: str) -> Charges:
        groups = self.groups
        lines = list(_usage_lines([group for group in groups if not group.free], self.rates, currency))
        lines += _free_lines([group for group in groups if group.free])
        lines += [_adjustment_line(entry, month, zone, currency) for entry in self.adjustments]
        if groups and not lines:
            lines.append(Line(kind="correction", description="Corrections that cancel out", amount_nanos=0))

        exact_nanos = sum(group.amount_nanos for group in groups)
        exact_nanos += sum(entry.amount_nanos or 0 for entry in self.adjustments)
        if rest := round_minor(exact_nanos, currency) - sum(line.amount_nanos for line in lines):
            lines.append(Line(kind="rounding", description="Rounding", amount_nanos=rest))
        return Charges(
            tuple(lines),
            exact_nanos,
            sum(group.estimated_nanos for group in groups),
            sum(max(int(line.quantity), 0) for line in lines if line.unpriced and line.unit == "usage"),
        )


def customers_of(connection: sa.Connection, month: str, zone: tzinfo) -> list[str]:
    """The customers who get an invoice for a month, in the order in which the invoices are numbered."""
    start_ms, end_ms = month_bounds(month, zone)
    users = sa.select(model_days.c.customer_id).where(requests_between(start_ms, end_ms))
    adjusted = sa.select(entries.c.customer_id).where(adjustments_between(start_ms, end_ms))
    # Until the close books a plan's terms, a customer with a plan and no usage has no entry.
    schedules = read_schedules(connection) if start_ms >= closed_until_ms(connection) else {}
    holders = (id for id, schedule in schedules.items() if schedule.holdings(start_ms, end_ms, zone))
    return sorted({*connection.scalars(users.distinct()), *connection.scalars(adjusted.distinct()), *holders})


def requests_between(start_ms: int, end_ms: int) -> sa.ColumnElement[bool]:
    """The rows of `model_days` that sum the requests of whole days, and their corrections."""
    kinds = [kind for kind, requests in REQUESTS_BY_KIND.items() if requests]
    return model_days.c.start_ms.between(start_ms, end_ms - 1) & model_days.c.kind.in_(kinds)


def adjustments_between(start_ms: int, end_ms: int) -> sa.ColumnElement[bool]:
    """The adjustments that are invoiced. "+ 0" keeps the query on their own index, and off that of all entries."""
    return sa.and_(IS_ADJUSTMENT_OR_NOTE, _IS_ADJUSTMENT, (entries.c.booked_at_ms + 0).between(start_ms, end_ms - 1))


def charges_of(connection: sa.Connection, customer_id: str, month: str, zone: tzinfo, currency: str) -> Charges:
    return read_sums(connection, [customer_id], month, zone)[customer_id].charges(month, zone, currency)


def read_sums(connection: sa.Connection, customer_ids: Sequence[str], month: str, zone: tzinfo) -> dict[str, Sums]:
    """For each of up to a few thousand customers."""
    start_ms, end_ms = month_bounds(month, zone)
    if connection.dialect.name == "postgresql":
        # The planner counts a rare subquery for every entry, and would then compile each batch's statement anew.
        connection.execute(sa.text("SET LOCAL jit = off"))
    own = entries.c.customer_id.in_(customer_ids)
    concerns = _earlier_month(connection, own, start_ms, zone)
    groups = _groups(connection, own & booked_between(start_ms, end_ms), concerns, start_ms)
    rates = pricing.load_rates(connection, (group.sell_rates_id for group in groups))
    by_hand = entries.select().where(own, adjustments_between(start_ms, end_ms))
    booked = sorted(map(entry_of, connection.execute(by_hand)), key=attrgetter("id"))
    found = {id: Sums([], [], rates) for id in customer_ids}
    for group in groups:
        found[group.customer_id].groups.append(group)
    for entry in (*booked, *draft_terms(connection, month, zone, customer_ids)):
        found[entry.customer_id].adjustments.append(entry)
    return found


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


def _earlier_month(
    connection: sa.Connection, own: sa.ColumnElement[bool], start_ms: int, zone: tzinfo
) -> sa.ColumnElement[Any]:
    """The earlier month in which an entry started, or null. Such an entry is booked at this month's start."""
    started = entries.c.started_at_ms
    at_the_start = sa.select(sa.func.min(started)).where(own, entries.c.booked_at_ms == start_ms)
    earliest_ms = connection.scalar(at_the_start)
    earlier = [] if earliest_ms is None else list(months_between(earliest_ms, start_ms, zone))
    if not earlier:
        return sa.cast(sa.null(), sa.Text)
    months = ((started >= month_bounds(month, zone)[0], month) for month in reversed(earlier))
    return sa.case((started >= start_ms, sa.null()), *months)


def _groups(
    connection: sa.Connection, booked: sa.ColumnElement[bool], concerns: sa.ColumnElement[Any], start_ms: int
) -> list[_Group]:
    keys = [
        entries.c.customer_id,
        entries.c.model,
        entries.c.sell_rates_id,
        concerns.label("concerns"),
        is_new_request(start_ms).label("original"),
        entries.c.amount_nanos.is_(None).label("unpriced"),
        IS_FREE.label("free"),
        sa.case((IS_FREE, IS_WAIVED), else_=sa.false()).label("waived"),
    ]
    amount = entries.c.amount_nanos
    estimated = sa.case((entries.c.usage_source.in_(ESTIMATED_SOURCES), amount))
    counts = [sa.func.sum(REQUESTS), sa.func.sum(SIGN), exact_sum(amount), exact_sum(estimated)]
    tokens = (sa.cast(sa.func.sum(entries.c[name]), sa.BigInteger) for name in TOKEN_FIELDS)
    has_details = entries.c.details.is_not(None)
    details = (sa.func.sum(count_column(connection, name)).filter(has_details) for name in DETAILS)
    # Groups by position, since PostgreSQL does not see that two parameters are one expression to group by.
    positions: list[sa.ColumnElement[Any]] = [sa.literal_column(str(place + 1)) for place in range(len(keys))]
    query = sa.select(*keys, *counts, *tokens, *details, sa.func.count(entries.c.units))
    rows = connection.execute(query.where(booked, IS_REQUEST).group_by(*positions)).all()
    units = sum_units(connection, keys, booked, IS_REQUEST) if any(row[-1] for row in rows) else {}
    tokens_at = len(keys) + len(counts)
    details_at = tokens_at + len(TOKEN_FIELDS)

    def usage(row: Sequence[Any]) -> Usage:
        parts = {name: int(count) for name, count in zip(DETAILS, row[details_at:-1], strict=True) if count}
        totals = dict(zip(TOKEN_FIELDS, row[tokens_at:details_at], strict=True))
        return Usage(**totals, details=parts, units=units.get(tuple(row[: len(keys)]), {}))

    return [_Group(*row[:tokens_at], usage=usage(row)) for row in rows]  # type: ignore[misc]


def _free_lines(groups: list[_Group]) -> Iterator[Line]:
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
    merged: dict[_Heading, list[tuple[int | None, pricing.Line]]] = {}
    for group in groups:
        kind: LineKind = "usage" if not group.concerns else "late_usage" if group.original else "correction"
        for part in _parts(group, rates.get(group.sell_rates_id or 0)):
            unpriced = part.unit_price is None if part.unit in group.usage.units else bool(group.unpriced)
            heading = _Heading(kind, group.concerns, group.model, part.unit, part.unit_price, part.per, unpriced)
            merged.setdefault(heading, []).append((group.sell_rates_id, part))
    for heading in sorted(merged, key=_rank):
        rates_ids, parts = zip(*merged[heading], strict=True)
        quantity = _total([part.quantity for part in parts])
        amount = reduce(EXACT.add, [part.amount for part in parts])
        if quantity or amount:
            yield Line(
                kind=heading.kind,
                description=_describe(heading),
                model=heading.model,
                unit=heading.unit,
                quantity=quantity,
                unit_price=heading.unit_price,
                per=heading.per,
                amount_nanos=round_minor(EXACT.scaleb(amount, 9), currency),
                concerns=heading.concerns,
                unpriced=heading.unpriced,
                rates_ids=rates_ids if len(rates_ids) == 1 else tuple(sorted({*rates_ids}, key=lambda id: id or 0)),
                by_request=bool(heading.concerns),
            )


def _total(quantities: list[Any]) -> int | Decimal:
    if isinstance(quantities[0], Decimal):
        return Decimal(format_decimal(reduce(EXACT.add, quantities, Decimal(0))))
    return int(sum(quantities))


def _parts(group: _Group, rates: pricing.Rates | None) -> list[pricing.Line]:
    if group.unpriced:
        # A further entry is no request, but it is counted here so that a model with no price cannot go unseen.
        quantities: dict[str, int | Decimal] = {"usage": group.entries, **group.usage.units}
        return [pricing.Line(unit, used, None, 1, Decimal(0)) for unit, used in quantities.items()]
    if rates is None or rates.origin == "reported":
        return [pricing.Line("usage", group.requests, None, 1, Decimal(f"{group.amount_nanos}e-9"))]
    return pricing.lines(rates, group.usage, group.requests)


@lru_cache(maxsize=4096)
def _rank(heading: _Heading) -> tuple[Any, ...]:
    """Within a model, input tokens come first, then output tokens, then the rest. A part follows its whole."""
    place = _PLACES.get(heading.unit, (len(_DIRECTIONS),))
    named = heading.unit if heading.unit != "usage" else ""
    price = heading.unit_price or 0
    return heading.concerns or "", heading.kind, heading.model or "", place, named, heading.unpriced, price


@lru_cache(maxsize=4096)
def _describe(heading: _Heading) -> str:
    if heading.unit == "usage":
        what = "unpriced requests" if heading.unpriced else "requests, each at its own price"
    else:
        what = unit_named(heading.unit).plural + (", unpriced" if heading.unit_price is None else "")
    when = {"late_usage": f"Late usage for {heading.concerns}: ", "correction": f"Correction to {heading.concerns}: "}
    return f"{when.get(heading.kind, '')}{heading.model or 'Unknown model'}, {what}"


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
