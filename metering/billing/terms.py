"""A plan's terms as entries: booked by a month's close, and shown on its drafts until then."""

from collections.abc import Collection, Sequence
from datetime import tzinfo

import msgspec
import sqlalchemy as sa

from metering.billing.periods import closed_until_ms
from metering.core.times import month_bounds, month_of, now_ms
from metering.credits.history import read_terms
from metering.ledger.entries import Entry, last_entry_id
from metering.ledger.tables import entries
from metering.plans.due import Due
from metering.plans.tables import subscriptions


class Foreseen(msgspec.Struct, frozen=True):
    """What closing some months would book, as of one entry and one subscription."""

    months: Sequence[str]
    by_month: list[dict[str, list[Entry]]]
    last_entry_id: int
    last_subscription: int


def term_entries(
    connection: sa.Connection, months: Sequence[str], zone: tzinfo, customer_ids: Collection[str] | None = None
) -> list[Entry]:
    """What closing these months books, by month and then by customer. By default for all customers."""
    return _in_order(_by_month(connection, months, zone, customer_ids))


def foresee_terms(connection: sa.Connection, months: Sequence[str], zone: tzinfo) -> Foreseen:
    """The connection must see one snapshot."""
    last_id = last_entry_id(connection)
    last_subscription = connection.scalar(sa.select(sa.func.max(subscriptions.c.number))) or 0
    return Foreseen(months, _by_month(connection, months, zone), last_id, last_subscription)


def terms_now(connection: sa.Connection, foreseen: Foreseen, months: Sequence[str], zone: tzinfo) -> list[Entry]:
    """`term_entries`, but quick under the ledger's lock.

    A plan never changes, so terms differ from those foreseen only after a customer's new entry or subscription.
    """
    if months != foreseen.months:
        return term_entries(connection, months, zone)
    # "+ 0" makes the planner scan the few new ids, and not the index of booking times.
    is_new = (entries.c.id > foreseen.last_entry_id) & (entries.c.booked_at_ms + 0 < month_bounds(months[-1], zone)[1])
    subscribed = sa.select(subscriptions.c.customer_id).where(subscriptions.c.number > foreseen.last_subscription)
    changed = {*connection.scalars(sa.select(entries.c.customer_id).where(is_new)), *connection.scalars(subscribed)}
    again = _by_month(connection, months, zone, changed)
    return _in_order([old | new for old, new in zip(foreseen.by_month, again, strict=True)])


def _by_month(
    connection: sa.Connection, months: Sequence[str], zone: tzinfo, customer_ids: Collection[str] | None = None
) -> list[dict[str, list[Entry]]]:
    dues = read_terms(connection, [month_bounds(month, zone)[0] for month in months], customer_ids)
    return [
        {id: [_entry(id, month, due, zone) for due in own[place]] for id, own in dues.items()}
        for place, month in enumerate(months)
    ]


def _in_order(by_month: list[dict[str, list[Entry]]]) -> list[Entry]:
    return [entry for by_customer in by_month for id in sorted(by_customer) for entry in by_customer[id]]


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
