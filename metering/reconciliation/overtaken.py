"""Finds cost bookings that later entries have overtaken, so that the same cost counts twice.

A booking stores the whole gap that it saw. Entries posted since, for the same month and upstreams, close part of that
gap. Whatever is booked beyond the gap that is left is overtaken. The provider's files are not needed.

A booking is also overtaken if the margin leaves it out and no longer should, or the other way round.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC
from typing import Any

import msgspec
import sqlalchemy as sa

from metering.core.times import month_bounds
from metering.db import exact_sum
from metering.ledger.entries import IS_REQUEST
from metering.ledger.posting import Ledger
from metering.ledger.rollups.figures import OUTSIDE_MARGIN
from metering.ledger.tables import entries
from metering.reconciliation.gap import CAUSES, Cause
from metering.reconciliation.margin import unknown_costs
from metering.reconciliation.results import LABELS
from metering.reconciliation.scope import Scope, started_in
from metering.reconciliation.tables import accepted_differences
from metering.reconciliation.wording import money

BOOKINGS = sa.select(accepted_differences, entries.c.cost_nanos, entries.c.customer_id, entries.c.flags).join(
    entries, entries.c.id == accepted_differences.c.entry_id
)

_Row = sa.Row[*tuple[Any, ...]]


class Overtaken(msgspec.Struct, frozen=True, kw_only=True):
    period: str
    """The month that was reconciled."""
    scope: Scope
    cause: Cause
    customer_id: str
    amount_nanos: int
    """The cost that counts twice, in the ledger's currency. It is negative if the booking lowered the cost."""
    problem: str
    remedy: str
    currency: str
    """The statement's."""
    stated_nanos: int
    """`amount_nanos` in that currency."""
    gap: dict[Cause, int]
    """What is left of the whole gap, in the ledger's currency."""
    is_outside_margin: bool
    """Whether the margin should leave out what stays booked."""
    misplaced_nanos: int
    """What is booked otherwise than `is_outside_margin` says."""


def overtaken_bookings(ledger: Ledger, connection: sa.Connection, month: str) -> list[Overtaken]:
    """Those that reconciled `month`, and those of an earlier month whose late entries are booked in `month`."""
    query = BOOKINGS.where(accepted_differences.c.period <= month).order_by(accepted_differences.c.entry_id)
    bookings: dict[tuple[str, tuple[str, ...], str], list[_Row]] = defaultdict(list)
    for row in connection.execute(query):
        bookings[row.period, tuple(row.upstreams), row.currency].append(row)
    # A scope keeps its name when its provider gains an upstream.
    by_scope: dict[tuple[str, str, str], list[_Row]] = defaultdict(list)
    for (period, _, currency), rows in bookings.items():
        by_scope[period, rows[0].scope, currency] += rows
    return [
        found
        for (period, _, _), rows in by_scope.items()
        if period == month or _has_late_entries(ledger, connection, period, month)
        for found in _overtaken(ledger, connection, sorted(rows, key=lambda row: row.entry_id))
    ]


def misplaced_nanos(bookings: Sequence[_Row], cause: Cause, is_outside: bool) -> int:
    """The cost that rows of `BOOKINGS` have in the margin if it belongs outside, or outside if it belongs in."""
    return sum(row.cost_nanos for row in bookings if row.cause == cause and (row.flags == OUTSIDE_MARGIN) != is_outside)


def _has_late_entries(ledger: Ledger, connection: sa.Connection, period: str, month: str) -> bool:
    (start_ms, end_ms), opens_ms = month_bounds(period, UTC), month_bounds(month, ledger.zone)[0]
    late = (entries.c.booked_at_ms == opens_ms) & entries.c.started_at_ms.between(start_ms, end_ms - 1)
    return connection.scalar(sa.select(entries.c.id).where(late).limit(1)) is not None


def _overtaken(ledger: Ledger, connection: sa.Connection, rows: Sequence[_Row]) -> Iterator[Overtaken]:
    last = rows[-1]
    scope = Scope(last.scope, tuple(last.upstreams), None)
    booked: Counter[Cause] = Counter()
    stated: Counter[Cause] = Counter()
    for row in rows:
        booked[row.cause] += row.cost_nanos
        stated[row.cause] += row.amount_nanos
    customers = {row.cause: row.customer_id for row in rows}
    # An earlier release stored no gap. It was at least what was booked.
    seen = last.gap or {cause: booked[cause] for cause in CAUSES}
    gap = _closed(seen, _cost_changes(connection, last.period, scope, last.last_entry_id or last.entry_id))
    unknown = unknown_costs(connection, last.period, scope)
    for cause in CAUSES:
        twice, is_outside = _within(booked[cause] - gap[cause], booked[cause]), unknown.may_be_in(cause)
        misplaced = misplaced_nanos(rows, cause, is_outside)
        if not (twice or misplaced):
            continue
        yield Overtaken(
            period=last.period,
            scope=scope,
            cause=cause,
            customer_id=customers[cause],
            amount_nanos=twice,
            problem=_problem(twice, misplaced, is_outside).format(
                amount=money(abs(twice or misplaced), ledger.currency),
                booked=f"booked when {last.period} was reconciled for {scope.name} ({LABELS[cause].lower()})",
            ),
            remedy=(
                f"Press Take back on the Reconcile page of {last.period}, or run "
                f"`metering reconcile --take-back --period {last.period}`."
            ),
            currency=last.currency,
            stated_nanos=twice and stated[cause] * twice // booked[cause],
            gap=gap,
            is_outside_margin=is_outside,
            misplaced_nanos=misplaced,
        )


def _problem(twice: int, misplaced: int, is_outside: bool) -> str:
    what = "cost" if (twice or misplaced) > 0 else "saving"
    if twice:
        rest = "counts twice. It was {booked}, and later entries for the same requests have it too."
    elif is_outside:
        rest = "is in the margin, but may be for requests that the margin leaves out. It was {booked}."
    else:
        rest = "is still left out of the margin, though its requests have a cost now. It was {booked}."
    return f"A {what} of {{amount}} {rest}"


def _cost_changes(connection: sa.Connection, period: str, scope: Scope, after_id: int) -> Counter[Cause]:
    """What later entries have added to the cost, by the cause that they remove."""
    any_revision, old, new = entries.alias(), entries.alias(), entries
    was_unpriced = sa.exists().where(any_revision.c.request_id == new.c.request_id, any_revision.c.cost_nanos.is_(None))
    replaced = (old.c.id == new.c.corrects) & (new.c.kind == "replacement")
    cause = sa.case(
        (old.c.id.is_(None), sa.case((new.c.parent_request_id.is_(None), "bypass"), else_="rate")),
        ((old.c.usage_source != new.c.usage_source) | (old.c.output_tokens != new.c.output_tokens), "estimated"),
        (was_unpriced, "unpriced"),
        else_="rate",
    )
    query = (
        sa.select(cause.label("cause"), exact_sum(new.c.cost_nanos), exact_sum(old.c.cost_nanos))
        .select_from(new.outerjoin(old, replaced))
        .where(new.c.id > after_id, IS_REQUEST, new.c.kind != "reversal", started_in(period), scope.condition)
        .group_by(sa.literal_column("cause"))
    )
    return Counter({cause: after - before for cause, after, before in connection.execute(query)})


def _closed(gap: dict[Cause, int], changes: Counter[Cause]) -> dict[Cause, int]:
    """Each change closes its own cause. The bill is one sum, so the net of what is over closes any other cause."""
    left = {cause: gap[cause] - _within(changes[cause], gap[cause]) for cause in CAUSES}
    rest = changes.total() - (sum(gap.values()) - sum(left.values()))
    # A thin statement puts any cause under "unexplained", so that is the likeliest.
    for cause in sorted(CAUSES, key=lambda cause: cause != "unexplained"):
        part = _within(rest, left[cause])
        left[cause] -= part
        rest -= part
    # Cost beyond the bill stays in the gap, so that a change which removes it again overtakes no booking.
    left["unexplained"] -= rest
    return left


def _within(nanos: int, bound: int) -> int:
    """As much of `nanos` as lies between zero and `bound`."""
    return sorted((0, nanos, bound))[1]
