"""Books an accepted difference as a cost adjustment, which changes our cost and margin but no customer's bill."""

from collections.abc import Iterator, Sequence
from datetime import UTC
from fractions import Fraction
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from metering.accounts.customers import DEFAULT_CUSTOMER, get_customer
from metering.core.errors import Conflict, Invalid
from metering.core.times import month_bounds, now_ms
from metering.ledger.adjustments import Adjustment, draft_adjustments
from metering.ledger.entries import Entry, last_entry_id
from metering.ledger.posting import Ledger, LedgerTransaction
from metering.ledger.rollups.figures import OUTSIDE_MARGIN
from metering.reconciliation.gap import CAUSES, Cause
from metering.reconciliation.ledger_side import exchange_rate
from metering.reconciliation.overtaken import BOOKINGS, Overtaken, misplaced_nanos, overtaken_bookings
from metering.reconciliation.results import LABELS, Reconciliation
from metering.reconciliation.scope import Scope
from metering.reconciliation.tables import accepted_differences


class Booking(msgspec.Struct, frozen=True):
    entries: list[Entry]
    result: Reconciliation
    """The comparison, with these entries counted as booked."""


class Difference(msgspec.Struct, frozen=True, kw_only=True):
    """One cost adjustment, before it is posted."""

    period: str
    scope: Scope
    cause: Cause
    customer_id: str
    cost_nanos: int
    """In the ledger's currency."""
    currency: str
    stated_nanos: int
    """In `currency`, the statement's."""
    gap: dict[Cause, int]
    """The whole gap in the ledger's currency, as it stands up to `last_entry_id`."""
    last_entry_id: int | None
    is_outside_margin: bool


def booked_for(connection: sa.Connection, period: str, scope: Scope, currency: str) -> tuple[dict[Cause, int], str]:
    """What has been booked, by cause; and a warning if some of the same requests were settled in another way."""
    booked, elsewhere = dict.fromkeys(CAUSES, 0), ""
    for row in connection.execute(accepted_differences.select().filter_by(period=period)):
        same = _is_of(scope, row)
        if same and row.currency == currency:
            booked[row.cause] += row.amount_nanos
        elif same or set(row.upstreams) & set(scope.upstreams):
            elsewhere = (
                f"A difference for {period} was booked for {row.scope} in {row.currency}, and is not shown here. "
                "Reconcile in the same way to see or change it."
            )
    return booked, elsewhere


def book(
    ledger: Ledger,
    result: Reconciliation,
    causes: Sequence[Cause] = CAUSES,
    customer_id: str = DEFAULT_CUSTOMER,
) -> Booking:
    """Posts an entry for each cause whose gap differs from what has been booked for it, so it is idempotent."""
    exchange = _checked_exchange(ledger, result)
    with ledger.transaction() as txn:
        booked, due = _due(txn.connection, result, causes, customer_id, exchange)
        posted = _post(txn, due)
    for each in due:
        booked[each.cause] += each.stated_nanos
    return Booking(posted, replace(result, booked=booked))


def differences(ledger: Ledger, result: Reconciliation, causes: Sequence[Cause], customer_id: str) -> list[Difference]:
    """What `book` would post. It refuses what `book` refuses."""
    exchange = _checked_exchange(ledger, result)
    with ledger.db.read() as connection:
        get_customer(connection, customer_id)
        return _due(connection, result, causes, customer_id, exchange)[1]


def usual_causes(result: Reconciliation) -> list[Cause]:
    """A gap that a rerate or a correction will close is left out, except to take an earlier booking back."""
    parts, will_close = result.total.parts, {"unpriced", *["estimated"] * bool(result.correctable)}
    return [cause for cause in CAUSES if cause not in will_close or abs(parts[cause]) < abs(result.booked[cause])]


def take_back(ledger: Ledger, month: str) -> list[Entry]:
    """Books the opposite of whatever later entries have overtaken. It is idempotent."""
    with ledger.transaction() as txn:
        return _post(txn, opposites(ledger, txn.connection, month))


def opposites(ledger: Ledger, connection: sa.Connection, month: str) -> list[Difference]:
    """What `take_back` would post."""
    month_bounds(month, UTC)  # It refuses what is no month.
    last_id = last_entry_id(connection)
    found = overtaken_bookings(ledger, connection, month)
    return [part for each in found for part in _with_move(_opposite(each, last_id), each.misplaced_nanos)]


def booking_time(ledger: Ledger, period: str, closed_until_ms: int) -> int:
    """Like late usage, a difference is booked in the month that it concerns if that month is still open."""
    return max(min(month_bounds(period, ledger.zone)[1] - 1, now_ms()), closed_until_ms)


def _is_of(scope: Scope, booking: sa.Row[*tuple[Any, ...]]) -> bool:
    return bool(booking.scope == scope.name or tuple(booking.upstreams) == scope.upstreams)


def _checked_exchange(ledger: Ledger, result: Reconciliation) -> Fraction:
    period = result.period
    if now_ms() < month_bounds(period, UTC)[1]:
        raise Conflict(f"{period} has not ended in UTC, so its difference is not final. Nothing was booked.")
    if not result.complete:
        raise Invalid(
            f"The statement leaves out days of {period} on which the ledger has requests. Export the whole month. "
            "Nothing was booked."
        )
    if not result.has_costs:
        raise Invalid("The statement has no costs, so there is no charge to accept. Add the provider's cost report.")
    return exchange_rate(ledger, result.currency, result.days[-1])


def _due(
    connection: sa.Connection,
    result: Reconciliation,
    causes: Sequence[Cause],
    customer_id: str,
    exchange: Fraction,
) -> tuple[dict[Cause, int], list[Difference]]:
    """What is booked already, and what is to be."""
    booked, elsewhere = booked_for(connection, result.period, result.scope, result.currency)
    if elsewhere:
        raise Conflict(f"{elsewhere} Nothing was booked.")
    parts = result.total.parts
    # The totals are converted, not their difference, so that taking a booking back leaves no rounding behind.
    gap = {cause: round(nanos * exchange) for cause, nanos in parts.items()}
    of_period = connection.execute(BOOKINGS.where(accepted_differences.c.period == result.period))
    earlier = [row for row in of_period if _is_of(result.scope, row)]
    due: list[Difference] = []
    for cause in dict.fromkeys(causes):
        difference = Difference(
            period=result.period,
            scope=result.scope,
            cause=cause,
            customer_id=customer_id,
            cost_nanos=gap[cause] - round(booked[cause] * exchange),
            currency=result.currency,
            stated_nanos=parts[cause] - booked[cause],
            gap=gap,
            last_entry_id=result.last_entry_id,
            is_outside_margin=result.unknown_costs.may_be_in(cause),
        )
        due += _with_move(difference, misplaced_nanos(earlier, cause, difference.is_outside_margin))
    return booked, due


def _with_move(difference: Difference, misplaced: int) -> Iterator[Difference]:
    """Takes back what is booked on the wrong side of the margin, and books it with the difference on the right one."""
    rest = difference.cost_nanos + misplaced
    if misplaced:
        yield replace(
            difference,
            cost_nanos=-misplaced,
            stated_nanos=0 if rest else difference.stated_nanos,
            is_outside_margin=not difference.is_outside_margin,
        )
    if rest:
        yield replace(difference, cost_nanos=rest)


def _opposite(overtaken: Overtaken, last_id: int) -> Difference:
    return Difference(
        period=overtaken.period,
        scope=overtaken.scope,
        cause=overtaken.cause,
        customer_id=overtaken.customer_id,
        cost_nanos=-overtaken.amount_nanos,
        currency=overtaken.currency,
        stated_nanos=-overtaken.stated_nanos,
        gap=overtaken.gap,
        last_entry_id=last_id,
        is_outside_margin=overtaken.is_outside_margin,
    )


def _post(txn: LedgerTransaction, due: Sequence[Difference]) -> list[Entry]:
    adjustments = [
        Adjustment(
            id=f"reconcile-{each.period}-{each.cause}-{number}",
            customer_id=each.customer_id,
            amount_nanos=0,
            cost_nanos=each.cost_nanos,
            reason=f"Reconciliation of {each.period}, {each.scope.name}: {LABELS[each.cause].lower()}",
            category="true_up",
            booked_at_ms=booking_time(txn.ledger, each.period, txn.closed_until_ms),
            upstream=each.scope.upstreams[0] or None if len(each.scope.upstreams) == 1 else None,
        )
        for number, each in enumerate(due, txn.last_entry_id)
    ]
    drafts = zip(draft_adjustments(txn.connection, txn.closed_until_ms, adjustments), due, strict=True)
    posted = txn.post([replace(entry, flags=OUTSIDE_MARGIN * each.is_outside_margin) for entry, each in drafts])
    for entry, each in zip(posted, due, strict=True):
        row = accepted_differences.insert().values(
            entry_id=entry.id,
            period=each.period,
            scope=each.scope.name,
            upstreams=each.scope.upstreams,
            cause=each.cause,
            currency=each.currency,
            amount_nanos=each.stated_nanos,
            gap=each.gap,
            last_entry_id=each.last_entry_id,
        )
        txn.connection.execute(row)
    return posted
