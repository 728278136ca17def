"""Books an accepted difference as a cost adjustment, which changes our cost and margin but no customer's bill."""

from collections.abc import Sequence
from datetime import UTC

import msgspec
import sqlalchemy as sa

from metering.accounts.customers import DEFAULT_CUSTOMER
from metering.core.errors import Conflict, Invalid
from metering.core.times import month_bounds, now_ms
from metering.ledger.adjustments import Adjustment, post_adjustments
from metering.ledger.entries import Entry
from metering.ledger.posting import Ledger
from metering.reconciliation.gap import CAUSES, Cause
from metering.reconciliation.ledger_side import exchange_rate
from metering.reconciliation.results import LABELS, Reconciliation
from metering.reconciliation.scope import Scope
from metering.reconciliation.tables import accepted_differences


class Booking(msgspec.Struct, frozen=True):
    entries: list[Entry]
    result: Reconciliation
    """The comparison, with these entries counted as booked."""


def booked_for(connection: sa.Connection, period: str, scope: Scope, currency: str) -> tuple[dict[Cause, int], str]:
    """What has been booked, by cause; and a warning if some of the same requests were settled in another way."""
    booked, elsewhere = dict.fromkeys(CAUSES, 0), ""
    for row in connection.execute(accepted_differences.select().filter_by(period=period)):
        same = row.scope == scope.name or tuple(row.upstreams) == scope.upstreams
        if same and row.currency == currency:
            booked[row.cause] += row.amount_nanos
        elif same or set(row.upstreams) & set(scope.upstreams):
            elsewhere = (
                f"A difference for {period} was booked for {row.scope} in {row.currency}, and is not shown here. "
                "Reconcile in the same way to see or change it."
            )
    return booked, elsewhere


def book(
    ledger: Ledger, result: Reconciliation, causes: Sequence[Cause] = CAUSES, customer_id: str = DEFAULT_CUSTOMER
) -> Booking:
    """Posts an entry for each cause whose gap differs from what has been booked for it, so it is idempotent."""
    period, scope = result.period, result.scope
    if now_ms() < month_bounds(period, UTC)[1]:
        raise Conflict(f"{period} has not ended in UTC, so its difference is not final. Nothing was booked.")
    if not result.complete:
        raise Invalid(
            f"The statement leaves out days of {period} on which the ledger has requests. Nothing was booked."
        )
    if not result.has_costs:
        raise Invalid("The statement has no costs, so there is no charge to accept. Add the provider's cost report.")
    exchange = exchange_rate(ledger, result.currency, result.days[-1])
    parts = result.total.parts
    with ledger.transaction() as txn:
        booked, elsewhere = booked_for(txn.connection, period, scope, result.currency)
        if elsewhere:
            raise Conflict(f"{elsewhere} Nothing was booked.")
        # The totals are converted, not their difference, so that taking a booking back leaves no rounding behind.
        costs = {cause: round(parts[cause] * exchange) - round(booked[cause] * exchange) for cause in causes}
        due = {cause: parts[cause] - booked[cause] for cause in causes if costs[cause]}
        # Like late usage, it is booked in the month that it concerns if that month is still open.
        at_ms = max(min(month_bounds(period, ledger.zone)[1] - 1, now_ms()), txn.closed_until_ms)
        adjustments = [
            Adjustment(
                id=f"reconcile-{period}-{cause}-{txn.last_entry_id}",
                customer_id=customer_id,
                amount_nanos=0,
                cost_nanos=costs[cause],
                reason=f"Reconciliation of {period}, {scope.name}: {LABELS[cause].lower()}",
                category="true_up",
                booked_at_ms=at_ms,
                upstream=scope.upstreams[0] or None if len(scope.upstreams) == 1 else None,
            )
            for cause in due
        ]
        posted = post_adjustments(txn, adjustments)
        accepted = {"period": period, "scope": scope.name, "upstreams": scope.upstreams, "currency": result.currency}
        for entry, (cause, nanos) in zip(posted, due.items(), strict=True):
            row = accepted_differences.insert().values(entry_id=entry.id, cause=cause, amount_nanos=nanos, **accepted)
            txn.connection.execute(row)
    return Booking(posted, msgspec.structs.replace(result, booked=booked | {cause: parts[cause] for cause in due}))
