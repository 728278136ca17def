"""A plan's terms as entries: booked by a month's close, and shown on its drafts until then."""

from collections.abc import Collection, Sequence
from datetime import tzinfo

import sqlalchemy as sa

from metering.billing.periods import closed_until_ms
from metering.core.times import month_bounds, month_of, now_ms
from metering.credits.history import read_terms
from metering.ledger.entries import Entry
from metering.plans.due import Due


def term_entries(
    connection: sa.Connection, months: Sequence[str], zone: tzinfo, customer_ids: Collection[str] | None = None
) -> list[Entry]:
    """What closing these months books, by month and then by customer. By default for all customers."""
    by_customer = read_terms(connection, [month_bounds(month, zone)[0] for month in months], customer_ids)
    return [
        _entry(customer_id, month, due, zone)
        for place, month in enumerate(months)
        for customer_id, by_month in by_customer.items()
        for due in by_month[place]
    ]


def draft_terms(
    connection: sa.Connection, month: str, zone: tzinfo, customer_ids: Collection[str] | None = None
) -> list[Entry]:
    """What closing the month would book now. It is nothing once the month is closed."""
    if month_bounds(month, zone)[0] < closed_until_ms(connection):
        return []
    return term_entries(connection, [month], zone, customer_ids)


def _entry(customer_id: str, booked_in: str, due: Due, zone: tzinfo) -> Entry:
    """It starts in its month's last instant. So a difference for a closed month is booked as late usage is."""
    month, held = month_of(due.start_ms, zone), due.holding
    days = f", {held.days} of {held.days_in_month} days" if held.days < held.days_in_month else ""
    again = ", recalculated for late usage or a correction" if month != booked_in else ""
    return Entry(
        kind="adjustment",
        record_id=f"terms:{booked_in}/{month}/{customer_id}/{held.plan.id}/{due.term}",
        customer_id=customer_id,
        started_at_ms=due.end_ms - 1,
        settled_at_ms=now_ms(),
        cost_nanos=0,
        amount_nanos=due.nanos,
        reason=f"{held.plan.name}, {month}{days}{again}",
        category=due.term,
    )
